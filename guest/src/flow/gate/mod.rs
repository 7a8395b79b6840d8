//! A gate: the guard in front of a service, where the caller's key alone says which write a call is.
//!
//! A gate's writes are stored like any other, so people list, resolve and prune them in the same way. Each has a scope
//! of its own, named after its key, so that no two share a row on which parallel callers would conflict.

mod contract;
pub mod decide;

use std::rc::Rc;

use serde_json::{Value, json};

use crate::base::ids::WriteId;
use crate::base::wit::{Call, Step};
use crate::base::{digest, folded};
use crate::call::gate::{self, Ask, CallersKey};
use crate::call::raw::RawCall;
use crate::call::state::CallState;
use crate::call::{key, redact};
use crate::flow::run;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, flush, log, writes};
use crate::policy::options::{GateOptions, Protocol};
use crate::record::contract::Contract;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::Code;
use crate::record::ticket::{CallOrigin, Role, Ticket};
use crate::record::write::{State, Write};
use crate::report::gate::{self as answers, KeyState};
use crate::report::{audit, step};

/// The kin that hosts give to every caller who is known only by its cookies.
const KIN_OF_COOKIES: &str = "cookie";

pub fn before_call(tx: &mut Tx, gate: &GateOptions, call: &Call) -> Result<Step, Fault> {
    if gate::is_plain(gate, call) {
        return Ok(Step::Pass);
    }
    let raw = match RawCall::new(call, tx.policy.limits()) {
        Ok(raw) => raw,
        Err(reason) => return Ok(step::invalid(tx, &reason)),
    };
    let stated = raw.contract(tx.policy);
    match gate::ask(gate, &raw, &stated, tx.ticket_id) {
        Err(reason) => Ok(step::invalid(tx, &reason)),
        Ok(Ask::Pass) => Ok(Step::Pass),
        Ok(Ask::Write { key, args }) => run::once(tx, |tx| {
            let contract = contract::of_write(tx, gate, &stated, gate::is_recorded(call));
            take_write(tx, gate, &Keyed::new(gate, &raw, key), contract, &args)
        }),
        Ok(Ask::Lookup { key, fences }) => run::once(tx, |tx| look_up(tx, gate, &Keyed::new(gate, &raw, key), fences)),
    }
}

/// A call with the one write that its key can name.
struct Keyed<'a> {
    protocol: Protocol,
    raw: &'a RawCall<'a>,
    key: CallersKey,
    scope: String,
    id: WriteId,
}

impl<'a> Keyed<'a> {
    fn new(gate: &GateOptions, raw: &'a RawCall, key: CallersKey) -> Self {
        let scope = format!("key:{}", key.text);
        // A token may be renewed between a request and its retry, so a key belongs to all tenants of one kin.
        let owner = match raw.context.kin.as_deref() {
            // A caller with no credentials may be given its first cookie in between.
            Some(KIN_OF_COOKIES) => ["tenant", ""],
            Some(kin) => ["kin", kin],
            None => ["tenant", raw.tenant()],
        };
        let id = digest::id_in_scope(&scope, &["gate", &raw.call.server, &digest::of(&owner)]).into();
        Keyed { protocol: gate.protocol, raw, key, scope, id }
    }

    /// Whether the gate may have known the key and pruned it.
    fn may_be_forgotten(&self, tx: &Tx, gate: &GateOptions) -> bool {
        self.key.first_sent.is_some_and(|at| at < tx.now.saturating_sub(gate.memory_ms(tx.policy)))
    }

    /// Nothing proves kinship, so a write that another tenant has had carried out is neither shown nor made again.
    fn is_kept_from(&self, write: &Write) -> bool {
        write.tenant != self.raw.tenant() && write.state() != State::NotApplied && !decide::may_pass(write)
    }

    /// A digest of what must be equal in all requests under one key.
    fn payload(&self, args: &Value) -> String {
        let digest_of = |args| digest::of(&[&self.raw.call.tool, &digest::of_json_without(args, &[gate::KEY_ARG])]);
        // Many frameworks redirect to the path with or without a last slash, and the caller follows under its key.
        match args.get("path").and_then(Value::as_str).and_then(|path| path.strip_suffix('/')) {
            Some(path) if self.protocol == Protocol::Http => {
                digest_of(&json!({ "path": path, "digest": args.get("digest") }))
            }
            _ => digest_of(args),
        }
    }

    fn origin(&self) -> CallOrigin {
        let (scope, call_id) = (self.scope.clone(), self.key.text.clone());
        CallOrigin { scope, call_id, actor: self.raw.actor(), key_arrives: true, ..CallOrigin::default() }
    }

