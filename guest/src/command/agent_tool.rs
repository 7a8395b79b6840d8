//! The one tool that the agent is given: to see open writes, check, confirm, release and certify.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::wit::Step;
use crate::call::key;
use crate::call::raw::RawCall;
use crate::command::{certify, decisions};
use crate::flow::{begin, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::record::attempt::Proof;
use crate::record::contract::Release;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredBody, StoredReply};
use crate::record::ticket::{CallOrigin, Role};
use crate::report::{audit, notice, summary};
use crate::rules::release::{Claim, Ruling};
use crate::rules::task;

const MAX_LISTED: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Status,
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
    evidence: Option<String>,
    attempt: Option<usize>,
}

pub fn definition(name: &str) -> Value {
    json!({
        "name": name,
        "description": "For writes whose outcome is in doubt. Use it when a notice from onceguard says to. \
            status: list this conversation's open writes. \
            check: look into one write, which may complete it. \
            confirm: state that a held call is another action than the earlier one. \
            release: state, from what you have read yourself, whether an unknown write happened. \
            certify: tell whether the task's writes are complete.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "action": { "type": "string", "enum": ["status", "check", "confirm", "release", "certify"] },
                "id": { "type": "string", "description": "For check, confirm and release: the id in the notice." },
                "outcome": { "type": "string", "enum": ["applied", "not-applied"], "description": "For release." },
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
        (Action::Certify, _) => StoredReply::done(certify::scope(tx, &raw.call.scope, Some(raw.tenant()))?),
        (Action::Confirm, _) => {
            decisions::confirm(tx, id, &by, Some(raw))?.with("next", "make the held call again, as a new call")
        }
        (Action::Check, Some(loaded)) => return check(tx, raw, loaded, &by),
        (Action::Release, Some(loaded)) => release(tx, loaded, &arguments, by)?,
        (Action::Check | Action::Release, None) => refusal(Code::NotFound, &notice::no_such("write", id)),
    };
    let reply = match (reply.code, &reply.notice) {
        (Code::Ok, _) => StoredReply::done(json!({ "origin": "guard" })).with_body(StoredBody::Guard(reply.details)),
        (code, notice) => refusal(code, notice.as_deref().unwrap_or_default()),
    };
    run::answer(tx, reply)
}

fn status(tx: &mut Tx, raw: &RawCall) -> Result<StoredReply, Fault> {
    let mut open = writes::of_concern(tx, &raw.call.scope)?;
    open.retain(|loaded| raw.can_reach(loaded) && loaded.needs_attention(tx.now));
    let listed: Vec<_> = open.iter().rev().take(MAX_LISTED).map(|loaded| summary::of(tx, loaded)).collect();
    Ok(StoredReply::done(json!({ "open": listed, "count": open.len() })))
}

fn check(tx: &mut Tx, raw: &RawCall, mut loaded: LoadedWrite, by: &str) -> Result<Step, Fault> {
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
        ..raw.origin()
    };
    loaded.write.add_event(tx.now, "the agent asked for a check", Some(by));
    task::link_to_scope(tx, &call.scope, &mut loaded)?;
    run::proceed(tx, begin::arrive(tx, loaded, Role::Check, origin))
}

fn release(tx: &mut Tx, loaded: LoadedWrite, arguments: &Arguments, by: String) -> Result<StoredReply, Fault> {
    if loaded.contract.release == Release::Person {
        return Ok(refusal(Code::NeedsPerson, &notice::context(tx).needs_person(&loaded)));
    }
    let evidence = arguments.evidence.as_deref().map(str::trim).filter(|evidence| !evidence.is_empty());
    let Some((outcome, evidence)) = arguments.outcome.zip(evidence) else {
        let reason = "a release needs an `outcome`, and `evidence`: the read that you made and what it showed";
        return Ok(refusal(Code::Invalid, reason));
    };
    let (by, note) = (Some(by), Some(evidence.to_owned()));
    decisions::settle(
        tx,
        loaded,
        Ruling { outcome, by, note, attempt: arguments.attempt, force: false, items: None },
        Proof::Agent,
    )
}
