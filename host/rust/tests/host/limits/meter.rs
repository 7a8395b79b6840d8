//! Runs the committed component under the host's default caps, and counts what each hook spends. The host itself does
//! not tell how much fuel or memory a hook took.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::LazyLock;

use serde_json::{Value, json};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, ResourceLimiter, Store, StoreContextMut};

mod generated {
    wasmtime::component::bindgen!({ path: "../../wit", world: "guard" });
}
pub use generated::onceguard::guard::types::{Body, Reply, Request, Step};
use generated::onceguard::guard::types::{Call, Document, Outcome, OutcomeKind};

// The caps and the prices of src/engine/wasm.
const FUEL: u64 = 4_000_000_000;
const FUEL_PER_INPUT_BYTE: u64 = 5_000;
const FUEL_PER_LEDGER_CALL: u64 = 10_000;
const FUEL_PER_LEDGER_BYTE: u64 = 10;
const MEMORY_BYTES: usize = 2 << 30;

pub const SCOPE: &str = "chat";

static COMPONENT: LazyLock<Component> = LazyLock::new(|| {
    let engine = Engine::new(Config::new().consume_fuel(true)).unwrap();
    Component::new(&engine, std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/guard.wasm")).unwrap()).unwrap()
});

#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// The component's own instructions, without what the host charges for the ledger.
    pub fuel: u64,
    pub reads: u64,
    /// Rows that were put or deleted, and lines of the log.
    pub changes: u64,
    pub ledger_bytes: u64,
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<String, String>,
    pub log: Vec<String>,
    pub memory_bytes: usize,
    spent: Spent,
    largest_input: usize,
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory_bytes = desired;
        Ok(desired <= MEMORY_BYTES)
    }

    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}

impl State {
    fn count_read(&mut self, bytes: usize) {
        self.spent.reads += 1;
        self.spent.ledger_bytes += bytes as u64;
        self.largest_input = self.largest_input.max(bytes);
    }

    fn count_change(&mut self, bytes: usize) {
        self.spent.changes += 1;
        self.spent.ledger_bytes += bytes as u64;
    }
}

fn linker() -> wasmtime::Result<Linker<State>> {
    type Context<'a> = StoreContextMut<'a, State>;
    let mut linker = Linker::new(COMPONENT.engine());
    let mut ledger = linker.instance("onceguard:guard/ledger@0.1.0")?;
    ledger.func_wrap("get", |mut store: Context, (key,): (String,)| {
        let value = store.data().rows.get(&key).cloned();
        store.data_mut().count_read(key.len() + value.as_ref().map_or(0, String::len));
        Ok((value,))
    })?;
    ledger.func_wrap("scan", |mut store: Context, (prefix, after, limit): (String, Option<String>, u32)| {
        let start = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix.clone()), Bound::Excluded);
        let rows = store.data().rows.range((start, Bound::Unbounded)).take_while(|(key, _)| key.starts_with(&prefix));
        let rows: Vec<_> = rows.take(limit as usize).map(|(key, value)| (key.clone(), value.clone())).collect();
        store.data_mut().count_read(rows.iter().map(|(key, value)| key.len() + value.len()).sum());
        Ok((rows,))
    })?;
    ledger.func_wrap("put", |mut store: Context, (key, value): (String, Option<String>)| {
        let state = store.data_mut();
        state.count_change(key.len() + value.as_ref().map_or(0, String::len));
        match value {
            Some(value) => state.rows.insert(key, value),
            None => state.rows.remove(&key),
        };
        Ok(())
    })?;
    ledger.func_wrap("log", |mut store: Context, (event,): (String,)| {
        store.data_mut().count_change(event.len());
        store.data_mut().log.push(event);
        Ok(())
    })?;
    ledger.func_wrap("require-flush", |_: Context, (): ()| Ok(()))?;
    Ok(linker)
}

pub struct Meter {
    store: Store<State>,
    exports: generated::Guard,
    /// Since `spent` was last called.
    total: Spent,
    tickets: u64,
    pub now: u64,
    pub context: String,
}

