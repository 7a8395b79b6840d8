//! Lets concurrent writers share one flush.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::lock;

#[derive(Default)]
pub(super) struct SharedFlush {
    progress: Mutex<Progress>,
    ended: Condvar,
}

/// Flushes are numbered from 1, and one runs at a time.
#[derive(Default)]
struct Progress {
    begun: u64,
    ended: u64,
    succeeded: u64,
}

impl SharedFlush {
    /// Returns once a flush that began after this call has succeeded, running `flush` if no other thread will.
    /// `flush` is told whether the one before it failed.
    pub(super) fn wait(&self, flush: impl FnOnce(bool) -> io::Result<()>) -> io::Result<()> {
        let progress = lock(&self.progress);
        // One that is under way may have missed our commit.
        let needed = progress.begun + 1;
        let waited = self.ended.wait_while(progress, |now| now.succeeded < needed && now.begun > now.ended);
        let mut progress = waited.unwrap_or_else(PoisonError::into_inner);
        if progress.succeeded >= needed {
            return Ok(());
        }
        let after_failure = progress.succeeded < progress.ended;
        progress.begun += 1;
        drop(progress);

        let flushed = flush(after_failure);
        let mut progress = lock(&self.progress);
        progress.ended = progress.begun;
        if flushed.is_ok() {
            progress.succeeded = progress.ended;
        }
        drop(progress);
        self.ended.notify_all();
        flushed
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn nobody_returns_before_a_flush_that_covers_their_commit() {
        let (shared, committed, durable) = (SharedFlush::default(), AtomicU64::new(0), AtomicU64::new(0));
        let commit = || {
            let mine = committed.fetch_add(1, SeqCst) + 1;
            let flush = |_| {
                let covered = committed.load(SeqCst);
                std::thread::sleep(std::time::Duration::from_micros(200));
                durable.fetch_max(covered, SeqCst);
                Ok(())
            };
            shared.wait(flush).unwrap();
            assert!(durable.load(SeqCst) >= mine);
        };
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| (0..20).for_each(|_| commit()));
            }
        });
    }

    #[test]
    fn a_failure_is_reported_and_remembered_until_a_flush_succeeds() {
        let shared = SharedFlush::default();
        for (follows_failure, succeeds) in [(false, false), (true, false), (true, true), (false, true)] {
            let flushed = shared.wait(|after_failure| {
                assert_eq!(after_failure, follows_failure);
                if succeeds { Ok(()) } else { Err(io::Error::other("on cue")) }
            });
            assert_eq!(flushed.is_ok(), succeeds);
        }
    }
}
