//! One hook's transaction. It notes what the hook reads, and keeps its writes back until the commit.
//!
//! A read costs a round trip. So a hook is first run on guesses, and all that it asked for is then fetched at once. If
//! every guess was right that run counts, and otherwise the hook is run again on what was fetched.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::fault::Fault;
use super::pool::Pool;
use super::snapshot::{Reads, Row, Snapshot, Span};
use crate::{LedgerError, Transaction};

pub(super) struct Session {
    pool: Arc<Pool>,
    snapshot: Snapshot,
    /// The keys that have been fetched, with or without a row.
    rows: HashMap<String, Option<Row>>,
    /// The spans that have been fetched, and the keys in each.
    spans: HashMap<Span, Vec<String>>,
    /// Only while it is guessing.
    guesses: Option<Guesses>,
    run: Run,
}

#[derive(Default)]
struct Guesses {
    rows: HashMap<String, Option<String>>,
    /// Each is guessed to be empty.
    spans: HashSet<Span>,
}

/// What the latest run of the hook did.
#[derive(Default)]
struct Run {
    gets: BTreeSet<String>,
    /// Each with its prefix.
    scans: Vec<(String, Span)>,
    writes: BTreeMap<String, Option<String>>,
    events: Vec<String>,
}

/// Keys are printable ASCII, so this is the least one after `key`.
fn successor(key: &str) -> String {
    format!("{key} ")
}

/// PostgreSQL's text holds no NUL. The next character sorts in the same place among printable keys.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\x01")
}

fn span_of(key: &str) -> Span {
    Span { low: key.to_owned(), high: successor(key), limit: 1 }
}

impl Session {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        let (rows, spans, guesses, run) = Default::default();
        Self { pool: pool.clone(), snapshot: Snapshot::new(pool), rows, spans, guesses, run }
    }

    fn fetch(&mut self, keys: &[&String], spans: &[&Span]) -> Result<(), LedgerError> {
        let wanted: Vec<_> =
            spans.iter().map(|&span| span.clone()).chain(keys.iter().map(|key| span_of(key))).collect();
        let mut found = self.snapshot.read(&wanted).map_err(|fault| self.pool.describe(fault))?.into_iter();
        for (&span, rows) in spans.iter().zip(&mut found) {
            self.spans.insert(span.clone(), rows.keys().cloned().collect());
            self.rows.extend(rows.into_iter().map(|(key, row)| (key, Some(row))));
        }
        for (&key, mut rows) in keys.iter().zip(found) {
            self.rows.insert(key.clone(), rows.remove(key));
        }
        Ok(())
    }

    fn row(&self, key: &str) -> Option<&Row> {
        self.rows.get(key)?.as_ref()
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.row(key).map(|row| row.value.as_str())
    }

    fn keys_in(&self, span: &Span) -> &[String] {
        self.spans.get(span).map_or(&[], Vec::as_slice)
    }

    fn reads(&self) -> Reads {
        let (mut reads, mut scanned) = (Reads::default(), HashSet::new());
        let mut note = |low: &str, high: String, keys: &[String]| {
            let versions: Vec<_> = keys.iter().filter_map(|key| Some(self.row(key)?.version.as_str())).collect();
            reads.lows.push(low.to_owned());
            reads.highs.push(high);
            reads.versions.push(versions.join(" "));
        };
        for (_, span) in &self.run.scans {
            let keys = self.keys_in(span);
            let last = keys.last().filter(|_| keys.len() == span.limit);
            note(&span.low, last.map_or(span.high.clone(), |last| successor(last)), keys);
            scanned.extend(keys);
        }
        let gets: Vec<_> = self.run.gets.iter().filter(|key| !scanned.contains(key)).cloned().collect();
        gets.iter().for_each(|key| note(key, successor(key), std::slice::from_ref(key)));
        Reads { gets, scans: self.run.scans.iter().map(|(prefix, _)| prefix.clone()).collect(), ..reads }
    }
}

impl Transaction for Session {
    fn get(&mut self, key: &str) -> Result<Option<String>, LedgerError> {
        if let Some(value) = self.run.writes.get(key) {
            return Ok(value.clone());
        }
        let key = without_nul(key);
        self.run.gets.insert(key.clone());
        if !self.rows.contains_key(&key) {
            if let Some(guesses) = &mut self.guesses {
                return Ok(guesses.rows.entry(key).or_insert_with_key(|key| self.pool.recent.get(key)).clone());
            }
            self.fetch(&[&key], &[])?;
        }
        Ok(self.value(&key).map(str::to_owned))
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let prefix = without_nul(prefix);
        let low = after.map(without_nul).filter(|after| *after >= prefix).map_or(prefix.clone(), |key| successor(&key));
        let high = format!("{prefix}\x7f");
        if limit == 0 || low >= high {
            return Ok(Vec::new());
        }
        let range = low.clone()..high.clone();
        let deleted = self.run.writes.range(range.clone()).filter(|(_, value)| value.is_none()).count();
        let span = Span { low, high, limit: limit as usize + deleted };
        if !self.spans.contains_key(&span) {
            match &mut self.guesses {
                Some(guesses) => drop(guesses.spans.insert(span.clone())),
                None => self.fetch(&[], &[&span])?,
            }
        }
        let mut rows: BTreeMap<_, _> = self.keys_in(&span).iter().map(|key| (key, self.value(key))).collect();
        rows.extend(self.run.writes.range(range).map(|(key, value)| (key, value.as_deref())));
        let rows = rows.into_iter().filter_map(|(key, value)| Some((key.clone(), value?.to_owned())));
        let rows = rows.take(limit as usize).collect();
        self.run.scans.push((prefix, span));
        Ok(rows)
    }

    fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), LedgerError> {
        self.run.writes.insert(key.to_owned(), value.map(str::to_owned));
        Ok(())
    }

    fn log(&mut self, event: &str) -> Result<(), LedgerError> {
        self.run.events.push(event.to_owned());
        Ok(())
    }

    fn start_guessing(&mut self) {
        self.guesses.get_or_insert_default();
    }

    fn check_guesses(&mut self) -> Result<bool, LedgerError> {
        let Guesses { rows, spans } = self.guesses.take().unwrap_or_default();
        if rows.is_empty() && spans.is_empty() {
            return Ok(true);
        }
        self.fetch(&Vec::from_iter(rows.keys()), &Vec::from_iter(&spans))?;
        rows.keys().for_each(|key| self.pool.recent.set(key, self.value(key)));
        let were_right = rows.iter().all(|(key, guess)| self.value(key) == guess.as_deref())
            && spans.iter().all(|span| self.keys_in(span).is_empty());
        if !were_right {
            self.run = Run::default();
        }
        Ok(were_right)
    }

    fn commit(mut self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
        if !self.check_guesses()? {
            return Err(self.pool.describe(Fault::Conflict));
        }
        // Commits take effect in a serial order, and a snapshot is a prefix of it: a reader has nothing to check.
        let only_read = self.run.writes.is_empty() && self.run.events.is_empty();
        if only_read && !flush {
            return Ok(());
        }
        let reads = if only_read { Reads::default() } else { self.reads() };
        let Self { pool, snapshot, run, .. } = &mut *self;
        snapshot.commit(&reads, &run.writes, &run.events, flush).map_err(|fault| pool.describe(fault))?;
        run.writes.iter().for_each(|(key, value)| pool.recent.set(key, value.as_deref()));
        Ok(())
    }
}
