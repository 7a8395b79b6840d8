//! How a write is put to a person.

use std::fmt;

use anyhow::Result;
use onceguard::{Evidence, Write};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::terminal::{Out, count, harmless};

const MAX_CELL_CHARACTERS: usize = 60;
/// Longer arguments and results are for `--json`.
const MAX_VALUE_BYTES: usize = 2000;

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
        "service" => "the service's word",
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

pub fn shorten_json(json: &RawValue) -> String {
    match json.get().split_at(json.get().floor_char_boundary(MAX_VALUE_BYTES)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start}… ({} more bytes under `--json`)", rest.len()),
    }
}

/// Columns as wide as the widest cell that they were fitted to.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn fit(&mut self, row: &[String]) {
        self.0.resize(row.len(), 0);
        self.0.iter_mut().zip(row).for_each(|(width, cell)| *width = harmless(cell).chars().count().max(*width));
    }

    pub fn line(&self, row: &[String]) -> String {
        // Padded by hand, because a formatter panics on a width above 65,535.
        let padded = |(cell, width): (String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
        let mut cells = row.iter().map(|cell| harmless(cell)).zip(&self.0);
        let last = cells.next_back().map(|(cell, _)| cell);
        cells.map(padded).chain(last).collect::<Vec<_>>().join("  ")
    }
}

pub fn print_table<const COLUMNS: usize>(out: &mut Out, margin: &str, rows: Vec<[String; COLUMNS]>) -> Result<()> {
    let mut columns = Columns::default();
    rows.iter().for_each(|row| columns.fit(row));
    rows.iter().try_for_each(|row| out.line(format!("{margin}{}", columns.line(row))))
}
