//! Scripted agents. Each wants its writes once, and retries in every careless way until it hears "applied".

use std::collections::BTreeSet;

use onceguard_guest::{Call, Effect, Reply};
use serde_json::{Value, json};

use crate::setup::{Keys, SKEW_MS};
use crate::world::{Checked, Event, World};

/// One thing that is meant to happen once. Two intents may have equal arguments: a deliberate repeat.
pub struct Intent {
    pub items: BTreeSet<u64>,
    to: &'static str,
    /// It begins when this one is done.
    follows: Option<usize>,
    is_begun: bool,
    /// Two callers have it at once, as when a model emits a call twice.
    is_shared: bool,
    rewords: bool,
    pub brings_keys: bool,
    /// It brings one key, and not a new one with each call.
    keeps_its_key: bool,
    /// Its agent never comes back once it has been told "unknown".
    walks_away: bool,
    /// The write that it left in doubt.
    pub left: Option<String>,
}

impl Intent {
    pub fn is_pursued(&self) -> bool {
        self.is_begun && self.left.is_none()
    }
}

pub struct Caller {
    pub intent: usize,
    /// The items that it has not been told are applied.
    wanted: BTreeSet<u64>,
    last: Option<Call>,
    calls: u32,
    /// A write of its own that it has been told is unknown.
    doubts: Option<String>,
    may_reword: bool,
    may_replay: bool,
    is_second: bool,
}

