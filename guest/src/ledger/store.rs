//! Reads rows and keeps a hook's changes to them, each under the version of its format.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::json;
use crate::ledger::row_kind::RowKind;

/// Starts every value. A row with another version was stored by a later release, and stops the hook that meets it.
const FORMAT: &str = "1:";

/// Each further page of a scan is eight times as long, up to the second number.
const SCAN_PAGES: (u32, u32) = (256, 16_384);

const MAX_KNOWN: usize = 16;

/// The `ledger` interface of wit/guard.wit.
pub trait Ledger {
    fn get(&mut self, key: &str) -> Option<String>;
    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Vec<(String, String)>;
    fn put(&mut self, key: &str, value: Option<&str>);
    fn log(&mut self, event: &str);
    fn require_flush(&mut self);
}

#[derive(Debug)]
pub enum Fault {
    Missing(String),
    Damaged(String),
    Newer(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Fault::Missing(key) => write!(out, "the ledger has lost row `{key}`"),
            Fault::Damaged(key) => write!(out, "ledger row `{key}` is damaged"),
            Fault::Newer(key) => write!(out, "ledger row `{key}` was stored by a newer onceguard; upgrade this one"),
        }
    }
}

/// Keeps a hook's changes back until it has succeeded, and gives the ledger each row once.
pub struct Store<'a> {
    ledger: &'a mut dyn Ledger,
    changes: BTreeMap<String, Option<String>>,
    /// What the ledger gave for the rows that a hook reads twice: missing ones, a tool's contracts and a task. This saves
    /// the second trip to the host.
    known: Vec<(String, Option<String>)>,
    events: Vec<String>,
    flush: bool,
}

impl<'a> Store<'a> {
    pub fn new(ledger: &'a mut dyn Ledger) -> Self {
        Store { ledger, changes: BTreeMap::new(), known: Vec::new(), events: Vec::new(), flush: false }
    }

    pub(super) fn text(&mut self, kind: RowKind, name: &str) -> Result<Option<String>, Fault> {
        let key = kind.key(name);
        let known = || self.known.iter().find(|(known, _)| *known == key).map(|(_, row)| row);
        let row = self.changes.get(&key).or_else(known).cloned().unwrap_or_else(|| {
            let row = self.ledger.get(&key);
            let is_read_again = row.is_none() || matches!(kind, RowKind::ContractsOfTool | RowKind::Task);
            self.known.extend((is_read_again && self.known.len() < MAX_KNOWN).then(|| (key.clone(), row.clone())));
            row
        });
        row.map(|row| payload(&key, row)).transpose()
    }

    pub(super) fn required_text(&mut self, kind: RowKind, name: &str) -> Result<String, Fault> {
        self.text(kind, name)?.ok_or_else(|| Fault::Missing(kind.key(name)))
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, kind: RowKind, name: &str) -> Result<Option<T>, Fault> {
        self.text(kind, name)?.map(|text| decode(kind, name, &text)).transpose()
    }

    pub(super) fn require<T: DeserializeOwned>(&mut self, kind: RowKind, name: &str) -> Result<T, Fault> {
        decode(kind, name, &self.required_text(kind, name)?)
    }

    /// Scans the ledger as it was when the hook began. Unlike `get`, it does not see the hook's own changes.
    pub(super) fn page<T: DeserializeOwned>(
        &mut self,
        kind: RowKind,
        prefix: &str,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<(String, T)>, Fault> {
        let after = after.map(|name| kind.key(name));
        let rows = self.ledger.scan(&kind.key(prefix), after.as_deref(), limit);
        let named = |(key, row): (String, String)| {
            let name = key.get(2..).unwrap_or_default().to_owned();
            let value = decode(kind, &name, &payload(&key, row)?)?;
            Ok((name, value))
        };
        rows.into_iter().map(named).collect()
    }

    pub(super) fn all<T: DeserializeOwned>(&mut self, kind: RowKind, prefix: &str) -> Result<Vec<(String, T)>, Fault> {
        let (mut rows, mut limit) = (Vec::<(String, T)>::new(), SCAN_PAGES.0);
        loop {
            let page = self.page(kind, prefix, rows.last().map(|(name, _)| name.as_str()), limit)?;
            let is_last = page.len() < limit as usize;
            limit = (limit * 8).min(SCAN_PAGES.1);
            rows.extend(page);
            if is_last {
                return Ok(rows);
            }
        }
    }

    pub(super) fn put_text(&mut self, kind: RowKind, name: &str, text: &str) {
        *self.changed(kind, name) = Some([FORMAT, text].concat());
    }

    pub(super) fn put<T: Serialize>(&mut self, kind: RowKind, name: &str, value: &T) {
        self.put_and_show(kind, name, value);
    }

    /// Gives the text that a read of the row will give.
    pub(super) fn put_and_show<T: Serialize>(&mut self, kind: RowKind, name: &str, value: &T) -> &str {
        let row = [FORMAT, &json::text(value)].concat();
        self.changed(kind, name).insert(row).get(FORMAT.len()..).unwrap_or_default()
    }

    fn changed(&mut self, kind: RowKind, name: &str) -> &mut Option<String> {
        self.changes.entry(kind.key(name)).or_default()
    }

    pub(super) fn delete(&mut self, kind: RowKind, name: &str) {
        *self.changed(kind, name) = None;
    }

    pub(super) fn discard(&mut self) {
        self.changes.clear();
    }

    pub fn is_untouched(&self) -> bool {
        self.changes.is_empty() && self.events.is_empty()
    }

    pub(super) fn log(&mut self, event: String) {
        self.events.push(event);
    }

    pub(super) fn require_flush(&mut self) {
        self.flush = true;
    }

    pub fn commit(self) {
        for (key, value) in &self.changes {
            self.ledger.put(key, value.as_deref());
        }
        for event in &self.events {
            self.ledger.log(event);
        }
        if self.flush {
            self.ledger.require_flush();
        }
    }
}

pub fn damaged(kind: RowKind, name: &str) -> Fault {
    Fault::Damaged(kind.key(name))
}

fn payload(key: &str, mut row: String) -> Result<String, Fault> {
    if row.starts_with(FORMAT) {
        row.drain(..FORMAT.len());
        return Ok(row);
    }
    match row.split_once(':').map(|(version, _)| version.parse::<u32>()) {
        Some(Ok(2..)) => Err(Fault::Newer(key.to_owned())),
        _ => Err(Fault::Damaged(key.to_owned())),
    }
}

pub fn decode<T: DeserializeOwned>(kind: RowKind, name: &str, text: &str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|_| damaged(kind, name))
}
