//! Configured instances. Any of them can take any hook, so each thread borrows one.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use wasmtime::{Store, Trap};

use super::bindings::{Exports, Hook, Linked, wit};
use super::imports::{Access, FUEL_PER_INPUT_BYTE, Memory, State};
use crate::{Document, Error, Ledger, Settings, Step, Transaction, lock};

const MAX_IDLE_INSTANCES: usize = 64;
/// A WebAssembly memory never shrinks, so an instance that grew by more than this is dropped.
const MAX_GROWTH_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Caps {
    pub(crate) fuel: u64,
    pub(crate) memory_bytes: usize,
}

impl Default for Caps {
    fn default() -> Self {
        // Parsed, 16 MiB of tiny objects take about 1.5 GB.
        Self { fuel: 4_000_000_000, memory_bytes: 2 << 30 }
    }
}

pub(crate) struct Pool {
    linked: Linked<State>,
    policies: Vec<wit::Document>,
    options: String,
    runs_tools: bool,
    caps: Caps,
    idle: Mutex<Vec<Instance>>,
}

struct Instance {
    store: Store<State>,
    exports: Exports,
    configured_bytes: usize,
}

/// A transaction that a hook may go on in, instead of beginning one. A hook that uses it takes it.
pub(crate) type Lent = Option<Box<dyn Transaction>>;

/// A hook's writes, which must be committed before its step is acted on.
pub(crate) struct Uncommitted {
    pub(crate) transaction: Box<dyn Transaction>,
    pub(crate) flush: bool,
}

impl Pool {
    pub(crate) fn new(
        linked: Linked<State>,
        policies: Vec<Document>,
        options: Value,
        caps: Caps,
    ) -> Result<(Self, Settings), Error> {
        let policies = policies.into_iter().map(|Document { name, text }| wit::Document { name, text }).collect();
        let runs_tools = options.get("runs-tools") != Some(&Value::Bool(false));
        let pool = Self { linked, policies, options: options.to_string(), runs_tools, caps, idle: Mutex::default() };
        let (instance, settings) = pool.instantiate()?;
        lock(&pool.idle).push(instance);
        Ok((pool, settings))
    }

    fn instantiate(&self) -> Result<(Instance, Settings), Error> {
        let memory = Memory { used_bytes: 0, max_bytes: self.caps.memory_bytes };
        let mut store = Store::new(self.linked.engine(), State { memory, access: Access::default() });
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(self.caps.memory_bytes);
        self.refuel(&mut store, self.policies.iter().map(|policy| policy.text.len()).sum())?;
        let exports = self.linked.instantiate(&mut store).map_err(failure)?;
        let answer = exports.onceguard_guard_hooks().call_configure(&mut store, &self.policies, &self.options);
        let settings = Settings::parse(answer.map_err(failure)?)?;
        Ok((Instance { configured_bytes: store.data().memory.used_bytes, store, exports }, settings))
    }

    fn refuel(&self, store: &mut Store<State>, input_bytes: usize) -> Result<(), Error> {
        store.set_fuel(self.caps.fuel.saturating_add(input_bytes as u64 * FUEL_PER_INPUT_BYTE)).map_err(failure)
    }

    /// Runs a hook once. With no ledger, a hook that needs one gives [`Error::Ledger`].
    pub(crate) fn run(
        &self,
        ticket: &str,
        hook: &Hook,
        now: u64,
        ledger: Option<&Arc<dyn Ledger>>,
        lent: &mut Lent,
    ) -> Result<(Step, Option<Uncommitted>), Error> {
        let idle = lock(&self.idle).pop();
        let mut instance = idle.map_or_else(|| self.instantiate().map(|(instance, _)| instance), Ok)?;
        let largest_input_bytes = hook.input_bytes();
        self.refuel(&mut instance.store, largest_input_bytes)?;
        instance.store.data_mut().access =
            Access { ledger: ledger.cloned(), lent: lent.take(), largest_input_bytes, ..Access::default() };
        let step = hook.call(&instance.exports, &mut instance.store, ticket, now);
        let Access { transaction, lent: unused, fault, flush, .. } =
            std::mem::take(&mut instance.store.data_mut().access);
        *lent = unused;
        if step.is_ok() && instance.store.data().memory.used_bytes - instance.configured_bytes <= MAX_GROWTH_BYTES {
            let mut idle = lock(&self.idle);
            if idle.len() < MAX_IDLE_INSTANCES {
                idle.push(instance);
            }
        }
        match fault {
            // In a host that only watches, every read is looked up in case it is an awaited read-back. Missing that
            // loses evidence and nothing else, so it is no reason to stop the read.
            Some(_) if !self.runs_tools && ledger.is_some() && matches!(step, Ok(Step::Pass)) => Ok((Step::Pass, None)),
            Some(fault) => Err(fault.into()),
            None => Ok((step.map_err(failure)?, transaction.map(|transaction| Uncommitted { transaction, flush }))),
        }
    }
}

fn failure(error: wasmtime::Error) -> Error {
    Error::Guest(match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "it ran out of fuel".to_owned(),
        _ => format!("{error:#}"),
    })
}
