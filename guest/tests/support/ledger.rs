//! A ledger that can lose the commits that nobody asked it to flush.

use std::collections::BTreeMap;

use onceguard_guest::Ledger;

type Undo = Vec<(String, Option<String>)>;

#[derive(Default)]
pub struct FragileLedger {
    rows: BTreeMap<String, String>,
    unflushed: Vec<Undo>,
    current: Undo,
    flush: bool,
    /// The audit lines of the last transaction.
    pub events: Vec<String>,
}

impl FragileLedger {
    pub fn transact<T>(&mut self, hook: impl FnOnce(&mut dyn Ledger) -> T) -> T {
        self.events.clear();
        let result = hook(self);
        self.unflushed.push(std::mem::take(&mut self.current));
        if std::mem::take(&mut self.flush) {
            self.unflushed.clear();
        }
        result
    }

    pub fn unflushed(&self) -> usize {
        self.unflushed.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.rows.keys()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.rows.values().any(|row| row.contains(text))
    }

    /// A write-ahead log loses its end, and keeps its order.
    pub fn lose_last(&mut self, commits: usize) {
        let lost = self.unflushed.split_off(self.unflushed.len() - commits);
        for (key, value) in lost.into_iter().flatten().rev() {
            self.set(key, value);
        }
        self.unflushed.clear();
    }

    fn set(&mut self, key: String, value: Option<String>) -> Option<String> {
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        }
    }
}

impl Ledger for FragileLedger {
    fn get(&mut self, key: &str) -> Option<String> {
        self.rows.get(key).cloned()
    }

    fn scan(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Vec<(String, String)> {
        let rows = self.rows.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        let rows = rows.filter(|(key, _)| after.is_none_or(|after| key.as_str() > after));
        rows.take(limit as usize).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn put(&mut self, key: &str, value: Option<&str>) {
        assert!(key.bytes().all(|byte| byte.is_ascii_graphic()), "the key {key:?} is not printable ASCII");
        let old = self.set(key.to_owned(), value.map(str::to_owned));
        self.current.push((key.to_owned(), old));
    }

    fn log(&mut self, event: &str) {
        self.events.push(event.to_owned());
    }

    fn require_flush(&mut self) {
        self.flush = true;
    }
}
