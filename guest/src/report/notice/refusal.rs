//! Notices for a call that the policy, the task or a fault keeps from being sent, and the reasons that they give.
//! A reason completes "This call was not sent: ...".

use super::{command, doubt, fact, named, notice, quoted, resolve_command, standing};
use crate::call::state::CallState;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::policy::Rule;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::Code;
use crate::record::write::Write;

/// What a host shows if the guard itself fails. It is handed over by `configure`, since it cannot be asked for then.
pub const FALLBACK: &str = "onceguard: Next, ask a person to look at the guard or its ledger. The guard could not \
    complete this call, and sends nothing more for it. If this call, or an earlier one like it, was already sent, it \
    may have taken effect. Do not make the write another way, and do not report it as done.";

pub const ERASED: &str = "a person has erased its arguments";

pub const REJECTED: &str = "a person rejected it";

pub fn ledger_fault(fault: &Fault) -> String {
    format!("{FALLBACK} The cause: {fault}.")
}

fn way_forward(code: Code) -> &'static str {
    match code {
        Code::Invalid => "change the call, or ask a person.",
        Code::Halted => "make the same call again once a person has lifted the halt. Reads still work.",
        Code::Expired | Code::OverBudget => "report what is done and what is not, or ask a person. Reads still work.",
        _ => "ask a person if this is needed, and do not try to get the same effect another way.",
    }
}

pub fn unsent(code: Code, reason: &str) -> String {
    notice(way_forward(code), [&format!("This call was not sent: {reason}.")])
}

pub fn stopped(tx: &Tx, call: &CallState, code: Code, reason: &str) -> String {
    after(tx, call, way_forward(code), reason)
}

/// `other` is the write in its way, and `is_repeated` says that the call would make that write again.
pub fn blocked(tx: &Tx, call: &CallState, reason: &str, other: Option<&LoadedWrite>, is_repeated: bool) -> String {
    let next = match other {
        Some(other) if other.write.is_in_doubt() => {
            let (step, id) = (doubt::next_step(tx, other, call.ticket.origin.prompts), &other.write.id);
            format!("{step} That is about write {id}, which must be settled first.")
        }
        Some(other) if other.write.has_anomalies() => "ask a person.".to_owned(),
        Some(other) if is_repeated && other.write.applied.is_some() => {
            "go on with your work, or ask a person if you meant a second action.".to_owned()
        }
        Some(other) if other.write.applied.is_none() => {
            format!("finish write {} by making its call again.", other.write.id)
        }
        _ if is_repeated => way_forward(Code::Blocked).to_owned(),
        _ => "do first what the task puts before this call, and then make the same call again.".to_owned(),
    };
    after(tx, call, &next, reason)
}

/// Words a refusal according to what came before it. If an attempt has been made, "not sent" alone would mislead, so
/// the notice also says how the write stands.
fn after(tx: &Tx, call: &CallState, next: &str, reason: &str) -> String {
    let (loaded, cannot) = (&call.loaded, format!("It was not sent again: {reason}."));
    if loaded.write.attempts.is_empty() {
        notice(next, [&format!("This call was not sent: {reason}.")])
    } else if loaded.write.is_in_doubt() {
        notice(
            next,
            [&doubt::opening(tx, call), &cannot, &doubt::outlook(tx, loaded), &doubt::for_a_person(tx, loaded)],
        )
    } else {
        notice(next, [&fact(tx, &loaded.write), &cannot])
    }
}

pub fn needs_approval(tx: &Tx, write: &Write) -> String {
    let why = match write.attempts.is_empty() {
        true => format!("This call was not sent: write {} needs a person's approval.", named(tx, write)),
        false => format!("{} Sending it again needs a person's approval.", fact(tx, write)),
    };
    let next = format!("ask a person to run {}, or `reject`.", command(tx, &format!("approve {}", write.id)));
    notice(&next, [&why, "Once it is approved, make exactly the same call again, and it is sent."])
}

pub fn no_such(what: &str, id: &str) -> String {
    format!("there is no {what} with the id {}", quoted(id))
}

pub fn denied_by(rule: &Rule, failed: bool) -> String {
    let how = if failed { "could not be evaluated for it, and so denies it" } else { "denies it" };
    let message = rule.message.as_ref().map(|message| format!(" ({})", message.trim_end_matches('.')));
    format!("the policy's rule {} {how}{}", quoted(&rule.name), message.unwrap_or_default())
}

pub fn overtaken(tx: &Tx, other: &Write) -> String {
    format!("write {} has been sent for the same thing, and it {}", named(tx, other), standing(other))
}

pub fn obligation_taken(tx: &Tx, name: &str, by: Option<&LoadedWrite>) -> String {
    let by = by.map(|LoadedWrite { write, .. }| format!(", and write {} for it {}", named(tx, write), standing(write)));
    format!("the task has no room for another {}{}", quoted(name), by.unwrap_or_default())
}

pub fn comes_after(tx: &Tx, name: &str, obstacle: Option<&LoadedWrite>) -> String {
    let first = format!("the task puts it after {}", quoted(name));
    match obstacle {
        None => format!("{first}, which is not done yet"),
        Some(LoadedWrite { write, .. }) if write.has_anomalies() && write.applied.is_some() => format!(
            "{first}, whose write {} did not leave the service as it should; a person who has put that right can run {}",
            named(tx, write),
            resolve_command(tx, write)
        ),
        Some(LoadedWrite { write, .. }) => format!(
            "{first}, whose write {} {}; make this call again once that is settled",
            named(tx, write),
            standing(write)
        ),
    }
}
