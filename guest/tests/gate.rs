//! A seeded simulation of gates on one ledger, with requests and lookups that overlap, crashes, repeated hooks and
//! power cuts. What a gate says of a key is checked against what the service holds.
#![cfg(test)]

#[allow(dead_code, reason = "the other simulation uses the rest")]
#[path = "support/ledger.rs"]
mod ledger;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ledger::FragileLedger;
use onceguard_guest::{Body, Call, Guard, Ledger, Outcome, OutcomeKind, Reply, Request, Step};
use serde_json::{Value, json};

const SEEDS: u64 = 150;
const KEYS: usize = 3;
const TURNS: usize = 80;

struct Caller {
    ticket: String,
    key: usize,
    is_lookup: bool,
    step: Step,
    /// What the service has answered to the request that is out.
    answer: Option<Outcome>,
}

struct World<'g> {
    gate: &'g Guard,
    is_http: bool,
    is_recorded: bool,
    rng: Rng,
    now: u64,
    tickets: u32,
    ledger: FragileLedger,
    callers: Vec<Caller>,
    /// Requests whose gate has died or given up, and that the service may still carry out.
    orphans: Vec<(usize, Request)>,
    effects: [usize; KEYS],
    /// The service's table of keys. A row is true for an effect, and false for a fence.
    rows: BTreeMap<String, bool>,
    fenced: BTreeSet<usize>,
    said: BTreeSet<String>,
}

fn returned(value: Value) -> Outcome {
    Outcome { kind: OutcomeKind::Returned, value: value.to_string(), lossy: false }
}

