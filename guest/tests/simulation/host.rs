//! The hosts: the driver loop, with pauses, crashes and repeated hooks, over a network that loses and delays.

use onceguard_guest::{Body, Call, Effect, Outcome, OutcomeKind, Reply, Request, Step};
use serde_json::{Value, json};

use crate::guards::Hook;
use crate::service::{self, Arrival, Fate};
use crate::setup::{IN_FLIGHT_MS, Keys, LAG_MS, SHORT_TTL_MS, UNBOUNDED_MS};
use crate::world::{Checked, Event, Known, World};

pub struct Ticket {
    pub host: usize,
    pub caller: usize,
    pub key_is_read: bool,
    call: Call,
    /// Its host still runs, and so can report a late result.
    alive: bool,
    /// Its caller still waits.
    awaited: bool,
    /// The write that it last sent, and whether that request is still in the host's hands.
    write: Option<String>,
    is_about_to_send: bool,
    has_sent: bool,
    /// A request times out once.
    timed_out: Vec<u32>,
}

/// A write request between the host and the service.
pub struct Flight {
    ticket: usize,
    number: u32,
    write: String,
    args: Value,
    key: String,
    fate: Fate,
    landed: bool,
}

fn is_a_wait(call: &Call) -> bool {
    call.args.contains(r#""action":"wait""#)
}

impl World<'_> {
    /// Runs a hook on a ticket's host. Sometimes the commit's fate is unknown, and the host runs it again.
    fn hook(&mut self, ticket: usize, hook: Hook) -> Checked {
        let host = &self.hosts[self.tickets[ticket].host];
        let (guard, now, name) = (host.guard.clone(), self.now + host.clock_ahead_ms, format!("t{ticket}"));
        if host.is_earlier {
            self.count("hook of the earlier release");
        }
        let step = self.ledger.transact(|ledger| guard.step(ledger, &name, hook, now));
        self.trace(|| format!("  {name} -> {step:?}"));
        if let Step::Send(request) = &step {
            self.note_send(ticket, request)?;
        }
        if matches!(&step, Step::Reply(reply) if reply.code == "not-applied") && self.ledger.unflushed() > 0 {
            return Err("G2: a power cut could reopen a write that the agent was told did not happen".to_owned());
        }
        // A wait may rightly be followed by something new.
        if !matches!(step, Step::Wait(_)) && self.strikes(10) {
            self.count("hook repeated");
            let again = self.ledger.transact(|ledger| guard.step(ledger, &name, hook, now));
            if again != step {
                return Err(format!("a repeated hook gave {again:?} after {step:?}"));
            }
        }
        if self.strikes(40) {
            if self.rng.bool() {
                self.cut_power()
            } else {
                self.crash(self.tickets[ticket].host)
            }
            return Ok(());
        }
        if self.strikes(40) {
            self.lose_commits();
        }
        self.take(ticket, step, now)
    }

    fn note_send(&mut self, ticket: usize, request: &Request) -> Checked {
        if request.tool != "post" {
            return Ok(());
        }
        if !self.tickets[ticket].awaited {
            return Err("a write was sent for a caller that has gone".to_owned());
        }
        if is_a_wait(&self.tickets[ticket].call) {
            return Err("the agent only asked to wait, and a write was sent".to_owned());
        }
        let key = serde_json::from_str::<Value>(&request.envelope).unwrap()["key"].as_str().unwrap().to_owned();
        if self.ledger.unflushed() > 0 || !self.ledger.mentions(&key) {
            return Err("G1: a write was sent before it and its key were durable".to_owned());
        }
        let event: Value = serde_json::from_str(self.ledger.events.last().expect("a send is logged")).unwrap();
        let write = event["write"].as_str().unwrap().to_owned();
        let args: Value = serde_json::from_str(&request.args).unwrap();
        let items: std::collections::BTreeSet<_> =
            service::items_of(&args).iter().map(|item| item["n"].as_u64().unwrap()).collect();
        let intent = self.callers[self.tickets[ticket].caller].intent;
        let sent = items.len();
        // A write that never happened is carried on by whichever intent next makes that call.
        if self.items_applied(&write).is_empty() && !self.may_land(&write) && event["license"] == "no-doubt" {
            self.writes.remove(&write);
        }
        if self.writes.entry(write.clone()).or_insert(Known { intent, items }).items.len() > sent {
            self.count("repair of a batch");
        }
        let is_deferred = self.tickets[ticket].call.tool == "post" && !request.for_agent;
        let is_first = event["attempts"] == 1;
        let was_key_sent = !self.keys_sent.insert(key);
        for (has_happened, what) in [
            (event["license"] == "same-key", "resend under a key"),
            (event["license"] == "same-key" && !self.setup.declared, "resend under the agent's own key"),
            (event["license"] == "presumed", "resend on a presumption"),
            (is_deferred, "resend for a look-alike"),
            (is_first && request.number > 0 && event["call"].is_object(), "look-alike sent after recovery"),
            (is_first && was_key_sent && !self.intents[intent].brings_keys, "key of an owed write"),
            (!self.setup.declared, "undeclared write"),
        ] {
            if has_happened {
                self.count(what);
            }
        }
        let ticket = &mut self.tickets[ticket];
        self.sent_calls.extend(request.for_agent.then(|| (ticket.call.clone(), write.clone())));
        (ticket.write, ticket.is_about_to_send, ticket.has_sent) = (Some(write), true, true);
        Ok(())
    }

    fn take(&mut self, ticket: usize, step: Step, host_now: u64) -> Checked {
        match step {
            Step::Pass => return Err("a write was taken for a read".to_owned()),
            Step::Send(request) => {
                let window = request.send_by.saturating_sub(host_now);
                let pause = if self.strikes(3) { self.up_to(window) + u64::from(self.strikes(6)) } else { 0 };
                self.after(pause, Event::Dispatch { ticket, request });
            }
            Step::Wait(until) => self.after(until.saturating_sub(host_now), Event::Wake { ticket }),
            Step::Reply(reply) if reply.code == "late" => {}
            Step::Reply(reply) => {
                self.check_reply(ticket, &reply)?;
                self.tickets[ticket].awaited = false;
                self.finish(ticket, true);
                // The caller's cancellation may have crossed the reply.
                let is_heard = !self.strikes(12);
                if !is_heard {
                    self.finish(ticket, false);
                }
                self.hear(self.tickets[ticket].caller, is_heard.then_some(&reply))?;
            }
        }
        Ok(())
    }

    fn check_reply(&mut self, ticket: usize, reply: &Reply) -> Checked {
        self.count(&format!("reply {}", reply.code));
        if !self.tickets[ticket].has_sent && reply.notice.is_none() {
            return Err(format!("G3: a call was not sent, and not told so: {reply:?}"));
        }
        if !self.tickets[ticket].has_sent && reply.body == Body::AsReturned {
            return Err(format!("a call that sent nothing is to hand over its own result: {reply:?}"));
        }
        let details: Value = serde_json::from_str(&reply.details).unwrap();
        let Some(write) = details["write"].as_str() else { return Ok(()) };
        let applied = self.items_applied(write);
        let is_true = match reply.effect {
            Effect::Applied => self.writes.get(write).is_some_and(|known| known.items == applied),
            Effect::NotApplied => applied.is_empty() && !self.may_land(write),
            Effect::Unknown => return Ok(()),
        };
        if is_true && details["evidence_kind"].is_string() {
            Ok(())
        } else {
            Err(format!("G5: a false or bare claim: {reply:?}"))
        }
    }

    pub fn is_waiting(&self, caller: usize) -> bool {
        self.tickets.iter().any(|ticket| ticket.caller == caller && ticket.awaited)
    }

    pub fn may_land(&self, write: &str) -> bool {
        self.flights.iter().any(|flight| flight.write == write && !flight.landed && flight.fate.may_commit())
            || self
                .tickets
                .iter()
                .any(|ticket| ticket.alive && ticket.is_about_to_send && ticket.write.as_deref() == Some(write))
    }

    pub fn call(&mut self, caller: usize, call: &Call, key_is_read: bool) -> Checked {
        let (ticket, host) = (self.tickets.len(), self.rng.usize(..self.hosts.len()));
        let host = if is_a_wait(call) && self.hosts[host].is_earlier { 0 } else { host };
        self.tickets.push(Ticket {
            host,
            caller,
            key_is_read,
            call: call.clone(),
            alive: true,
            awaited: true,
            write: None,
            is_about_to_send: false,
            has_sent: false,
            timed_out: Vec::new(),
        });
        let patience = if self.strikes(2) { self.rng.choice([100, 3_000, 8_000, 25_000]).unwrap() } else { 90_000 };
        self.after(patience, Event::GiveUp { ticket });
        self.trace(|| format!("  t{ticket} on host {host}: {} {} {}", call.id, call.tool, call.args));
        self.hook(ticket, Hook::BeforeCall(call))
    }

    pub fn dispatch(&mut self, ticket: usize, request: Request) -> Checked {
        if !self.tickets[ticket].alive {
            return Ok(());
        }
        self.tickets[ticket].is_about_to_send = false;
        let number = request.number;
        if self.now + self.hosts[self.tickets[ticket].host].clock_ahead_ms > request.send_by {
            return self.answer(
                ticket,
                number,
                Some(&service::outcome(OutcomeKind::NotSent, json!({ "message": "too late" }))),
            );
        }
        if let Some(timeout) = request.timeout_ms {
            self.after(timeout.into(), Event::Timeout { ticket, number });
        }
        if request.tool == "post" {
            self.send_write(ticket, &request);
        } else if !self.strikes(15) {
            let delay = if self.strikes(4) { self.up_to(1_500) } else { 0 };
            self.after(delay, Event::Serve { ticket, request });
        }
        Ok(())
    }

    fn send_write(&mut self, ticket: usize, request: &Request) {
        use Fate::*;
        let faults = [
            RequestLost,
            RequestLost,
            AnswerLost,
            AnswerLost,
            AnswerLost,
            ErrorBefore,
            ErrorAfter,
            ThrottledAfter,
            HalfBatch,
            Declined,
            Suspends,
            Accepted,
        ];
        let fate = if self.is_calm() || self.rng.u8(..3) == 0 { Works } else { self.rng.choice(faults).unwrap() };
        // With no contract, release 0.1.0 believes an error that speaks of a step after the commit.
        let misleads =
            fate == ThrottledAfter && !self.setup.declared && self.hosts[self.tickets[ticket].host].is_earlier;
        let fate = if misleads { ErrorAfter } else { fate };
        // With no bound on the delay, a request still does not outlive half of its key's life.
        let longest = match (self.setup.bounded_flight, self.setup.keys) {
            (true, _) => IN_FLIGHT_MS,
            (false, Keys::Short) => SHORT_TTL_MS / 2,
            (false, _) => UNBOUNDED_MS,
        };
        let delay = if self.is_calm() { 0 } else { self.up_to(longest) };
        let (write, number) = (self.tickets[ticket].write.clone().unwrap(), request.number);
        self.flights.push(Flight {
            ticket,
            number,
            write,
            args: serde_json::from_str(&request.args).unwrap(),
            key: serde_json::from_str::<Value>(&request.envelope).unwrap()["key"].as_str().unwrap().to_owned(),
            fate,
            landed: false,
        });
        if fate == Accepted {
            self.after(
                0,
                Event::Answer { ticket, number, outcome: service::outcome(OutcomeKind::Accepted, json!({})) },
            );
        }
        if matches!(fate, RequestLost | AnswerLost) && self.rng.bool() {
            self.after(500, Event::Timeout { ticket, number });
        }
        if fate != RequestLost {
            self.after(delay, Event::Land { flight: self.flights.len() - 1 });
        }
    }

    pub fn land(&mut self, index: usize) -> Checked {
        let lag_ms = self.up_to(if self.setup.bounded_lag { LAG_MS } else { UNBOUNDED_MS });
        let back = if self.strikes(4) { self.up_to(30_000) } else { 1 };
        self.flights[index].landed = true;
        let Flight { ticket, number, ref write, ref args, fate, .. } = self.flights[index];
        self.trace(|| format!("  {fate:?} {args}"));
        let (now, stamp) = (self.now, self.now + self.service_clock_ahead_ms);
        let arrival = Arrival { write, args, fate, key_is_read: self.tickets[ticket].key_is_read, now, stamp, lag_ms };
        let records_before = self.service.records.len();
        let outcome = self.service.post(&self.setup, &arrival);
        let intent = self.writes[write].intent;
        if self.is_on_call && self.service.records.len() - records_before == service::items_of(args).len() {
            self.plan_events(&self.flights[index].key.clone());
        }
        if fate != Fate::AnswerLost {
            self.after(back, Event::Answer { ticket, number, outcome });
        }
        self.check_no_duplicate(intent)
    }

    pub fn serve(&mut self, ticket: usize, request: &Request) {
        let args = serde_json::from_str(&request.args).unwrap();
        let outcome =
            if self.strikes(15) { service::error("503") } else { self.service.list(&self.setup, &args, self.now) };
        if self.strikes(3) {
            self.service.delete_noise();
        }
        let back = if self.strikes(4) { self.up_to(25_000) } else { 1 };
        self.after(back, Event::Answer { ticket, number: request.number, outcome });
    }

    /// No outcome is a timeout.
    pub fn answer(&mut self, ticket: usize, number: u32, outcome: Option<&Outcome>) -> Checked {
        let Ticket { alive, awaited, .. } = self.tickets[ticket];
        match outcome {
            Some(outcome) if alive => self.hook(ticket, Hook::AfterResult(number, outcome)),
            None if awaited && !self.tickets[ticket].timed_out.contains(&number) => {
                self.tickets[ticket].timed_out.push(number);
                self.hook(ticket, Hook::OnTimeout(number))
            }
            _ => Ok(()),
        }
    }

    pub fn wake(&mut self, ticket: usize) -> Checked {
        if !self.tickets[ticket].awaited {
            return Ok(());
        }
        self.hook(ticket, Hook::Resume)
    }

    pub fn give_up(&mut self, ticket: usize) {
        if std::mem::take(&mut self.tickets[ticket].awaited) {
            self.finish(ticket, false);
            self.miss(self.tickets[ticket].caller, false);
        }
    }

    pub fn crash(&mut self, host: usize) {
        self.trace(|| format!("  host {host} dies"));
        for ticket in 0..self.tickets.len() {
            if self.tickets[ticket].host == host {
                self.tickets[ticket].alive = false;
                if std::mem::take(&mut self.tickets[ticket].awaited) {
                    self.miss(self.tickets[ticket].caller, true);
                }
            }
        }
    }

    fn finish(&mut self, ticket: usize, delivered: bool) {
        let host = &self.hosts[self.tickets[ticket].host];
        self.trace(|| format!("  t{ticket} finishes, delivered: {delivered}"));
        self.ledger.transact(|ledger| {
            host.guard.end(ledger, &format!("t{ticket}"), delivered, self.now + host.clock_ahead_ms)
        });
    }
}
