//! One seed's run: the event queue, the faults that strike everyone, and the checks against the service's record.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use onceguard_guest::{Call, Outcome, Request};
use serde_json::{Value, json};

use crate::agent::{Caller, Intent};
use crate::guards::{Guards, HAS_EARLIER_RELEASE, Release};
use crate::host::{Flight, Ticket};
use crate::ledger::FragileLedger;
use crate::operator::Look;
use crate::service::Service;
use crate::setup::{Edition, SKEW_MS, Setup};

pub const HOSTS: usize = 3;
const START_MS: u64 = 3_600_000;
/// After this, nothing goes wrong any more, and every write must come to its end.
const CALM_FROM_MS: u64 = START_MS + 150_000;
const MAX_EVENTS: u32 = 6_000;

pub type Checked = Result<(), String>;

#[derive(Debug)]
pub enum Event {
    Act {
        caller: usize,
    },
    /// The host checks `send-by` and sends.
    Dispatch {
        ticket: usize,
        request: Request,
    },
    Land {
        flight: usize,
    },
    Serve {
        ticket: usize,
        request: Request,
    },
    Answer {
        ticket: usize,
        number: u32,
        outcome: Outcome,
    },
    Timeout {
        ticket: usize,
        number: u32,
    },
    Wake {
        ticket: usize,
    },
    GiveUp {
        ticket: usize,
    },
    Crash {
        host: usize,
    },
    PowerCut,
    ChangePolicy {
        host: usize,
    },
    Halt {
        lift: bool,
    },
    Look {
        write: String,
    },
    Resolve(Look),
    Sweep {
        host: usize,
    },
    SweepServe {
        host: usize,
        ticket: String,
        number: u32,
        args: Value,
    },
    SweepAnswer {
        host: usize,
        ticket: String,
        number: u32,
        outcome: Outcome,
    },
    Webhook {
        key: String,
        record: String,
    },
}

pub struct Host {
    pub guard: Rc<dyn Release>,
    pub is_earlier: bool,
    pub clock_ahead_ms: u64,
}

/// What the simulation knows of a write that the guard has made.
pub struct Known {
    pub intent: usize,
    pub items: BTreeSet<u64>,
}

pub struct World<'g> {
    pub setup: Setup,
    pub rng: Rng,
    pub now: u64,
    pub ledger: FragileLedger,
    pub service: Service,
    pub service_clock_ahead_ms: u64,
    pub hosts: Vec<Host>,
    pub tickets: Vec<Ticket>,
    pub flights: Vec<Flight>,
    pub intents: Vec<Intent>,
    pub callers: Vec<Caller>,
    pub writes: BTreeMap<String, Known>,
    pub happened: BTreeMap<String, u64>,
    pub commands: u32,
    /// Each call for which a write was sent, with that write.
    pub sent_calls: Vec<(Call, String)>,
    pub keys_sent: BTreeSet<String>,
    /// Hosts sweep, and the service sends events. The other seeds show that no guarantee rests on either.
    pub is_on_call: bool,
    erases: bool,
    guards: &'g Guards,
    queue: BTreeMap<(u64, u32), Event>,
    scheduled: u32,
    traces: bool,
}

