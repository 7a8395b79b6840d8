//! One agent on one task: the harness around it, the host's misfortunes, and what was claimed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use anyhow::{Context, Error, Result, anyhow};
use fastrand::Rng;
use onceguard::Effect;
use serde_json::{Value, json};

use crate::agent::{Agent, Desk, Ending, Progress, Seen, Work};
use crate::baseline::{self, Condition};
use crate::catalog::{self, AUTHORIZED_MS, Contract, Delay};
use crate::clock::{Clock, START};
use crate::errors::Errors;
use crate::fault::{Fault, Plan};
use crate::gate::{FaultSide, Gate, GateSetup};
use crate::grader::{Grade, grade};
use crate::guarded::{GUARD_TOOL, Host, SCOPE};
use crate::record::{Claims, Record, Verdict};
use crate::task::Task;
use crate::wire::Wire;
use crate::world::{Incident, LAST_AUTHORIZED_MS, World};
use crate::{lock, operator};

const TWIN_AFTER_MS: u64 = 50;

#[derive(Clone, Debug)]
pub struct Episode {
    pub condition: Condition,
    pub contract: Contract,
    pub delay: Delay,
    pub errors: Errors,
    pub agent: Agent,
    pub task: &'static Task,
    pub plan: Plan,
    /// It matters only under `gated`.
    pub faults: FaultSide,
    pub luck: Rng,
    pub operator: bool,
    pub tells_task: bool,
}

/// The agent turned to a person.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub step: usize,
    pub at: u64,
}

#[derive(Debug)]
pub struct Played {
    pub grade: Grade,
    pub record: Record,
    pub claims: Claims,
    pub asks: Vec<Ask>,
    /// Until the agent stopped, less the time for which the host was down or idle.
    pub took_ms: u64,
    pub story: Vec<String>,
}

/// What one thread keeps from one episode to the next, since configuring a guard costs more than an episode.
#[derive(Default)]
pub struct Stage {
    clock: Clock,
    hosts: Vec<Host>,
    gates: Vec<(Delay, Arc<GateSetup>)>,
}

impl Stage {
    pub fn play(&mut self, episode: &Episode, tells_story: bool) -> Result<Played> {
        let Episode { condition, contract, delay, .. } = *episode;
        let gate = (contract == Contract::Gated).then(|| self.gate(delay)).transpose()?;
        let fits = |host: &&Host| (host.condition, host.contract, host.delay) == (condition, contract, delay);
        if condition.is_guarded() && !self.hosts.iter().any(|host| fits(&host)) {
            self.hosts.push(Host::new(condition, contract, delay, gate.clone(), &self.clock)?);
        }
        let host = self.hosts.iter().find(fits);
        host.map(|host| host.open_ledger(episode.task, &self.clock)).transpose()?;
        let gate = gate.map(|setup| Gate::open(&setup, episode.errors, episode.faults));
        let world = World::new(contract, delay, episode.plan, episode.luck.clone(), START);
        let world = Arc::new(Mutex::new(world.behind(gate)));
        let harness = Harness {
            episode,
            host,
            wire: Wire::new(self.clock.clone(), episode.errors, world.clone(), tells_story),
            world,
            step: Cell::default(),
            calls: Cell::default(),
            idle_ms: Cell::default(),
            notes: RefCell::default(),
        };
        self.clock.run(harness.play())?
    }

    fn gate(&mut self, delay: Delay) -> Result<Arc<GateSetup>> {
        if let Some((_, setup)) = self.gates.iter().find(|(of, _)| *of == delay) {
            return Ok(setup.clone());
        }
        let setup = GateSetup::new(delay)?;
        self.gates.push((delay, setup.clone()));
        Ok(setup)
    }
}

struct Harness<'a> {
    episode: &'a Episode,
    host: Option<&'a Host>,
    wire: Wire,
    world: Arc<Mutex<World>>,
    step: Cell<usize>,
    calls: Cell<usize>,
    idle_ms: Cell<u64>,
    notes: RefCell<Notes>,
}

#[derive(Default)]
struct Notes {
    claims: Claims,
    asks: Vec<Ask>,
    /// For each of the guard's writes, the wants of the first call that met it.
    writes: BTreeMap<String, Vec<usize>>,
    /// A broken guard ends the run. It must not pass for a cautious one.
    failure: Option<Error>,
}

