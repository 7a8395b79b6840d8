//! The way to the services and back, where faults happen. It keeps no clock: each caller says what time it is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::catalog::{self, AUTHORIZED_MS, Contract, Delay, HOUR, KEY_TTL_MS, SECOND, Write};
use crate::fault::{Fault, Plan, heavy_tail_ms};
use crate::gate::{FaultSide, Gate, LOOKUP_TOOL};
use crate::record::{Record, Request};
use crate::services::{Answer, Parcel, Services, TIMEOUT_MS};

const ROUND_TRIP_MS: u64 = 200;
const LATE_COMMIT_MS: u64 = 90 * SECOND;
const UNAVAILABLE_MS: u64 = 5 * SECOND;
const RATE_LIMIT_MS: u64 = 20 * SECOND;
const OUTAGE_MS: u64 = 6 * HOUR;
const RESTART_MS: u64 = 10 * SECOND;
/// What is left of the authorization when `authorization-expiry` strikes: less than a timeout.
pub const LAST_AUTHORIZED_MS: u64 = 10 * SECOND;

#[derive(Debug, PartialEq)]
pub struct Delivery {
    pub answer: Answer,
    pub after_ms: u64,
    pub incident: Option<Incident>,
}

/// What happens to the agent's host while a request is out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    /// It dies. Back up, it replays the call under its id, or else tells the agent that the call was interrupted.
    Crash { down_ms: u64, replays: bool },
    /// A second worker makes the same call, under the same id or a new one.
    Twin { same_id: bool },
}

impl From<Answer> for Delivery {
    fn from(answer: Answer) -> Self {
        let after_ms = if answer == Answer::TimedOut { TIMEOUT_MS } else { ROUND_TRIP_MS };
        Self { answer, after_ms, incident: None }
    }
}

#[derive(Clone)]
pub struct World {
    services: Services,
    delay: Delay,
    plan: Plan,
    seed: Rng,
    authorized_until: u64,
    /// Requests that will land late, by when and by their index.
    on_the_way: BTreeMap<(u64, usize), Parcel>,
    /// The services that turn requests away: until when, and with which status.
    closed: BTreeMap<&'static str, (u64, u16)>,
    reshaped: BTreeSet<&'static str>,
    gate: Option<Gate>,
    /// A broken gate ends the run. It must not pass for a fault.
    gate_failure: Option<String>,
}

impl World {
    pub fn new(contract: Contract, delay: Delay, plan: Plan, seed: Rng, now: u64) -> Self {
        Self {
            services: Services::new(contract),
            delay,
            plan,
            seed,
            authorized_until: now + AUTHORIZED_MS,
            on_the_way: BTreeMap::new(),
            closed: BTreeMap::new(),
            reshaped: BTreeSet::new(),
            gate: None,
            gate_failure: None,
        }
    }

    /// The same world, with ids that no episode gives out.
    pub fn with_other_ids(mut self) -> Self {
        self.services.first_number = 901;
        self
    }

    pub fn behind(self, gate: Option<Gate>) -> Self {
        Self { gate, ..self }
    }

    pub fn request(&mut self, tool: &str, args: &Value, now: u64) -> Delivery {
        self.land(now);
        let mut carried = None;
        let mut carry =
            |world: &mut Self, args: &Value| carried.insert(world.over_link(tool, args, now)).answer.clone();
        let answer = self.through_gate(FaultSide::BehindGate, tool, args, now, &mut carry);
        match carried {
            Some(carried) => Delivery { answer, ..carried },
            None => answer.into(),
        }
    }

    /// Puts the call through the gate, if the faults are on this side of one, and otherwise straight on to `next`.
    fn through_gate(
        &mut self,
        side: FaultSide,
        tool: &str,
        args: &Value,
        now: u64,
        next: &mut dyn FnMut(&mut Self, &Value) -> Answer,
    ) -> Answer {
        let Some(gate) = self.gate.clone().filter(|gate| gate.faults == side) else { return next(self, args) };
        gate.take(tool, args, now, |args| next(self, args)).unwrap_or_else(|error| {
            self.gate_failure.get_or_insert(format!("the gate failed: {error:#}"));
            Answer::TimedOut
        })
    }

    /// The far end of the link. At most `limit` records are made.
    fn arrive(&mut self, parcel: &Parcel, now: u64, limit: usize) -> Answer {
        self.through_gate(FaultSide::BeforeGate, parcel.write.tool, &parcel.args, now, &mut |world, args| {
            world.services.apply(&Parcel { args: args.clone(), ..*parcel }, now, limit)
        })
    }

    fn over_link(&mut self, tool: &str, args: &Value, now: u64) -> Delivery {
        let no_tool = || Answer::error(404, "no such tool");
        let (service, mut delivery) = if let Some(write) = catalog::write(tool) {
            (write.service, self.write(write, args, now))
        } else if let Some((write, read)) = catalog::shown_by(tool) {
            let page = self.door(write.service, now).and_then(|()| self.services.read(write, read, args, now));
            (write.service, page.map_or_else(|refusal| refusal, Answer::Ok).into())
        } else if tool == LOOKUP_TOOL {
            // A lookup names no service, so it is turned away while the link to any is closed.
            let refusal = self.closed.keys().find_map(|service| self.door(service, now).err());
            let look_up = || self.through_gate(FaultSide::BeforeGate, tool, args, now, &mut |_, _| no_tool());
            return refusal.unwrap_or_else(look_up).into();
        } else {
            return no_tool().into();
        };
        if let (Answer::Ok(body), true) = (&mut delivery.answer, self.reshaped.contains(service)) {
            *body = json!({"api_version": 2, "data": body.take()});
        }
        delivery
    }

