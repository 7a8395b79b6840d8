//! The built-in component as an MCP gate in front of the native services. Like them, it is told what time it is.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use onceguard::{Body, Call, Effect, Guard, MemoryLedger, Outcome, Step};
use serde_json::{Value, json};

use crate::catalog::{self, Contract, Delay, with};
use crate::errors::Errors;
use crate::services::Answer;
use crate::slot::{Slot, copy_of};

pub const LOOKUP_TOOL: &str = "onceguard_lookup";

/// A configured gate, from which each episode opens one with an empty ledger.
pub struct GateSetup {
    guard: Guard,
    slot: Slot,
    /// The tools as the services list them.
    native: Vec<Value>,
    /// The tools as the gate lists them.
    published: Vec<Value>,
}

impl GateSetup {
    pub fn new(delay: Delay) -> Result<Arc<Self>> {
        let slot = Slot::default();
        let guard = Guard::builder(slot.clone()).options(r#"{"gate": {"protocol": "mcp"}}"#).build()?;
        let native: Vec<_> = catalog::definitions(Contract::Native, delay).collect();
        let additions: Value = guard.command(&json!({"command": "publish", "definitions": native}).to_string())?;
        let publish = |tool: &Value| {
            let Some(added) = additions.get("tools")?.get(tool.get("name")?.as_str()?) else {
                return Some(tool.clone());
            };
            let mut tool = with(tool, "_meta", added.get("meta")?.clone());
            let properties = tool.pointer_mut("/inputSchema/properties")?.as_object_mut()?;
            properties.extend(added.get("properties")?.as_object()?.clone());
            Some(tool)
        };
        let own = guard.settings().tools.iter().map(|tool| serde_json::from_str(tool).ok());
        let published = native.iter().map(publish).chain(own).collect::<Option<_>>();
        let published = published.context("the gate published something malformed")?;
        Ok(Arc::new(Self { guard, slot, native, published }))
    }
}

/// The tools as an agent sees them.
pub fn listed(contract: Contract, delay: Delay, gate: Option<&GateSetup>) -> Vec<Value> {
    gate.map_or_else(|| catalog::definitions(contract, delay).collect(), |gate| gate.published.clone())
}

/// Where an episode's faults happen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FaultSide {
    #[default]
    BeforeGate,
    BehindGate,
}

#[derive(Clone)]
pub struct Gate {
    setup: Arc<GateSetup>,
    ledger: MemoryLedger,
    errors: Errors,
    pub faults: FaultSide,
}

impl Gate {
    pub fn open(setup: &Arc<GateSetup>, errors: Errors, faults: FaultSide) -> Self {
        Self { setup: setup.clone(), ledger: MemoryLedger::new(), errors, faults }
    }

    /// The same gate, on a ledger that the original does not share.
    pub fn apart(&self) -> Result<Self> {
        Ok(Self { ledger: copy_of(&self.ledger)?, ..self.clone() })
    }

    /// Takes a call to its answer. `service` is given the arguments, if the gate sends them.
    pub fn take(&self, tool: &str, args: &Value, now: u64, service: impl FnOnce(&Value) -> Answer) -> Result<Answer> {
        let GateSetup { guard, slot, native, .. } = &*self.setup;
        slot.insert(self.ledger.clone());
        let mut call = Call::new("", tool, args.to_string());
        call.context = json!({"definition": native.iter().find(|known| known["name"] == tool)}).to_string();
        let ticket = guard.new_ticket();
        let (step, heard) = match guard.before_call(&ticket, &call, now)? {
            Step::Pass => return Ok(service(args)),
            Step::Send(request) => {
                let answer = service(&serde_json::from_str(&request.args)?);
                let outcome = Outcome::returned(self.errors.result(tool, &answer).to_string());
                let step = match answer {
                    Answer::TimedOut if self.errors == Errors::Plain => {
                        guard.on_timeout(&ticket, request.number, "timed-out", now)?
                    }
                    _ => guard.after_result(&ticket, request.number, &outcome, now)?,
                };
                (step, Some(answer))
            }
            step => (step, None),
        };
        let Step::Reply(reply) = step else { bail!("the gate has more to do for a call that has ended: {step:?}") };
        guard.finish(&ticket, true, now)?;
        let Body::Recorded(outcome) = reply.body else { return heard.context("the gate gave no answer") };
        let result: Value = serde_json::from_str(&outcome.value)?;
        let body = result.pointer("/content/0/text").and_then(|text| serde_json::from_str(text.as_str()?).ok());
        let is_success = reply.effect == Effect::Applied || tool == LOOKUP_TOOL;
        Ok(body.filter(|_| is_success).map_or(Answer::OfGate(result), Answer::Ok))
    }
}
