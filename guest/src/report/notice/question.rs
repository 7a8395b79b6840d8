//! Questions that a harness puts to its user. A person reads these, so they start with the facts.

use serde_json::{Value, json};

use super::{command, named, quoted, standing};
use crate::ledger::tx::Tx;
use crate::policy::Rule;
use crate::record::hold::HoldReason;
use crate::record::write::Write;

pub fn of_hold(tx: &Tx, reason: HoldReason, earlier: &Write) -> String {
    let relation = if reason == HoldReason::LookAlike { "looks like" } else { "repeats" };
    let (write, standing) = (named(tx, earlier), standing(earlier));
    format!("onceguard: this call {relation} write {write}, which {standing}. Allow it only if it is another action.")
}

pub fn of_release(tx: &Tx, write: &Write) -> String {
    format!(
        "onceguard: this call repeats write {}, whose outcome is unknown. It may have happened or may yet happen, and \
         an empty read does not rule out a late landing. Allow it only if you know that the first did not happen.",
        named(tx, write)
    )
}

pub fn of_approval(tx: &Tx, write: &Write, rules: &[&Rule], args: &Value, is_cut: bool) -> String {
    let reason = |rule: &&Rule| {
        rule.message.clone().unwrap_or_else(|| format!("Rule {} needs your approval.", quoted(&rule.name)))
    };
    let show = || command(tx, &format!("show {}", write.id));
    let cut = is_cut.then(|| format!("These are only some of its arguments; {} shows them all.", show()));
    let sentences: Vec<_> = cut.into_iter().chain(rules.iter().map(reason)).collect();
    format!("onceguard: allow {} with {args}? {}", quoted(&write.tool), sentences.join(" "))
}

/// Asks a client's user whether a write happened. wit/guard.wit gives the members.
pub fn of_outcome(tx: &Tx, write: &Write) -> Value {
    let text = format!(
        "onceguard cannot tell whether write {} happened. It was sent for {}, and no clear answer came. Look for it at \
         the service before you answer, and decline if you are not sure.",
        named(tx, write),
        write.shown_target
    );
    let choices = [
        json!({ "outcome": "applied", "label": "It happened. Do not send it again." }),
        json!({ "outcome": "not-applied", "label": "It did not happen. Send it again." }),
    ];
    json!({ "text": text, "write": write.id, "attempt": write.attempts.len(), "choices": choices })
}