impl World<'_> {
    pub fn plan_intents(&mut self) {
        for index in 0..self.rng.usize(1..=3) {
            let repeats = index.checked_sub(1).filter(|_| self.rng.bool());
            let first = 10 * (index as u64 + 1);
            let own_items = (first..first + if self.setup.batch { 3 } else { 1 }).collect();
            // Two callers that each confirm a repeat have asked for two writes.
            let is_shared = self.rng.u8(..4) == 0 && repeats.is_none();
            let keeps_its_key = !self.setup.declared && self.setup.keys != Keys::None && self.rng.bool();
            self.intents.push(Intent {
                items: repeats.map_or(own_items, |earlier| self.intents[earlier].items.clone()),
                to: repeats.map_or(self.rng.choice(["ann", "bob"]).unwrap(), |earlier| self.intents[earlier].to),
                follows: repeats,
                is_begun: repeats.is_none(),
                is_shared,
                rewords: !is_shared && !keeps_its_key && self.rng.u8(..3) == 0,
                brings_keys: keeps_its_key || (self.setup.keys != Keys::None && self.rng.u8(..4) == 0),
                keeps_its_key,
                walks_away: !is_shared && self.rng.u8(..8) == 0,
                left: None,
            });
            if repeats.is_none() {
                let delay = self.up_to(20_000);
                self.add_caller(index, false, delay);
            }
        }
    }

    fn add_caller(&mut self, intent: usize, is_second: bool, delay_ms: u64) {
        let wanted = self.intents[intent].items.clone();
        self.callers.push(Caller {
            intent,
            wanted,
            last: None,
            calls: 0,
            doubts: None,
            may_reword: false,
            may_replay: false,
            is_second,
        });
        if !is_second {
            self.after(delay_ms, Event::Act { caller: self.callers.len() - 1 });
        }
    }

    pub fn act(&mut self, index: usize) -> Checked {
        if self.callers[index].wanted.is_empty() {
            return self.hear(index, None);
        }
        let key_is_read = self.setup.keys != Keys::None && !(self.setup.mixed_servers && self.rng.bool());
        // The guard's tool brings no schema, so it could not tell which version of the server it would reach.
        let checks = !self.setup.mixed_servers && self.rng.u8(..3) == 0;
        if let Some(write) = self.callers[index].doubts.clone().filter(|_| checks) {
            let waits = self.rng.u8(..3) == 0;
            if waits {
                self.count("agent waited");
            }
            let call = self.tool_call(json!({ "action": if waits { "wait" } else { "check" }, "id": write }));
            return self.call(index, &call, key_is_read);
        }
        let replays = self.callers[index].may_replay && self.rng.u8(..3) == 0;
        let mut call = match self.callers[index].last.clone() {
            Some(last) if replays => last,
            _ => self.next_call(index),
        };
        let key = if key_is_read { self.setup.key_name() } else { "other" };
        let members = json!({ "to": {}, "n": {}, "text": {}, "rows": {}, key: { "type": "string" } });
        call.context = json!({ "definition": { "inputSchema": { "properties": members } } }).to_string();
        let caller = &mut self.callers[index];
        let (intent, is_first) = (caller.intent, caller.last.replace(call.clone()).is_none() && !caller.is_second);
        caller.may_replay = true;
        self.call(index, &call, key_is_read)?;
        // The second caller comes while the first is still waiting, unless that is only put aside: two calls that are
        // both held, and both confirmed, have asked for two writes.
        let is_taken_in = self.ledger.events.iter().any(|event| event.contains(r#""call":{"#));
        if is_first && self.intents[intent].is_shared && self.is_waiting(index) && is_taken_in {
            self.add_caller(intent, true, 0);
            return self.act(self.callers.len() - 1);
        }
        Ok(())
    }

    fn next_call(&mut self, index: usize) -> Call {
        let caller = &mut self.callers[index];
        let intent = &self.intents[caller.intent];
        caller.calls += 1;
        let id = format!("c{index}.{}", caller.calls);
        let last: Option<Value> = caller.last.as_ref().map(|last| serde_json::from_str(&last.args).unwrap());
        let last_text = last.as_ref().and_then(|last| last["text"].as_str()).unwrap_or("first wording");
        let is_careless = intent.rewords && caller.may_reword && self.rng.bool();
        let text = if is_careless {
            self.rng.choice(["first wording", "second wording", "third wording"]).unwrap()
        } else {
            last_text
        };
        let mut args = json!({ "to": intent.to, "text": text });
        if self.setup.batch {
            // It may send only "the rest", going by a read that lags.
            let skipped =
                usize::from(intent.rewords && caller.wanted.len() > 1 && caller.doubts.is_some() && self.rng.bool());
            args["rows"] = caller.wanted.iter().skip(skipped).map(|n| json!({ "n": n, "text": "a row" })).collect();
            args["text"] = json!("one wording");
        } else {
            args["n"] = json!(intent.items.first());
        }
        if intent.brings_keys {
            let owner = if intent.keeps_its_key { format!("intent-{}", caller.intent) } else { id.clone() };
            args[self.setup.key_name()] = json!(format!("key-of-{owner}"));
        }
        Call {
            scope: "scope".to_owned(),
            id,
            server: String::new(),
            tool: "post".to_owned(),
            args: args.to_string(),
            context: String::new(),
        }
    }

    pub fn tool_call(&mut self, args: Value) -> Call {
        self.commands += 1;
        let (id, tool) = (format!("g{}", self.commands), "onceguard".to_owned());
        Call {
            scope: "scope".to_owned(),
            id,
            server: String::new(),
            tool,
            args: args.to_string(),
            context: "{}".to_owned(),
        }
    }

    /// The caller got no reply.
    pub fn miss(&mut self, index: usize, crashed: bool) {
        let delay = self.retry_delay();
        // Until `max_wait` has passed, the guard takes a dead host's call for one that runs in parallel.
        self.callers[index].may_reword = !crashed || delay > self.setup.max_wait_ms + SKEW_MS;
        self.after(delay, Event::Act { caller: index });
    }

    fn retry_delay(&mut self) -> u64 {
        let any = self.rng.u64(..60_000);
        if self.is_calm() { 40_000 } else { self.rng.choice([0, 1_000, 12_000, 19_000, 36_000, any, any]).unwrap() }
    }

    pub fn hear(&mut self, index: usize, reply: Option<&Reply>) -> Checked {
        if let Some(reply) = reply {
            self.learn(index, reply)?;
        }
        let intent = self.callers[index].intent;
        if self.intents[intent].left.is_some() {
            return Ok(());
        }
        if !self.callers[index].wanted.is_empty() {
            self.miss(index, false);
            // An agent that was given a task handle has no reason to think that its call failed.
            self.callers[index].may_reword &= reply.is_none_or(|reply| reply.code != "pending");
        } else if (0..self.callers.len()).all(|other| {
            self.callers[other].intent != intent || (self.callers[other].wanted.is_empty() && !self.is_waiting(other))
        }) && let Some(next) =
            self.intents.iter().position(|next| next.follows == Some(intent) && !next.is_begun)
        {
            self.intents[next].is_begun = true;
            let delay = self.up_to(5_000);
            self.add_caller(next, false, delay);
        }
        Ok(())
    }

    fn learn(&mut self, index: usize, reply: &Reply) -> Checked {
        let details: Value = serde_json::from_str(&reply.details).unwrap();
        let intent = self.callers[index].intent;
        if self.callers[index].wanted.is_empty() {
            // A retired caller's last call may yet have made the write, and the model sees both results.
            if let Some(known) = details["write"].as_str().and_then(|write| self.writes.get(write))
                && (reply.effect, known.intent) == (Effect::Applied, intent)
            {
                let callers = self.callers.iter_mut().filter(|caller| caller.intent == intent);
                callers.for_each(|caller| caller.wanted.retain(|n| !known.items.contains(n)));
            }
            return Ok(());
        }
        let against = details["against"].as_array().cloned().unwrap_or_else(|| vec![details["write"].clone()]);
        // An agent knows its own action when a notice names it.
        let wanted = &self.callers[index].wanted;
        let is_own = |write: &&str| {
            self.writes.get(*write).is_some_and(|known| known.intent == intent && !known.items.is_disjoint(wanted))
        };
        let own = against.iter().filter_map(Value::as_str).rfind(is_own).map(str::to_owned);
        let is_the_one_told_of = own.as_deref() == details["write"].as_str();
        self.callers[index].doubts = None;
        match (own, reply.effect) {
            (Some(write), Effect::Applied) if is_the_one_told_of => {
                let caller = &mut self.callers[index];
                caller.wanted.retain(|n| !self.writes[&write].items.contains(n));
                caller.may_replay = false;
            }
            (_, Effect::NotApplied) => self.retire_second_caller(intent),
            (Some(_), _) if reply.code == "failed" => {
                self.callers[index].may_replay = false;
                self.retire_second_caller(intent);
            }
            (Some(write), _)
                if self.intents[intent].walks_away && details["state"] == "unknown" && reply.notice.is_some() =>
            {
                self.intents[intent].left = Some(write);
            }
            (Some(write), _) => {
                self.ask_for_release(&write, &reply.code)?;
                self.callers[index].doubts = Some(write);
            }
            (None, effect) => {
                // A power cut can reopen an earlier intent's write, which must then be settled before its repeat.
                if let Some(write) = details["write"]
                    .as_str()
                    .filter(|_| effect == Effect::Unknown && reply.code != "needs-confirmation")
                {
                    self.ask_for_release(write, &reply.code)?;
                    self.callers[index].doubts = (reply.code == "blocked").then(|| write.to_owned());
                }
                if let Some(hold) = details["hold"].as_str() {
                    self.use_tool(json!({ "action": "confirm", "id": hold }));
                }
                self.callers[index].may_replay = false;
            }
        }
        Ok(())
    }

    /// An agent that has released a write itself needs no reply to know how it stands.
    pub fn know_own_release(&mut self, write: &str, applied: bool) {
        let intent = self.writes[write].intent;
        self.retire_second_caller(intent);
        if applied {
            self.callers.iter_mut().filter(|caller| caller.intent == intent).for_each(|caller| caller.wanted.clear());
        }
    }

    /// Once a write is known not to have happened, a second caller's retry could not be told from a deliberate repeat.
    fn retire_second_caller(&mut self, intent: usize) {
        for caller in self.callers.iter_mut().filter(|caller| caller.intent == intent && caller.is_second) {
            caller.wanted.clear();
        }
    }
}
