//! A lock that can be waited for with a deadline, and held by a transaction that borrows nothing.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// How long a hook waits for its turn at a ledger before the write is refused.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(4);

pub(super) struct Turns<T> {
    slot: Mutex<Slot<T>>,
    returned: Condvar,
}

struct Slot<T> {
    value: Option<T>,
    /// Waking nobody still costs a system call.
    waiting: usize,
}

impl<T> Turns<T> {
    pub(super) fn new(value: T) -> Arc<Self> {
        Arc::new(Self { slot: Mutex::new(Slot { value: Some(value), waiting: 0 }), returned: Condvar::new() })
    }

    /// The value is the caller's until it is given back.
    pub(super) fn take(&self, deadline: Instant) -> Option<T> {
        let mut slot = lock(&self.slot);
        slot.waiting += 1;
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.returned.wait_timeout_while(slot, patience, |slot| slot.value.is_none());
        let mut slot = waited.unwrap_or_else(PoisonError::into_inner).0;
        slot.waiting -= 1;
        slot.value.take()
    }

    pub(super) fn give_back(&self, value: T) {
        let mut slot = lock(&self.slot);
        slot.value = Some(value);
        if slot.waiting > 0 {
            drop(slot);
            self.returned.notify_one();
        }
    }
}
