//! Notices about a write whose outcome is unknown.

use super::{action, duration, fact, named, notice, quoted, resolve_command};
use crate::call::state::CallState;
use crate::ledger::tx::Tx;
use crate::record::attempt::AttemptStatus;
use crate::record::contract::{Class, Release};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::{LastRead, Role};

/// A pause that one `wait` covers. For a longer one the agent is better off with other work.
const ONE_WAIT_MS: u64 = 60_000;

/// After this long, a task that the tool accepted and never finished is treated as any other write in doubt.
const LONGEST_TASK_MS: u64 = 60 * 60 * 1000;

const LOOK: &str = "look for this write with one of the service's reads.";

const NO_OTHER_WAY: &str = "Until it is settled, do not reword it, make it another way or report it as done.";

const MAY_SEND: &str = "sends the write again only under the same key, or once a read shows it to be missing";

/// `retry_at` is when the guard could learn more by itself.
pub fn unknown(tx: &Tx, call: &CallState, retry_at: Option<u64>) -> String {
    let loaded = &call.loaded;
    if loaded.contract.class == Class::Idempotent {
        let next =
            "make the same call again if it is still wanted. That sends it, since the tool is marked idempotent.";
        return notice(next, [&opening(tx, call), "Do not report it as done."]);
    }
    let next = match retry_at {
        Some(at) => come_back(tx, loaded, at.saturating_sub(tx.now)),
        None => without_the_guard(tx, loaded, call.ticket.origin.prompts),
    };
    let second = if call.was_taken_for_retry() { "A second, equal action must wait for that too." } else { "" };
    let facts = [&opening(tx, call), &what_was_read(call), &outlook(tx, loaded), NO_OTHER_WAY, second];
    notice(
        &next,
        [&facts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" "), &for_a_person(tx, loaded)],
    )
}

/// For a write in doubt that some other call has met. Completes "Next, ...".
pub(super) fn next_step(tx: &Tx, loaded: &LoadedWrite, prompts: bool) -> String {
    match action(tx, "check", &loaded.write.id).filter(|_| loaded.contract.has_recovery()) {
        Some(check) => format!("{check}. That {MAY_SEND}."),
        None => without_the_guard(tx, loaded, prompts),
    }
}

/// Completes "Next, ..." for a write of which the guard could learn more after this pause.
fn come_back(tx: &Tx, loaded: &LoadedWrite, pause_ms: u64) -> String {
    let (id, pause) = (&loaded.write.id, duration(pause_ms));
    let only_reads_help = loaded.contract.read_back.is_some() && loaded.settles_at().is_some_and(|at| at > tx.now);
    match action(tx, "wait", id).zip(action(tx, "check", id)) {
        _ if pause_ms == 0 => {
            "make the same call again. That reads once more, and sends it if it is still missing.".into()
        }
        Some((wait, _)) if only_reads_help && pause_ms <= ONE_WAIT_MS => {
            format!("{wait}, or make the same call again in {pause}. Waiting sends nothing; the same call {MAY_SEND}.")
        }
        Some((_, check)) => format!(
            "{check} in {pause}, or make the same call again then. Either {MAY_SEND}. Action \"wait\" passes the time, and sends nothing."
        ),
        None => format!("make the same call again in {pause}. That {MAY_SEND}."),
    }
}

/// The guard can learn nothing more by itself, so the agent or a person must look.
fn without_the_guard(tx: &Tx, loaded: &LoadedWrite, prompts: bool) -> String {
    let LoadedWrite { write, contract, .. } = loaded;
    let wait_ms = loaded.expected_lost_at().and_then(|at| at.checked_sub(tx.now)).filter(|ms| *ms > 0);
    let is_accepted = write.doubtful().any(|attempt| {
        attempt.status == AttemptStatus::Pending && tx.now < attempt.sent_at.saturating_add(LONGEST_TASK_MS)
    });
    match action(tx, "wait", &write.id).zip(action(tx, "release", &write.id)) {
        Some((wait, _)) if is_accepted => format!("{wait}. That sends nothing."),
        Some((wait, release)) if contract.release == Release::Agent => {
            with_key(tx, loaded, &look_and_release(loaded, wait_ms.map(|_| wait.as_str()), &release))
        }
        None if prompts && !write.may_still_land(contract, tx.now) => {
            let later = wait_ms.map(|ms| format!(" look again now and then for {}, and then", duration(ms)));
            let later = later.unwrap_or_default();
            format!(
                "{LOOK} If it is there, go on. If it is not there,{later} make the same call again, which is sent only if the user agrees."
            )
        }
        _ => "ask a person whether it happened. The same call is not sent until then.".to_owned(),
    }
}

/// `wait` is given while it is too early to say that the write, or a part of it, is missing.
fn look_and_release(LoadedWrite { write, .. }: &LoadedWrite, wait: Option<&str>, release: &str) -> String {
    let if_there = format!("If it is there, {release}, with outcome \"applied\" and what you read as evidence.");
    let if_missing = match wait {
        Some(wait) => format!(
            "If it is not there, {wait}, and look again; do the same if only a part is there. Neither sends anything."
        ),
        None => format!(
            "If it is not there, {release}, with outcome \"not-applied\", and then make the same call again, which sends it. \
             If only a part is there, say \"partly\". If the read may lag, let that time pass first."
        ),
    };
    let unless = match wait {
        None if write.doubtful().all(|attempt| attempt.has_ended) => {
            ", unless the error itself makes plain that nothing was done, or a duplicate would do no harm"
        }
        None => ", unless a duplicate would do no harm",
        Some(_) => "",
    };
    let likeliest = write.learnable.as_ref().map(|it| format!(" The likeliest is {}.", quoted(&it.likeliest_read)));
    let likeliest = likeliest.unwrap_or_default();
    format!("{LOOK}{likeliest} {if_there} {if_missing} If no read can show it, ask a person{unless}.")
}

