//! How a call wakes the loops that would read its write, so that an idle loop can sleep long.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;

use super::Sweep;
use crate::{Answer, Guard, lock};

/// A cancelled write's own result often comes within this time, and saves the read.
const AFTER_CANCELLATION_MS: u64 = 3000;
/// A listener has a loop for each of thousands of callers. Together the idle ones scan no more often than this.
const TURN_MS: u64 = 50;
const NEVER: u64 = u64::MAX;

/// All guards of one builder share these, so a call that ends after a reload still wakes the new guard's loops.
#[derive(Default)]
pub(crate) struct Alarms {
    all: Mutex<Vec<Weak<Alarm>>>,
    next_turn: Mutex<u64>,
}

pub(super) struct Alarm {
    sweep: Sweep,
    /// The earliest instant that a call has asked for. The round at that instant learns of any later ones.
    at: watch::Sender<u64>,
}

impl Alarms {
    pub(super) fn add(&self, sweep: &Sweep) -> Arc<Alarm> {
        let alarm = Arc::new(Alarm { sweep: sweep.clone(), at: watch::Sender::new(NEVER) });
        let all = &mut *lock(&self.all);
        all.retain(|alarm| alarm.strong_count() > 0);
        all.push(Arc::downgrade(&alarm));
        alarm
    }

    /// Gives the instant at which an idle loop may scan.
    pub(super) fn take_turn(&self, now: u64) -> u64 {
        let next_turn = &mut *lock(&self.next_turn);
        let turn = now.max(*next_turn);
        *next_turn = turn.saturating_add(TURN_MS);
        turn
    }
}

impl Alarm {
    /// Tells whether it was a call that ended the sleep.
    pub(super) async fn sleep_until(&self, guard: &Guard, until: u64) -> bool {
        let mut asked = self.at.subscribe();
        loop {
            let at = *asked.borrow_and_update();
            let pause = Duration::from_millis(at.min(until).saturating_sub(guard.now()));
            tokio::select! {
                biased;
                _ = asked.changed() => {}
                () = guard.runtime().sleep(pause) => return at <= until && self.at.send_replace(NEVER) != NEVER,
            }
        }
    }
}

/// Sets the alarms for a write's call when it is dropped: as the answer says, or soon if there was none.
pub(crate) struct Reminder<'a> {
    guard: &'a Guard,
    server: &'a str,
    scope: &'a str,
    context: &'a str,
    is_answered: bool,
}

impl<'a> Reminder<'a> {
    pub(crate) fn new(guard: &'a Guard, server: &'a str, scope: &'a str, context: &'a str) -> Self {
        Self { guard, server, scope, context, is_answered: false }
    }

    pub(crate) fn answered(mut self, answer: &Answer) {
        #[derive(Deserialize)]
        struct Details {
            sweep_at: u64,
        }
        self.is_answered = answer.failure.is_none();
        if let Ok(Details { sweep_at }) = serde_json::from_str(&answer.details) {
            self.set(sweep_at);
        }
    }

    fn set(&self, at: u64) {
        #[derive(Deserialize)]
        struct Context {
            tenant: String,
        }
        let tenant = serde_json::from_str(self.context).map(|Context { tenant }| tenant).unwrap_or_default();
        for alarm in lock(&self.guard.alarms().all).iter().filter_map(Weak::upgrade) {
            let Sweep { server, scope, .. } = &alarm.sweep;
            let is_in_scope = scope.as_ref().is_none_or(|scope| scope == self.scope);
            if server == self.server && alarm.sweep.tenant == tenant && is_in_scope {
                alarm.at.send_modify(|earliest| *earliest = at.min(*earliest));
            }
        }
    }
}

impl Drop for Reminder<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.set(self.guard.now().saturating_add(AFTER_CANCELLATION_MS));
        }
    }
}
