//! How a write is put to a person.

use std::fmt;

use anyhow::Result;
use onceguard::{Evidence, Write};
use serde::{Deserialize, Serialize};

use crate::terminal::{Out, count, harmless};

const MAX_CELL_CHARACTERS: usize = 60;

/// Milliseconds since the Unix epoch. It is shown in UTC, since a ledger's hosts may be anywhere.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Instant(i64);

impl From<u64> for Instant {
    fn from(ms: u64) -> Self {
        Self(ms.try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => time.strftime("%Y-%m-%d %H:%M:%SZ").fmt(formatter),
            Err(_) => self.0.fmt(formatter),
        }
    }
}

/// The state, and whatever makes it less good than it sounds.
pub fn standing(write: &Write) -> String {
    let duplicates = (write.duplicates > 0).then(|| count(write.duplicates, "duplicate"));
    let contradicted = write.contradicted.then(|| "contradicted".to_owned());
    let unverified = write.verify_at.map(|_| "unverified".to_owned());
    let (owed, presumed) = (write.owed.then(|| "owed".to_owned()), write.presumed.then(|| "presumed".to_owned()));
    [Some(write.state.clone()), owed, presumed, duplicates, contradicted, unverified]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn in_words(evidence: &Evidence) -> String {
    let kind = match evidence.kind.as_str() {
        "answer" => "the tool's answer",
        "never-sent" => "it was never sent",
        "read-back" => "a read-back",
        "person" => "a person's word",
        "agent" => "the agent's word",
        other => other,
    };
    let note = evidence.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    format!("{kind}{}, {}{note}", by_whom(evidence.by.as_deref()), Instant::from(evidence.at))
}

pub fn by_whom(name: Option<&str>) -> String {
    name.map(|name| format!(" ({name})")).unwrap_or_default()
}

pub fn shorten(text: &str) -> String {
    let mut characters = text.chars();
    let start: String = characters.by_ref().take(MAX_CELL_CHARACTERS).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

/// Prints rows in columns as wide as their widest cell.
pub fn print_table<const COLUMNS: usize>(out: &mut Out, margin: &str, rows: Vec<[String; COLUMNS]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| harmless(&cell))).collect();
    let mut widths = [0; COLUMNS];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    for row in &rows {
        // Padded by hand, because a formatter panics on a width above 65,535.
        let padded = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
        let mut cells = row.iter().zip(widths);
        let last = cells.next_back().map(|(cell, _)| cell.clone());
        out.line(format!("{margin}{}", cells.map(padded).chain(last).collect::<Vec<_>>().join("  ")))?;
    }
    Ok(())
}
