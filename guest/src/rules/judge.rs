//! What did the answer prove? A verdict belongs to one attempt, and says nothing about any other.

use serde_json::Value;

use crate::base::json;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::outgoing::SentWrite;
use crate::call::result;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::record::attempt::{Attempt, AttemptStatus, License};
use crate::record::contract::{Class, OutcomeRule, Verdict};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::CallOrigin;

const ANSWER_EXCERPT_BYTES: usize = 500;

pub struct Judgement {
    pub status: AttemptStatus,
    /// The service itself gave an error.
    pub erred: bool,
    pub excerpt: Option<String>,
}

impl Judgement {
    pub fn of(status: AttemptStatus) -> Judgement {
        Judgement { status, erred: false, excerpt: None }
    }
}

pub fn answer(
    tx: &mut Tx,
    loaded: &mut LoadedWrite,
    attempt: &Attempt,
    origin: &CallOrigin,
    outcome: &Outcome,
) -> Result<Judgement, Fault> {
    let contract = loaded.contract.clone();
    let is_error = result::is_error(outcome);
    match outcome.kind {
        OutcomeKind::Suspended => return Ok(Judgement::of(AttemptStatus::Suspended)),
        OutcomeKind::Accepted => return Ok(Judgement::of(AttemptStatus::Pending)),
        OutcomeKind::Returned if !is_error && contract.outcomes.is_empty() => {
            return Ok(Judgement::of(AttemptStatus::Applied));
        }
        _ => {}
    }
    let first_args = writes::args_text(tx, loaded)?;
    let sent = SentWrite::new(loaded, &first_args, origin, tx.now);
    let result = result::view(outcome, &sent.args, tx.policy.limits().depth);
    let is_resend = attempt.license != License::NoDoubt || loaded.write.was_cleared();
    let vars = sent.vars().json("result", &result).flag("resend", is_resend);
    let defaults = if is_error { tx.policy.default_outcomes() } else { &[] };
    let decides = |rule: &OutcomeRule| match rule.when.test(&vars) {
        Ok(fits) => fits.then_some((rule.is, rule.silent)),
        Err(_) => Some((Verdict::Unknown, false)),
    };
    let unexplained = match (is_error, contract.declared && contract.class == Class::Write) {
        (false, _) => Verdict::Applied,
        (true, true) => Verdict::Unknown,
        (true, false) => Verdict::Failed,
    };
    let (end, silent) = if outcome.kind == OutcomeKind::NotSent {
        (AttemptStatus::NotSent, true)
    } else {
        let (verdict, silent) =
            contract.outcomes.iter().chain(defaults).find_map(decides).unwrap_or((unexplained, false));
        (status_of(verdict), silent)
    };
    let went_wrong = !matches!(end, AttemptStatus::Applied | AttemptStatus::Pending);
    // An error may quote the arguments that the contract keeps out of sight.
    let text = result.get("text").and_then(Value::as_str).filter(|_| went_wrong && contract.redact.is_empty());
    let excerpt = text.map(|text| json::clip(text, ANSWER_EXCERPT_BYTES).to_owned());
    Ok(Judgement { status: end, erred: went_wrong && !silent, excerpt })
}

fn status_of(verdict: Verdict) -> AttemptStatus {
    match verdict {
        Verdict::Applied => AttemptStatus::Applied,
        Verdict::Pending => AttemptStatus::Pending,
        Verdict::NotApplied => AttemptStatus::NotApplied,
        Verdict::Unknown => AttemptStatus::Unknown,
        Verdict::Failed => AttemptStatus::Failed,
    }
}
