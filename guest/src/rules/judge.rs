//! What did the answer prove? A verdict belongs to one attempt, and says nothing about any other.

use serde_json::Value;

use crate::base::json;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::outgoing::SentWrite;
use crate::call::result::ErrorText;
use crate::call::{failure, result, secrets};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::policy::options::Protocol;
use crate::policy::wording::Sign;
use crate::record::attempt::{Attempt, AttemptStatus, License};
use crate::record::contract::{Class, Contract, OutcomeRule, Verdict};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::CallOrigin;
use crate::record::wire::{WireFacts, leaves_doubt};
use crate::rules::error_kind::{self, Reading};
use crate::rules::wire;

const ANSWER_EXCERPT_BYTES: usize = 500;

/// `Attempt` says what these members mean.
pub struct Judgement {
    pub status: AttemptStatus,
    pub erred: bool,
    pub has_ended: bool,
    pub may_pass: bool,
    pub as_is: bool,
    pub excerpt: Option<String>,
    /// The kind of error that the answer was taken for, which the log names.
    pub taken_for: Option<String>,
}

impl Judgement {
    pub fn of(status: AttemptStatus) -> Judgement {
        let (excerpt, taken_for) = (None, None);
        Judgement { status, erred: false, has_ended: false, may_pass: false, as_is: false, excerpt, taken_for }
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
    let weigh = |judgement, is_by_rule| wire::weigh(judgement, is_by_rule, outcome, &attempt.wire);
    let is_failure = |args| result::is_error(outcome) || failure::is_reported(&outcome.value, args, contract.adds);
    let is_http = tx.options.gate.as_ref().is_some_and(|gate| gate.protocol == Protocol::Http);
    match outcome.kind {
        OutcomeKind::Suspended => return Ok(Judgement::of(AttemptStatus::Suspended)),
        OutcomeKind::Accepted => return Ok(Judgement::of(AttemptStatus::Pending)),
        OutcomeKind::Returned if contract.outcomes.is_empty() && is_http => return Ok(by_status(outcome, None)),
        // Most answers end here, before the arguments are fetched or the result is parsed.
        OutcomeKind::Returned if contract.outcomes.is_empty() && !is_failure(&Value::Null) => {
            return Ok(weigh(Judgement::of(AttemptStatus::Applied), false));
        }
        _ => {}
    }
    let first_args = writes::args_text(tx, loaded)?;
    let sent = SentWrite::new(loaded, &first_args, origin, tx.now);
    let result = result::view(outcome, &sent.args, tx.policy.limits().depth);
    let is_resend = attempt.license != License::NoDoubt || loaded.write.was_cleared();
    let vars = sent.vars().json("result", &result).flag("resend", is_resend);
    let decides = |rule: &OutcomeRule| match rule.when.test(&vars) {
        Ok(fits) => fits.then(|| by_rule(rule.is, rule.silent)),
        Err(_) => Some(by_rule(Verdict::Unknown, false)),
    };
    let ruled = contract.outcomes.iter().filter(|_| outcome.kind != OutcomeKind::NotSent).find_map(decides);
    let is_by_rule = ruled.is_some();
    let judgement = match outcome.kind {
        OutcomeKind::NotSent => Judgement::of(AttemptStatus::NotSent),
        OutcomeKind::Returned if is_http => return Ok(by_status(outcome, ruled)),
        _ if let Some(judgement) = ruled => judgement,
        _ if is_failure(&sent.args) => by_default(&contract, outcome, &result, &sent.args, &attempt.wire),
        _ => Judgement::of(AttemptStatus::Applied),
    };
    let went_wrong = !matches!(judgement.status, AttemptStatus::Applied | AttemptStatus::Pending);
    // An error may quote the arguments that the contract keeps out of sight.
    let text = result.get("text").and_then(Value::as_str).filter(|_| went_wrong && contract.redact.is_empty());
    let excerpt = text.map(|text| secrets::excerpt(text, ANSWER_EXCERPT_BYTES));
    Ok(weigh(Judgement { excerpt, ..judgement }, is_by_rule))
}

/// For the response of the service behind an HTTP gate, whose body may be anything. `ruled` is what a rule of
/// the contract says of it.
fn by_status(response: &Outcome, ruled: Option<Judgement>) -> Judgement {
    let status = json::member(&response.value, "status").and_then(|status| status.parse().ok()).unwrap_or(500);
    let verdict = match status {
        // A 301 usually means that the request went to the wrong address, but some services follow a write with one.
        _ if leaves_doubt(status) || status == 301 => AttemptStatus::Unknown,
        // Each of these asks for the same request again: with credentials, later, or at another address.
        307 | 308 | 401 | 403 | 407 | 421 | 425 | 429 => AttemptStatus::NotApplied,
        400.. => AttemptStatus::Failed,
        _ => AttemptStatus::Applied,
    };
    let judgement = ruled.unwrap_or(Judgement::of(verdict));
    Judgement { excerpt: (judgement.status != AttemptStatus::Applied).then(|| format!("HTTP {status}")), ..judgement }
}

fn by_rule(verdict: Verdict, silent: bool) -> Judgement {
    let status = match verdict {
        Verdict::Applied => return Judgement::of(AttemptStatus::Applied),
        Verdict::Pending => return Judgement::of(AttemptStatus::Pending),
        Verdict::NotApplied => AttemptStatus::NotApplied,
        Verdict::Unknown => AttemptStatus::Unknown,
        Verdict::Failed => AttemptStatus::Failed,
    };
    Judgement { erred: !silent, may_pass: silent && verdict != Verdict::Unknown, ..Judgement::of(status) }
}

/// For a failure that no rule of the contract explains. docs/concepts/writes.md has this as a table.
fn by_default(contract: &Contract, outcome: &Outcome, result: &Value, args: &Value, facts: &WireFacts) -> Judgement {
    let text = ErrorText::new(outcome, result, args);
    let Reading { sign, is_proven_unrun, kind } = error_kind::read(result, &text, contract.adds);
    // A server may give a refusal's words from a step after the commit. So a policy that vouches for a tool must say
    // which refusals are true.
    let is_vouched = contract.declared && contract.class == Class::Write;
    let trusts_refusals = !is_vouched || contract.trusts_refusals;
    // The host saw that no request left, so there was no such commit.
    let trusts_refusals = trusts_refusals || (sign == Sign::Unconnected && facts.nothing_left());
    let status = match sign {
        _ if is_proven_unrun => AttemptStatus::NotApplied,
        Sign::Unrun if is_vouched => AttemptStatus::NotApplied,
        Sign::Unrun | Sign::Refused | Sign::Later | Sign::Unconnected | Sign::Command if trusts_refusals => {
            AttemptStatus::Failed
        }
        Sign::Unclear if !is_vouched && !contract.adds => AttemptStatus::Failed,
        _ => AttemptStatus::Unknown,
    };
    let is_unknown = status == AttemptStatus::Unknown;
    let may_pass = status == AttemptStatus::Failed && matches!(sign, Sign::Later | Sign::Unconnected);
    // A gate says so itself if the key has come to an error. Any other may be from a proxy on the way to it, and a new
    // key would then give up the protection of the old one.
    let is_gated = !contract.declared && contract.read_back.as_ref().is_some_and(|read_back| read_back.fences);
    // A service caches nothing for a request that it put off, so the next attempt can keep the key.
    let keeps_key = may_pass || matches!(sign, Sign::Silent | Sign::Unconnected) || (is_unknown && is_gated);
    Judgement {
        erred: !keeps_key,
        has_ended: is_unknown && !matches!(sign, Sign::Lost | Sign::Silent),
        may_pass,
        as_is: !result::is_error(outcome) || (is_unknown && !is_vouched && !error_kind::is_replaced(result, &text)),
        taken_for: kind,
        ..Judgement::of(status)
    }
}
