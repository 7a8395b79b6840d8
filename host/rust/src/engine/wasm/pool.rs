//! Configured instances. Any of them can take any hook, so each thread borrows one.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use wasmtime::{Store, Trap};

use super::bindings::{Exports, Hook, wit};
use super::compiled::Compiled;
use super::imports::{Access, FUEL_PER_INPUT_BYTE, Memory, State};
use crate::{Document, Error, Ledger, Settings, Step, Transaction, lock};

/// Each run on guesses can follow one more link from a row to the next. After these, each read waits for its row.
const MAX_GUESSING_RUNS: u32 = 4;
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
    code: Arc<Compiled>,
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
        code: Arc<Compiled>,
        policies: Vec<Document>,
        options: Value,
        caps: Caps,
    ) -> Result<(Self, Settings), Error> {
        let policies = policies.into_iter().map(|Document { name, text }| wit::Document { name, text }).collect();
        let runs_tools = options.get("runs-tools") != Some(&Value::Bool(false));
        let pool = Self { code, policies, options: options.to_string(), runs_tools, caps, idle: Mutex::default() };
        let (instance, settings) = pool.instantiate()?;
        lock(&pool.idle).push(instance);
        Ok((pool, settings))
    }

    fn instantiate(&self) -> Result<(Instance, Settings), Error> {
        let memory = Memory { used_bytes: 0, max_bytes: self.caps.memory_bytes };
        let linked = self.code.current();
        let mut store = Store::new(linked.engine(), State { memory, access: Access::default() });
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(self.caps.memory_bytes);
        self.refuel(&mut store, self.policies.iter().map(|policy| policy.text.len()).sum())?;
        let exports = linked.instantiate(&mut store).map_err(failure)?;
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
        let (mut transaction, mut fault) = (None, None);
        // A command may read row after row, and stop at the first that is missing.
        let mut guessing_runs = if matches!(hook, Hook::Run(_)) { 0 } else { MAX_GUESSING_RUNS };
        let (step, flush) = loop {
            let (ledger, may_guess) = (ledger.cloned(), guessing_runs > 0);
            let mut access = Access { ledger, lent: lent.take(), transaction, fault, may_guess, ..Access::default() };
            let step = self.run_guest(ticket, hook, now, &mut access)?;
            (*lent, transaction, fault) = (access.lent, access.transaction, access.fault);
            match transaction.as_mut().map_or(Ok(true), |transaction| transaction.check_guesses()) {
                Ok(true) => break (step, access.flush),
                Ok(false) => guessing_runs = guessing_runs.saturating_sub(1),
                // What the guest answers with no ledger still matters below.
                Err(error) => (transaction, fault) = (None, Some(error)),
            }
        };
        match fault {
            // In a host that only watches, every read is looked up in case it is an awaited read-back. Missing that
            // loses evidence and nothing else, so it is no reason to stop the read.
            Some(_) if !self.runs_tools && ledger.is_some() && matches!(step, Ok(Step::Pass)) => Ok((Step::Pass, None)),
            Some(fault) => Err(fault.into()),
            None => Ok((step.map_err(failure)?, transaction.map(|transaction| Uncommitted { transaction, flush }))),
        }
    }

    fn run_guest(
        &self,
        ticket: &str,
        hook: &Hook,
        now: u64,
        access: &mut Access,
    ) -> Result<wasmtime::Result<Step>, Error> {
        self.code.count_hook();
        let is_current = |instance: &Instance| self.code.is_current(instance.store.engine());
        let idle = std::iter::from_fn(|| lock(&self.idle).pop()).find(is_current);
        let mut instance = idle.map_or_else(|| self.instantiate().map(|(instance, _)| instance), Ok)?;
        access.largest_input_bytes = hook.input_bytes();
        self.refuel(&mut instance.store, access.largest_input_bytes)?;
        std::mem::swap(access, &mut instance.store.data_mut().access);
        let step = hook.call(&instance.exports, &mut instance.store, ticket, now);
        *access = std::mem::take(&mut instance.store.data_mut().access);
        if step.is_ok() && instance.store.data().memory.used_bytes - instance.configured_bytes <= MAX_GROWTH_BYTES {
            let mut idle = lock(&self.idle);
            if idle.len() < MAX_IDLE_INSTANCES && is_current(&instance) {
                idle.push(instance);
            }
        }
        Ok(step)
    }
}

fn failure(error: wasmtime::Error) -> Error {
    Error::Guest(match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "it ran out of fuel".to_owned(),
        _ => format!("{error:#}"),
    })
}