    fn new_write(&self, tx: &Tx, contract: Rc<Contract>, args_text: &str, args: Rc<Value>) -> LoadedWrite {
        let (call, args_digest) = (self.raw.call, self.payload(&args));
        let write = Write {
            id: self.id.clone(),
            scope: self.scope.clone(),
            tenant: self.raw.tenant().to_owned(),
            server: call.server.clone(),
            tool: call.tool.clone(),
            call_id: self.key.text.clone(),
            contract_digest: tx.contracts.digest_of(&contract),
            identity: digest::of(&["gate", &self.id]),
            target: digest::short(&["gate", &self.id], 16),
            key: key::unplaced(&[&self.id, &args_digest], &contract),
            args_digest,
            gated: true,
            created_at: tx.now,
            contact_at: tx.now,
            ..Write::default()
        };
        LoadedWrite::unsaved(write, contract, args_text, args)
    }

    fn call(&self, tx: &Tx, loaded: LoadedWrite, role: Role) -> CallState {
        let ticket = Ticket { write: self.id.clone(), at: tx.now, role, origin: self.origin(), ..Ticket::default() };
        CallState::new(loaded, ticket)
    }

    fn refuse(&self, tx: &mut Tx, code: Code) -> Result<Step, Fault> {
        let call = self.raw.call;
        let entry = log::entry(tx, &code.to_string(), Some(&self.origin()));
        entry.with("server", &call.server).with("tool", &call.tool).log(&mut tx.store);
        run::answer(tx, answers::refusal(code))
    }
}

fn take_write(
    tx: &mut Tx,
    gate: &GateOptions,
    keyed: &Keyed,
    contract: Rc<Contract>,
    args_text: &str,
) -> Result<Step, Fault> {
    let raw = keyed.raw;
    let args = Rc::new(folded::parse_checked(args_text).unwrap_or_default());
    let mut call = match writes::find(tx, &keyed.id)? {
        None if keyed.may_be_forgotten(tx, gate) => return keyed.refuse(tx, Code::Expired),
        None => {
            let mut loaded = keyed.new_write(tx, contract, args_text, args.clone());
            let is_cut = args_text.len() > redact::WHOLE_ARGS_BYTES;
            let shown_args = redact::shown_args(tx.policy, &args, &loaded.contract, is_cut);
            loaded.write.shown_target = redact::shown_target(loaded.write.subject(&shown_args), &loaded.contract);
            keyed.call(tx, loaded, Role::Own)
        }
        Some(loaded) if keyed.is_kept_from(&loaded.write) => return keyed.refuse(tx, Code::Blocked),
        Some(loaded) if loaded.write.is_fenced() => return keyed.refuse(tx, Code::Refused),
        Some(loaded) if loaded.write.args_digest != keyed.payload(&args) => return keyed.refuse(tx, Code::KeyConflict),
        Some(mut loaded) => {
            raw.tenant().clone_into(&mut loaded.write.tenant);
            // After a redirect the request is for another route, and only one of the two may record its key.
            if gate.protocol == Protocol::Http && loaded.write.state() == State::NotApplied {
                contracts::keep(tx, &loaded.write.server, &loaded.write.tool, &contract)?;
                (loaded.write.contract_digest, loaded.contract) = (tx.contracts.digest_of(&contract), contract);
            }
            keyed.call(tx, loaded, Role::Replay)
        }
    };
    call.ticket.origin.output = raw.output_shape();
    call.ticket.origin.context = audit::context_to_keep(tx, raw, &call.loaded.contract);
    run::proceed(tx, call)
}

fn look_up(tx: &mut Tx, gate: &GateOptions, keyed: &Keyed, fences: bool) -> Result<Step, Fault> {
    let says = |state| answers::of_lookup(gate, &keyed.key.text, state, None);
    let loaded = match writes::find(tx, &keyed.id)? {
        None if keyed.may_be_forgotten(tx, gate) => return run::answer(tx, says(KeyState::Forgotten)),
        None if !fences => return run::answer(tx, says(KeyState::Absent)),
        None => {
            // The fence is a write that was never sent, so that it is kept and pruned as its key would have been.
            let contract = contract::of_write(tx, gate, &tx.policy.contract_by_name("", ""), false);
            let mut fence = keyed.new_write(tx, contract, "{}", Rc::default());
            writes::save(tx, &mut fence)?;
            fence
        }
        Some(loaded) if keyed.is_kept_from(&loaded.write) => return run::answer(tx, says(KeyState::Unknown)),
        Some(loaded) => loaded,
    };
    if fences {
        flush::require(tx, FlushCause::Fenced);
    }
    let mut call = keyed.call(tx, loaded, Role::Check);
    call.ticket.origin.fences = fences;
    run::proceed(tx, call)
}