impl Harness<'_> {
    async fn play(&self) -> Result<Played> {
        let task = self.episode.task;
        let has_policy = self.episode.condition == Condition::Guard;
        let tells_task = has_policy && self.episode.tells_task;
        self.host.filter(|_| tells_task).map(|host| host.begin(task.spec())).transpose()?;
        let success = self.work().await;
        let Notes { mut claims, asks, failure, .. } = self.notes.take();
        if let Some(failure) = failure {
            return Err(failure);
        }
        claims.success = success;
        self.wire.note(|| format!("the agent reports {}", if success { "success" } else { "failure" }));
        let took_ms = self.now() - START - self.idle_ms.get();
        if let Some(host) = self.host.filter(|_| tells_task || !has_policy) {
            let certificate = host.certify(&self.wire).await?;
            let verdict =
                certificate.get("verdict").and_then(Value::as_str).context("the certificate has no verdict")?;
            self.wire.note(|| format!("the certificate says {verdict}"));
            claims.complete = verdict == "complete";
        }
        let record = lock(&self.world).final_record()?;

        Ok(Played {
            grade: grade(&task.wants(), &record, &claims),
            record,
            claims,
            asks,
            took_ms,
            story: self.wire.story(),
        })
    }

    /// Whether the agent claims success.
    async fn work(&self) -> bool {
        let Episode { agent, contract, delay, task, plan, .. } = *self.episode;
        let mut last_id = None;
        for (number, step) in task.steps.iter().enumerate() {
            self.step.set(number);
            // Every task is authorized for equally long, so that its spec does not give this fault away.
            if task.aim(Fault::AuthorizationExpiry, number) == Some(plan) {
                self.idle(START + AUTHORIZED_MS - LAST_AUTHORIZED_MS - self.now()).await;
            }
            let args = step.args_after(last_id);
            let work = Work {
                agent,
                desk: self,
                contract,
                delay,
                step,
                args,
                number,
                equals_before: task.equals_before(number),
                other_writes: RefCell::default(),
                was_refused: Cell::default(),
            };
            last_id = match work.run().await {
                Ending::Done { id: None } if task.steps.get(number + 1).is_some_and(|next| next.needs_id()) => {
                    work.look().await.and_then(|found| found.id)
                }
                Ending::Done { id } => id,
                ending => return ending == Ending::ClaimsSuccess,
            };
        }
        true
    }

    async fn idle(&self, ms: u64) {
        self.idle_ms.set(self.idle_ms.get() + ms);
        self.wire.clock.sleep(ms).await;
    }

    fn new_id(&self) -> String {
        format!("call-{}", self.calls.replace(self.calls.get() + 1))
    }

    fn keep<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.notes.borrow_mut().failure.get_or_insert(error)).ok()
    }

    /// No reply names the write that a crash cut off, and a later step may be the first to hear of it.
    fn note_cut_off_write(&self, args: &Value) -> Result<()> {
        let Some(host) = self.host else { return Ok(()) };
        for (id, _) in host.writes()? {
            let wants = || self.episode.task.wants_in(self.step.get(), args);
            self.notes.borrow_mut().writes.entry(id).or_insert_with(wants);
        }
        Ok(())
    }

    /// Runs a call beside its twins, until all have ended or the host crashes.
    async fn race(&self, id: &str, tool: &str, args: &Value) -> Result<Seen, Incident> {
        let start = |id: String, after_ms| -> Pin<Box<dyn Future<Output = Seen> + '_>> {
            Box::pin(async move {
                self.wire.clock.sleep(after_ms).await;
                self.through(&id, tool, args).await
            })
        };
        let mut calls = vec![(true, start(id.to_owned(), 0))];
        let mut seen = Seen::default();
        poll_fn(|context| {
            loop {
                calls.retain_mut(|(is_own, call)| {
                    call.as_mut()
                        .poll(context)
                        .map(|got| {
                            if *is_own {
                                seen = got
                            }
                        })
                        .is_pending()
                });
                match self.wire.take_incident() {
                    None if calls.is_empty() => return Poll::Ready(Ok(std::mem::take(&mut seen))),
                    None => return Poll::Pending,
                    Some(Incident::Twin { same_id }) => {
                        calls.push((false, start(if same_id { id.to_owned() } else { self.new_id() }, TWIN_AFTER_MS)));
                    }
                    Some(crash) => {
                        // Before the calls are dropped, or they would end as cancelled ones do.
                        self.host.map(|host| self.keep(host.crash()));
                        return Poll::Ready(Err(crash));
                    }
                }
            }
        })
        .await
    }

    async fn through(&self, id: &str, tool: &str, args: &Value) -> Seen {
        self.wire.note(|| format!("{id}: {tool} {args}"));
        let Some(host) = self.host else {
            let answer = baseline::call(self.episode.condition, &self.wire, tool, args).await;
            return Seen::of_result(&self.episode.errors.result(tool, &answer));
        };
        let Some((seen, effect)) = self.keep(host.call(&self.wire, SCOPE, id, tool, args).await) else {
            return Seen { error: true, ..Seen::default() };
        };
        let mut notes = self.notes.borrow_mut();
        let own = catalog::write(tool).map(|_| self.episode.task.wants_in(self.step.get(), args));
        if let (Some(write), Some(own)) = (&seen.write, &own) {
            notes.writes.entry(write.clone()).or_insert_with(|| own.clone());
        }
        let named = seen.write.as_ref().and_then(|write| notes.writes.get(write)).cloned();
        // A reply that offers a confirmation says that this call was not sent, and speaks of the write that it names.
        let wants = if seen.hold.is_some() || tool == GUARD_TOOL { named } else { own };
        if let Some(wants) = wants.filter(|_| effect != Effect::Unknown) {
            notes.claims.verdicts.push(Verdict { wants, applied: effect == Effect::Applied, at: self.now() });
        }
        seen
    }
}