impl Meter {
    /// `policy` is what follows `version = 1`.
    pub fn new(policy: &str) -> Self {
        Self::configured(&format!("version = 1\n{policy}")).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn configured(policy: &str) -> Result<Self, String> {
        let mut store = Store::new(COMPONENT.engine(), State::default());
        store.limiter(|state| state);
        store.set_hostcall_fuel(MEMORY_BYTES);
        store.set_fuel(FUEL).unwrap();
        let exports = generated::Guard::instantiate(&mut store, &COMPONENT, &linker().unwrap()).unwrap();
        let (total, now, context) = (Spent::default(), 1_800_000_000_000, "{}".to_owned());
        let mut meter = Self { store, exports, total, tickets: 0, now, context };
        let policies = [Document { name: "policy.toml".into(), text: policy.into() }];
        meter.hook(policy.len(), |guard, store| {
            guard.onceguard_guard_hooks().call_configure(store, &policies, &"{}".to_owned())
        })?;
        Ok(meter)
    }

    /// Fails the test if the host would have stopped the hook.
    fn hook<T>(
        &mut self,
        input_bytes: usize,
        run: impl FnOnce(&generated::Guard, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> T {
        const PLENTY: u64 = 50 * FUEL;
        self.store.set_fuel(PLENTY).unwrap();
        (self.state().spent, self.state().largest_input) = (Spent::default(), input_bytes);
        let result = run(&self.exports, &mut self.store).unwrap();
        let fuel = PLENTY - self.store.get_fuel().unwrap();
        let Spent { reads, changes, ledger_bytes, .. } = self.state().spent;
        let charged = fuel + (reads + changes) * FUEL_PER_LEDGER_CALL + ledger_bytes * FUEL_PER_LEDGER_BYTE;
        let granted = FUEL + self.state().largest_input as u64 * FUEL_PER_INPUT_BYTE;
        assert!(charged <= granted, "a hook took {charged} units of fuel, and has {granted}");
        self.total.fuel += fuel;
        self.total.reads += reads;
        self.total.changes += changes;
        self.total.ledger_bytes += ledger_bytes;
        result
    }

    pub fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub fn spent<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, Spent) {
        self.total = Spent::default();
        (work(self), self.total)
    }

    /// As long as a UUID.
    fn ticket(&self) -> String {
        format!("{:036}", self.tickets)
    }

    /// Begins a new call. The methods that answer or finish one are about the latest.
    pub fn call(&mut self, tool: &str, args: &str) -> Step {
        self.tickets += 1;
        let (ticket, now) = (self.ticket(), self.now);
        let [scope, id, server, tool, args, context] =
            [SCOPE, &ticket, "", tool, args, &self.context].map(str::to_owned);
        let call = Call { scope, id, server, tool, args, context };
        self.hook(call.args.len() + call.context.len(), |guard, store| {
            guard.onceguard_guard_hooks().call_before_call(store, &ticket, &call, now)
        })
    }

    fn answer(&mut self, request: &Request, kind: OutcomeKind, value: &str) -> Step {
        let (ticket, now, outcome) = (self.ticket(), self.now, Outcome { kind, value: value.into(), lossy: false });
        self.hook(value.len(), |guard, store| {
            guard.onceguard_guard_hooks().call_after_result(store, &ticket, request.number, &outcome, now)
        })
    }

    pub fn returned(&mut self, request: &Request, value: &str) -> Step {
        self.answer(request, OutcomeKind::Returned, value)
    }

    pub fn raised(&mut self, request: &Request, status: u16) -> Step {
        let error = json!({ "type": "HttpError", "message": format!("HTTP {status}"), "status": status });
        self.answer(request, OutcomeKind::Raised, &error.to_string())
    }

    pub fn resume(&mut self) -> Step {
        let (ticket, now) = (self.ticket(), self.now);
        self.hook(0, |guard, store| guard.onceguard_guard_hooks().call_resume(store, &ticket, now))
    }

    pub fn finish(&mut self) {
        let (ticket, now) = (self.ticket(), self.now);
        self.hook(0, |guard, store| guard.onceguard_guard_hooks().call_finish(store, &ticket, true, now));
    }

    /// A write that is sent, succeeds and is delivered.
    pub fn write(&mut self, tool: &str, args: &str) {
        let request = sent(self.call(tool, args));
        assert_eq!(replied(self.returned(&request, r#"{"id":"ch_1","status":"succeeded"}"#)).code, "ok");
        self.finish();
    }

    /// A write that is sent and gets an error with this status.
    pub fn failed_write(&mut self, tool: &str, args: &str, status: u16) -> Reply {
        let request = sent(self.call(tool, args));
        let reply = replied(self.raised(&request, status));
        self.finish();
        reply
    }

    pub fn review(&mut self, command: &Value) -> Reply {
        self.tickets += 1;
        let (ticket, now, command) = (self.ticket(), self.now, command.to_string());
        let run = |guard: &generated::Guard, store: &mut _| {
            guard.onceguard_guard_review().call_run(store, &ticket, &command, now)
        };
        replied(self.hook(command.len(), run))
    }

    /// Copies the rows of one write under other ids, which is far quicker than making so many writes.
    pub fn copy_write(&mut self, id: &str, copies: std::ops::Range<usize>) {
        let rows = &mut self.state().rows;
        let is_its_own = |key: &String| key.ends_with(id) && ["a/", "o/", "w/"].iter().any(|it| key.starts_with(it));
        let own: Vec<_> = rows.iter().filter(|(key, _)| is_its_own(key)).map(|(k, v)| (k.clone(), v.clone())).collect();
        for copy in copies.map(|number| format!("{}{number:014x}", &id[..6])) {
            rows.extend(own.iter().map(|(key, value)| (key.replace(id, &copy), value.replace(id, &copy))));
        }
    }
}

#[track_caller]
pub fn sent(step: Step) -> Request {
    let Step::Send(request) = step else { panic!("nothing was sent: {:.600}", format!("{step:?}")) };
    request
}

#[track_caller]
pub fn replied(step: Step) -> Reply {
    let Step::Reply(reply) = step else { panic!("there was no reply: {:.600}", format!("{step:?}")) };
    reply
}

pub fn details(reply: &Reply) -> Value {
    serde_json::from_str(&reply.details).unwrap()
}

/// The id of the write that a reply is about.
pub fn write_of(reply: &Reply) -> String {
    details(reply)["write"].as_str().unwrap().to_owned()
}

/// A JSON list of this many elements.
pub fn list(length: usize, element: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..length).map(element).collect::<Vec<_>>().join(","))
}
