//! Puts any number of lines in time order, in bounded memory.

use anyhow::{Context, Result};
use rusqlite::Connection;

use crate::exit::Problem;

/// A temporary SQLite database, which spills from memory into private files that have no name.
pub struct Chronology(Connection);

impl Chronology {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch("PRAGMA journal_mode = OFF; CREATE TABLE lines (at INTEGER, line TEXT); BEGIN")?;
        Ok(Self(connection))
    }

    pub fn add(&self, at: u64, line: &str) -> Result<()> {
        let mut insert = self.0.prepare_cached("INSERT INTO lines VALUES (?, ?)")?;
        insert.execute((i64::try_from(at).unwrap_or(i64::MAX), line)).map(drop).with_context(no_room)
    }

    /// Gives each line to `take`, oldest first, for as long as that returns true.
    pub fn read(self, mut take: impl FnMut(&str) -> Result<bool>) -> Result<()> {
        let mut query = self.0.prepare("SELECT line FROM lines ORDER BY at, rowid")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next().with_context(no_room)?
            && take(row.get_ref(0)?.as_str()?)?
        {}
        Ok(())
    }
}

fn no_room() -> Problem {
    Problem::failed("cannot sort the list", "name a folder with free space in TMPDIR, or narrow the list")
}

#[cfg(test)]
mod tests {
    use super::Chronology;

    #[test]
    fn more_lines_than_its_memory_holds_come_back_in_order() {
        let (chronology, mut random) = (Chronology::new().unwrap(), fastrand::Rng::with_seed(1));
        let mut lines: Vec<_> = (0..10_000).map(|number| (random.u64(..500), format!("{number:>900}"))).collect();
        lines.iter().for_each(|(at, line)| chronology.add(*at, line).unwrap());
        lines.sort_by_key(|(at, _)| *at);
        let mut expected = lines.iter();
        chronology.read(|line| Ok(line == expected.next().unwrap().1)).unwrap();
        assert_eq!(expected.len(), 0);
    }
}
