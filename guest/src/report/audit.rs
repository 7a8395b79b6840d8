//! What the audit log says of a call and of its answers.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::json;
use crate::base::members::Members;
use crate::base::order::Gather;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::identified::IdentifiedCall;
use crate::call::raw::{RawCall, UNREAD_HEADERS};
use crate::call::redact::WHOLE_ARGS_BYTES;
use crate::call::state::CallState;
use crate::call::{key, outgoing, redact, result};
use crate::ledger::log;
use crate::ledger::tx::Tx;
use crate::record::contract::{Contract, KeyPlace};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::Phase;

/// An error's type or code is logged only if it is one word of at most this length.
const WORD_BYTES: usize = 40;

pub fn log_decision(tx: &mut Tx, call: &mut CallState) {
    let decision = match &call.ticket.phase {
        Phase::Sending { .. } => {
            let license = call.ticket.progress.attempt.and_then(|own| call.loaded.write.license_name(own));
            call.note("license", license);
            "send".to_owned()
        }
        Phase::Reading { .. } => "read-back".to_owned(),
        Phase::Replied(reply) => reply.code.to_string(),
        _ => "wait".to_owned(),
    };
    let mut entry = log::entry(tx, &decision, Some(&call.ticket.origin)).about(&call.loaded);
    if let Some(replaced) = &call.first_call.replaced {
        entry = entry.with("replaces", &replaced.write.id);
    }
    if decision != "send"
        && !call.loaded.is_stored()
        && call.loaded.write.approval.is_none()
        && matches!(call.ticket.phase, Phase::Replied(_))
    {
        entry = entry.with("write", Value::Null);
    }
    entry.with_all(&std::mem::take(&mut call.notes)).log(&mut tx.store);
}

/// What the first line about a call adds: enough to run the call against another policy.
pub fn arrival_notes(tx: &Tx, identified: &IdentifiedCall, met: &LoadedWrite) -> Members {
    let IdentifiedCall { raw, contract, identities, .. } = identified;
    let (context, runs_tools) = (&raw.context, tx.options.runs_tools);
    let place = met.write.key.place.as_ref();
    let key_arg = match place {
        Some(place @ KeyPlace::Arg(path)) if key::arrives(raw, place, runs_tools) => Some(path),
        _ => None,
    };
    let known_context = Members::default()
        .with_if_set("tenant", raw.tenant())
        .with_if_set("kin", &context.kin)
        .with_if_set("neighbours", context.neighbours)
        .with_if_set("continues", &context.continues)
        .with_if_set("deadline", context.deadline)
        // The log does not hold what a host witnessed, so a replay must take the key for sent.
        .with_if_set("drops", context.drops.iter().filter(|it| *it != UNREAD_HEADERS).collect::<Vec<_>>())
        .with_if_set("mcp", raw.goes_to_mcp())
        .with_if_set("prompts", context.prompts);
    let known_context = match place.zip(identified.callers_key.as_ref()).and_then(|(place, it)| key::carried(place, it))
    {
        Some((carrier, key)) => known_context.with(carrier, key),
        None => known_context,
    };
    let is_offered = raw.offer().is_some_and(|offer| offer.published.is_some() || contract.read_back.is_some());
    // A call that meets an erased write would bring its arguments back.
    let (is_erased, no_args) = (met.write.is_erased(), Value::Object(Default::default()));
    let mut call = Members::with_room(12, 512)
        .with("args", if is_erased { &no_args } else { redact::logged_args(tx.policy, identified) })
        .with("args_cut", is_erased || raw.call.args.len() > WHOLE_ARGS_BYTES)
        .with_if_set("tool", (raw.call.tool != met.write.tool).then_some(raw.call.tool.as_str()))
        .with("class", contract.class)
        .with("inferred", raw.inferred())
        .with_if_set("pack", &context.pack)
        .with("identity", identities.own.whole.get(..8))
        .with_if_set("key_arg", key_arg)
        .with_if_set("offered", is_offered && !contract.declared)
        .with_if_set("context_read", context_to_keep(tx, raw, contract).is_some())
        .with_if_set("repeat", tx.options.repeat)
        .with_if_set("watched", !runs_tools);
    call.set_unless_null("read_only_hint", raw.hint("readOnlyHint"));
    call.set_unless_null("idempotent_hint", raw.hint("idempotentHint"));
    let call = if known_context.is_empty() { call } else { call.with_object("context", &known_context) };
    unfinished_note(tx, met).with_object("call", &call)
}

/// Names the tickets of the write's other callers that are still waiting. A delivered reply leaves no line in the log,
/// so a reader could not otherwise tell which calls had finished when this one arrived.
pub fn unfinished_note(tx: &Tx, met: &LoadedWrite) -> Members {
    let others = met.write.callers.iter().filter(|caller| !caller.has_left() && caller.ticket != tx.ticket_id);
    Members::with_room(8, 768).with_if_set("unfinished", others.map(|caller| &caller.ticket).collect::<Vec<_>>())
}

/// The part of a call's context to store for its later hooks, as JSON. It has only the members that an expression
/// reads, since the others may be large or private.
pub fn context_to_keep(tx: &Tx, raw: &RawCall, contract: &Contract) -> Option<String> {
    let rules = tx.policy.rules().iter().map(|rule| &rule.when);
    let readers = rules.chain(outgoing::expressions(contract)).filter(|expr| expr.uses("context"));
    let paths: Vec<_> = readers.flat_map(|expr| expr.paths("context")).collect();
    let is_read = |name: &str| paths.iter().any(|path| path.is_empty() || path.starts_with(name));
    let context = (!paths.is_empty()).then(|| raw.whole_context())?;
    let kept: BTreeMap<_, _> = context.as_object()?.iter().filter(|(name, _)| is_read(name)).gather();
    Some(json::text(&kept))
}

/// What the log says of an answer: whether it is an error, and its type, code and status. The text is left out, since
/// the log holds no text from a tool.
pub fn answer_notes(outcome: &Outcome) -> Members {
    let is_word = |text: &str| text.len() <= WORD_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let add = |notes: Members, name| {
        let text = (outcome.kind == OutcomeKind::Raised).then(|| json::member(&outcome.value, name)).flatten();
        let value = text.and_then(|text| json::parse(text, 1).ok());
        notes.with_if_set(name, value.filter(|value| value.is_number() || value.as_str().is_some_and(is_word)))
    };
    let notes = ["type", "code", "status"].into_iter().fold(Members::with_room(8, 64), add);
    notes.with_if_set("error", result::is_error(outcome)).with_if_set("lossy", outcome.lossy)
}
