//! Finds a write that the background should read now. When there is none, it only scans.

use serde::Deserialize;
use serde_json::json;

use crate::base::digest;
use crate::base::wit::Step;
use crate::flow::{background, run};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{due, open, writes};
use crate::record::reply::{Code, StoredReply};
use crate::report::step;

/// How soon a write is noticed that no reply has told this host of.
const IDLE_MS: u64 = 30_000;

/// The pause between the pages of an index that is too long for one.
const PAGE_PAUSE_MS: u64 = 1000;

const DUE_PAGE: u32 = 100;

const OPEN_PAGE: u32 = 250;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sweep {
    server: Option<String>,
    tenant: Option<String>,
    scope: Option<String>,
    tools: Option<Vec<String>>,
    /// Where it stands in the index of due writes and in that of open writes, with a space between the two.
    after: Option<String>,
}

pub fn run(tx: &mut Tx, sweep: &Sweep) -> Result<Step, Fault> {
    if !tx.options.runs_tools {
        return run::answer(tx, StoredReply::refusal(Code::Refused, "only a host that runs tools can `sweep`".into()));
    }
    let mut next_at = tx.now.saturating_add(IDLE_MS);
    // In shadow the guard makes no request of its own.
    if tx.options.shadow {
        return idle(tx, next_at, None);
    }
    let after = sweep.after.as_deref().filter(|after| after.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    let (due_after, open_after) = after.and_then(|after| after.split_once(' ')).unwrap_or_default();
    let [due_after, open_after] = [due_after, open_after].map(|after| Some(after).filter(|after| !after.is_empty()));
    let [server, tenant] = [&sweep.server, &sweep.tenant].map(|name| name.as_deref().unwrap_or_default());
    let scope_prefix = sweep.scope.as_deref().map(digest::scope_prefix).unwrap_or_default();
    let can_read = |row: &&due::Row| {
        row.write.starts_with(&scope_prefix) && sweep.tools.as_ref().is_none_or(|tools| tools.contains(&row.tool))
    };

    let rows = due::page(tx, server, tenant, due_after, DUE_PAGE)?;
    for row in rows.iter().filter(can_read) {
        if row.at > tx.now {
            next_at = next_at.min(row.at);
            break;
        }
        match writes::find(tx, &row.write)? {
            Some(loaded) if sweep.scope.as_ref().is_some_and(|scope| *scope != loaded.write.scope) => {}
            Some(loaded) if loaded.write.schedule.due_at == Some(row.at) => {
                return background::begin(tx, loaded, after.map(str::to_owned));
            }
            outdated => {
                due::remove(tx, row);
                outdated.map(|mut loaded| writes::save(tx, &mut loaded)).transpose()?;
                next_at = tx.now;
            }
        }
    }
    // A whole page of reads that this host cannot make must not hide those behind it.
    let due_next = rows.last().filter(|last| rows.len() == DUE_PAGE as usize && last.at <= tx.now);

    // An ordinary write has no row among the due ones, so one whose host died is found among the open ones.
    let unfiled = open::unfiled(tx, sweep.scope.as_deref(), open_after, OPEN_PAGE)?;
    for (id, entry) in &unfiled.writes {
        if entry.from.is_none_or(|from| from <= tx.now)
            && let Some(mut loaded) = writes::find(tx, id)?.filter(|loaded| loaded.is_out_of_the_ordinary(tx.now))
        {
            writes::save(tx, &mut loaded)?;
            next_at = next_at.min(loaded.write.schedule.due_at.unwrap_or(next_at).max(tx.now));
        }
    }
    let after = (due_next.is_some() || unfiled.next.is_some()).then(|| {
        next_at = next_at.min(tx.now.saturating_add(PAGE_PAUSE_MS));
        [due_next.map_or("", |last| &last.name), unfiled.next.as_deref().unwrap_or_default()].join(" ")
    });
    idle(tx, next_at, after)
}

/// The reply is not stored, since to repeat what led to it does no harm.
fn idle(tx: &mut Tx, next_at: u64, after: Option<String>) -> Result<Step, Fault> {
    step::reply(tx, &StoredReply::done(json!({ "write": null, "next_at": next_at, "after": after }))).map(Step::Reply)
}
