//! What a gate answers. Each answer is whole, in its protocol's own form, so that a host only hands it over.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::spelling::spell;
use crate::base::wit::{Body, Outcome, OutcomeKind, Step};
use crate::base::{folded, json};
use crate::call::result;
use crate::call::state::CallState;
use crate::ledger::results;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::policy::options::{GateOptions, Protocol};
use crate::record::attempt::{AttemptStatus, Proof};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource, StoredBody, StoredReply};
use crate::record::shape::Shape;
use crate::record::write::State;

/// What became of a key, or of one request under it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyState {
    Applied,
    Failed,
    Running,
    Unknown,
    Absent,
    Fenced,
    Forgotten,
    // Only a request is told these.
    Conflict,
    Refused,
    NotApplied,
    Unavailable,
}

impl fmt::Display for KeyState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        spell(self, out)
    }
}

/// How the text of each error of an MCP gate's own starts. Published contracts go by it.
pub fn opening(state: KeyState) -> String {
    format!("onceguard gate ({state}):")
}

/// The state, the HTTP status and the words for a reply that has no body.
#[rustfmt::skip]
fn wording(code: Code) -> (KeyState, u16, &'static str) {
    match code {
        Code::Replayed => (KeyState::Applied, 200, "The first request with this key was carried out, but its result cannot be given. Do not send it again."),
        Code::Failed => (KeyState::Failed, 400, "The first request with this key failed, and its error was not kept. Use a new key to try again."),
        Code::Pending => (KeyState::Running, 409, "The first request with this key is still running. Send the same request again shortly, with the same key."),
        Code::Unknown => (KeyState::Unknown, 502, "The request with this key may or may not have been carried out, and it will not be sent again. Look for its effect before you use a new key."),
        Code::Blocked => (KeyState::Unknown, 403, "This key was used with other credentials, so this request was not sent. Look for its effect before you use a new key."),
        Code::Refused => (KeyState::Fenced, 410, "A lookup has closed this key. Nothing was done under it, and nothing will be. Use a new key."),
        Code::Expired => (KeyState::Forgotten, 412, "This key is older than the gate remembers, so this request was not sent. Look for the first request's effect before you use a new key."),
        Code::KeyConflict => (KeyState::Conflict, 422, "This key was used for another request, so this one was not sent. If this is a retry, look the key up. For a new write, use a new key."),
        Code::Invalid => (KeyState::Refused, 400, "The request is not valid, and was not sent."),
        Code::NotApplied | Code::Halted => (KeyState::NotApplied, 503, "The service is not taking this request now, and nothing was done. Send it again later, with the same key."),
        Code::NeedsApproval => (KeyState::NotApplied, 403, "A person must approve this request, and nothing was done. Send it again afterwards, with the same key."),
        Code::LedgerError => (KeyState::Unavailable, 503, "The gate cannot use its ledger. Send the same request again later, with the same key."),
        _ => (KeyState::Refused, 403, "The gate's policy does not allow this request, and it was not sent."),
    }
}

/// What a host shows if the gate itself fails.
pub fn fallback() -> String {
    let (state, _, words) = wording(Code::LedgerError);
    format!("{} {words}", opening(state))
}

pub fn refusal(code: Code) -> StoredReply {
    let state = if matches!(code, Code::Blocked | Code::Expired) { State::Unknown } else { State::NotApplied };
    StoredReply { code, state, ..StoredReply::done(json!({})) }
}

