//! What do the tool's own requests show that its answer does not?

use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::result::{self, Response};
use crate::record::attempt::AttemptStatus;
use crate::record::wire::{RequestEnd, WireFacts};
use crate::rules::judge::Judgement;

/// Whether a key that the host put on a request by itself may have been on another request than the write.
pub fn key_missed_the_write(facts: &WireFacts, response: Response) -> bool {
    let has_raised = matches!(response, Response::Answer(outcome) if outcome.kind == OutcomeKind::Raised);
    // What failed was not the key's request, and may have been the write, made in a way that is not watched.
    key_went_astray(facts) || (has_raised && facts.key_end.as_ref().is_some_and(RequestEnd::is_success))
}

/// The request that had the key before was not made again, and the service may have answered others in its name.
fn key_went_astray(facts: &WireFacts) -> bool {
    facts.key_end.as_ref().is_some_and(RequestEnd::is_unmade) && facts.ends.iter().any(RequestEnd::is_success)
}

/// Adds the doubt that the answer hides. `is_by_rule` says that a rule of the contract gave the judgement.
pub fn weigh(judgement: Judgement, is_by_rule: bool, outcome: &Outcome, facts: &WireFacts) -> Judgement {
    let status = judgement.status;
    // A contract knows its service, so its word stands on a success, and on the status that the tool got last.
    let ends = match facts.ends.as_slice() {
        _ if is_by_rule && status == AttemptStatus::Applied => return judgement,
        _ if matches!(status, AttemptStatus::Pending | AttemptStatus::Suspended) => return judgement,
        [earlier @ .., RequestEnd::Status(_)] if is_by_rule => earlier,
        all => all,
    };
    let doubts: Vec<_> = ends.iter().filter(|end| end.is_doubtful()).collect();
    let what = match doubts.last() {
        Some(RequestEnd::Status(status)) => format!("a request of the tool's got HTTP {status}"),
        Some(RequestEnd::Word(_)) => "a request of the tool's got no answer".to_owned(),
        None if key_went_astray(facts) => "the request that had the key was not made again".to_owned(),
        // The tool may have made its write in some way that the host cannot see, so this is doubt and no failure.
        None if status == AttemptStatus::Applied && facts.nothing_left() => "no request of the tool's left".to_owned(),
        None => return judgement,
    };
    let is_over = !key_went_astray(facts) && doubts.iter().all(|end| **end == RequestEnd::Status(503));
    Judgement {
        // The tool's own words for a silence may read like an error of the service's, which would spend the key.
        erred: doubts.iter().any(|end| matches!(end, RequestEnd::Status(_))) || (is_by_rule && judgement.erred),
        has_ended: is_over && (status != AttemptStatus::Unknown || judgement.has_ended),
        as_is: !is_by_rule && !result::is_error(outcome),
        excerpt: judgement.excerpt.or_else(|| Some(what.clone())),
        taken_for: Some(what),
        ..Judgement::of(AttemptStatus::Unknown)
    }
}
