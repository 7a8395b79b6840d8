//! One hook's transaction: it reads from a snapshot, keeps its writes back, and commits them in one statement if
//! nothing that it read has changed.
//!
//! PostgreSQL's own SERIALIZABLE watches whole index pages, so hooks that share no row would abort each other.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::future::{OptionFuture, join, try_join, try_join3};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row};

use super::clock::Moment;
use super::fault::Fault;
use super::pool::{Lease, Pool};
use super::schema::{self, Statements};
use crate::{LedgerError, Transaction};

thread_local! {
    /// The key over which this thread's last commit lost. Those who lost over one key take turns at their next try,
    /// or a busy scope could starve one of them. The queue is only for fairness: commits are checked all the same.
    static LOST_OVER: Cell<Option<String>> = const { Cell::new(None) };
}

pub(super) struct Session {
    pool: Arc<Pool>,
    /// From the first read until the snapshot is ended.
    lease: Option<Lease>,
    is_queued: bool,
    seen: HashMap<String, Option<String>>,
    reads: Reads,
    writes: BTreeMap<String, Option<String>>,
    events: Vec<String>,
}

/// What was read, as `commit_hook` takes it.
#[derive(Default)]
struct Reads {
    gets: Vec<String>,
    scans: Vec<String>,
    lows: Vec<String>,
    highs: Vec<String>,
    versions: Vec<String>,
}

/// Keys are printable ASCII, so this is the least one after `key`.
fn successor(key: &str) -> String {
    format!("{key} ")
}

/// PostgreSQL's text holds no NUL. The next character sorts in the same place among printable keys.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\x01")
}

impl Session {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        let (seen, reads, writes, events) = Default::default();
        Self { pool: pool.clone(), lease: None, is_queued: false, seen, reads, writes, events }
    }

    /// The first exchange travels with the `BEGIN`.
    fn run<T>(&mut self, exchange: impl AsyncFn(&Client, &Statements) -> Result<T, Error>) -> Result<T, Fault> {
        if let Some(lease) = &mut self.lease {
            return lease.run(exchange);
        }
        let lost_over = LOST_OVER.take();
        self.is_queued = lost_over.is_some();
        let lease = self.lease.insert(self.pool.lend()?);
        let asked = Moment::now();
        let ((), greeting, answer) = lease.run(async |client, statements| {
            let turn = lost_over.as_ref().map(async |key| client.execute(&statements.queue, &[key]).await);
            let begin = client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
            let begun = try_join3(begin, client.query_one(&statements.greet, &[]), exchange(client, statements));
            // If the turn does not come in time, the hook goes ahead without it.
            join(OptionFuture::from(turn), begun).await.1
        })?;
        schema::check_greeting(&greeting, asked, &self.pool)?;
        if self.pool.clock.misled_this_thread() { Err(Fault::Conflict) } else { Ok(answer) }
    }

    fn read(&mut self, low: String, mut high: String, limit: usize) -> Result<Vec<(String, String)>, Fault> {
        let parameters: [&(dyn ToSql + Sync); 3] = [&low, &high, &(limit as i64)];
        let rows = self.run(async |client, statements| client.query(&statements.read, &parameters).await)?;
        let versions = rows.iter().map(|row| row.try_get(2)).collect::<Result<Vec<&str>, _>>()?.join(" ");
        let pair = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?));
        let rows = rows.iter().map(pair).collect::<Result<Vec<(String, String)>, Error>>()?;
        if let Some((last, _)) = rows.last().filter(|_| rows.len() == limit) {
            high = successor(last);
        }
        self.seen.extend(rows.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        self.reads.lows.push(low);
        self.reads.highs.push(high);
        self.reads.versions.push(versions);
        Ok(rows)
    }

    fn ending(&self) -> &'static str {
        if self.is_queued { "ROLLBACK; SELECT pg_advisory_unlock_all()" } else { "ROLLBACK" }
    }

    fn store(&mut self, flush: bool) -> Result<(), Fault> {
        if self.lease.is_none() {
            // A connection that died while idle must be found out before a commit is at stake.
            self.run(async |_, _| Ok(()))?;
        }
        let mut lease = self.lease.take().ok_or(Fault::Conflict)?;
        let probes = flush && self.pool.stall.is_on();
        if probes {
            lease.run(async |client, _| client.batch_execute(self.ending()).await)?;
            self.pool.stall.probe(&self.pool, &mut lease)?;
        }
        let Reads { gets, scans, lows, highs, versions } = &self.reads;
        let (keys, values): (Vec<_>, Vec<_>) = self.writes.iter().unzip();
        let id = self.pool.ledger_id.get();
        let parameters: [&(dyn ToSql + Sync); 11] =
            [&schema::VERSION, &id, gets, scans, lows, highs, versions, &keys, &values, &self.events, &flush];
        let committed = lease.run(async |client, statements| {
            let end_snapshot = client.batch_execute(if probes { "" } else { "ROLLBACK" });
            let commit = try_join(end_snapshot, client.query_one(&statements.commit, &parameters));
            let leave = self.is_queued.then(|| client.batch_execute("SELECT pg_advisory_unlock_all()"));
            let (committed, left) = join(commit, OptionFuture::from(leave)).await;
            Ok((committed?.1.try_get::<_, Option<String>>(0)?, left.is_none_or(|left| left.is_ok())))
        });
        if matches!(committed, Ok((_, false))) {
            lease.discard();
        }
        if flush && matches!(committed, Err(Fault::Silent)) {
            self.pool.stall.begin();
        }
        match committed {
            Ok((None, _)) => Ok(()),
            Ok((changed, _)) => {
                LOST_OVER.set(changed);
                Err(Fault::Conflict)
            }
            Err(fault @ (Fault::Failed(_) | Fault::Damaged(_) | Fault::Conflict)) => Err(fault),
            Err(fault) => Err(Fault::InDoubt(Box::new(fault))),
        }
    }
}

