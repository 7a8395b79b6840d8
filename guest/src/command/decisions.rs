//! Decisions that the guard leaves to others: releases, confirmations, approvals, tasks and the halt switch.

use serde_json::json;

use crate::base::wit::Step;
use crate::base::{digest, json};
use crate::call::identified::hold_name;
use crate::call::raw::RawCall;
use crate::flow::run;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{calls, flush, halts, log, tasks, writes};
use crate::record::attempt::{Evidence, Proof};
use crate::record::hold::{Hold, HoldReason};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::task::{Task, TaskSpec};
use crate::record::write::Consent;
use crate::report::{notice, summary};
use crate::rules::release::{Claim, Ruling};
use crate::rules::{confirmation, task};

pub const SOMEONE: &str = "a person";

pub const MAX_NOTE_BYTES: usize = 2000;

/// Records a person's or the agent's word on a write.
pub fn settle(tx: &mut Tx, mut loaded: LoadedWrite, ruling: Ruling, kind: Proof) -> Result<StoredReply, Fault> {
    let too_early = || match kind {
        Proof::Agent => notice::doubt::released_too_early(tx, &loaded),
        _ => notice::doubt::may_still_land(tx, &loaded),
    };
    let objection = ruling.objection(&loaded.write, kind);
    if let Some(objection) = objection.or_else(|| ruling.is_too_early(&loaded, kind, tx.now).then(too_early)) {
        return Ok(StoredReply::refusal(Code::Refused, objection).with("attempts", loaded.write.attempts.len()));
    }
    let by = ruling.by.clone().unwrap_or_else(|| SOMEONE.to_owned());
    let note = ruling.note.as_deref().map(|note| json::clip(note, MAX_NOTE_BYTES).to_owned());
    let evidence =
        Evidence { by: Some(by.clone()), note, partly: ruling.leaves_a_rest(), ..Evidence::new(kind, tx.now) };
    let write = &mut loaded.write;
    let lets_resend = ruling.lets_resend(write);
    if lets_resend {
        write.overrule_success(&evidence);
        write.applied_items.extend(ruling.items.iter().flatten());
        write.clear_doubt(&evidence);
    } else {
        let stands = |earlier: &Evidence| matches!(earlier.kind, Proof::Answer | Proof::ReadBack);
        write.applied = write.applied.take().filter(stands).or(Some(evidence.clone()));
        write.applied_items.clear();
        write.anomalies.contradicted = false;
        write.anomalies.acknowledged |= write.has_anomalies();
    }
    if kind == Proof::Person {
        (write.question, write.unverified) = (None, false);
        // A person who has looked stands behind what the agent said, or the guard presumed.
        write.replace_clearances(|cleared| cleared.kind == Proof::Agent, &evidence);
    }
    write.contact_at = write.contact_at.max(tx.now);
    let said = if ruling.outcome == Claim::NotApplied {
        "not applied"
    } else if lets_resend || ruling.leaves_a_rest() {
        "applied in part"
    } else {
        "applied"
    };
    let who = if kind == Proof::Agent { "the agent" } else { "a person" };
    write.add_event(tx.now, format!("{who} said {said}{}", if ruling.force { ", by force" } else { "" }), Some(&by));
    record_decision(tx, if kind == Proof::Agent { "release" } else { "resolve" }, &by, &mut loaded)
}

/// `id` names a hold, or the write that a call was taken for. An agent can only reach its own scope and tenant.
pub fn confirm(tx: &mut Tx, id: &str, by: &str, agent: Option<&RawCall>) -> Result<StoredReply, Fault> {
    let own_scope = agent.map(|agent| agent.call.scope.as_str());
    let (name, found) =
        match writes::find_named(tx, id)?.filter(|loaded| agent.is_none_or(|agent| agent.can_reach(loaded))) {
            Some(LoadedWrite { write, .. }) => {
                let scope = own_scope.unwrap_or(&write.scope);
                let name = hold_name(scope, &write.identity);
                let offered = calls::hold(tx, &name)?.filter(|hold| hold.against.contains(&write.id));
                (name, offered.or_else(|| Some(Hold::new(scope, HoldReason::Retry, vec![write.id.clone()]))))
            }
            None if digest::is_id(id) => (id.to_owned(), calls::hold(tx, id)?),
            None => (String::new(), None),
        };
    let Some(mut hold) = found.filter(|hold| own_scope.is_none_or(|scope| scope == hold.scope)) else {
        return Ok(StoredReply::refusal(Code::NotFound, notice::refusal::no_such("held call", id)));
    };
    let against = hold.against.iter().filter_map(|id| writes::find(tx, id).transpose());
    let mut against = against.collect::<Result<Vec<_>, _>>()?;
    let Some(latest) = against.last() else {
        return Ok(StoredReply::refusal(Code::NotFound, notice::refusal::no_such("held call", id)));
    };
    if !hold.reason.can_confirm(std::slice::from_ref(latest)) {
        return Ok(StoredReply::refusal(Code::Refused, notice::doubt::settle_first(tx, latest)));
    }
    if let Some(used_by) = confirmation::spent_on(tx, &hold)? {
        let reason = format!("that call has been confirmed and sent already, as write {used_by}");
        return Ok(StoredReply::refusal(Code::Refused, reason));
    }
    hold.confirmed = Some(Consent { approved: true, by: by.to_owned(), at: tx.now });
    calls::put_hold(tx, &name, &hold);
    flush::require(tx, FlushCause::Decided);
    log::entry(tx, "confirm", None).about(latest).with("actor", by).with("hold", name.as_str()).log(&mut tx.store);
    // The hold's notice has told the agent these writes' outcomes. One that is too old to be retried has no other
    // caller to wait for, so it is closed.
    let now = tx.now;
    for loaded in against.iter_mut().filter(|loaded| loaded.must_be_told() && now >= loaded.retried_until()) {
        loaded.write.callers.clear();
        writes::save(tx, loaded)?;
    }
    Ok(StoredReply::done(serde_json::json!({ "hold": name })))
}

