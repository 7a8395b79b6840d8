//! Shows and forgets what has been learned.

use std::collections::BTreeMap;

use serde_json::json;

use crate::base::order::Order;
use crate::command::decisions::SOMEONE;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, lessons, log};
use crate::record::contract::ReadBack;
use crate::record::lesson::Lesson;
use crate::record::reply::StoredReply;

/// A tool can have a lesson for each tenant and each version of its definition. Only the latest is listed.
pub fn list(tx: &mut Tx, only_server: Option<&str>) -> Result<StoredReply, Fault> {
    let mut all = lessons::all(tx)?;
    all.order_by_key(|(_, lesson)| lesson.learned_at);
    let mut latest = BTreeMap::new();
    for (_, Lesson { server, tool, adds, read_back, learned_at, .. }) in all {
        let Some(ReadBack { tool: read, args, matches, complete, returns, before, .. }) = read_back else { continue };
        let read_back = json!({ "tool": read, "args": args, "matches": matches, "complete": complete, "returns": returns, "before": before });
        if only_server.is_none_or(|only| only == server) {
            let shown = json!({ "server": server, "tool": tool, "adds": adds, "learned_at": learned_at, "read_back": read_back });
            latest.insert((server, tool), shown);
        }
    }
    Ok(StoredReply::done(json!({ "lessons": latest.into_values().collect::<Vec<_>>() })))
}

/// Writes that were sent under a lesson keep it. The tool's next success is learned from anew.
pub fn forget(tx: &mut Tx, server: Option<&str>, tool: &str, by: Option<&str>) -> Result<StoredReply, Fault> {
    let mut named = lessons::all(tx)?;
    named.retain(|(_, lesson)| lesson.tool == tool && server.is_none_or(|server| server == lesson.server));
    named.iter().for_each(|(name, _)| lessons::remove(tx, name));
    let entry = log::entry(tx, "forget", None).with("server", server).with("tool", tool);
    entry.with("actor", by.unwrap_or(SOMEONE)).log(&mut tx.store);
    flush::require(tx, FlushCause::Decided);
    let forgotten = named.iter().filter(|(_, lesson)| lesson.read_back.is_some()).count();
    Ok(StoredReply::done(json!({ "forgotten": forgotten })))
}
