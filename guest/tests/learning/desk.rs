//! A host with one server behind it, whose records the test controls.

use onceguard_guest::{Call, Document, Guard, Outcome, OutcomeKind, Reply, Request, Step};
use serde_json::{Value, json};

use crate::ledger::FragileLedger;

/// 2027-01-05T10:00:00Z
pub const START_MS: u64 = 1_799_143_200_000;

/// Makes the answer of a read from its tool's name, its arguments and the records that it can see.
pub type Reads = fn(&str, &Value, &[Value]) -> Result<Value, &'static str>;

pub struct Desk {
    guard: Guard,
    pub ledger: FragileLedger,
    pub now: u64,
    pub tools: Value,
    pub reads: Reads,
    /// Each with the instant from which reads show it.
    pub records: Vec<(u64, Value)>,
    pub lag_ms: u64,
    /// The tools of the reads that the guard has made.
    pub reads_made: Vec<String>,
    pub learns: bool,
    /// How long the last of those reads was allowed to take.
    pub read_timeout_ms: Option<u32>,
    tickets: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Works,
    AnswerLost,
    RequestLost,
}

pub fn details(reply: &Reply) -> Value {
    serde_json::from_str(&reply.details).unwrap()
}

pub fn stamp(ms: u64) -> String {
    let seconds = (ms + 10 * 3_600_000 - START_MS) / 1000;
    format!(
        "2027-01-{:02}T{:02}:{:02}:{:02}Z",
        5 + seconds / 86_400,
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60
    )
}

impl Desk {
    pub fn new(policy: &str, tools: Value, reads: Reads) -> Desk {
        let policy = Document { name: "policy.toml".to_owned(), text: format!("version = 1\n{policy}") };
        let (guard, ledger) = (Guard::configure(&[policy], "{}").unwrap(), FragileLedger::default());
        let (records, reads_made) = Default::default();
        Desk {
            guard,
            ledger,
            now: START_MS + 400,
            tools,
            reads,
            records,
            lag_ms: 0,
            reads_made,
            learns: true,
            read_timeout_ms: None,
            tickets: 0,
        }
    }

    /// The record that the service makes of these arguments, here and now.
    pub fn record_of(&self, args: &Value) -> Value {
        let mut record =
            json!({ "id": self.records.len() + 1, "user": { "login": "ada" }, "created_at": stamp(self.now) });
        record.as_object_mut().unwrap().extend(args.as_object().unwrap().clone());
        record
    }

    pub fn add(&mut self, record: Value) {
        self.records.push((self.now + self.lag_ms, record));
    }

    pub fn review(&mut self, command: &Value) -> Reply {
        self.drive(Fate::Works, |guard, ledger, ticket, now| guard.review(ledger, ticket, &command.to_string(), now))
    }

    pub fn survey(&mut self) -> Value {
        details(&self.review(&json!({ "command": "survey", "definitions": self.tools, "learn": self.learns })))
    }

    /// Calls the server's first tool, and then learns from it if the guard asks for that.
    pub fn call(&mut self, args: &Value, fate: Fate) -> Reply {
        let reply = self.call_without_learning(args, fate);
        if details(&reply)["learn"] == true {
            self.learn_from(&reply);
        }
        reply
    }

    /// Makes one record with another tool, of which nothing is learned.
    pub fn call_another(&mut self, tool: Value, args: &Value) -> Reply {
        let own = std::mem::replace(&mut self.tools[0], tool);
        let mut reply = self.call_without_learning(args, Fate::Works);
        if let Some(hold) = details(&reply).get("hold") {
            self.review(&json!({ "command": "confirm", "id": hold }));
            reply = self.call_without_learning(args, Fate::Works);
        }
        self.tools[0] = own;
        reply
    }

    pub fn call_without_learning(&mut self, args: &Value, fate: Fate) -> Reply {
        let context = json!({ "definition": self.tools[0], "offer": self.offer() }).to_string();
        let [scope, id, server, tool] =
            ["chat", &format!("c{}", self.tickets), "", self.tools[0]["name"].as_str().unwrap()].map(str::to_owned);
        let call = Call { scope, id, server, tool, args: args.to_string(), context };
        self.drive(fate, |guard, ledger, ticket, now| guard.before_call(ledger, ticket, &call, now))
    }

    pub fn learn_from(&mut self, success: &Reply) -> Value {
        let offer = self.offer();
        details(&self.review(&json!({ "command": "learn", "id": details(success)["write"], "offer": offer })))
    }

    fn offer(&mut self) -> Value {
        self.survey()["offers"][self.tools[0]["name"].as_str().unwrap()].clone()
    }

    fn drive(&mut self, fate: Fate, first: impl FnOnce(&Guard, &mut FragileLedger, &str, u64) -> Step) -> Reply {
        self.tickets += 1;
        let ticket = format!("t{}", self.tickets);
        let mut step = first(&self.guard, &mut self.ledger, &ticket, self.now);
        loop {
            step = match step {
                Step::Pass => panic!("a write was taken for a read"),
                Step::Wait(until) => {
                    self.now = self.now.max(until);
                    self.guard.resume(&mut self.ledger, &ticket, self.now)
                }
                Step::Send(request) => match self.serve(&request, fate) {
                    Some(outcome) => {
                        self.guard.after_result(&mut self.ledger, &ticket, request.number, &outcome, self.now)
                    }
                    None => self.guard.on_timeout(&mut self.ledger, &ticket, request.number, "timed-out", self.now),
                },
                Step::Reply(reply) => {
                    self.guard.finish(&mut self.ledger, &ticket, true, self.now);
                    return reply;
                }
            };
        }
    }

    fn serve(&mut self, request: &Request, fate: Fate) -> Option<Outcome> {
        let args = serde_json::from_str(&request.args).unwrap();
        self.now += 20;
        let answer = if request.tool == self.tools[0]["name"] {
            let record = self.record_of(&args);
            if fate != Fate::RequestLost {
                self.add(record.clone());
            }
            (fate == Fate::Works).then_some(Ok(record))?
        } else {
            assert!(!request.for_agent);
            self.read_timeout_ms = request.timeout_ms;
            self.reads_made.push(request.tool.clone());
            let visible = self.records.iter().filter(|(from, _)| *from <= self.now).map(|(_, record)| record.clone());
            (self.reads)(&request.tool, &args, &visible.collect::<Vec<_>>())
        };
        let text =
            answer.as_ref().map_or_else(ToString::to_string, |it| it.as_str().map_or(it.to_string(), str::to_owned));
        let value = json!({ "content": [{ "type": "text", "text": text }], "isError": answer.is_err() });
        Some(Outcome { kind: OutcomeKind::Returned, value: value.to_string(), lossy: false })
    }
}