impl World<'_> {
    /// Now and then the host does not learn that a hook was committed, and runs it again.
    fn hook(&mut self, hook: impl Fn(&Guard, &mut dyn Ledger, u64) -> Step) -> Step {
        let step = self.ledger.transact(|ledger| hook(self.gate, ledger, self.now));
        if self.rng.u8(..10) == 0 {
            assert_eq!(
                format!("{:?}", self.ledger.transact(|ledger| hook(self.gate, ledger, self.now))),
                format!("{step:?}")
            );
        }
        step
    }

    fn arrive(&mut self, key: usize, fence: Option<bool>) {
        let name = format!("k{key}");
        let (tool, args) = match (self.is_http, fence) {
            (true, None) => ("POST", json!({"path": "/orders"})),
            (true, Some(fence)) => (if fence { "POST" } else { "GET" }, json!({"path": "/.well-known/onceguard/key"})),
            (false, None) => ("create_order", json!({"idempotency_key": name})),
            (false, Some(fence)) => ("onceguard_lookup", json!({"key": name, "fence": fence})),
        };
        let context = json!({"recorded": self.is_recorded, "headers": {"idempotency-key": name}}).to_string();
        let (scope, id, server) = Default::default();
        let call = Call { scope, id, server, tool: tool.to_owned(), args: args.to_string(), context };
        self.tickets += 1;
        let ticket = format!("t{}", self.tickets);
        let step = self.hook(|gate, ledger, now| gate.before_call(ledger, &ticket, &call, now));
        self.callers.push(Caller { ticket, key, is_lookup: fence.is_some(), step, answer: None });
    }

    fn response(&self, status: u16, text: &str) -> Outcome {
        returned(match self.is_http {
            true => json!({"status": status, "headers": [], "text": text}),
            false => {
                json!({"isError": status >= 400, "content": [{"type": "text", "text": format!("{status} {text}")}]})
            }
        })
    }

    fn serve(&mut self, key: usize, request: &Request, is_well: bool) -> Outcome {
        if request.tool == "onceguard_record" {
            let row = serde_json::from_str::<Value>(&request.args).unwrap()["key"].as_str().unwrap().to_owned();
            let state = if *self.rows.entry(row).or_insert(false) { "applied" } else { "fenced" };
            return returned(json!({"state": state, "result": "order"}));
        }
        let row = serde_json::from_str::<Value>(&request.envelope).unwrap()["key"].as_str().unwrap().to_owned();
        let luck = if is_well { u8::MAX } else { self.rng.u8(..10) };
        match luck {
            0 => return self.response(429, "Too Many Requests"),
            1 => return self.response(500, "Internal Server Error"),
            _ if self.is_recorded && self.rows.contains_key(&row) => return self.response(500, "duplicate key"),
            _ => {}
        }
        self.rows.insert(row, true);
        self.effects[key] += 1;
        if luck == 2 { self.response(500, "Internal Server Error") } else { self.response(201, "order") }
    }

    /// Takes one caller one step further. Gives its reply's code once it has ended.
    fn advance(&mut self, index: usize, is_well: bool) -> Option<String> {
        let mut caller = self.callers.swap_remove(index);
        let ticket = caller.ticket.clone();
        caller.step = match (caller.step, caller.answer.take()) {
            (Step::Send(request), None) if !is_well && self.rng.u8(..10) == 0 => {
                let number = request.number;
                self.orphans.push((caller.key, request));
                self.hook(|gate, ledger, now| gate.on_timeout(ledger, &ticket, number, "timed-out", now))
            }
            (Step::Send(request), None) => {
                caller.answer = Some(self.serve(caller.key, &request, is_well));
                Step::Send(request)
            }
            (Step::Send(request), Some(answer)) => {
                self.hook(|gate, ledger, now| gate.after_result(ledger, &ticket, request.number, &answer, now))
            }
            (Step::Wait(until), _) => {
                self.now = self.now.max(until);
                self.ledger.transact(|ledger| self.gate.resume(ledger, &ticket, self.now))
            }
            (Step::Reply(reply), _) => {
                self.check(caller.key, caller.is_lookup, &reply);
                self.ledger.transact(|ledger| self.gate.finish(ledger, &ticket, true, self.now));
                return Some(reply.code);
            }
            (Step::Pass, _) => panic!("a keyed call passed"),
        };
        self.callers.push(caller);
        None
    }

    fn check(&mut self, key: usize, is_lookup: bool, reply: &Reply) {
        let said = match &reply.body {
            Body::Recorded(outcome) if is_lookup => {
                let answer: Value = serde_json::from_str(&outcome.value).unwrap();
                let text = answer.pointer(if self.is_http { "/text" } else { "/content/0/text" }).unwrap();
                serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap()["state"].as_str().unwrap().to_owned()
            }
            Body::None => panic!("{reply:?} has no answer"),
            _ => reply.code.clone(),
        };
        match said.as_str() {
            "ok" | "replayed" | "applied" => assert_eq!(self.effects[key], 1, "{reply:?}"),
            "fenced" | "refused" => drop(self.fenced.insert(key)),
            _ => {}
        }
        self.said.insert(said);
    }

    fn crash(&mut self, index: usize) {
        if let Caller { key, step: Step::Send(request), answer: None, .. } = self.callers.swap_remove(index) {
            self.orphans.push((key, request));
        }
    }

    fn land(&mut self, index: usize) {
        let (key, request) = self.orphans.swap_remove(index);
        self.serve(key, &request, false);
    }

    fn turn(&mut self) {
        let (key, caller) = (self.rng.usize(..KEYS), self.rng.choice(0..self.callers.len()));
        match (self.rng.u8(..40), caller, self.rng.choice(0..self.orphans.len())) {
            (0..6, ..) => self.arrive(key, None),
            (6, ..) => self.arrive(key, Some(true)),
            (7, ..) => self.arrive(key, Some(false)),
            (8..11, Some(caller), _) => self.crash(caller),
            (11..14, _, Some(orphan)) => self.land(orphan),
            (14..16, ..) => self.now += self.rng.choice([5000, 400_000]).unwrap(),
            (16, ..) => {
                (0..self.callers.len()).for_each(|_| self.crash(0));
                self.ledger.lose_last(self.rng.usize(..=self.ledger.unflushed()));
            }
            (_, Some(caller), _) => drop(self.advance(caller, false)),
            _ => {}
        }
    }

    /// With the faults over, every key is asked for until it has an outcome, or plainly will have none.
    fn finish_every_key(&mut self) {
        (0..self.callers.len()).for_each(|_| self.crash(0));
        for key in 0..KEYS {
            let has_ended = (0..4).any(|_| {
                self.now += 400_000;
                self.arrive(key, None);
                let code = std::iter::repeat_with(|| self.advance(0, true)).flatten().next().unwrap();
                matches!(code.as_str(), "ok" | "replayed" | "refused") || (code == "unknown" && !self.is_recorded)
            });
            assert!(has_ended, "key {key} is stuck");
        }
        (0..self.orphans.len()).for_each(|_| self.land(0));
    }
}

fn simulate(protocol: &str, is_recorded: bool) {
    let gate = Guard::configure(&[], &json!({"gate": {"protocol": protocol}}).to_string()).unwrap();
    let mut said = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut world = World {
            gate: &gate,
            is_http: protocol == "http",
            is_recorded,
            rng: Rng::with_seed(seed),
            now: 1_767_225_600_000,
            tickets: 0,
            ledger: FragileLedger::default(),
            callers: Vec::new(),
            orphans: Vec::new(),
            effects: [0; KEYS],
            rows: BTreeMap::new(),
            fenced: BTreeSet::new(),
            said,
        };
        (0..TURNS).for_each(|_| world.turn());
        world.finish_every_key();
        for (key, effects) in world.effects.into_iter().enumerate() {
            assert!(
                effects <= usize::from(!world.fenced.contains(&key)),
                "seed {seed}: key {key} has {effects} effects"
            );
        }
        said = world.said;
    }
    for word in ["ok", "replayed", "pending", "unknown", "refused", "applied", "running", "absent", "fenced"] {
        assert!(said.contains(word), "no caller was told `{word}`");
    }
}

#[test]
fn a_key_takes_effect_once_at_most_and_never_after_its_fence() {
    simulate("mcp", false);
    simulate("http", false);
}

#[test]
fn a_recorded_key_is_never_left_unknown() {
    simulate("mcp", true);
    simulate("http", true);
}
