//! The ledger's rows: where each kind lives, and the version that each carries.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts every value. A row with another version was stored by a later release, and stops the hook that meets it.
const FORMAT: &str = "1:";
const SCAN_PAGE: u32 = 256;
const MAX_ABSENT: usize = 16;
/// Room for most rows, so that writing one moves nothing.
const USUAL_ROW_BYTES: usize = 1024;

/// The `ledger` interface of wit/guard.wit.
pub trait Ledger {
    fn get(&mut self, key: &str) -> Option<String>;
    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Vec<(String, String)>;
    fn put(&mut self, key: &str, value: Option<&str>);
    fn log(&mut self, event: &str);
    fn require_flush(&mut self);
}

/// The first letter of a key. Every part after it is a digest or an id, so keys are short and printable.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    /// time and write id: the arguments as they came
    Args = b'a',
    /// call's id: the write that a call met, unless it began that write and that is still here
    Call = b'c',
    /// scope and read: the writes that wait for the agent to make that read
    AwaitedRead = b'e',
    /// write id: writes that a certificate names for good
    Flagged = b'f',
    /// scope: its task
    Task = b'g',
    /// hold id: a call that waits for confirmation
    Hold = b'h',
    /// identity: the recent writes that have it
    Twins = b'i',
    /// scope, write id: another scope's write that a call of this scope has met
    Borrowed = b'b',
    /// kin and arguments, write id: open writes that another tenant's call may repeat
    Kin = b'j',
    /// a caller's key: its write
    CallerKey = b'k',
    /// write id, scope: the other way round, for pruning
    Lent = b'l',
    /// content, write id: writes that one read-back could take for each other
    Likeness = b'm',
    /// scope, tool: how many writes are in each settled state
    Counts = b'n',
    /// scope, target, write id: writes that may be open
    Open = b'o',
    /// digest: a contract
    Contract = b'p',
    /// server and tool: the contracts that its writes have had
    ContractsOfTool = b'q',
    /// time and write id: the result that a replay gets
    Result = b'r',
    /// ticket: where a call stands
    Ticket = b't',
    /// write id: the write
    Write = b'w',
    /// scope, or nothing for all: the halt switch
    Halt = b'x',
}

impl Table {
    pub fn key(self, name: &str) -> String {
        let mut key = String::with_capacity(name.len() + 2);
        key.push(char::from(self as u8));
        key.push('/');
        key + name
    }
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
    /// Most rows that a hook looks for are not there, and it looks for several twice.
    absent: Vec<String>,
    events: Vec<String>,
    flush: bool,
}

impl<'a> Store<'a> {
    pub fn new(ledger: &'a mut dyn Ledger) -> Self {
        Store { ledger, changes: BTreeMap::new(), absent: Vec::new(), events: Vec::new(), flush: false }
    }

    pub fn text(&mut self, table: Table, name: &str) -> Result<Option<String>, Fault> {
        let key = table.key(name);
        let row = match self.changes.get(&key) {
            Some(changed) => changed.clone(),
            None if self.absent.contains(&key) => return Ok(None),
            None => self.ledger.get(&key),
        };
        let Some(row) = row else {
            self.absent.extend((self.absent.len() < MAX_ABSENT).then_some(key));
            return Ok(None);
        };
        payload(&key, row).map(Some)
    }

    pub fn required_text(&mut self, table: Table, name: &str) -> Result<String, Fault> {
        self.text(table, name)?.ok_or_else(|| Fault::Missing(table.key(name)))
    }

    pub fn get<T: DeserializeOwned>(&mut self, table: Table, name: &str) -> Result<Option<T>, Fault> {
        self.text(table, name)?.map(|text| decode(table, name, &text)).transpose()
    }

    pub fn require<T: DeserializeOwned>(&mut self, table: Table, name: &str) -> Result<T, Fault> {
        decode(table, name, &self.required_text(table, name)?)
    }

    /// Sees the ledger as it was when the hook began.
    pub fn page<T: DeserializeOwned>(
        &mut self,
        table: Table,
        prefix: &str,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<(String, T)>, Fault> {
        let after = after.map(|name| table.key(name));
        let rows = self.ledger.scan(&table.key(prefix), after.as_deref(), limit);
        let named = |(key, row): (String, String)| {
            let name = key.get(2..).unwrap_or_default().to_owned();
            let value = decode(table, &name, &payload(&key, row)?)?;
            Ok((name, value))
        };
        rows.into_iter().map(named).collect()
    }

    pub fn all<T: DeserializeOwned>(&mut self, table: Table, prefix: &str) -> Result<Vec<(String, T)>, Fault> {
        let mut rows: Vec<(String, T)> = Vec::new();
        loop {
            let page = self.page(table, prefix, rows.last().map(|(name, _)| name.as_str()), SCAN_PAGE)?;
            let is_last = page.len() < SCAN_PAGE as usize;
            rows.extend(page);
            if is_last {
                return Ok(rows);
            }
        }
    }

    pub fn put_text(&mut self, table: Table, name: &str, text: &str) {
        self.changes.insert(table.key(name), Some([FORMAT, text].concat()));
    }

    pub fn put<T: Serialize>(&mut self, table: Table, name: &str, value: &T) {
        let mut row = String::with_capacity(USUAL_ROW_BYTES);
        row.push_str(FORMAT);
        crate::to_json::append(&mut row, value);
        self.changes.insert(table.key(name), Some(row));
    }

    pub fn delete(&mut self, table: Table, name: &str) {
        self.changes.insert(table.key(name), None);
    }

    pub fn discard(&mut self) {
        self.changes.clear();
    }

    pub fn is_untouched(&self) -> bool {
        self.changes.is_empty() && self.events.is_empty()
    }

    pub fn log(&mut self, event: String) {
        self.events.push(event);
    }

    pub fn require_flush(&mut self) {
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

pub fn damaged(table: Table, name: &str) -> Fault {
    Fault::Damaged(table.key(name))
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

pub fn decode<T: DeserializeOwned>(table: Table, name: &str, text: &str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|_| damaged(table, name))
}
