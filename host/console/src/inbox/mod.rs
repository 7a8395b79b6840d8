//! The writes that somebody should look at, kept in memory so that a view costs the ledger nothing.

mod follower;
mod query;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use onceguard::{Error, Guard};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

pub use self::follower::Follower;
pub use self::query::Query;
use crate::lock;

/// Those that the WIT lists. A later guard's others are shown and counted too.
pub const CONCERNS: [&str; 8] =
    ["unknown", "approval", "owed", "duplicated", "partial", "contradicted", "presumed", "unverified"];

/// The members of a write that the console itself goes by.
#[derive(Deserialize)]
pub struct Write {
    pub id: String,
    pub scope: String,
    pub server: String,
    pub tool: String,
    pub attempts: u64,
    pub duplicates: u64,
    pub created_at: u64,
    pub concern: Option<String>,
    pub needs_person_since: Option<u64>,
    pub state: String,
    updated_at: u64,
    target: Option<String>,
    key: Option<String>,
}

pub struct Entry {
    pub write: Write,
    /// The write as the guard gave it.
    json: Box<RawValue>,
    /// What a search looks through, in lower case.
    words: String,
}

fn malformed(error: serde_json::Error) -> Error {
    Error::Guest(format!("it gave a malformed write: {error}"))
}

impl Entry {
    fn new(json: Box<RawValue>) -> Result<Self, Error> {
        let write: Write = serde_json::from_str(json.get()).map_err(malformed)?;
        let Write { id, scope, server, tool, target, key, .. } = &write;
        let words = [id, scope, server, tool].into_iter().chain(target).chain(key).map(|it| it.to_lowercase() + "\n");
        Ok(Self { words: words.collect(), write, json })
    }

    pub fn concern(&self) -> &str {
        self.write.concern.as_deref().unwrap_or_default()
    }

    /// Under `read_back.after`, every healthy write is unverified for a moment.
    fn belongs(&self) -> bool {
        self.write.concern.is_some() && (self.concern() != "unverified" || self.write.needs_person_since.is_some())
    }
}

#[derive(Clone, Default)]
pub struct Health {
    /// Every write has been read at least once.
    pub is_whole: bool,
    /// Why the ledger could not be read at the last try.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Inbox {
    index: Mutex<Index>,
    health: Mutex<Health>,
    /// Held from asking the guard until its answer is in the index, so that an older answer never replaces a newer.
    asking: Mutex<()>,
}

#[derive(Default)]
struct Index {
    /// By `created_at` and id.
    oldest_first: BTreeMap<(u64, String), Arc<Entry>>,
    created_at: HashMap<String, u64>,
}

impl Index {
    fn remove(&mut self, id: &str) {
        self.created_at.remove_entry(id).map(|(id, created_at)| self.oldest_first.remove(&(created_at, id)));
    }

    fn update(&mut self, entry: &Arc<Entry>) {
        let Write { id, created_at, .. } = &entry.write;
        self.remove(id);
        if entry.belongs() {
            self.created_at.insert(id.clone(), *created_at);
            self.oldest_first.insert((*created_at, id.clone()), entry.clone());
        }
    }
}

impl Inbox {
    pub fn health(&self) -> Health {
        lock(&self.health).clone()
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        lock(&self.index).oldest_first.values().cloned().collect()
    }

    fn holds(&self, id: &str) -> bool {
        lock(&self.index).created_at.contains_key(id)
    }

    /// Reads one write again. Gives it, unless it has been pruned.
    pub fn refresh(&self, guard: &Guard, id: &str) -> Result<Option<Arc<Entry>>, Error> {
        let _asking = lock(&self.asking);
        match guard.command::<BTreeMap<String, Box<RawValue>>>(&json!({ "command": "peek", "id": id }).to_string()) {
            Ok(mut members) => {
                // So that it is the same as if it had been listed.
                members.remove("peek_at");
                let entry = Arc::new(Entry::new(to_raw_value(&members).map_err(malformed)?)?);
                lock(&self.index).update(&entry);
                Ok(Some(entry))
            }
            Err(Error::Refused { code, .. }) if code == "not-found" => {
                lock(&self.index).remove(id);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Reads one page of a `list` command. Gives its writes and its `next`.
    fn read_page(&self, guard: &Guard, command: &str) -> Result<(Vec<Arc<Entry>>, Option<String>), Error> {
        let _asking = lock(&self.asking);
        let page: onceguard::Page<Box<RawValue>> = guard.command(command)?;
        let entries = page.writes.into_iter().map(|json| Entry::new(json).map(Arc::new));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        let mut index = lock(&self.index);
        entries.iter().for_each(|entry| index.update(entry));
        Ok((entries, page.next))
    }
}
