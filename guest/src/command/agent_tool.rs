//! The one tool that the agent is given: to see open writes, wait, check, confirm, release and certify.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::wit::Step;
use crate::call::key;
use crate::call::raw::RawCall;
use crate::command::{certify, decisions};
use crate::flow::{begin, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes::{self, Among};
use crate::record::attempt::Proof;
use crate::record::contract::Release;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredBody, StoredReply};
use crate::record::ticket::{CallOrigin, Role};
use crate::record::write::Caller;
use crate::report::{audit, notice, summary};
use crate::rules::release::{Claim, Ruling};
use crate::rules::task;

const MAX_LISTED: usize = 50;

/// MCP clients commonly give up on a call after a minute.
const USUAL_PATIENCE_MS: u64 = 50_000;

const LONGEST_PATIENCE_MS: u64 = 10 * 60 * 1000;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Status,
    Wait,
    Check,
    Confirm,
    Release,
    Certify,
}

#[derive(Deserialize)]
struct Arguments {
    action: Option<Action>,
    id: Option<String>,
    outcome: Option<Claim>,
    items: Option<Vec<usize>>,
    evidence: Option<String>,
    attempt: Option<usize>,
    seconds: Option<f64>,
}

pub fn definition(name: &str) -> Value {
    json!({
        "name": name,
        "description": "For writes whose outcome is in doubt. Use it when a notice from onceguard says to. \
            status: list this conversation's open writes. \
            wait: wait up to a minute for one write's outcome; this sends nothing. \
            check: look into one write, which may send it again under the same key or once it is found missing. \
            confirm: state that a held call is another action than the earlier one. \
            release: state, from what you have read yourself, whether an unknown write happened; this sends nothing. \
            certify: tell whether the task's writes are complete.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "action": { "type": "string", "enum": ["status", "wait", "check", "confirm", "release", "certify"] },
                "id": { "type": "string", "description": "For wait, check, confirm and release: the id in the notice." },
                "outcome": { "type": "string", "enum": ["applied", "not-applied", "partly"], "description": "For release." },
                "items": {
                    "type": "array",
                    "items": { "type": "integer" },
                    "description": "For outcome partly: the positions, from 0, of the batch's items that applied.",
                },
                "seconds": {
                    "type": "number",
                    "description": "For wait, optional: how long. Without it, waiting ends once the write is not expected to land any more.",
                },
                "evidence": { "type": "string", "description": "For release: the read that you made and what it showed." },
            },
            "required": ["action"],
        },
    })
}

fn refusal(code: Code, reason: &str) -> StoredReply {
    StoredReply::refusal(
        code,
        format!("onceguard: {}.", reason.trim_start_matches("onceguard: ").trim_end_matches('.')),
    )
}

pub fn serve(tx: &mut Tx, raw: &RawCall) -> Result<Step, Fault> {
    let arguments: Arguments = match serde_json::from_str(&raw.call.args) {
        Ok(arguments) => arguments,
        Err(error) => return run::answer(tx, refusal(Code::Invalid, &format!("the arguments are not valid: {error}"))),
    };
    let id = arguments.id.as_deref().unwrap_or_default().trim();
    let by = raw.actor().unwrap_or_else(|| "agent".to_owned());
    let named = writes::find_named(tx, id)?.filter(|loaded| raw.can_reach(loaded));
    let reply = match (arguments.action.as_ref().unwrap_or(&Action::Status), named) {
        (Action::Status, _) => status(tx, raw)?,
        (Action::Certify, _) => certify::scope(tx, &raw.call.scope, Some(raw.tenant()))?,
        (Action::Confirm, _) => decisions::confirm(tx, id, &by, Some(raw))?
            .with("next", "make the held call again, as a new call. That sends it."),
        (Action::Wait | Action::Check, Some(loaded)) => return look_into(tx, raw, loaded, &by, &arguments),
        (Action::Release, Some(loaded)) => release(tx, &raw.call.scope, loaded, &arguments, by)?,
        (_, None) => refusal(Code::NotFound, &notice::refusal::no_such("write", id)),
    };
    let reply = match (reply.code, &reply.notice) {
        (Code::Ok, _) => StoredReply::done(json!({ "origin": "guard" })).with_body(StoredBody::Guard(reply.details)),
        (code, notice) => refusal(code, notice.as_deref().unwrap_or_default()),
    };
    run::answer(tx, reply)
}

