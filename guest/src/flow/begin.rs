//! How a call begins a write, or joins one.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::base::ids::WriteId;
use crate::base::{digest, folded};
use crate::call::identified::{IdentifiedCall, hold_name, record_name};
use crate::call::raw::RawCall;
use crate::call::state::CallState;
use crate::call::{identity, key, outgoing, redact};
use crate::flow::hold;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, contracts, flush, writes};
use crate::record::contract::Contract;
use crate::record::hold::{HoldReason, Relation};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::{CallOrigin, Role, Ticket};
use crate::record::write::{Caller, CallerStatus, State, Write};
use crate::report::audit;
use crate::rules::{confirmation, task, twins};

const MAX_ITEMS: usize = 10_000;
const _: () = assert!(MAX_ITEMS <= folded::ALWAYS_PARSED, "the paths into an item need it parsed");

/// Works out what identifies a call. The inner error says why the call is invalid, such as a batch that is too long.
pub fn identified<'i>(
    tx: &mut Tx,
    raw: &'i RawCall,
    contract: Rc<Contract>,
) -> Result<Result<IdentifiedCall<'i>, String>, Fault> {
    let args = match raw.args() {
        Ok(args) => args,
        Err(reason) => return Ok(Err(reason)),
    };
    let items = identity::items(&contract, &args).len();
    if items > MAX_ITEMS {
        return Ok(Err(format!("its batch has {items} items, over the limit of {MAX_ITEMS}")));
    }
    let identities = twins::identities(tx, raw.subject(&args), &contract)?;
    let record = record_name(raw, &identities.own.whole);
    let callers_key = key::callers(raw, &args, &contract);
    let (hold, logged_args) = (hold_name(&raw.call.scope, &identities.own.whole), OnceCell::new());
    Ok(Ok(IdentifiedCall { raw, contract, args, identities, record, callers_key, hold, logged_args }))
}

/// Makes a write for the call, without storing it. `run::conclude` stores it unless the call is refused.
pub fn new_write(tx: &mut Tx, identified: &IdentifiedCall, distinct_from: Vec<WriteId>) -> Result<CallState, Fault> {
    let IdentifiedCall { raw, contract, args, identities, .. } = identified;
    let call = raw.call;
    // A write's id is normally its call's name. That is taken if the call came before with arguments that were refused,
    // or is replayed in shadow, and then the ticket is mixed in.
    let is_taken = writes::exists(tx, &identified.record.as_str().into())?;
    let salt = if is_taken { tx.ticket_id } else { "" };
    let id = if is_taken {
        digest::id_in_scope(&call.scope, &[&identified.record, salt])
    } else {
        identified.record.clone()
    };
    let mut write = Write {
        id: id.into(),
        scope: call.scope.clone(),
        tenant: identified.subject().tenant.to_owned(),
        kin: identified.kin(),
        server: call.server.clone(),
        tool: call.tool.clone(),
        call_id: call.id.clone(),
        contract_digest: tx.contracts.digest_of(contract),
        identity: identities.own.whole.clone(),
        items: identities.own.items.clone(),
        target: identities.own.target.clone(),
        args_digest: identities.own.args.clone(),
        key: key::first(raw, args, contract, &[&call.scope, &call.id, &identities.own.whole, salt]),
        created_at: tx.now,
        watched: !tx.options.runs_tools,
        distinct_from,
        ..Write::default()
    };
    write.marked = outgoing::mark(&write, contract, &call.args).is_some();
    write.shown_target = redact::shown_target(write.subject(redact::logged_args(tx.policy, identified)), contract);
    let mut call =
        state_for(tx, identified, LoadedWrite::unsaved(write, contract.clone(), &call.args, args.clone()), Role::Own);
    let is_redirected = is_taken || calls::has_record(tx, &identified.record)?;
    call.first_call.redirects = is_redirected;
    call.first_call.key_row = identified.callers_key.as_ref().map(|key| identified.key_row(key));
    call.first_call.hold = confirmation::to_use(tx, identified, &mut call.loaded.write)?;
    Ok(call)
}

/// Lets a new write make an owed one. It carries that write's key and marker: if the first lands after all, the key
/// may stop the duplicate, and the marker shows it.
pub fn in_place_of(tx: &Tx, call: &mut CallState, owed: LoadedWrite) {
    let (write, earlier) = (&mut call.loaded.write, &owed.write);
    if (&write.tool, &write.contract_digest) == (&earlier.tool, &earlier.contract_digest) && write.items.is_empty() {
        if !write.key.from_caller && write.key.place == earlier.key.place && !owed.needs_new_key(tx.now) {
            (write.key.value, write.key.used_since) = (earlier.key.value.clone(), owed.key_used_since());
        }
        if write.marked && earlier.is_marked() {
            (write.marked, write.marker_of) = (false, Some(earlier.marker_of.as_ref().unwrap_or(&earlier.id).clone()));
        }
    }
    write.replaces = Some(earlier.id.clone());
    write.add_event(tx.now, format!("it takes the place of write {}", earlier.id), None);
    call.first_call.replaced = Some(Box::new(owed));
}

