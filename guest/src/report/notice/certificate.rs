//! What an agent must own up to before it ends its run.

use super::{at_most, command, notice, quoted, standing};
use crate::ledger::tx::Tx;
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

/// Gives nothing if no write is in trouble. The notice names no time or age, so its text changes only when the facts
/// do, and a host can tell that it has shown it before.
pub fn at_end<'w>(tx: &Tx, writes: impl Iterator<Item = &'w LoadedWrite>) -> Option<String> {
    let describe = |write: &Write| Some(format!("write {} ({}) {}", write.id, quoted(&write.tool), trouble(write)?));
    let (writes, facts): (Vec<_>, Vec<_>) =
        writes.filter_map(|LoadedWrite { write, .. }| Some((write, describe(write)?))).unzip();
    // `list --open` would not show a settled write with a duplicate, so the person is pointed at that write itself.
    let closed = writes.iter().find(|write| write.state().is_settled() && !write.is_owed());
    let look = closed.map_or("list --open".to_owned(), |write| format!("show {}", write.id));
    let next = format!("say in your answer that this work is not complete: {}.", at_most(facts).join("; "));
    (!writes.is_empty()).then(|| notice(&next, [&format!("A person can look with {}.", command(tx, &look))]))
}

fn trouble(write: &Write) -> Option<String> {
    let trouble = match write.state() {
        State::InFlight | State::Unknown | State::Partial => return Some(standing(write)),
        _ if write.is_owed() => "did not happen, and has not been made since",
        _ if write.anomalies.acknowledged => return None,
        _ if write.may_be_doubled() => "may have been applied twice",
        _ if write.anomalies.duplicates > 0 => "was applied more than once",
        _ if write.anomalies.contradicted => "was reported as applied, but a read-back does not show it",
        _ => return None,
    };
    Some(trouble.to_owned())
}
