//! Drops what the ledger no longer needs.
//!
//! One hook looks at a page of a table and changes nothing; the next judges again only the rows that it chose, and
//! drops them. So a hook that writes reads only old rows, and conflicts with no agent's call.
//!
//! A write goes once it is closed and past its retention. It leaves a trace, so that a replay of its call is not
//! sent; traces, counts and the task go with the scope's last write.

mod leftovers;
mod retention;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::policy::Lookup;
use crate::record::contract::Contract;
use crate::record::loaded::LoadedWrite;
use crate::record::openness::DEFAULT_RETENTION_MS;

/// Short transactions keep writers from waiting.
const PAGE: u32 = 100;

/// A page also ends once it has cost this much work. Looking at a write costs 1, and so does each `ARGS_BYTES_PER_WORK`
/// of the arguments that are loaded.
const MAX_WORK: usize = 2000;

const ARGS_BYTES_PER_WORK: usize = 512;

const MAX_CHOSEN_WRITES: usize = 25;

/// Sorts after every row's name.
const END: &str = "~";

/// The order in which rows are pruned. A ticket, for example, can go only once its write has, so it comes later.
const KINDS: [RowKind; 11] = [
    RowKind::Task,
    RowKind::Write,
    RowKind::Ticket,
    RowKind::CallerKey,
    RowKind::Hold,
    RowKind::AwaitedRead,
    RowKind::Retried,
    RowKind::Token,
    RowKind::Due,
    RowKind::Call,
    RowKind::Counts,
];

pub struct PruneRequest {
    pub older_than_ms: Option<u64>,
    pub after: Option<String>,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct PruneReport {
    pub pruned: u64,
    kept: KeptCounts,
    /// The audit log is needed from this instant on.
    log_from: u64,
    next: Option<String>,
}

#[derive(Default, Serialize)]
struct KeptCounts {
    open: u64,
    recent: u64,
    /// Past their retention, but a task, a certificate or another write rests on them.
    needed: u64,
}

struct Pruner<'t, 'a> {
    tx: &'t mut Tx<'a>,
    older_than_ms: Option<u64>,
    /// False while it only looks.
    drops: bool,
    report: PruneReport,
    work: usize,
    /// The answers that `remembering` has kept.
    scanned: BTreeMap<(u8, String), bool>,
}

/// Where pruning stands between hooks. Its text is the key of the last row seen, and then the names of the rows that
/// were chosen to go, each after a space: `w/LAST ID ID`.
struct Cursor<'c> {
    kind: RowKind,
    next_kind: Option<RowKind>,
    last: &'c str,
    chosen: Vec<&'c str>,
}

impl<'c> Cursor<'c> {
    fn parse(text: Option<&'c str>, kinds: &[RowKind]) -> Option<Self> {
        let at = kinds.iter().position(|kind| text.is_none_or(|text| text.starts_with(&kind.key(""))))?;
        let mut names = text.map_or(Some(""), |text| text.get(2..))?.split(' ');
        let (last, chosen) = (names.next()?, names.collect::<Vec<_>>());
        let is_sound =
            chosen.len() <= PAGE as usize && text.into_iter().flat_map(str::bytes).all(|it| matches!(it, b' '..=b'~'));
        is_sound.then_some(Cursor { kind: *kinds.get(at)?, next_kind: kinds.get(at + 1).copied(), last, chosen })
    }

    fn after(&self, last: &str, chosen: &[String]) -> Option<String> {
        match (last, chosen) {
            (END, []) => self.next_kind.map(|kind| kind.key("")),
            _ => Some(chosen.iter().fold(self.kind.key(last), |text, name| text + " " + name)),
        }
    }
}

impl Pruner<'_, '_> {
    /// Gives the last name that it saw, and those of the rows that can go.
    fn look(&mut self, kind: RowKind, after: &str) -> Result<(String, Vec<String>), Fault> {
        let rows = self.tx.store.page::<Box<RawValue>>(kind, "", Some(after), PAGE)?;
        let (mut chosen, is_last_page) = (Vec::new(), rows.len() < PAGE as usize);
        let mut last = after.to_owned();
        for (name, row) in rows {
            if self.work > MAX_WORK || (kind == RowKind::Write && chosen.len() >= MAX_CHOSEN_WRITES) {
                return Ok((last, chosen));
            }
            if self.consider(kind, &name, row.get())? {
                chosen.push(name.clone());
            }
            last = name;
        }
        Ok((if is_last_page { END.to_owned() } else { last }, chosen))
    }

