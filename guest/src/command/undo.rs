//! An undo is a write with its own key and recovery. Each write has one, however often it is asked for.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::base::wit::{Call, Outcome, OutcomeKind, Step};
use crate::call::raw::RawCall;
use crate::call::result;
use crate::expr::Expr;
use crate::flow::{begin, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{results, writes};
use crate::record::attempt::{Attempt, AttemptStatus};
use crate::record::contract::{Class, Contract, Release};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource, StoredReply};
use crate::record::ticket::{CallOrigin, Role};
use crate::record::write::State;
use crate::report::notice;
use crate::rules::identify::happened;
use crate::rules::twins;

/// Sends the write's undo, or carries on one that has begun. `definitions` and `drops` tell whether the undo's key
/// reaches the service, as a call's context does.
pub fn begin(
    tx: &mut Tx,
    mut loaded: LoadedWrite,
    by: Option<String>,
    definitions: &[Value],
    drops: Option<Vec<String>>,
) -> Result<Step, Fault> {
    let refuse = |tx: &mut Tx, reason: String| run::answer(tx, StoredReply::refusal(Code::Refused, reason));
    let (id, state, contract) = (loaded.write.id.clone(), loaded.write.state(), loaded.contract.clone());
    let Some(undo) = &contract.undo else {
        return refuse(tx, format!("the contract that write {id} was sent under has no `[tool.undo]`"));
    };
    if !matches!(state, State::Applied | State::Undone) {
        return refuse(
            tx,
            format!(
                "write {id} is `{}`, and only an applied write can be undone",
                loaded.write.shown_state(&contract, tx.now)
            ),
        );
    }
    let earlier = loaded.write.undo.as_ref().map(|undo| writes::load(tx, undo)).transpose()?;
    let args = match earlier {
        Some(mut earlier) => writes::args_text(tx, &mut earlier)?.to_string(),
        None => match undo_args(tx, &mut loaded, &undo.args)? {
            Ok(args) => args,
            Err(error) => {
                return refuse(tx, format!("the arguments to undo write {id} could not be built: {error}"));
            }
        },
    };
    let definition =
        definitions.iter().find(|definition| definition.get("name").is_some_and(|name| *name == *undo.tool));
    let context = json!({ "definition": definition, "drops": drops.unwrap_or_default(), "actor": by, "tenant": loaded.write.tenant });
    let write = &loaded.write;
    let call = Call {
        scope: write.scope.clone(),
        id: format!("undo:{id}"),
        server: write.server.clone(),
        tool: undo.tool.clone(),
        args,
        context: context.to_string(),
    };
    let raw = match RawCall::new(&call, tx.policy.limits()) {
        Ok(raw) => raw,
        Err(reason) => return refuse(tx, format!("the undo of write {id} was not sent: {reason}")),
    };
    // A contract names this tool as its undo, so it counts as declared, and never as a read, whatever its name or hints
    // suggest.
    let stated = raw.contract(tx.policy);
    let class = if stated.class == Class::Read { Class::Write } else { stated.class };
    let release = if stated.declared { stated.release } else { Release::Person };
    // Any of its arguments may have been built from one that the first contract keeps out of sight.
    let built = raw.args().unwrap_or_default();
    let hidden = built.as_object().filter(|_| !contract.redact.is_empty()).into_iter().flat_map(|built| built.keys());
    let redact = stated.redact.iter().chain(hidden).cloned().collect();
    let vouched = Contract { class, release, redact, declared: true, ..Contract::clone(&stated) };
    let identified = match begin::identified(tx, &raw, Rc::new(vouched))? {
        Ok(identified) => identified,
        Err(reason) => return refuse(tx, format!("the undo of write {id} was not sent: {reason}")),
    };
    if let Some(earlier) = &loaded.write.undo {
        let earlier = writes::load(tx, earlier)?;
        let role = if earlier.write.applied.is_some() { Role::Replay } else { Role::Own };
        let call = begin::join(tx, &identified, earlier, role)?;
        return run::proceed(tx, call);
    }
    let twins = twins::of_call(tx, &identified.args, &identified.contract, &identified.identities)?;
    // The agent may have made the same call itself since the write, and the undo would then double that.
    let is_this_undo = |twin: &&LoadedWrite| {
        twin.write.undoes.is_none()
            && twin.write.state().may_stand()
            && twin.write.created_at >= loaded.write.created_at
    };
    if let Some(twin) = twins.iter().map(|twin| &twin.loaded).find(is_this_undo) {
        return refuse(
            tx,
            format!("the undo of write {id} was not sent: {}", notice::refusal::overtaken(tx, &twin.write)),
        );
    }
    let mut call = begin::new_write(tx, &identified, happened(&twins))?;
    call.loaded.write.undoes = Some(id);
    let undo_id = call.loaded.write.id.clone();
    let step = run::proceed(tx, call)?;
    if writes::exists(tx, &undo_id)? {
        loaded.write.add_event(tx.now, format!("an undo was begun as write {undo_id}"), by.as_deref());
        loaded.write.undo = Some(undo_id);
        writes::save(tx, &mut loaded)?;
    }
    Ok(step)
}

fn undo_args(tx: &mut Tx, loaded: &mut LoadedWrite, args: &Expr) -> Result<Result<String, String>, Fault> {
    let is_of_whole = |attempt: &Attempt| attempt.status == AttemptStatus::Applied && attempt.items.is_none();
    if args.uses("result") && !loaded.write.items.is_empty() && !loaded.write.attempts.iter().any(is_of_whole) {
        return Ok(Err("they use `result`, and no result covers the whole batch".to_owned()));
    }
    let sent = writes::sent(tx, loaded, &CallOrigin::default())?;
    let (source, value) = results::named(tx, &loaded.write.content_name())?;
    let kind = if source == ResultSource::Raised { OutcomeKind::Raised } else { OutcomeKind::Returned };
    let result = result::view(&Outcome { kind, value, lossy: false }, &Value::Null, tx.policy.limits().depth);
    let vars = if source == ResultSource::Missing { sent.vars() } else { sent.vars().json("result", &result) };
    let no_result =
        if source == ResultSource::Missing && args.uses("result") { "no result of it is recorded; " } else { "" };
    Ok(args.value(&vars).map(|args| args.to_string()).map_err(|error| format!("{no_result}{error}")))
}