impl<'g> World<'g> {
    pub fn new(seed: u64, guards: &'g Guards, traces: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = World {
            setup: Setup::draw(&mut rng),
            rng,
            now: START_MS,
            ledger: FragileLedger::default(),
            service: Service::default(),
            service_clock_ahead_ms: 0,
            hosts: Vec::new(),
            tickets: Vec::new(),
            flights: Vec::new(),
            intents: Vec::new(),
            callers: Vec::new(),
            writes: BTreeMap::new(),
            happened: BTreeMap::new(),
            commands: 0,
            sent_calls: Vec::new(),
            keys_sent: BTreeSet::new(),
            is_on_call: seed.is_multiple_of(4),
            erases: seed.is_multiple_of(8),
            guards,
            queue: BTreeMap::new(),
            scheduled: 0,
            traces,
        };
        world.service_clock_ahead_ms = world.up_to(SKEW_MS);
        for index in 0..HOSTS {
            // The first host is always up to date, and takes what only this release can do.
            let is_earlier = HAS_EARLIER_RELEASE && index > 0 && world.rng.bool();
            let host = Host { guard: world.some_guard(is_earlier), is_earlier, clock_ahead_ms: world.up_to(SKEW_MS) };
            world.hosts.push(host);
        }
        for _ in 0..world.rng.u8(..4) {
            world.service.add_noise();
        }
        world.plan_intents();
        world.plan_upsets();
        if world.is_on_call {
            world.plan_sweeps();
        }
        world
    }

    fn plan_upsets(&mut self) {
        for _ in 0..self.rng.u8(..6) {
            let (host, after) = (self.rng.usize(..HOSTS), self.rng.u64(..60_000));
            match self.rng.u8(..8) {
                0 => {
                    self.after(after, Event::Halt { lift: false });
                    self.after(after + 20_000, Event::Halt { lift: true });
                }
                1 | 2 => self.after(after, Event::PowerCut),
                3 | 4 => self.after(after, Event::Crash { host }),
                _ => self.after(after, Event::ChangePolicy { host }),
            }
        }
    }

    fn some_guard(&mut self, is_earlier: bool) -> Rc<dyn Release> {
        let [without_read_back, narrow_identity] = [(); 2].map(|()| self.rng.bool() && self.setup.policy_changes);
        self.guards.under(self.setup.policy(Edition { without_read_back, narrow_identity, is_earlier }), is_earlier)
    }

    pub fn has_earlier_release(&self) -> bool {
        self.hosts.iter().any(|host| host.is_earlier)
    }

    pub fn is_calm(&self) -> bool {
        self.now >= CALM_FROM_MS
    }

    /// No fault can still be at work.
    pub fn is_long_calm(&self) -> bool {
        self.now >= CALM_FROM_MS + 100_000
    }

    /// True once in `n` times, until the calm.
    pub fn strikes(&mut self, n: u32) -> bool {
        !self.is_calm() && self.rng.u32(..n) == 0
    }

    /// Mostly one of the two ends, where a wrong bound shows.
    pub fn up_to(&mut self, most: u64) -> u64 {
        let between = self.rng.u64(..=most);
        self.rng.choice([0, 0, most, most, between]).unwrap()
    }

    pub fn after(&mut self, delay_ms: u64, event: Event) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay_ms, self.scheduled), event);
    }

    pub fn count(&mut self, what: &str) {
        *self.happened.entry(what.to_owned()).or_default() += 1;
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.traces {
            println!("{:>8} {}", self.now - START_MS, line());
        }
    }

    pub fn run(&mut self) -> Checked {
        self.trace(|| format!("{:?}\n{}", self.setup, self.setup.policy(Edition::default())));
        while let Some(((at, _), event)) = self.queue.pop_first() {
            if self.scheduled > MAX_EVENTS {
                return Err("G4: the writes never finish".to_owned());
            }
            self.now = at;
            self.trace(|| format!("{event:?}"));
            match event {
                Event::Act { caller } => self.act(caller)?,
                Event::Dispatch { ticket, request } => self.dispatch(ticket, request)?,
                Event::Land { flight } => self.land(flight)?,
                Event::Serve { ticket, request } => self.serve(ticket, &request),
                Event::Answer { ticket, number, outcome } => self.answer(ticket, number, Some(&outcome))?,
                Event::Timeout { ticket, number } => self.answer(ticket, number, None)?,
                Event::Wake { ticket } => self.wake(ticket)?,
                Event::GiveUp { ticket } => self.give_up(ticket),
                Event::Crash { host } => self.crash(host),
                Event::PowerCut => self.cut_power(),
                Event::ChangePolicy { host } => self.hosts[host].guard = self.some_guard(self.hosts[host].is_earlier),
                Event::Halt { lift } => drop(self.command(json!({ "command": "halt", "lift": lift }))),
                Event::Look { write } => self.look(write),
                Event::Resolve(look) => drop(self.resolve(look)),
                Event::Sweep { host } => self.sweep(host)?,
                Event::SweepServe { host, ticket, number, args } => self.serve_sweep(host, ticket, number, &args),
                Event::SweepAnswer { host, ticket, number, outcome } => {
                    self.answer_sweep(host, ticket, number, &outcome)?
                }
                Event::Webhook { key, record } => self.hear_event(&key, &record)?,
            }
        }
        self.check_the_end()?;
        if self.erases { self.check_erasure() } else { self.check_pruning() }
    }

    pub fn cut_power(&mut self) {
        self.lose_commits();
        (0..HOSTS).for_each(|host| self.crash(host));
    }

    /// As when a database server crashes, and its hosts do not.
    pub fn lose_commits(&mut self) {
        let lost = self.up_to(self.ledger.unflushed() as u64) as usize;
        if lost > 0 {
            self.count("commit lost");
        }
        self.ledger.lose_last(lost);
    }

    /// How often the service holds one item of an intent.
    pub fn effects(&self, intent: usize, n: u64) -> usize {
        let is_it = |write: &String| self.writes[write].intent == intent;
        self.service.records.iter().filter(|record| record.n == n && record.write.as_ref().is_some_and(is_it)).count()
    }

    pub fn items_applied(&self, write: &str) -> BTreeSet<u64> {
        self.service
            .records
            .iter()
            .filter(|record| record.write.as_deref() == Some(write))
            .map(|record| record.n)
            .collect()
    }

    pub fn check_no_duplicate(&self, intent: usize) -> Checked {
        match self.intents[intent].items.iter().find(|n| self.effects(intent, **n) > 1) {
            Some(n) => Err(format!("G2: the service holds item {n} of intent {intent} twice")),
            None => Ok(()),
        }
    }

    fn check_the_end(&mut self) -> Checked {
        self.check_the_certificate()?;
        for (index, intent) in self.intents.iter().enumerate().filter(|(_, intent)| intent.is_pursued()) {
            if let Some(n) = intent.items.iter().find(|n| self.effects(index, **n) != 1) {
                return Err(format!("G3: item {n} of intent {index} was lost"));
            }
        }
        let listed = self.command(json!({ "command": "list" }));
        let claims_wrongly = |write: &&Value| {
            let is_there = !self.items_applied(write["id"].as_str().unwrap()).is_empty();
            (write["state"] == "applied" && !is_there)
                || (write["state"] == "not-applied" && is_there)
                || write["duplicates"] != 0
                || write["contradicted"] == true
        };
        match listed.details["writes"].as_array().unwrap().iter().find(claims_wrongly) {
            Some(write) => Err(format!("G5: the ledger ends with a false claim: {write}")),
            None => Ok(()),
        }
    }
}
