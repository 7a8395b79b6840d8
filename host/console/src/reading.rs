//! Reading much of a ledger without holding up its writers.

use std::time::{Duration, Instant};

use onceguard::{Ledger, LedgerError, LogEntry};

/// How long to rest when there was nothing to read.
pub const POLL: Duration = Duration::from_millis(250);
pub const LOG_PAGE: u32 = 500;

/// A page that took longer spent the time waiting for others.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// How long to rest after work that began then, so that writers have the ledger for three quarters of the time.
pub fn rest_after(began: Instant) -> Duration {
    (began.elapsed() * 3).min(LONGEST_REST)
}

/// The `seq` after which the log has nothing but entries that are not `is_early`, found by halving.
pub fn log_position(ledger: &dyn Ledger, is_early: impl Fn(&LogEntry) -> bool) -> Result<u64, LedgerError> {
    let early_one_after = |seq| Ok(ledger.read_log(seq, 1)?.first().filter(|it| is_early(it)).map(|it| it.seq));
    let (mut low, mut stride) = (0, 1);
    while let Some(seq) = early_one_after(low + stride - 1)? {
        (low, stride) = (seq, stride * 2);
    }
    let mut high = low + stride - 1;
    while low < high {
        let middle = low.midpoint(high);
        match early_one_after(middle)? {
            Some(seq) => low = seq,
            None => high = middle,
        }
    }
    Ok(low)
}

#[cfg(test)]
mod tests {
    use onceguard::MemoryLedger;

    use super::*;

    #[test]
    fn every_position_is_found_in_a_whole_log_and_in_a_pruned_one() {
        for (length, pruned) in [(0, 0), (1, 0), (37, 0), (64, 0), (70, 33)] {
            let ledger = MemoryLedger::new();
            let mut transaction = ledger.begin().unwrap();
            (0..length).for_each(|_| transaction.log("{}").unwrap());
            transaction.commit(false).unwrap();
            ledger.trim_log(pruned).unwrap();
            for last_early in 0..=length + 1 {
                let expected = if last_early <= pruned { 0 } else { last_early.min(length) };
                assert_eq!(log_position(&ledger, |it| it.seq <= last_early).unwrap(), expected, "of {length}");
            }
        }
    }
}
