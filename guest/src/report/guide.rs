//! What a person is told about a write. These words are for somebody who has never read the docs.

use crate::record::attempt::AttemptStatus;
use crate::record::concern::Concern;
use crate::record::loaded::LoadedWrite;
use crate::record::schedule::Schedule;
use crate::record::write::State;
use crate::report::notice::{duration, quoted};

pub fn headline(loaded: &LoadedWrite, now: u64) -> &'static str {
    let write = &loaded.write;
    match (Concern::of(loaded, now), write.state()) {
        (Some(Concern::Unknown), _) => "It was sent, and nobody knows yet whether it happened.",
        (Some(Concern::Approval), _) => "It has not been sent, and waits for a person's approval.",
        (Some(Concern::Owed), _) => "It did not happen, and has not been made since.",
        (Some(Concern::Partial), _) => "Only a part of it happened.",
        (Some(Concern::Duplicated), _) if write.anomalies.duplicates == 0 => "It may have happened twice.",
        (Some(Concern::Duplicated), _) => "It happened more often than was meant.",
        (Some(Concern::Contradicted), _) => "The tool reported success, but the service does not show it.",
        (Some(Concern::Unverified), _) => "It happened, and has not been checked for a second copy yet.",
        (Some(Concern::Presumed), _) => "It was sent again because the first try seemed lost, which is not proven.",
        (_, State::Applied) => "It happened.",
        (_, State::Undone) => "It happened, and was then undone.",
        (_, State::Failed) => "The tool answered with an error.",
        (_, State::Waiting) => "It is approved, and is sent when the agent asks again.",
        (_, State::Rejected) if write.is_erased() => "It was erased, and will not be sent.",
        (_, State::Rejected) => "A person rejected it.",
        (_, State::Suspended) => "The tool has stopped to ask for input.",
        (_, State::NotApplied) => "It did not happen.",
        _ => "It is on its way.",
    }
}

pub fn why(loaded: &LoadedWrite, now: u64) -> Vec<String> {
    let LoadedWrite { write, contract, .. } = loaded;
    let one = |sentence: &str| vec![sentence.to_owned()];
    match Concern::of(loaded, now) {
        Some(Concern::Unknown) => why_unknown(loaded, now),
        Some(Concern::Approval) => {
            let rules = write.approval.iter().flat_map(|approval| &approval.rules);
            rules.map(|rule| format!("The policy's rule {} asks for approval.", quoted(rule))).collect()
        }
        Some(Concern::Owed) => one(
            "Its outcome was in doubt, and it turned out not to have happened. The guard sends it only when the agent asks again.",
        ),
        Some(Concern::Partial) => one("The rest is sent only when the agent asks for it."),
        Some(Concern::Duplicated) => {
            one("More than one request for it reached the service. The guard cannot remove a copy.")
        }
        Some(Concern::Contradicted) => {
            one("The record may have been lost or deleted, or the guard's read may look in the wrong place.")
        }
        Some(Concern::Unverified) => {
            one("It carried nothing by which the service could drop a copy that the network made.")
        }
        Some(Concern::Presumed) => {
            let waited = duration(contract.presume_lost_after_ms.unwrap_or(0));
            vec![format!(
                "A read did not show the first try, which is taken for lost after {waited}. It could still arrive late."
            )]
        }
        None => Vec::new(),
    }
}

fn why_unknown(loaded: &LoadedWrite, now: u64) -> Vec<String> {
    let LoadedWrite { write, contract, .. } = loaded;
    let ending = match write.doubtful().last() {
        Some(last) if last.status == AttemptStatus::Pending => {
            "The tool accepted the request, and has not said that it finished."
        }
        Some(last) if last.is_running() => {
            "No answer was recorded. The tool may be slow, or the program that sent it may have stopped."
        }
        Some(last) if last.answered => "The tool answered with an error that does not show whether the work was done.",
        _ => "The tool gave no answer. The request may have been lost, or only its answer.",
    };
    let reading = match &contract.read_back {
        None => "The guard has no way to check this at the service by itself.",
        Some(_) if write.observed.is_none() => "The guard has not yet been able to look for it at the service.",
        Some(_) if write.observed > Some(0) => {
            "The service has a record like it, but that could be from another request."
        }
        Some(_) if loaded.absence_provable_after().is_some() => {
            "A read has not shown it so far. A late and complete one would prove that it is missing."
        }
        Some(_) => "A read has not shown it. That proves nothing, since nobody has stated how late it can arrive.",
    };
    let left_ms = loaded.expected_lost_at().filter(|at| *at > now).map(|at| duration(at - now));
    let landing = left_ms.map(|left| format!("It may still arrive within {left}."));
    [ending.to_owned(), reading.to_owned()].into_iter().chain(landing).collect()
}

/// `has_key` says that the key reached the service.
pub fn where_to_look(loaded: &LoadedWrite, has_key: bool) -> Vec<String> {
    let write = &loaded.write;
    if write.attempts.is_empty() {
        return Vec::new();
    }
    let service = if write.server.is_empty() { "the service".to_owned() } else { quoted(&write.server) };
    let mut said = vec![format!(
        "Look in {service} for what {} would have made, from the time when it was sent.",
        quoted(&write.tool)
    )];
    if write.is_marked() && write.items.is_empty() {
        said.push(format!("Search for the text {}, which the guard added to this request alone.", write.marker(None)));
    }
    if has_key {
        let key = if write.gated { &write.call_id } else { &write.key.value };
        said.push(format!("The service's request log may list it under the idempotency key {key}."));
    }
    let read = loaded.contract.read_back.as_ref().map(|read_back| &read_back.tool);
    let read = read.or(write.learnable.as_ref().map(|learnable| &learnable.likeliest_read));
    said.extend(read.map(|tool| format!("The tool {} may show it.", quoted(tool))));
    said
}

pub fn what_was_read(LoadedWrite { write, contract, .. }: &LoadedWrite, now: u64) -> Vec<String> {
    let Some(tool) = contract.read_back.as_ref().map(|read_back| quoted(&read_back.tool)) else { return Vec::new() };
    let mut said = vec![match write.observed {
        None if !write.is_in_doubt() => return Vec::new(),
        None => format!("The guard has had no usable answer from {tool}."),
        Some(0) => format!("The guard read {tool}, and its latest answer had no matching record."),
        Some(1) => format!("The guard read {tool}, and its latest answer had one matching record."),
        Some(count) => format!("The guard read {tool}, and its latest answer had {count} matching records."),
    }];
    let Schedule { read_at, due_at, .. } = write.schedule;
    said.extend(read_at.map(|at| format!("It last looked by itself {} ago.", duration(now.saturating_sub(at)))));
    said.extend(match due_at {
        Some(at) if at > now => {
            Some(format!("It looks again in {}, if a program with that tool is running.", duration(at - now)))
        }
        Some(_) => Some("Another read is due, and waits for a running program that has that tool.".to_owned()),
        None => read_at.map(|_| "It will not look again by itself.".to_owned()),
    });
    said
}
