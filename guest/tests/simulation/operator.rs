//! Releases. Whoever gives one is truthful about what they saw, but may have looked too early or speak too late.

use onceguard_guest::Step;
use serde_json::{Value, json};

use crate::guards::Hook;
use crate::setup::Keys;
use crate::world::{Checked, Event, World};

#[derive(Debug)]
pub struct Look {
    write: String,
    attempt: Value,
    /// The positions of the items that were there, and whether that was all of them.
    applied: Vec<usize>,
    is_whole: bool,
}

pub struct Done {
    pub code: String,
    pub details: Value,
}

fn done(step: Step) -> Done {
    let Step::Reply(reply) = step else { panic!("a command gave {step:?}") };
    Done { code: reply.code, details: serde_json::from_str(&reply.details).unwrap() }
}

impl World<'_> {
    pub fn command(&mut self, command: Value) -> Done {
        let host = self.rng.usize(..self.hosts.len());
        self.command_on(host, &command)
    }

    pub fn command_on(&mut self, host: usize, command: &Value) -> Done {
        self.commands += 1;
        let (host, text) = (&self.hosts[host], command.to_string());
        let (ticket, now) = (format!("r{}", self.commands), self.now + host.clock_ahead_ms);
        let done = done(self.ledger.transact(|ledger| host.guard.step(ledger, &ticket, Hook::Review(&text), now)));
        self.trace(|| format!("  {command} -> {}", done.code));
        done
    }

    pub fn use_tool(&mut self, args: Value) -> Done {
        let call = self.tool_call(args);
        let host = &self.hosts[self.rng.usize(..self.hosts.len())];
        let done = done(self.ledger.transact(|ledger| {
            host.guard.step(ledger, &call.id, Hook::BeforeCall(&call), self.now + host.clock_ahead_ms)
        }));
        self.trace(|| format!("  {} -> {}", call.args, done.code));
        done
    }

    pub fn ask_for_release(&mut self, write: &str, code: &str) -> Checked {
        // Release 0.1.0 cannot read back a write by a marker that it has taken over from an owed one.
        if self.setup.needs_nobody() && !self.has_earlier_release() {
            return if code == "needs-person" && self.is_long_calm() {
                Err(format!("G4: write {write} needs a person, though it is safe to finish"))
            } else {
                Ok(())
            };
        }
        if self.is_calm() || self.rng.u8(..3) == 0 {
            let delay = self.up_to(5_000);
            self.after(delay, Event::Look { write: write.to_owned() });
        }
        Ok(())
    }

    pub fn look(&mut self, write: String) {
        let shown = self.command(json!({ "command": "show", "id": write }));
        let (there, items) = (self.items_applied(&write), &self.writes[&write].items);
        let applied =
            items.iter().enumerate().filter(|(_, n)| there.contains(n)).map(|(position, _)| position).collect();
        let look = Look { attempt: shown.details["attempts"].clone(), applied, is_whole: there == *items, write };
        if look.is_whole || !self.may_land(&look.write) {
            let delay = self.up_to(30_000);
            self.after(delay, Event::Resolve(look));
        } else if self.setup.declared && self.setup.bounded_flight {
            // Too early, and only the guard knows it.
            self.resolve(look);
        } else if !self.setup.declared && self.setup.keys == Keys::None && !self.has_earlier_release() {
            // So it is here, since every write lands within five minutes.
            if !self.resolve(look) {
                self.count("hasty release refused");
            }
        }
    }

    /// A person settles what the agents left in doubt. The scope is then complete only if none of that was lost.
    pub fn check_the_certificate(&mut self) -> Checked {
        self.now += 10 * 60 * 1000;
        let left: Vec<_> = self.intents.iter().filter_map(|intent| intent.left.clone()).collect();
        for write in left {
            let (there, items) = (self.items_applied(&write), &self.writes[&write].items);
            let applied: Vec<_> =
                (0..).zip(items).filter(|(_, n)| there.contains(n)).map(|(position, _)| position).collect();
            let (is_lost, outcome) = (there != *items, if there.is_empty() { "not-applied" } else { "applied" });
            let items = (is_lost && !there.is_empty()).then_some::<Vec<usize>>(applied);
            self.command_on(0, &json!({ "command": "resolve", "id": write, "outcome": outcome, "items": items }));
            let certificate = self.command_on(0, &json!({ "command": "certify", "scope": "scope" })).details;
            if (certificate["verdict"] == "complete") != (certificate["reasons"] == json!([])) {
                return Err(format!("a verdict and its reasons disagree: {certificate}"));
            }
            // Release 0.1.0 keeps no list of owed writes, so one that it settles can be missed.
            if is_lost && certificate["verdict"] == "complete" && !self.has_earlier_release() {
                return Err(format!("G5: write {write} was lost, and its scope is complete"));
            }
            if certificate["owed_writes"] != json!([]) {
                self.count("lost write owed");
            }
        }
        Ok(())
    }

    /// Tells whether the guard took it.
    pub fn resolve(&mut self, Look { write, attempt, applied, is_whole }: Look) -> bool {
        let outcome = if applied.is_empty() { "not-applied" } else { "applied" };
        let done = if self.setup.declared {
            let items = (!applied.is_empty() && !is_whole).then_some(applied);
            self.command(
                json!({ "command": "resolve", "id": write, "outcome": outcome, "attempt": attempt, "items": items }),
            )
        } else {
            self.use_tool(json!({ "action": "release", "id": write, "outcome": outcome, "attempt": attempt, "evidence": "I looked" }))
        };
        self.count(if done.code == "ok" { "verdict taken" } else { "verdict refused" });
        if done.code == "ok" && !self.setup.declared {
            self.know_own_release(&write, is_whole);
        }
        done.code == "ok"
    }
}
