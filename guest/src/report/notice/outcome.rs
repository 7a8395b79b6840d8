//! Notices that tell a call how its write ended.

use super::{fact, how_to_confirm, named, notice, standing};
use crate::call::state::CallState;
use crate::ledger::tx::Tx;
use crate::record::attempt::{AttemptStatus, License};
use crate::record::reply::{Code, ResultSource};
use crate::record::ticket::Role;
use crate::record::write::{State, Write};

const GO_ON: &str = "go on with your work.";

/// The next step after a write has applied, and a sentence on its anomaly, which is empty if it has none.
pub(super) fn after_success(write: &Write) -> (&'static str, &'static str) {
    let anomaly = if write.anomalies.duplicates > 0 {
        "The service holds it more often than it was meant: there is a duplicate."
    } else if write.may_be_doubled() {
        "A resend of it may have happened too, which would be a duplicate."
    } else if write.anomalies.contradicted {
        "The tool reported success, but a read-back does not show the write."
    } else if write.is_partly_applied() {
        return ("send only the part that is missing, as a new call.", "");
    } else {
        return (GO_ON, "");
    };
    ("ask a person to look at this write, and do not send it again.", anomaly)
}

/// Says where the result that comes with the notice is from.
fn label(write: &Write, source: ResultSource) -> &'static str {
    match source {
        ResultSource::ReadBack if write.applied.as_ref().is_some_and(|applied| applied.service) => {
            "The result shown is what the service reported."
        }
        ResultSource::Returned | ResultSource::Raised => "The result shown is the tool's own, as recorded.",
        ResultSource::ReadBack => "The result shown is built from what the tool's read returned.",
        ResultSource::Missing => "There is no result to show.",
    }
}

fn if_second(tx: &Tx, write: &Write, hold: &str) -> String {
    let new_key = if write.key.from_caller { " Give that call a new key." } else { "" };
    format!("If you meant a second, separate action, {}{new_key}", how_to_confirm(tx, hold))
}

/// Gives nothing for an ordinary success. `source` is where the result is from, unless it is the answer to this call's
/// own attempt. `hold` is the id to confirm if a second action was meant.
pub fn applied(
    tx: &Tx,
    call: &CallState,
    code: Code,
    source: Option<ResultSource>,
    hold: Option<&str>,
) -> Option<String> {
    let write = &call.loaded.write;
    let (next, anomaly) = after_success(write);
    let differs =
        call.ticket.origin.differs.then_some("The write was sent with the first call's arguments, not this call's.");
    // The guard only guessed that the two are one action, and under one key the service makes only one of them.
    let has_borrowed_key = write.key.used_since.is_some() && call.own_attempt().is_some_and(|own| own.key.is_some());
    if let Some(earlier) =
        write.replaces.as_ref().filter(|_| has_borrowed_key && code == Code::Ok && anomaly.is_empty())
    {
        let why =
            format!("This call was taken for write {earlier} in other words, and was sent under that write's key.");
        return Some(notice(next, [&why, "If it is another action, look whether the service has made it."]));
    }
    if code == Code::Ok {
        let facts = [&fact(tx, write), differs.unwrap_or_default(), anomaly];
        return (write.has_anomalies() || differs.is_some()).then(|| notice(next, facts));
    }
    let relation = match call.ticket.role {
        _ if call.was_taken_for_retry() && source.is_none() => "This call was taken for a retry of that write.",
        _ if call.was_taken_for_retry() => "This call was not itself sent: it was taken for a retry of that write.",
        Role::Replay if code == Code::Replayed => "This call had run before, and was not sent again.",
        _ => "",
    };
    let result = match (source, call.own_attempt()) {
        (Some(source), _) => label(write, source),
        (_, Some(own)) if own.items.is_some() => {
            "The items that were missing were sent again, and the result covers only those."
        }
        (_, Some(own)) if own.license == License::NoDoubt && !write.was_cleared() => {
            "An earlier attempt did not go through, and the result shown is that of the resend."
        }
        (_, Some(own)) if own.license == License::SameKey => {
            "An earlier attempt had no clear answer, so it was sent again under the same key. The result shown is the \
             answer to that, which may be the first attempt's result."
        }
        _ if write.is_presumed() => {
            "An earlier attempt was presumed lost, without proof, and the result shown is that of the resend."
        }
        _ => "An earlier attempt had no clear answer, and the result shown is that of the resend.",
    };
    let second = hold.map(|hold| if_second(tx, write, hold)).unwrap_or_default();
    Some(notice(next, [&fact(tx, write), relation, differs.unwrap_or_default(), result, anomaly, &second]))
}

pub fn repeated(tx: &Tx, write: &Write, source: ResultSource, hold: &str) -> String {
    let why = format!("This call was not sent: it repeats write {}, which {}.", named(tx, write), standing(write));
    notice(GO_ON, [&why, label(write, source), &if_second(tx, write, hold)])
}

pub fn partly(tx: &Tx, write: &Write) -> String {
    notice(after_success(write).0, [&fact(tx, write), "Nothing was sent for this call."])
}

pub fn undone(tx: &Tx, write: &Write) -> String {
    notice("ask a person before you make this write anew.", [&fact(tx, write), "This call was not sent."])
}

pub fn failed_before(tx: &Tx, write: &Write, source: ResultSource) -> String {
    let next = "deal with the error, and make a new call. That is sent.";
    notice(next, [&fact(tx, write), "It was not sent again.", label(write, source)])
}

/// What to do about a write that has not happened, or not wholly.
pub(super) fn after_absence(write: &Write) -> &'static str {
    match write.state() {
        State::Partial => "make the same call again if it is still wanted. That sends only the items that are missing.",
        _ => "make the same call again if it is still wanted. That sends it.",
    }
}

pub fn not_applied(tx: &Tx, call: &CallState) -> String {
    let write = &call.loaded.write;
    let cause = match call.own_attempt().map(|own| own.status) {
        Some(AttemptStatus::NotSent) => "The request could not be handed to the tool.",
        Some(_) => "Deal first with any error that is shown.",
        None if call.ticket.role == Role::Check => "",
        None => "This call was not itself sent.",
    };
    notice(after_absence(write), [&fact(tx, write), cause])
}

/// What the agent may do after its own release.
pub fn after_release(write: &Write) -> &'static str {
    if write.applied.is_some() { after_success(write).0 } else { after_absence(write) }
}

pub fn pruned(write: &str, state: Option<State>) -> String {
    const LOOK_FIRST: &str = "look at the service, or ask a person, before you make this write anew.";
    let (next, ending) = match state {
        Some(State::Applied) => (GO_ON, "It was applied, and its result is no longer kept."),
        Some(State::Undone) => (LOOK_FIRST, "It was applied and then undone."),
        _ => (LOOK_FIRST, "Whether it, or a later call like it, took effect is no longer known."),
    };
    let why = format!("This call was not sent: it was made before, as write {write}, whose record has been pruned.");
    notice(next, [&why, ending, "A new call is sent."])
}