/// Adds to `look` that the agent need not wait if the tool honours the write's key. With no contract the guard cannot
/// know that, but the agent can read the tool's description.
fn with_key(tx: &Tx, loaded: &LoadedWrite, look: &str) -> String {
    match (loaded.carries_listed_key(tx.now) && !loaded.contract.declared, loaded.write.key.from_caller) {
        (false, _) => look.to_owned(),
        (true, true) => format!(
            "make the same call again under the same key, if the tool says that it honours your key. That sends it. \
             Otherwise, {look}"
        ),
        (true, false) => format!(
            "{look} But the write carried an idempotency key, and keeps it. If the tool says that it honours one, you \
             need not wait or read: release it as \"not-applied\", and then make the same call again."
        ),
    }
}

pub(super) fn opening(tx: &Tx, call: &CallState) -> String {
    let write = named(tx, &call.loaded.write);
    if call.was_taken_for_retry() && call.ticket.progress.attempt.is_none() {
        format!("This call was not itself sent: it was taken for a retry of write {write}, whose outcome is unknown.")
    } else {
        format!("The outcome of write {write} is unknown.")
    }
}

fn what_was_read(CallState { loaded, ticket, .. }: &CallState) -> String {
    let Some(read_back) = &loaded.contract.read_back else {
        let was_asked = ticket.role == Role::Check && !ticket.origin.only_waits;
        return if was_asked { "The guard read nothing, since it knows no read that shows this write." } else { "" }
            .into();
    };
    let showed = match ticket.progress.read {
        None => return String::new(),
        Some(LastRead { shows_absence: true, .. }) => "does not show it so far",
        Some(LastRead { failures: 1.., .. }) => "gave no answer",
        Some(_) => "shows neither that it is there nor that it is missing",
    };
    format!("The guard read {}, which {showed}.", quoted(&read_back.tool))
}

/// Whether it can still land, and for how long.
pub(super) fn outlook(tx: &Tx, loaded: &LoadedWrite) -> String {
    let LoadedWrite { write, contract, .. } = loaded;
    let left_ms = loaded.expected_lost_at().map(|at| at.saturating_sub(tx.now));
    if write.doubtful().any(|attempt| attempt.status == AttemptStatus::Pending) {
        return "The tool has accepted it and not finished.".to_owned();
    } else if write.doubtful().all(|attempt| attempt.has_ended) && !write.may_still_land(contract, tx.now) {
        return "It is not on its way any more, but the tool's error does not show whether it happened.".to_owned();
    }
    let answered =
        write.doubtful().all(|attempt| attempt.has_ended).then_some("The tool's error does not prove that it failed. ");
    let landing = match left_ms {
        Some(0) => "It may have happened, but is not expected to land any more.".to_owned(),
        Some(ms) => format!(
            "It may have happened, or may land within {}, so an empty read does not rule it out yet.",
            duration(ms)
        ),
        None => {
            "It may have happened or may yet happen, and an empty read does not rule out a late landing.".to_owned()
        }
    };
    answered.unwrap_or_default().to_owned() + &landing
}

pub(super) fn for_a_person(tx: &Tx, loaded: &LoadedWrite) -> String {
    format!("A person settles it with {}, or `not-applied`.", resolve_command(tx, &loaded.write))
}

/// For the agent's release or confirmation that the guard does not take. `why` is a sentence.
fn turned_down(tx: &Tx, loaded: &LoadedWrite, next: &str, why: &str) -> String {
    notice(next, [why, &fact(tx, &loaded.write), &outlook(tx, loaded), &for_a_person(tx, loaded)])
}

pub fn released_too_early(tx: &Tx, loaded: &LoadedWrite) -> String {
    let wait = action(tx, "wait", &loaded.write.id).unwrap_or_else(|| "wait".to_owned());
    let next = format!("{wait}, and look again. That sends nothing.");
    turned_down(tx, loaded, &next, "The release was not taken, because the write may still land.")
}

pub fn only_a_person(tx: &Tx, loaded: &LoadedWrite) -> String {
    turned_down(tx, loaded, &next_step(tx, loaded, false), "Only a person can release this write.")
}

pub fn settle_first(tx: &Tx, loaded: &LoadedWrite) -> String {
    turned_down(tx, loaded, &next_step(tx, loaded, false), "A confirmation cannot release a write in doubt.")
}

/// For a person, whose `resolve` is refused.
pub fn may_still_land(tx: &Tx, LoadedWrite { write, contract, .. }: &LoadedWrite) -> String {
    let wait = write.lands_by(contract).map(|at| format!(" for {}", duration(at.saturating_sub(tx.now).max(1))));
    format!(
        "write {} may still land{}; look again after that, or use `--force` if you know that it cannot",
        write.id,
        wait.unwrap_or_default()
    )
}
