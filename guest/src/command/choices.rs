//! The decisions that a person can make about a write, each with what it will cause.

use serde::Serialize;

use crate::record::attempt::Proof;
use crate::record::concern::Concern;
use crate::record::loaded::LoadedWrite;
use crate::record::write::State;
use crate::rules::release::{Claim, Ruling};

#[derive(Serialize)]
pub struct Choice {
    command: &'static str,
    outcome: Option<&'static str>,
    label: &'static str,
    effect: &'static str,
    attempt: usize,
    needs_items: bool,
    not_before: Option<u64>,
}

#[rustfmt::skip]
pub fn of(loaded: &LoadedWrite, now: u64) -> Vec<Choice> {
    let LoadedWrite { write, contract, .. } = loaded;
    let (attempt, concern, is_batch) = (write.attempts.len(), Concern::of(loaded, now), !write.items.is_empty());
    let choice = |command, label, effect| Choice { command, outcome: None, label, effect, attempt, needs_items: false, not_before: None };
    let applied = match concern {
        Some(Concern::Duplicated) => ("I have dealt with it", "The guard records that you have seen this. Nothing is sent, and no copy is removed."),
        Some(Concern::Presumed | Concern::Unverified) => ("It happened once", "The guard records your word. Nothing is sent."),
        Some(Concern::Owed) => ("It happened after all", "The guard records it as done. Nothing is sent."),
        _ => ("It happened", "The agent is told so when it asks again, and nothing is sent. If you are wrong, the work is never done."),
    };
    let missing = ("It did not happen", "Nothing is sent now. The agent's next try is sent. If you are wrong, it happens twice.");
    let partly = ("A part of it happened", match is_batch {
        true => "You name the items that happened, and the agent's next try sends only the others.",
        false => "Nothing is sent. The agent is told to send only the missing part, and the whole request is held for a day.",
    });
    let is_in_question = matches!(concern, Some(Concern::Unknown | Concern::Contradicted)) || write.state() == State::Suspended;
    let mut choices = Vec::new();
    for (outcome, name, (label, effect), is_useful) in [
        (Claim::Applied, "applied", applied, concern.is_some() || is_in_question || write.was_released_by_agent()),
        (Claim::NotApplied, "not-applied", missing, is_in_question),
        (Claim::Partly, "partly", partly, is_in_question || write.state() == State::Partial),
    ] {
        let items = (outcome == Claim::Partly && is_batch).then(Vec::new);
        let ruling = Ruling { outcome, by: None, note: None, attempt: Some(attempt), force: false, items };
        if is_useful && ruling.objection(write, Proof::Person).is_none() {
            let not_before = ruling.is_too_early(loaded, Proof::Person, now).then(|| write.reach_ends(contract).saturating_add(1));
            let needs_items = ruling.items.is_some();
            choices.push(Choice { outcome: Some(name), needs_items, not_before, ..choice("resolve", label, effect) });
        }
    }
    if write.is_owed() {
        choices.push(choice("drop", "It is no longer needed", "It leaves the list, and nothing is sent. An agent that asks again can still make it."));
    }
    let answer = write.approval.as_ref().filter(|_| write.can_be_approved()).map(|it| it.answer.as_ref().map(|it| it.approved));
    if matches!(answer, Some(None | Some(false))) {
        choices.push(choice("approve", "Approve", "Nothing is sent now. It is sent when the agent asks again, unless the approval has run out."));
    }
    if answer == Some(None) || (answer == Some(Some(true)) && write.state() == State::Waiting) {
        choices.push(choice("reject", "Reject", "It is not sent, and the agent is told so when it asks again."));
    }
    choices
}