/// Records a person's word that an owed write need not be made.
pub fn drop_owed(
    tx: &mut Tx,
    mut loaded: LoadedWrite,
    by: Option<String>,
    note: Option<String>,
) -> Result<StoredReply, Fault> {
    let (by, write) = (by.unwrap_or_else(|| SOMEONE.to_owned()), &mut loaded.write);
    if !write.is_owed() {
        let first = if write.is_in_doubt() { "; resolve it first" } else { "" };
        let reason =
            format!("write {} is `{}` and is not owed, so it cannot be dropped{first}", write.id, write.state());
        return Ok(StoredReply::refusal(Code::Refused, reason));
    }
    write.dropped = true;
    write.callers.retain(|caller| !caller.has_left());
    let why = note.map(|note| format!(": {}", json::clip(&note, MAX_NOTE_BYTES))).unwrap_or_default();
    write.add_event(tx.now, format!("a person said that it need not be made{why}"), Some(&by));
    record_decision(tx, "drop", &by, &mut loaded)
}

pub fn answer_approval(
    tx: &mut Tx,
    mut loaded: LoadedWrite,
    approved: bool,
    by: Option<String>,
) -> Result<Step, Fault> {
    let by = by.unwrap_or_else(|| SOMEONE.to_owned());
    let (state, write) = (loaded.write.state(), &mut loaded.write);
    let can_be_sent = write.can_be_approved();
    let Some(approval) = write.approval.as_mut().filter(|_| can_be_sent) else {
        let reason = format!("write {} is `{state}`, and waits for no approval", write.id);
        return run::answer(tx, StoredReply::refusal(Code::Refused, reason));
    };
    approval.answer = Some(Consent { approved, by: by.clone(), at: tx.now });
    write.contact_at = write.contact_at.max(tx.now);
    write.add_event(tx.now, if approved { "approved" } else { "rejected" }, Some(&by));
    let reply = record_decision(tx, if approved { "approve" } else { "reject" }, &by, &mut loaded)?;
    run::answer(tx, reply)
}

fn record_decision(tx: &mut Tx, decision: &str, by: &str, loaded: &mut LoadedWrite) -> Result<StoredReply, Fault> {
    log::entry(tx, decision, None).about(loaded).with("actor", by).log(&mut tx.store);
    writes::save(tx, loaded)?;
    flush::require(tx, FlushCause::Decided);
    Ok(StoredReply::done(summary::of(tx, loaded)))
}

pub fn halt(tx: &mut Tx, scope: Option<&str>, lift: bool, by: Option<String>) -> Result<StoredReply, Fault> {
    let by = by.unwrap_or_else(|| SOMEONE.to_owned());
    let entry = log::entry(tx, if lift { "lift" } else { "halt" }, None);
    entry.with("scope", scope).with("actor", by.as_str()).log(&mut tx.store);
    let mut halts: Vec<_> = halts::all(tx)?.into_iter().map(|halt| halt.scope).collect();
    let was_set = halts.extract_if(.., |halted| halted.as_deref() == scope).count() > 0;
    if lift {
        halts::lift(tx, scope)
    } else {
        halts::set(tx, scope, by)
    }
    flush::require(tx, FlushCause::Decided);
    Ok(StoredReply::done(json!({
        // Lifting one scope's halt leaves it halted while all are.
        "halted": !lift || halts.contains(&None),
        "scope": scope,
        "was_set": was_set,
        "other_scopes": halts.iter().flatten().collect::<Vec<_>>(),
    })))
}

/// Beginning again with the same spec changes nothing, so that a restart gets no new deadline or budget.
pub fn begin_task(tx: &mut Tx, scope: &str, spec: TaskSpec) -> Result<StoredReply, Fault> {
    if let Some(begun) = tasks::of_scope(tx, scope)? {
        return Ok(if json::text(&begun.spec) == json::text(&spec) {
            StoredReply::done(json!({ "scope": scope, "began_at": begun.began_at }))
        } else {
            let reason =
                format!("scope {} has begun with another task; give this task a new scope", notice::quoted(scope));
            StoredReply::refusal(Code::Refused, reason)
        });
    }
    let bound = vec![Vec::new(); spec.obligations.len()];
    let tools = spec.obligations.iter().map(|it| (it.server.as_deref().unwrap_or_default(), it.tool.as_str()));
    let stated = |(server, tool)| tx.policy.contract_by_name(server, tool).retention_ms;
    let retention_ms = tools.chain([("", "")]).filter_map(stated).max();
    let mut task = Task { spec, began_at: tx.now, retention_ms, attempts: 0, bound };
    // What the scope has written already counts, or the task would have it written again.
    for mut loaded in writes::all_in_scope(tx, scope)? {
        task.attempts += loaded.write.attempts.len() as u64;
        if loaded.write.state().may_have_happened() {
            task::bind_if_it_matches(tx, scope, &mut task, &mut loaded)?;
        }
    }
    tasks::save(tx, scope, &task);
    flush::require(tx, FlushCause::Decided);
    let deadline = task.instant(task.spec.deadline);
    log::entry(tx, "begin", None).with("scope", scope).with("deadline", deadline).log(&mut tx.store);
    Ok(StoredReply::done(json!({ "scope": scope, "began_at": tx.now })))
}
