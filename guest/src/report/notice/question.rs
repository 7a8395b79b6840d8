//! Questions that a harness puts to its user. A person reads these, so they start with the facts.

use serde_json::Value;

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
