//! Notices for a host that cannot run tools, where the agent makes the read-back.

use serde_json::Value;

use super::{doubt, duration, fact, named, notice, outcome, quoted};
use crate::base::json;
use crate::call::state::CallState;
use crate::ledger::tx::Tx;
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

/// Completes "Next, ..." for a read given as `{tool, args}`.
pub(super) fn to_make(read: &Value) -> String {
    let tool = quoted(read.get("tool").and_then(Value::as_str).unwrap_or_default());
    let args = read.get("args").map(json::text).unwrap_or_default();
    format!("call {tool} with exactly these arguments: {args}. That only reads.")
}

/// `proof_at` is when an empty answer would prove that the write is missing.
pub fn needed(tx: &Tx, call: &CallState, read: &Value, proof_at: Option<u64>) -> String {
    notice(
        &to_make(read),
        [
            &read_again(tx, proof_at)
                .map(|again| format!("If it does not show the write, {again}"))
                .unwrap_or_default(),
            &doubt::opening(tx, call),
            &doubt::outlook(tx, &call.loaded),
            "Do not reword it or report it as done.",
            &doubt::for_a_person(tx, &call.loaded),
        ],
    )
}

fn read_again(tx: &Tx, proof_at: Option<u64>) -> Option<String> {
    let left = duration(proof_at?.checked_sub(tx.now).filter(|ms| *ms > 0)?);
    Some(format!("make the read again now and then; in {left} an empty answer will settle it."))
}

/// For the agent's read, once it has been taken as evidence.
pub fn taken(tx: &Tx, loaded: &LoadedWrite) -> String {
    let write = &loaded.write;
    let proof_at = loaded.absence_provable_after().map(|after| after.saturating_add(1));
    let unsettled = "This read does not settle it, since an empty read does not rule out a late landing.";
    let again = read_again(tx, proof_at);
    let (next, why) = match write.state() {
        State::Applied => outcome::after_success(write),
        State::NotApplied | State::Partial => (outcome::after_absence(write), ""),
        _ if write.failed_reads > 0 => ("make this read again, or ask a person.", "This read failed."),
        _ => (again.as_deref().unwrap_or("ask a person whether it happened."), unsettled),
    };
    let done = if write.applied.is_some() { "Do not make that call again." } else { "" };
    notice(next, [&fact(tx, write), why, done])
}

/// Asks for the next page. A cursor is text from the tool, which no notice may hold, so the notice names the argument
/// to change and gives its value only if that is a number.
pub fn next_page(tx: &Tx, write: &Write, read: &Value, earlier: &Value) -> String {
    let changed = read.as_object().into_iter().flatten().filter(|(name, value)| earlier.get(name) != Some(value));
    let describe = |(name, value): (&String, &Value)| match value {
        Value::Number(number) => format!("{} set to {number}", quoted(name)),
        _ => format!("{} set as this result indicates for the next page", quoted(name)),
    };
    let changes: Vec<_> = changed.map(describe).collect();
    let how = match changes.is_empty() {
        true => "as you made it for the first page".to_owned(),
        false => format!("with {}", changes.join(" and ")),
    };
    let why = format!("This page does not settle write {}.", named(tx, write));
    notice(&format!("make the same read again {how}."), [&why])
}