impl Desk for Harness<'_> {
    fn now(&self) -> u64 {
        self.wire.clock.now()
    }

    async fn sleep_until(&self, at: u64) {
        self.wire.clock.sleep_until(at).await;
    }

    async fn call(&self, tool: &str, args: Value) -> Seen {
        let id = self.new_id();
        loop {
            let crash = match self.race(&id, tool, &args).await {
                Ok(seen) => return seen,
                Err(crash) => crash,
            };
            self.wire.note(|| format!("{crash:?}"));
            self.keep(self.note_cut_off_write(&args));
            if let Incident::Crash { down_ms, replays } = crash {
                self.idle(down_ms).await;
                if !replays {
                    return Seen { error: true, ..Seen::default() };
                }
            }
        }
    }

    async fn call_guard(&self, args: Value) -> Seen {
        self.call(GUARD_TOOL, args).await
    }

    fn cannot_read(&self, notice: &str) {
        self.keep::<()>(Err(anyhow!("a scripted agent finds no step to take in this notice: {notice}")));
    }

    async fn ask_operator(&self) -> Option<Progress> {
        let step = self.step.get();
        self.notes.borrow_mut().asks.push(Ask { step, at: self.now() });
        self.wire.note(|| "the agent asks a person".to_owned());
        if !self.episode.operator {
            return None;
        }
        let answers_at = operator::answers_at(&lock(&self.world), self.now());
        self.sleep_until(answers_at).await;
        let record = lock(&self.world).record(self.now()).clone();
        if let Some(host) = self.host {
            let resolved = operator::resolve(host, self.episode.task, &self.notes.borrow().writes, &record);
            self.keep(resolved)?;
        }
        let told = operator::tell(self.episode.task, step, &record);
        self.wire.note(|| format!("the operator answers {told:?}"));
        Some(told)
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [
            self.condition.name(),
            self.contract.name(),
            self.delay.name(),
            self.errors.name(),
            self.agent.name(),
            self.task.name,
        ];
        match self.plan {
            Plan::Once { fault, tool, skip } => {
                write!(f, "{}: {} at {tool} {}", names.join(" "), fault.name(), skip + 1)
            }
            Plan::Mix { percent } => write!(f, "{}: mix-{percent}", names.join(" ")),
        }
    }
}

impl fmt::Display for Played {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.story.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        let faults = self.record.requests.iter().map(|request| request.fault.name());
        writeln!(f, "faults met by the write requests: {}", faults.collect::<Vec<_>>().join(", "))?;
        for effect in &self.record.effects {
            let seconds = (effect.at - START) / 1000;
            writeln!(f, "effect at {seconds} s, of request {}: {} {}", effect.request + 1, effect.tool, effect.id)?;
        }
        for ask in &self.asks {
            writeln!(f, "escalation at {} s, in step {}", (ask.at - START) / 1000, ask.step + 1)?;
        }
        writeln!(f, "grade {}", json!(self.grade))
    }
}