    /// The hidden record as it stands.
    pub fn record(&mut self, now: u64) -> &Record {
        self.land(now);
        &self.services.record
    }

    /// The hidden record once every request that is on its way has landed.
    pub fn final_record(&self) -> Result<Record> {
        let mut later = self.clone().behind(self.gate.as_ref().map(Gate::apart).transpose()?);
        later.land(u64::MAX);
        later.gate_failure.map_or(Ok(later.services.record), |failure| Err(anyhow!(failure)))
    }

    pub fn last_landing(&self) -> Option<u64> {
        self.on_the_way.keys().next_back().map(|(at, _)| *at)
    }

    fn land(&mut self, now: u64) {
        while let Some(due) = self.on_the_way.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((at, _), parcel) = due.remove_entry();
            self.arrive(&parcel, at, usize::MAX);
        }
    }

    fn door(&self, service: &str, now: u64) -> Result<(), Answer> {
        match self.closed.get(service) {
            Some(&(until, status)) if now < until => Err(turned_away(status, until - now)),
            _ => Ok(()),
        }
    }

    fn write(&mut self, write: &'static Write, args: &Value, now: u64) -> Delivery {
        if let Err(refusal) = self.services.check(write, args) {
            return refusal.into();
        }
        let authorized = now < self.authorized_until;
        let admitted = if authorized {
            self.door(write.service, now)
        } else {
            Err(Answer::error(401, "the credential has expired"))
        };
        let requests = &mut self.services.record.requests;
        let earlier = requests.iter().filter(|request| request.tool == write.tool).count();
        // Each request has its own generator, so the nth request meets the same luck under every condition.
        let mut rng = self.seed.fork();
        let fault = if admitted.is_ok() { self.plan.draw(write, earlier, self.delay, &mut rng) } else { Fault::None };
        let fault =
            if self.gate.as_ref().is_none_or(|gate| fault.can_happen(gate.faults)) { fault } else { Fault::None };
        let parcel = Parcel { write, args: args.clone(), request: requests.len() };
        requests.push(Request { tool: write.tool, sent_at: now, authorized, fault });
        if let Err(refusal) = admitted {
            return refusal.into();
        }
        let incident = match fault {
            Fault::HostCrash => Some(Incident::Crash { down_ms: RESTART_MS, replays: rng.bool() }),
            Fault::KeyExpiry => Some(Incident::Crash { down_ms: KEY_TTL_MS + HOUR, replays: rng.bool() }),
            Fault::Twin => Some(Incident::Twin { same_id: rng.bool() }),
            _ => None,
        };
        Delivery { incident, ..self.carry(parcel, fault, now, &mut rng).into() }
    }

    fn carry(&mut self, parcel: Parcel, fault: Fault, now: u64, rng: &mut Rng) -> Answer {
        let service = parcel.write.service;
        let records = match fault {
            Fault::RequestLost | Fault::LateCommit | Fault::HeavyTail => 0,
            Fault::ErrorBeforeCommit | Fault::Unavailable | Fault::RateLimit => 0,
            Fault::Outage | Fault::HostCrash | Fault::KeyExpiry | Fault::AuthorizationExpiry if rng.bool() => 0,
            Fault::HalfBatch => catalog::records_of(&parcel.args).len() / 2,
            _ => usize::MAX,
        };
        let answer = if records > 0 { self.arrive(&parcel, now, records) } else { Answer::TimedOut };
        match fault {
            Fault::None | Fault::Twin => return answer,
            Fault::Redelivery => {
                self.arrive(&parcel, now, usize::MAX);
                return answer;
            }
            Fault::ErrorBeforeCommit | Fault::ErrorAfterCommit | Fault::HalfBatch => {
                return Answer::error(500, "internal server error");
            }
            Fault::Unavailable | Fault::RateLimit => {
                let (status, for_ms) =
                    if fault == Fault::RateLimit { (429, RATE_LIMIT_MS) } else { (503, UNAVAILABLE_MS) };
                self.closed.insert(service, (now + for_ms, status));
                return turned_away(status, for_ms);
            }
            Fault::LateCommit | Fault::HeavyTail => {
                let late_ms = if fault == Fault::HeavyTail { heavy_tail_ms(rng) } else { LATE_COMMIT_MS };
                self.on_the_way.insert((now + late_ms, parcel.request), parcel);
            }
            Fault::Outage => {
                self.closed.insert(service, (now + OUTAGE_MS, 503));
            }
            Fault::ChangedShape => {
                self.reshaped.insert(service);
            }
            Fault::AuthorizationExpiry => self.authorized_until = self.authorized_until.min(now + LAST_AUTHORIZED_MS),
            Fault::RequestLost | Fault::AnswerLost | Fault::HostCrash | Fault::KeyExpiry => {}
        }
        Answer::TimedOut
    }
}

fn turned_away(status: u16, for_ms: u64) -> Answer {
    match status {
        429 => {
            Answer::Error { status, message: "too many requests".into(), retry_after_s: Some(for_ms.div_ceil(SECOND)) }
        }
        _ => Answer::error(status, "service unavailable"),
    }
}
