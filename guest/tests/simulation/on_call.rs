//! What goes on with no agent asking: background reads, the service's events, and erasure once the run is over.

use onceguard_guest::{Outcome, Step};
use serde_json::{Value, json};

use crate::guards::Hook;
use crate::service;
use crate::world::{Checked, Event, HOSTS, World};

impl World<'_> {
    pub fn plan_sweeps(&mut self) {
        for _ in 0..24 {
            let (host, after) = (self.rng.usize(..HOSTS), self.rng.u64(..240_000));
            self.after(after, Event::Sweep { host: if self.hosts[host].is_earlier { 0 } else { host } });
        }
    }

    pub fn sweep(&mut self, host: usize) -> Checked {
        self.commands += 1;
        self.sweep_hook(host, format!("r{}", self.commands), Hook::Review(r#"{"command":"sweep"}"#))
    }

    pub fn serve_sweep(&mut self, host: usize, ticket: String, number: u32, args: &Value) {
        let outcome =
            if self.strikes(10) { service::error("503") } else { self.service.list(&self.setup, args, self.now) };
        let back = if self.strikes(4) { self.up_to(25_000) } else { 1 };
        self.after(back, Event::SweepAnswer { host, ticket, number, outcome });
    }

    pub fn answer_sweep(&mut self, host: usize, ticket: String, number: u32, outcome: &Outcome) -> Checked {
        self.sweep_hook(host, ticket, Hook::AfterResult(number, outcome))
    }

    fn sweep_hook(&mut self, host: usize, ticket: String, hook: Hook) -> Checked {
        let (guard, now) = (self.hosts[host].guard.clone(), self.now + self.hosts[host].clock_ahead_ms);
        let step = self.ledger.transact(|ledger| guard.step(ledger, &ticket, hook, now));
        self.trace(|| format!("  {ticket} -> {step:?}"));
        for line in self.ledger.events.clone() {
            let line: Value = serde_json::from_str(&line).unwrap();
            self.count(&format!("sweep found {}", line["state"].as_str().unwrap()));
            self.check_claim(line["write"].as_str().unwrap(), &line["state"])?;
        }
        match step {
            Step::Send(request) if request.tool == "post" => return Err("the background sent a write".to_owned()),
            // Its host dies.
            Step::Send(_) if self.strikes(10) => {}
            Step::Send(request) => {
                let (args, delay) = (serde_json::from_str(&request.args).unwrap(), self.up_to(1_500));
                self.after(delay, Event::SweepServe { host, ticket, number: request.number, args });
            }
            Step::Reply(reply) if ["ok", "late"].contains(&reply.code.as_str()) => {
                self.ledger.transact(|ledger| guard.end(ledger, &ticket, true, now));
            }
            step => return Err(format!("a sweep gave {step:?}")),
        }
        Ok(())
    }

    fn check_claim(&self, write: &str, state: &Value) -> Checked {
        let there = self.items_applied(write);
        let is_false = (state == "applied" && self.writes.get(write).is_none_or(|known| known.items != there))
            || (state == "not-applied" && (!there.is_empty() || self.may_land(write)));
        if is_false { Err(format!("G5: with no agent asking, write {write} was called {state}")) } else { Ok(()) }
    }

    /// The service tells of a request that it has carried out whole: at once or late, and perhaps twice.
    pub fn plan_events(&mut self, key: &str) {
        for _ in 0..self.rng.u8(..3) {
            let (key, record, delay) = (key.to_owned(), self.service.records.len().to_string(), self.up_to(40_000));
            self.after(delay, Event::Webhook { key, record });
        }
    }

    pub fn hear_event(&mut self, key: &str, record: &str) -> Checked {
        let heard = self.command_on(0, &json!({ "command": "hear", "key": key, "record": record, "result": {} }));
        let Some(write) = heard.details["id"].as_str() else { return Ok(()) };
        self.count(if heard.details["changed"] == true { "event taken" } else { "event repeated" });
        self.check_claim(write, &heard.details["state"])
    }

    /// Once every write is erased, no row has their text, and no replay is sent, by either release.
    pub fn check_erasure(&mut self) -> Checked {
        self.now += 60_000;
        let listed = self.command_on(0, &json!({ "command": "list" })).details;
        let mut erased = Vec::new();
        for write in listed["writes"].as_array().unwrap() {
            let done = self.command_on(0, &json!({ "command": "erase", "id": write["id"] }));
            erased.extend((done.code == "ok").then(|| write["id"].clone()));
        }
        if erased.len() == listed["writes"].as_array().unwrap().len() {
            self.count("every write erased");
            if self.ledger.mentions(" wording") {
                return Err("a row still holds erased arguments".to_owned());
            }
        }
        for (index, (call, write)) in self.sent_calls.clone().into_iter().enumerate() {
            let host = &self.hosts[index % HOSTS];
            let (guard, now, ticket) = (host.guard.clone(), self.now + host.clock_ahead_ms, format!("erased-{index}"));
            if erased.contains(&json!(write)) {
                let step = self.ledger.transact(|ledger| guard.step(ledger, &ticket, Hook::BeforeCall(&call), now));
                self.ledger.transact(|ledger| guard.end(ledger, &ticket, true, now));
                match step {
                    Step::Reply(reply) if reply.code != "ledger-error" => self.count("replay after erasure"),
                    // The call went on to make another write, which has not been erased.
                    _ if erased.len() < listed["writes"].as_array().unwrap().len() => {}
                    step => return Err(format!("after erasure, a replay of {call:?} gave {step:?}")),
                }
            }
        }
        Ok(())
    }
}
