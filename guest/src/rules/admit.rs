//! The one check that every send passes, resends included: halt switch, rules, task, deadline and approval.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::base::order::Gather;
use crate::call::redact;
use crate::call::state::CallState;
use crate::expr::Vars;
use crate::ledger::counts::Counts;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, halts, writes};
use crate::policy::{Rule, Then};
use crate::record::reply::Code;
use crate::record::write::{Approval, State};
use crate::report::notice;
use crate::rules::admission::{Admission, Permit};
use crate::rules::task;

/// An approver is shown arguments up to this size whole.
const QUESTION_ARGS_BYTES: usize = 4096;

/// What each call of `writes` takes from its expression's budget, besides the names that it compares.
const STEPS_PER_COUNT: usize = 10;

pub fn send(tx: &mut Tx, call: &mut CallState) -> Result<Admission, Fault> {
    if call.loaded.write.is_erased() {
        return Ok(Admission::Stop(Code::Rejected, notice::refusal::ERASED.to_owned()));
    }
    // Under `across = "scopes"` a write answers to its own scope and to the caller's.
    let scopes: BTreeSet<_> = [call.loaded.write.scope.clone(), call.ticket.origin.scope.clone()].into_iter().gather();
    if halts::any(tx, scopes.iter().map(String::as_str))? {
        return Ok(Admission::Stop(Code::Halted, "a person has halted writes".to_owned()));
    }
    if call.loaded.write.question.is_some() && !call.ticket.origin.prompts {
        let reason = "it needs the user's consent, and this caller cannot ask for that";
        return Ok(Admission::Stop(Code::Blocked, reason.to_owned()));
    }
    let policy = tx.policy;
    if policy.refuses_undeclared() && !call.loaded.contract.declared {
        return Ok(Admission::Stop(Code::Denied, "the policy refuses writes that it does not declare".to_owned()));
    }
    let mut asking = Vec::new();
    if !policy.rules().is_empty() {
        let (args, context) = (writes::args(tx, &mut call.loaded)?, call.ticket.origin.context());
        let subject = call.loaded.write.subject(&args);
        let vars = subject.vars().json("context", &context).time("now", tx.now);
        for (rule, failed) in fired(tx, policy.rules().iter(), vars, Counts::without(&call.loaded))? {
            if rule.then == Then::Deny {
                call.note("rule", rule.name.as_str());
                return Ok(Admission::Stop(Code::Denied, notice::refusal::denied_by(rule, failed)));
            }
            asking.push(rule);
        }
    }
    let mut permit = Permit { until: call.ticket.origin.deadline, ..Permit::default() };
    if permit.until.is_some_and(|deadline| tx.now >= deadline) {
        return Ok(Admission::Stop(Code::Expired, "the call's deadline has passed".to_owned()));
    }
    for scope in &scopes {
        if let Some(objection) = task::admit(tx, scope, &mut call.loaded, &mut permit)? {
            call.note("deadline", permit.until);
            return Ok(objection);
        }
    }
    // Last, so that nobody is asked about a write that would be refused anyway.
    if let Some(rule) = asking.first() {
        call.note("rule", &rule.name);
    }
    let objection = check_approval(tx, call, &asking, &mut permit)?;
    call.note("deadline", permit.until);
    Ok(objection.unwrap_or(Admission::Go(permit)))
}

/// Gives nothing if no approval stands in the way. `asking` are the rules that want one for this write.
fn check_approval(
    tx: &mut Tx,
    call: &mut CallState,
    asking: &[&Rule],
    permit: &mut Permit,
) -> Result<Option<Admission>, Fault> {
    let answered = call.loaded.write.approval.as_ref().and_then(|approval| Some((approval, approval.answer.as_ref()?)));
    if answered.is_some_and(|(_, answer)| !answer.approved) {
        return Ok(Some(Admission::Stop(Code::Rejected, notice::refusal::REJECTED.to_owned())));
    }
    let covers = |approval: &Approval| asking.iter().all(|rule| approval.rules.contains(&rule.name));
    let expires_at = answered
        .filter(|(approval, _)| covers(approval))
        .map(|(approval, answer)| answer.at.saturating_add(approval.lasts_ms));
    let Some(lasts_ms) = asking.iter().map(|rule| rule.expires_ms).min() else {
        // No rule asks. If one did before the policy changed, its unanswered request is withdrawn.
        call.loaded.write.approval.take_if(|approval| approval.answer.is_none());
        return Ok(None);
    };
    if expires_at.is_some_and(|expires_at| tx.now < expires_at) {
        permit.end_by(expires_at);
        return Ok(None);
    }
    let is_cut = writes::args_text(tx, &mut call.loaded)?.len() > QUESTION_ARGS_BYTES;
    let args = writes::args(tx, &mut call.loaded)?;
    let shown_args = redact::shown_args(tx.policy, &args, &call.loaded.contract, is_cut);
    let question = notice::question::of_approval(tx, &call.loaded.write, asking, &shown_args, is_cut);
    if call.ticket.origin.prompts {
        // The harness asks its user after this hook has ended. So no approval is recorded, and every send asks again.
        permit.ask = Some(question);
        return Ok(None);
    }
    let asked = Approval { rules: asking.iter().map(|rule| rule.name.clone()).collect(), lasts_ms, answer: None };
    let write = &mut call.loaded.write;
    if write.approval.replace(asked.clone()) != Some(asked) {
        write.add_event(tx.now, "it needs a person's approval", None);
    }
    flush::require(tx, FlushCause::Held);
    Ok(Some(Admission::Ask(question)))
}

/// The rules that fire, each with whether its expression failed. A failure counts as firing, so that a broken rule lets
/// nothing through.
pub fn fired<'r>(
    tx: &mut Tx,
    rules: impl Iterator<Item = &'r Rule>,
    vars: Vars,
    counts: Counts,
) -> Result<Vec<(&'r Rule, bool)>, Fault> {
    let counter = RefCell::new((tx, counts, None));
    let count = |tools: &str, states: &[&str]| {
        let (tx, counts, fault) = &mut *counter.borrow_mut();
        let states: Vec<_> = State::ALL.into_iter().filter(|it| states.contains(&it.to_string().as_str())).collect();
        let count = counts.count(tx, tools, &|state| states.contains(&state)).map_err(|it| *fault = Some(it)).ok()?;
        Some((count, STEPS_PER_COUNT + counts.tools_compared()))
    };
    let vars = vars.counts(&count);
    let fire = |rule: &'r Rule| match rule.when.test(&vars) {
        Ok(fires) => fires.then_some((rule, false)),
        Err(_) => Some((rule, true)),
    };
    let fired = rules.filter_map(fire).collect();
    let fault = counter.borrow_mut().2.take();
    fault.map_or(Ok(fired), Err)
}
