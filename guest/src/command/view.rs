//! Lists and shows writes.

use serde_json::json;

use crate::base::json;
use crate::call::redact;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{results, writes};
use crate::record::attempt::Attempt;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredReply;
use crate::report::summary;

const USUAL_PAGE: u32 = 200;

const LARGEST_PAGE: u32 = 1000;

/// A page may hold fewer writes than `limit` and still have a next.
pub fn list(
    tx: &mut Tx,
    scope: Option<&str>,
    open: bool,
    after: Option<&str>,
    limit: Option<u32>,
) -> Result<StoredReply, Fault> {
    let limit = limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE);
    let after = after.filter(|after| after.bytes().all(|byte| byte.is_ascii_graphic()));
    let rows = writes::page_of_ids(tx, scope, open, after, limit)?;
    let mut writes = Vec::new();
    for (_, id) in &rows {
        let loaded = writes::load(tx, id)?;
        if scope.is_none_or(|scope| scope == loaded.write.scope) && (!open || loaded.needs_attention(tx.now)) {
            writes.push(summary::of(tx, &loaded));
        }
    }
    let next = rows.last().filter(|_| rows.len() == limit as usize).map(|(name, _)| name);
    Ok(StoredReply::done(json!({ "writes": writes, "next": next })))
}

pub fn show(tx: &mut Tx, mut loaded: LoadedWrite) -> Result<StoredReply, Fault> {
    let args = writes::args(tx, &mut loaded)?;
    let LoadedWrite { write, contract, .. } = &loaded;
    let (source, result) = results::named(tx, &write.content_name())?;
    // A result tends to repeat the arguments, so a contract that redacts any hides it too.
    let result = json::parse(&result, tx.policy.limits().depth).ok().filter(|_| contract.redact.is_empty());
    let attempt = |(index, attempt): (usize, &Attempt)| {
        json!({
            "number": index + 1,
            "sent_at": attempt.sent_at,
            "ended_at": attempt.ended_at,
            "license": write.license_name(index),
            "keyed": attempt.key.is_some(),
            "items": attempt.items,
            "verdict": attempt.status,
            "answer": attempt.answer,
            "cleared": attempt.cleared,
        })
    };
    Ok(StoredReply::done(summary::of(tx, &loaded))
        .with("args", redact::shown_args(tx.policy, &args, contract, false))
        .with("result", result)
        .with("result_origin", source.origin())
        .with("marker", write.is_marked().then(|| write.marker(None)))
        .with("contract", json!({ "class": contract.class, "source": contract.source, "release": contract.release }))
        .with("lands_by", write.lands_by(contract).filter(|_| write.is_in_doubt()))
        .with("history", write.attempts.iter().enumerate().map(attempt).collect::<Vec<_>>())
        .with("story", json!(write.story)))
}
