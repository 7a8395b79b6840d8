//! Erasing a write. The guard cleans its own rows; the audit log and the ledger's bytes are the host's to clean.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Error, Guard, Ledger, LedgerError, LogEntry};

const LOG_PAGE: u32 = 1000;
/// Between two transactions, so that another process that waits for the ledger gets its turn.
const PAUSE: Duration = Duration::from_millis(3);

/// What erasing a write did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    pub id: String,
    /// How many entries of the audit log were changed. It is 0 if they were clean already.
    pub log_entries: usize,
    /// Writes that may hold the same values and were not erased with it: its undo, and a reworded retry.
    pub related: Vec<String>,
}

#[derive(Deserialize)]
struct Page {
    id: String,
    log: LogOrder,
    related: Vec<String>,
    next: Option<String>,
}

/// Which entries of the log are the write's, and the new values of their members, by dotted path.
#[derive(Deserialize)]
struct LogOrder {
    write: String,
    scope: String,
    call_id: String,
    set: BTreeMap<String, Box<RawValue>>,
}

impl Guard {
    /// Removes a settled write's arguments and result from the ledger's rows, its audit log and its bytes. The write's
    /// replay is still not sent. It blocks, and after a failure it can be run again.
    ///
    /// It ends with [`Ledger::scrub`], which holds up every writer for a time that grows with the ledger.
    pub fn erase(&self, id: &str, by: Option<&str>) -> Result<Erased, Error> {
        let erased = self.erase_without_scrub(id, by)?;
        self.ledger().scrub()?;
        Ok(erased)
    }

    /// The same, but old copies stay in the ledger's files until [`Ledger::scrub`]. It holds up no writer for long, and
    /// one scrub serves any number of writes.
    pub fn erase_without_scrub(&self, id: &str, by: Option<&str>) -> Result<Erased, Error> {
        // On a ledger that cannot do this, `show` must not come to say that the write is erased.
        self.ledger().rewrite_log(&[])?;
        let mut after = None;
        loop {
            let page: Page =
                self.command(&json!({"command": "erase", "id": id, "by": by, "after": after}).to_string())?;
            after = page.next;
            if after.is_none() {
                let log_entries = clean_log(&**self.ledger(), &page.log)?;
                return Ok(Erased { id: page.id, log_entries, related: page.related });
            }
            std::thread::sleep(PAUSE);
        }
    }
}

fn clean_log(ledger: &dyn Ledger, order: &LogOrder) -> Result<usize, LedgerError> {
    let (mut after, mut changed) = (0, 0);
    loop {
        let page = ledger.read_log(after, LOG_PAGE)?;
        let clean = |entry: &LogEntry| Some(LogEntry::new(entry.seq, order.cleaned(&entry.event)?));
        let cleaned: Vec<_> = page.iter().filter_map(clean).collect();
        if !cleaned.is_empty() {
            ledger.rewrite_log(&cleaned)?;
            changed += cleaned.len();
        }
        // While others write, a page may never come back empty.
        match page.last() {
            Some(last) if page.len() == LOG_PAGE as usize => after = last.seq,
            _ => return Ok(changed),
        }
    }
}

impl LogOrder {
    /// The entry as it should be, if that differs. The rest keeps its text, so that no number loses a digit.
    fn cleaned(&self, event: &str) -> Option<String> {
        let mut cleaned = self.covers(event).then(|| event.to_owned())?;
        for (path, value) in &self.set {
            if let Some(span) = span_of(&cleaned, path) {
                cleaned.replace_range(span, value.get());
            }
        }
        (cleaned != event).then_some(cleaned)
    }

    fn covers(&self, event: &str) -> bool {
        /// A wrapper may log members of any type.
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Names {
            write: Value,
            because_of: Value,
            against: Value,
            scope: Value,
            call_id: Value,
        }
        let Names { write, because_of, against, scope, call_id } = serde_json::from_str(event).unwrap_or_default();
        let against = against.as_array().into_iter().flatten();
        [&write, &because_of].into_iter().chain(against).any(|id| *id == self.write)
            || (write.is_null() && scope == self.scope && call_id == self.call_id)
    }
}

/// Where the value at a dotted path lies in a JSON text.
fn span_of(json: &str, path: &str) -> Option<Range<usize>> {
    let value = path.split('.').try_fold(json, |object, name| {
        Some(serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.remove(name)?.get())
    })?;
    let start = value.as_ptr().addr() - json.as_ptr().addr();
    Some(start..start + value.len())
}

#[cfg(test)]
mod tests {
    use super::LogOrder;

    #[test]
    fn only_the_named_members_of_the_write_s_entries_change() {
        let order = r#"{"write": "w", "scope": "s", "call_id": "c", "set": {"target": "-", "call.args": {}}}"#;
        let order: LogOrder = serde_json::from_str(order).unwrap();
        let entry = |names, target, args| {
            format!(r#"{{"n": 1.10, "call": {{"target": "é", "args": {args}}}, {names}, "target": "{target}"}}"#)
        };
        for (names, is_its) in [
            (r#""write": "w""#, true),
            (r#""write": "x", "because_of": "w""#, true),
            (r#""write": "x", "against": ["y", "w"]"#, true),
            (r#""write": null, "scope": "s", "call_id": "c""#, true),
            (r#""scope": "s", "call_id": "c""#, true),
            (r#""write": "x", "scope": "s", "call_id": "c""#, false),
            (r#""scope": "t", "call_id": "c", "against": 7"#, false),
        ] {
            let clean = entry(names, "-", "{}");
            assert_eq!(order.cleaned(&clean), None);
            assert_eq!(order.cleaned(&entry(names, "ann", r#"{"to": ["ann"]}"#)), is_its.then_some(clean), "{names}");
        }
        assert_eq!(order.cleaned(r#"{"write": "w", "call": null}"#), None);
    }
}