    /// Tells whether the row can go, and drops it if so. A hook that only looks discards its changes afterwards.
    fn consider(&mut self, kind: RowKind, name: &str, row: &str) -> Result<bool, Fault> {
        match kind {
            RowKind::Task => self.end_task(name),
            RowKind::Write => self.consider_write(&name.into(), row),
            _ => {
                let is_left_over = self.is_left_over(kind, name, row)?;
                if is_left_over {
                    self.tx.store.delete(kind, name);
                }
                Ok(is_left_over)
            }
        }
    }

    /// The longest of the `stated` retentions and the command's `older_than`, or the default if there is none.
    fn retention_ms(&self, stated: [Option<u64>; 2]) -> u64 {
        stated.into_iter().chain([self.older_than_ms]).flatten().max().unwrap_or(DEFAULT_RETENTION_MS)
    }

    /// The contract that today's policy gives a write. Its arguments are loaded only if a `when` asks for them.
    fn contract_today(&mut self, loaded: &mut LoadedWrite) -> Result<Rc<Contract>, Fault> {
        let (policy, was_asked) = (self.tx.policy, Cell::new(false));
        let no_args = || {
            was_asked.set(true);
            Rc::default()
        };
        let contract = policy.contract_for(&Lookup::of_write(&loaded.write.server, &loaded.write.tool, &no_args));
        if !was_asked.get() {
            return Ok(contract);
        }
        let args = self.load_args(loaded)?;
        Ok(policy.contract_for(&Lookup::of_write(&loaded.write.server, &loaded.write.tool, &|| args.clone())))
    }

    fn load_args(&mut self, loaded: &mut LoadedWrite) -> Result<Rc<Value>, Fault> {
        self.work += writes::args_text(self.tx, loaded)?.len() / ARGS_BYTES_PER_WORK;
        writes::args(self.tx, loaded)
    }

    /// Rows that belong to no write are past their retention if they are older than this.
    fn general_cutoff(&self, stated_ms: Option<u64>) -> u64 {
        let defaults = self.tx.policy.contract_by_name("", "");
        let kept_for = self.retention_ms([defaults.retention_ms, stated_ms]).saturating_add(defaults.repeat_window_ms);
        self.tx.now.saturating_sub(kept_for)
    }

    /// Runs a costly `scan` once in a hook, however many rows need its answer. `kind` and `prefix` only name the
    /// question.
    fn remembering(
        &mut self,
        (kind, prefix): (RowKind, &str),
        scan: impl FnOnce(&mut Self) -> Result<bool, Fault>,
    ) -> Result<bool, Fault> {
        let question = (kind as u8, prefix.to_owned());
        if let Some(known) = self.scanned.get(&question) {
            return Ok(*known);
        }
        let answer = scan(self)?;
        self.scanned.insert(question, answer);
        Ok(answer)
    }
}

/// Gives nothing if `after` is not a `next` of an earlier report.
pub fn page(
    tx: &mut Tx,
    PruneRequest { older_than_ms, after, dry_run }: PruneRequest,
) -> Result<Option<PruneReport>, Fault> {
    let kinds = if dry_run { &[RowKind::Write][..] } else { &KINDS };
    let Some(cursor) = Cursor::parse(after.as_deref(), kinds) else {
        return Ok(None);
    };
    let drops = !dry_run && !cursor.chosen.is_empty();
    let mut pruner =
        Pruner { tx, older_than_ms, drops, report: PruneReport::default(), work: 0, scanned: BTreeMap::new() };
    pruner.report.log_from = pruner.general_cutoff(None);
    if !drops {
        let (last, chosen) = pruner.look(cursor.kind, cursor.last)?;
        pruner.tx.store.discard();
        pruner.report.next = cursor.after(&last, if dry_run { &[] } else { &chosen });
        pruner.report.pruned = if dry_run { chosen.len() as u64 } else { 0 };
    } else {
        for name in &cursor.chosen {
            if let Some(row) = pruner.tx.store.text(cursor.kind, name)? {
                pruner.consider(cursor.kind, name, &row)?;
            }
        }
        pruner.report.next = cursor.after(cursor.last, &[]);
    }
    Ok(Some(pruner.report))
}