/// Makes the call a caller of an earlier write, and records that so that its replay finds the same write.
pub fn join(tx: &mut Tx, identified: &IdentifiedCall, loaded: LoadedWrite, role: Role) -> Result<CallState, Fault> {
    let mut call = state_for(tx, identified, loaded, role);
    call.ticket.origin.differs = !identified.identities.are_exactly(&call.loaded.write);
    let write = &mut call.loaded.write;
    call.ticket.origin.repeats_key = write.key.from_caller && identified.callers_key.as_ref() == Some(&write.key.value);
    let what = match role {
        Role::Retry => "another call was taken for a retry",
        Role::Replay if write.state() != State::Suspended => "the call was replayed",
        _ => "a call took it up again",
    };
    write.add_event(tx.now, what, call.ticket.origin.actor.as_deref());
    if identified.record != *write.id || calls::has_record(tx, &identified.record)? {
        record_arrival(tx, identified, &write.id, if role == Role::Retry { Relation::Joined } else { Relation::Own })?;
    }
    if role == Role::Retry {
        call.ticket.origin.hold =
            Some(hold::offer(tx, identified, HoldReason::Retry, std::slice::from_ref(&call.loaded))?);
    }
    // The caller believes that it has used this key for this write, even if the write keeps its first.
    if let Some(row) = identified.callers_key.as_ref().map(|key| identified.key_row(key))
        && !calls::write_of_key(tx, &row)?.map_or(Ok(false), |id| writes::exists(tx, &id))?
    {
        calls::put_key(tx, &row, &call.loaded.write.id);
    }
    task::link_to_scope(tx, &call.ticket.origin.scope, &mut call.loaded)?;
    flush::require(tx, FlushCause::Joined);
    Ok(call)
}

/// Records which write the call met. The record's name depends on how this contract identifies calls, so the contract
/// is stored too: a replay under another policy needs it to find the record.
pub fn record_arrival(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    write: &WriteId,
    relation: Relation,
) -> Result<(), Fault> {
    calls::put_record(tx, &identified.record, write, relation);
    contracts::keep(tx, &identified.raw.call.server, &identified.raw.call.tool, &identified.contract)
}

/// Writes the rows that point at a new write, once it is certain that the write is stored.
pub fn index_first_call(tx: &mut Tx, call: &mut CallState) -> Result<(), Fault> {
    let id = &call.loaded.write.id;
    if let (true, Some(record)) = (call.first_call.redirects, &call.ticket.origin.record) {
        calls::put_record(tx, record, id, Relation::Own);
    }
    if let Some(row) = &call.first_call.key_row {
        calls::put_key(tx, row, id);
    }
    if let Some((name, hold)) = &call.first_call.hold {
        calls::put_hold(tx, name, hold);
    }
    let Some(mut replaced) = call.first_call.replaced.take() else { return Ok(()) };
    replaced.write.replaced_by = Some(id.clone());
    // Release 0.1.0 does not know of the replacement, and would send this write for an equal call. It must then not
    // have the key or the marker that it has passed on.
    if call.loaded.write.key.used_since.is_some() {
        key::replace(&mut replaced.write, &replaced.contract);
    }
    replaced.write.marked &= call.loaded.write.marker_of.is_none();
    if replaced.is_told_through(&call.ticket.origin.scope) {
        replaced.write.callers.retain(|caller| !caller.has_left());
    }
    replaced.write.add_event(tx.now, format!("write {id} took its place"), None);
    writes::save(tx, &mut replaced)
}

fn state_for(tx: &Tx, identified: &IdentifiedCall, loaded: LoadedWrite, role: Role) -> CallState {
    let mut origin = identified.origin();
    let runs_tools = tx.options.runs_tools;
    origin.key_arrives =
        loaded.write.key.place.as_ref().is_some_and(|place| key::arrives(identified.raw, place, runs_tools));
    origin.output = identified.raw.output_shape();
    origin.context = audit::context_to_keep(tx, identified.raw, &loaded.contract);
    let mut call = arrive(tx, loaded, role, origin);
    call.notes = audit::arrival_notes(tx, identified, &call.loaded);
    call
}

/// Starts a ticket about this write. Unless it only reconciles, its caller is one that must be told the outcome.
pub fn arrive(tx: &Tx, loaded: LoadedWrite, role: Role, origin: CallOrigin) -> CallState {
    let ticket = Ticket { write: loaded.write.id.clone(), at: tx.now, role, origin, ..Ticket::default() };
    let mut call = CallState::new(loaded, ticket);
    if role != Role::Reconcile && call.loaded.is_told_through(&call.ticket.origin.scope) {
        call.loaded.write.add_caller(caller(tx, &call.ticket.origin, CallerStatus::Waiting));
    }
    call
}

pub fn caller(tx: &Tx, origin: &CallOrigin, status: CallerStatus) -> Caller {
    Caller { ticket: tx.ticket_id.to_owned(), call_id: origin.call_id.clone(), since: tx.now, status }
}

/// Picks up a call from its stored ticket.
pub fn of_ticket(tx: &mut Tx, ticket: Ticket) -> Result<CallState, Fault> {
    Ok(CallState::new(writes::load(tx, &ticket.write)?, ticket))
}