fn status(tx: &mut Tx, raw: &RawCall) -> Result<StoredReply, Fault> {
    let Some(mut open) = writes::of_concern(tx, &raw.call.scope, &[Among::Open], &[], certify::MAX_WRITES)? else {
        return Ok(certify::too_many_writes());
    };
    open.retain(|loaded| raw.can_reach(loaded) && loaded.needs_attention(tx.now));
    let listed: Vec<_> = open.iter().rev().take(MAX_LISTED).map(|loaded| summary::of(tx, loaded)).collect();
    Ok(StoredReply::done(json!({ "open": listed, "count": open.len() })))
}

/// Serves `check` and `wait`. Both make the agent a caller of the write and run its recovery.
fn look_into(
    tx: &mut Tx,
    raw: &RawCall,
    mut loaded: LoadedWrite,
    by: &str,
    arguments: &Arguments,
) -> Result<Step, Fault> {
    let only_waits = matches!(arguments.action, Some(Action::Wait));
    let RawCall { call, context, .. } = raw;
    if !call.server.is_empty() && call.server != loaded.write.server {
        return run::answer(
            tx,
            refusal(Code::Refused, "that write is another server's; use that server's onceguard tool"),
        );
    }
    let origin = CallOrigin {
        context: audit::context_to_keep(tx, raw, &loaded.contract),
        key_arrives: key::still_arrives(&context.drops, &loaded.write),
        prompts: false,
        only_waits,
        waits_in_full: arguments.seconds.is_some(),
        ..raw.origin()
    };
    loaded.write.add_event(
        tx.now,
        if only_waits { "the agent waited" } else { "the agent asked for a check" },
        Some(by),
    );
    task::link_to_scope(tx, &call.scope, &mut loaded)?;
    let mut call = begin::arrive(tx, loaded, Role::Check, origin);
    let patience_ms = context.patience_ms.unwrap_or(USUAL_PATIENCE_MS).min(LONGEST_PATIENCE_MS);
    let patience_ms = arguments.seconds.map_or(patience_ms, |seconds| patience_ms.min((seconds * 1000.0) as u64));
    call.ticket.progress.patience_ends = only_waits.then(|| tx.now.saturating_add(patience_ms));
    run::proceed(tx, call)
}

fn release(
    tx: &mut Tx,
    scope: &str,
    mut loaded: LoadedWrite,
    arguments: &Arguments,
    by: String,
) -> Result<StoredReply, Fault> {
    if loaded.contract.release == Release::Person && !loaded.write.state().is_settled() {
        return Ok(refusal(Code::NeedsPerson, &notice::doubt::only_a_person(tx, &loaded)));
    }
    let evidence = arguments.evidence.as_deref().map(str::trim).filter(|evidence| !evidence.is_empty());
    let Some((outcome, evidence)) = arguments.outcome.zip(evidence) else {
        let reason = "a release needs an `outcome`, and `evidence`: the read that you made and what it showed";
        return Ok(refusal(Code::Invalid, reason));
    };
    let (id, is_batch) = (loaded.write.id.clone(), !loaded.write.items.is_empty());
    // A model may name the items of a list that no contract calls a batch.
    let items = arguments.items.clone().filter(|_| is_batch && outcome != Claim::NotApplied);
    let (by, note) = (Some(by), Some(evidence.to_owned()));
    let ruling = Ruling { outcome, by, note, attempt: arguments.attempt, force: false, items };
    // An agent that gives the outcome need not be told it. If the release is refused, none of this is saved.
    if let Some(itself) =
        loaded.write.callers.iter().position(Caller::has_left).filter(|_| loaded.is_told_through(scope))
    {
        loaded.write.callers.remove(itself);
    }
    let reply = decisions::settle(tx, loaded, ruling, Proof::Agent)?;
    if reply.code != Code::Ok {
        return Ok(reply);
    }
    let LoadedWrite { write, contract, .. } = writes::load(tx, &id)?;
    let state = write.shown_state(&contract, tx.now);
    let next = notice::outcome::after_release(&write);
    Ok(StoredReply::done(json!({ "id": id, "tool": write.tool, "state": state, "next": next })))
}
