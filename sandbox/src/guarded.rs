//! The guarded conditions: the built-in component, through the host's own driver.

use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use onceguard::{Call, Dispatch, Effect, Guard, MemoryLedger, Offers, Outcome, Silence, Survey};
use serde_json::{Value, json};

use crate::agent::Seen;
use crate::baseline::Condition;
use crate::catalog::{Contract, Delay};
use crate::clock::Clock;
use crate::errors::Errors;
use crate::gate::{GateSetup, listed};
use crate::rehearsal;
use crate::services::Answer;
use crate::slot::{Slot, copy_of};
use crate::task::Task;
use crate::wire::Wire;

pub const SCOPE: &str = "task";
pub const GUARD_TOOL: &str = "onceguard";

/// The policy that says what these services document, and no more.
pub fn policy(contract: Contract, delay: Delay) -> String {
    // A gate publishes its own contracts.
    if contract == Contract::Gated {
        return "version = 1\n".to_owned();
    }
    let mut policy = include_str!("../policies/services.toml").to_owned();
    if contract == Contract::KeysEverywhere {
        policy.push_str(include_str!("../policies/keys-everywhere.toml"));
    }
    if delay == Delay::Bounded {
        policy.push_str(include_str!("../policies/bounded.toml"));
    }
    policy
}

pub struct Host {
    pub condition: Condition,
    pub contract: Contract,
    pub delay: Delay,
    pub gate: Option<Arc<GateSetup>>,
    ledger: Slot,
    guard: RefCell<Guard>,
    offers: Offers,
    /// For each task, the ledger as its rehearsal left it.
    rehearsed: RefCell<BTreeMap<&'static str, MemoryLedger>>,
}

impl Host {
    pub fn new(
        condition: Condition,
        contract: Contract,
        delay: Delay,
        gate: Option<Arc<GateSetup>>,
        clock: &Clock,
    ) -> Result<Self> {
        let ledger = Slot::default();
        let builder = Guard::builder(ledger.clone()).runtime(clock.clone());
        let builder = match condition {
            Condition::Guard => builder.policy("sandbox.toml", policy(contract, delay)),
            _ => builder.repeat("auto"),
        };
        let guard = builder.build()?;
        let definitions: Vec<_> = listed(contract, delay, gate.as_deref()).iter().map(Value::to_string).collect();
        let offers = guard.survey(&Survey::new("", &definitions)?.learn(true))?;
        Ok(Self {
            condition,
            contract,
            delay,
            gate,
            ledger,
            guard: RefCell::new(guard),
            offers,
            rehearsed: RefCell::default(),
        })
    }

    /// Gives the guard the ledger that an episode of this task starts with.
    pub fn open_ledger(&self, task: &Task, clock: &Clock) -> Result<()> {
        self.ledger.insert(MemoryLedger::new());
        if self.condition == Condition::GuardLearned {
            let mut rehearsed = self.rehearsed.borrow_mut();
            let ledger = match rehearsed.entry(task.name) {
                Entry::Occupied(kept) => kept.into_mut(),
                Entry::Vacant(place) => {
                    rehearsal::play(self, task, clock)?;
                    place.insert(self.ledger.ledger())
                }
            };
            self.ledger.insert(copy_of(ledger)?);
        }
        Ok(())
    }

    pub fn begin(&self, spec: String) -> Result<()> {
        self.review(json!({"command": "begin", "scope": SCOPE, "task": {"name": "task.toml", "text": spec}})).map(drop)
    }

    /// The calls under way record nothing more, and a new guard takes over the ledger.
    pub fn crash(&self) -> Result<()> {
        let next = self.guard.borrow().to_builder().build()?;
        self.guard.replace(next).abandon();
        Ok(())
    }

    pub fn review(&self, command: Value) -> Result<Value> {
        let reply = self.guard.borrow().review_blocking(&command.to_string())?;
        if reply.code != "ok" {
            bail!("the guard refused `{command}`: {}", reply.notice.unwrap_or(reply.code));
        }
        Ok(serde_json::from_str(&reply.details)?)
    }

    /// The certificate, once `reconcile` has made the reads that were too early while the agent worked.
    pub async fn certify(&self, wire: &Wire) -> Result<Value> {
        let certify = || self.review(json!({"command": "certify", "scope": SCOPE}));
        let early = certify()?;
        for write in early.get("unverified").and_then(Value::as_array).into_iter().flatten() {
            let verify_at = write.get("verify_at").and_then(Value::as_u64).unwrap_or_default();
            wire.clock.sleep(verify_at.saturating_sub(wire.clock.now())).await;
            let command = json!({"command": "reconcile", "id": write.get("id")}).to_string();
            let guard = self.guard.borrow().clone();
            guard.review(&command, &|dispatch| run(wire.clone(), dispatch)).await.deliver().await?;
        }
        certify()
    }

    /// Every write of the episode, by id.
    pub fn writes(&self) -> Result<Vec<(String, Value)>> {
        let list = self.review(json!({"command": "list", "scope": SCOPE}))?;
        let named = |write: &Value| Some((write["id"].as_str()?.to_owned(), write.clone()));
        let writes = list.get("writes").and_then(|writes| writes.as_array()?.iter().map(named).collect());
        writes.context("the guard's list of writes is malformed")
    }

    /// What the agent sees, and what the guard says of the write.
    pub async fn call(&self, wire: &Wire, scope: &str, id: &str, tool: &str, args: &Value) -> Result<(Seen, Effect)> {
        let mut call = Call::new(scope, tool, args.to_string());
        call.id = id.to_owned();
        let (guard, link) = (self.guard.borrow().clone(), wire.clone());
        let tools = move |dispatch| run(link.clone(), dispatch);
        let answer = guard.call(self.offers.attach(call), &tools).await;
        answer.deliver().await?;
        answer.learn(tools);
        if let Some(failure) = &answer.failure {
            bail!("the guard failed: {failure}");
        }
        let details: Value = serde_json::from_str(&answer.details)?;
        let detail = |name| details.get(name).and_then(Value::as_str);
        let value = answer.outcome.as_ref().map(|outcome| serde_json::from_str(&outcome.value));
        let value = value.transpose().context("the guard gave a result that is not JSON")?.unwrap_or_default();
        let result = match detail("origin") {
            Some("read-back" | "guard") => Seen { body: value, ..Seen::default() },
            _ => Seen::of_result(&value),
        };
        if let Some(notice) = &answer.notice {
            wire.note(|| format!("notice ({}, {:?}): {notice}", answer.code, answer.effect));
        }
        let seen = Seen {
            error: result.error || answer.is_error(),
            notice: answer.notice.clone(),
            code: answer.code.clone(),
            retry_at: details.get("retry_at").and_then(Value::as_u64),
            write: detail("write").map(Into::into),
            hold: detail("hold").map(Into::into),
            blocked_by: detail("blocked_by").map(Into::into),
            ..result
        };
        Ok((seen, answer.effect))
    }
}

async fn run(wire: Wire, dispatch: Dispatch) -> Result<Outcome, Silence> {
    match wire.send(&dispatch.tool, &serde_json::from_str(&dispatch.args).unwrap_or_default()).await {
        // In the other styles the server gives up before the host does, and says so in its own way.
        Answer::TimedOut if wire.errors == Errors::Plain => Err(Silence::timed_out()),
        answer => Ok(Outcome::returned(wire.errors.result(&dispatch.tool, &answer).to_string())),
    }
}