impl Transaction for Session {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        if let Some(value) = self.writes.get(key).or_else(|| self.seen.get(key)) {
            return Ok(value.clone());
        }
        let low = without_nul(key);
        let mut rows = self.read(low.clone(), successor(&low), 1).map_err(|fault| self.pool.describe(fault))?;
        self.reads.gets.push(low);
        self.seen.entry(key.to_owned()).or_default();
        Ok(rows.pop().map(|(_, value)| value))
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let prefix = without_nul(prefix);
        let low = after.map(without_nul).filter(|after| *after >= prefix).map_or(prefix.clone(), |key| successor(&key));
        let high = format!("{prefix}\x7f");
        if limit == 0 || low >= high {
            return Ok(Vec::new());
        }
        let range = low.clone()..high.clone();
        let deleted = self.writes.range(range.clone()).filter(|(_, value)| value.is_none()).count();
        let stored = self.read(low, high, limit as usize + deleted).map_err(|fault| self.pool.describe(fault))?;
        self.reads.scans.push(prefix);
        let mut rows: BTreeMap<_, _> = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
        rows.extend(self.writes.range(range).map(|(key, value)| (key.clone(), value.clone())));
        Ok(rows.into_iter().filter_map(|(key, value)| Some((key, value?))).take(limit as usize).collect())
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.writes.insert(key.to_owned(), value.map(str::to_owned));
        Ok(())
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        self.events.push(event.to_owned());
        Ok(())
    }

    fn commit(mut self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
        if self.writes.is_empty() && self.events.is_empty() {
            // Commits take effect in a serial order, and a snapshot is a prefix of it: there is nothing to check.
            if !flush {
                return Ok(());
            }
            self.reads = Reads::default();
        }
        self.store(flush).map_err(|fault| self.pool.describe(fault))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(mut lease) = self.lease.take() {
            // If this fails the connection is closed, which ends the snapshot too.
            let _ = lease.run(async |client, _| client.batch_execute(self.ending()).await);
        }
    }
}