/// For a request that will not be sent, or not again.
pub fn to_write(tx: &mut Tx, gate: &GateOptions, call: &CallState) -> Result<StoredReply, Fault> {
    let CallState { loaded: loaded @ LoadedWrite { write, contract, .. }, ticket, .. } = call;
    // The call does not hold an answer that came after its timeout.
    let holds_answer = matches!(call.own_body(), StoredBody::AsReturned);
    let own_status = call.own_attempt().filter(|_| holds_answer).map(|own| own.status);
    let state = write.shown_state(contract, tx.now);
    let code = match state {
        State::Applied | State::Undone if own_status == Some(AttemptStatus::Applied) => Code::Ok,
        State::Applied | State::Undone => Code::Replayed,
        _ if write.is_fenced() => Code::Refused,
        State::InFlight => Code::Pending,
        State::Unknown | State::Partial => Code::Unknown,
        State::Failed => Code::Failed,
        State::Suspended => Code::Suspended,
        State::Waiting | State::Rejected | State::NotApplied => Code::NotApplied,
    };
    let reply = |body| StoredReply::about(loaded, tx.now, code, body, None);
    // The request's own error is out of date if another request has been sent under the key since.
    let is_latest = ticket.progress.attempt.is_some_and(|own| own + 1 == write.attempts.len());
    if holds_answer && (code == Code::Ok || (is_latest && code != Code::Replayed)) {
        return Ok(reply(StoredBody::AsReturned));
    }
    let bare = reply(StoredBody::Nothing);
    let has_error_page = gate.protocol == Protocol::Http && write.attempts.last().is_some_and(|last| last.answered);
    let is_kept = matches!(code, Code::Replayed | Code::Failed) || (code == Code::Unknown && has_error_page);
    let (source, value) = if is_kept { kept(tx, loaded)? } else { (ResultSource::Missing, String::new()) };
    let shape = ticket.origin.output.as_deref();
    Ok(match source {
        ResultSource::Returned | ResultSource::Raised => bare.with_body(StoredBody::ResultOf(write.content_name())),
        ResultSource::ReadBack if let Some(result) = success(gate, &value, shape) => {
            bare.with_body(StoredBody::Guard(result))
        }
        // An MCP client would throw away a success that is not in the tool's shape, and show no text of it.
        _ if code == Code::Replayed => bare.with_body(StoredBody::Guard(own(gate, code, None, shape.is_some()))),
        _ => bare,
    })
}

/// The result for a repeat. If a person says that the write was applied, the error that is kept is not its result.
fn kept(tx: &mut Tx, LoadedWrite { write, .. }: &LoadedWrite) -> Result<(ResultSource, String), Fault> {
    match &write.applied {
        Some(applied) if matches!(applied.kind, Proof::Person | Proof::Agent) => {
            Ok((ResultSource::Missing, String::new()))
        }
        _ => results::named(tx, &write.content_name()),
    }
}

pub fn to_lookup(tx: &mut Tx, gate: &GateOptions, call: &CallState) -> Result<StoredReply, Fault> {
    let loaded @ LoadedWrite { write, contract, .. } = &call.loaded;
    let state = match write.shown_state(contract, tx.now) {
        State::Applied | State::Undone => KeyState::Applied,
        _ if write.is_fenced() => KeyState::Fenced,
        State::InFlight => KeyState::Running,
        State::Unknown | State::Partial => KeyState::Unknown,
        State::Failed if write.attempts.last().is_some_and(|last| !last.may_pass) => KeyState::Failed,
        _ => KeyState::Absent,
    };
    let depth = tx.policy.limits().depth;
    let result = match (state == KeyState::Applied).then(|| kept(tx, loaded)).transpose()? {
        Some((ResultSource::Returned, value)) if gate.protocol == Protocol::Mcp => {
            let outcome = Outcome { kind: OutcomeKind::Returned, value, lossy: false };
            let is_structured = json::member(&outcome.value, "structuredContent").is_some();
            let view = result::view(&outcome, &Value::Null, depth);
            view.get(if is_structured { "json" } else { "text" })
                .and_then(|it| json::parse_checked(&folded::text(it)).ok())
        }
        Some((ResultSource::Returned | ResultSource::ReadBack, value)) => json::parse(&value, depth).ok(),
        _ => None,
    };
    Ok(of_lookup(gate, &write.call_id, state, result))
}

pub fn of_lookup(gate: &GateOptions, key: &str, state: KeyState, result: Option<Value>) -> StoredReply {
    let found = json::text(&json!({ "key": key, "state": state, "result": result }));
    let answer = match gate.protocol {
        Protocol::Http => response(200, &[["content-type", "application/json"], ["cache-control", "no-store"]], &found),
        Protocol::Mcp => tool_result(&found, Some(&found)),
    };
    StoredReply::done(json!({})).with_body(StoredBody::Guard(answer))
}

