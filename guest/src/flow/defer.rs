//! Puts a call aside while the write in its way is recovered, and takes the call in again afterwards.
//!
//! A reworded retry is not joined to the write that it looks like. But if a read shows that write to be missing, the
//! call can simply go, and if it shows the write, the agent can be told so.

use serde_json::Value;

use crate::base::ids::WriteId;
use crate::base::json;
use crate::base::order::Gather;
use crate::base::wit::{Call, Step};
use crate::call::identified::IdentifiedCall;
use crate::call::key;
use crate::call::raw::{CONTEXT_MEMBERS, RawCall};
use crate::call::state::CallState;
use crate::flow::{begin, meet, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, tickets};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::{CallOrigin, DeferredCall, Progress, Role, Ticket};
use crate::report::{audit, step};

/// How many writes are recovered for one call. After that the call is answered as things stand.
const MAX_RECOVERED: usize = 3;

/// What a call did while it was put aside.
#[derive(Default)]
pub struct Deferral {
    pub recovered: Vec<WriteId>,
    progress: Progress,
}

impl Deferral {
    /// Whether the guard has a way to settle this write that it has not yet tried for this call.
    pub fn may_recover(&self, tx: &Tx, identified: &IdentifiedCall, loaded: &LoadedWrite) -> bool {
        tx.options.runs_tools
            && self.recovered.len() < MAX_RECOVERED
            && !self.recovered.contains(&loaded.write.id)
            && loaded.write.server == identified.raw.call.server
            && loaded.write.is_in_doubt()
            && loaded.contract.has_recovery()
    }

    /// The ticket is the same, so its requests go on counting, and its waiting has one limit in all.
    pub fn carry_on(&self, call: &mut CallState) {
        let Progress { requests, patience_ends, .. } = self.progress;
        call.ticket.progress = Progress { requests, patience_ends, ..Progress::default() };
    }
}

/// Stores the call in its ticket, and lets the ticket recover `loaded`. Where that would end in a reply, `run::proceed`
/// gives a wait that is over at once, so that the host's `resume` leads to `take_in_again`.
pub fn recover_first(
    tx: &mut Tx,
    identified: &IdentifiedCall,
    mut loaded: LoadedWrite,
    deferral: &Deferral,
) -> Result<Step, Fault> {
    let IdentifiedCall { raw, contract, .. } = identified;
    let Call { server, tool, args, .. } = raw.call.clone();
    contracts::keep(tx, &server, &tool, contract)?;
    let deferred = DeferredCall {
        server,
        tool,
        args,
        context: context_to_store(tx, identified),
        contract_digest: tx.contracts.digest_of(contract),
        recovered: [deferral.recovered.as_slice(), &[loaded.write.id.clone()]].concat(),
        is_due: false,
    };
    // The server may have changed since the write was sent, which only a call of the same tool can show.
    let schema_takes_key = raw.call.tool != loaded.write.tool
        || loaded.write.key.place.as_ref().is_some_and(|place| key::arrives(raw, place, true));
    let origin = CallOrigin {
        context: audit::context_to_keep(tx, raw, &loaded.contract),
        key_arrives: key::still_arrives(&raw.context.drops, &loaded.write) && schema_takes_key,
        prompts: false,
        ..raw.origin()
    };
    loaded.write.add_event(tx.now, "a call that may be its retry arrived", origin.actor.as_deref());
    let mut call = begin::arrive(tx, loaded, Role::Reconcile, origin);
    call.ticket.deferred = Some(Box::new(deferred));
    deferral.carry_on(&mut call);
    run::proceed(tx, call)
}

/// The members that the guard or an expression reads, and of the headers only the caller's key.
fn context_to_store(tx: &Tx, identified: &IdentifiedCall) -> String {
    let IdentifiedCall { raw, contract, callers_key, .. } = identified;
    let whole = raw.whole_context();
    let known = CONTEXT_MEMBERS.iter().filter_map(|name| Some(((*name).to_owned(), whole.get(name)?.clone())));
    let mut members: serde_json::Map<_, _> = known.gather();
    let place = contract.key.as_ref().and_then(|key| key.place.as_ref());
    if let Some((carrier, key)) = place.zip(callers_key.as_deref()).and_then(|(place, key)| key::carried(place, key)) {
        members.insert(carrier.to_owned(), key);
    }
    if let Some(Ok(Value::Object(read))) = audit::context_to_keep(tx, raw, contract).as_deref().map(json::parse_checked)
    {
        members.extend(read);
    }
    json::text(&members)
}

/// Meets the stored call as if it had just arrived, with the ledger as the recovery left it.
pub fn take_in_again(tx: &mut Tx, ticket: Ticket, deferred: DeferredCall) -> Result<Step, Fault> {
    let DeferredCall { server, tool, args, context, contract_digest, recovered, .. } = deferred;
    if args.is_empty() {
        return Ok(step::invalid(tx, "a person erased its arguments while it waited"));
    }
    let call = Call { scope: ticket.origin.scope, id: ticket.origin.call_id, server, tool, args, context };
    let raw = match RawCall::new(&call, tx.policy.limits()) {
        Ok(raw) => raw,
        Err(reason) => return Ok(step::invalid(tx, &reason)),
    };
    let contract = contracts::load(tx, &contract_digest)?;
    let deferral = Deferral { recovered, progress: ticket.progress };
    let step = meet::write_call(tx, &raw, contract, &deferral)?;
    // A resend that the recovery made may still answer, and the ticket must lead that answer to its write.
    if let Some(mut renewed) = tickets::own(tx)? {
        renewed.earlier_writes.extend(deferral.recovered);
        tickets::save(tx, &renewed);
    }
    Ok(step)
}
