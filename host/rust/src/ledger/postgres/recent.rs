//! The rows that this process last read or stored. They are only ever guesses, by which a hook finds out which rows it
//! needs before it fetches them.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::lock;

/// Room for the rows of several hundred writes that are in flight.
const MAX_GENERATION_BYTES: usize = 2 << 20;
/// What a row takes beside its text.
const ROW_BYTES: usize = 100;

#[derive(Default)]
pub(super) struct Recent(Mutex<Generations>);

/// When the newer is full, the older is forgotten.
#[derive(Default)]
struct Generations {
    newer: HashMap<String, String>,
    newer_bytes: usize,
    older: HashMap<String, String>,
}

impl Recent {
    pub(super) fn get(&self, key: &str) -> Option<String> {
        let rows = lock(&self.0);
        rows.newer.get(key).or_else(|| rows.older.get(key)).cloned()
    }

    pub(super) fn set(&self, key: &str, value: Option<&str>) {
        let rows = &mut *lock(&self.0);
        rows.older.remove(key);
        rows.newer_bytes -= rows.newer.remove(key).map_or(0, |old| size(key, &old));
        let Some(value) = value.filter(|value| size(key, value) <= MAX_GENERATION_BYTES / 2) else { return };
        if rows.newer_bytes + size(key, value) > MAX_GENERATION_BYTES {
            (rows.older, rows.newer_bytes) = (std::mem::take(&mut rows.newer), 0);
        }
        rows.newer_bytes += size(key, value);
        rows.newer.insert(key.to_owned(), value.to_owned());
    }
}

fn size(key: &str, value: &str) -> usize {
    ROW_BYTES + key.len() + value.len()
}