/// The answer for a write of which a read gave this JSON. Gives nothing if that cannot be put in the tool's shape.
fn success(gate: &GateOptions, value: &str, shape: Option<&Shape>) -> Option<String> {
    if gate.protocol == Protocol::Http {
        return Some(response(200, &[["content-type", "application/json"], REPLAYED], value));
    }
    // A tool may have recorded its whole MCP result.
    let blocks = json::member(value, "content").and_then(json::elements).unwrap_or_default();
    if blocks.first().is_some_and(|block| json::member(block, "type") == Some(r#""text""#))
        && shape.is_none_or(|shape| !shape.is_broken_by(value))
    {
        return Some(value.to_owned());
    }
    let text = serde_json::from_str(value).unwrap_or_else(|_| value.to_owned());
    let as_it_is = tool_result(&text, Some(value).filter(|value| value.starts_with('{')));
    // The Python SDKs put a value that is no object under this name.
    let wrapped = tool_result(&text, Some(&format!(r#"{{"result":{value}}}"#)));
    [as_it_is, wrapped].into_iter().find(|result| shape.is_none_or(|shape| !shape.is_broken_by(result)))
}

const REPLAYED: [&str; 2] = ["idempotent-replayed", "true"];

fn response(status: u16, headers: &[[&str; 2]], text: &str) -> String {
    json::text(&json!({ "status": status, "headers": headers, "text": text }))
}

fn tool_result(text: &str, structured: Option<&str>) -> String {
    let result = json::text(&json!({ "content": [{ "type": "text", "text": text }] }));
    structured.and_then(|structured| json::set(&result, "structuredContent", structured)).unwrap_or(result)
}

/// An answer in the gate's own words. `why` takes the place of the usual ones.
fn own(gate: &GateOptions, code: Code, why: Option<&str>, is_error: bool) -> String {
    let (state, status, words) = wording(code);
    let words = why.unwrap_or(words);
    if gate.protocol == Protocol::Mcp {
        let text = format!("{} {words}", opening(state));
        return json::text(&json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }));
    }
    let name = state.to_string();
    let mut headers = vec![["content-type", "application/problem+json"], ["onceguard-state", &name]];
    headers.extend(matches!(status, 409 | 503).then_some(["retry-after", "1"]));
    headers.extend(matches!(state, KeyState::Applied | KeyState::Failed).then_some(REPLAYED));
    let problem =
        json!({ "title": format!("onceguard gate: {state}"), "status": status, "detail": words, "state": state });
    response(status, &headers, &json::text(&problem))
}

/// Gives every reply a body in the protocol's form, also those that the rest of the guard has worded for an agent.
pub fn complete(gate: &GateOptions, step: Step) -> Step {
    let Step::Reply(mut reply) = step else { return step };
    let code = serde_json::from_value(reply.code.as_str().into()).unwrap_or(Code::LedgerError);
    let notice = reply.notice.take();
    match &mut reply.body {
        Body::None if code != Code::Late => {
            // Other notices name the ledger, which is no business of a caller's.
            let why = notice.as_deref().filter(|_| matches!(code, Code::Invalid | Code::Denied));
            let why = why.and_then(|notice| notice.get(notice.find("This call was not sent")?..));
            let value = own(gate, code, why, true);
            reply.body = Body::Recorded(Outcome { kind: OutcomeKind::Returned, value, lossy: false });
        }
        Body::Recorded(Outcome { value, .. }) if gate.protocol == Protocol::Http && code != Code::Ok => {
            *value = json::edit(value, "headers", &marked_as_replayed).unwrap_or_else(|| value.clone());
        }
        // After a silence the host has no answer to hand over.
        Body::AsReturned if code == Code::LedgerError => reply.notice = Some(fallback()),
        _ => {}
    }
    Step::Reply(reply)
}

fn marked_as_replayed(headers: Option<&str>) -> Option<String> {
    let mut headers: Vec<[String; 2]> = serde_json::from_str(headers?).ok()?;
    let [mark, _] = REPLAYED;
    headers.retain(|[name, _]| !name.eq_ignore_ascii_case(mark));
    headers.push(REPLAYED.map(str::to_owned));
    Some(json::text(&headers))
}
