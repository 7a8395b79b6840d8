//! The one clock of an episode. Time stands still while anything can run, then jumps to the next sleeper.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Context as _, Result};
use onceguard::{BoxFuture, Runtime};

use crate::lock;

/// 2026-01-05 09:00 UTC.
pub const START: u64 = 1_767_603_600_000;

#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<State>>);

struct State {
    now: u64,
    /// The earliest instant that anything polled in this round sleeps until.
    alarm: Option<u64>,
    tickets: u64,
    spawned: Vec<BoxFuture>,
}

impl Default for State {
    fn default() -> Self {
        Self { now: START, alarm: None, tickets: 0, spawned: Vec::new() }
    }
}

impl Clock {
    pub fn now(&self) -> u64 {
        lock(&self.0).now
    }

    pub fn sleep(&self, ms: u64) -> impl Future<Output = ()> + Send + use<> {
        self.sleep_until(self.now().saturating_add(ms))
    }

    pub fn sleep_until(&self, at: u64) -> impl Future<Output = ()> + Send + use<> {
        let clock = self.clone();
        poll_fn(move |_| {
            if at <= clock.now() {
                return Poll::Ready(());
            }
            let mut state = lock(&clock.0);
            state.alarm = Some(state.alarm.map_or(at, |alarm| alarm.min(at)));
            Poll::Pending
        })
    }

    /// Runs an episode from `START`.
    pub fn run<T>(&self, episode: impl Future<Output = T>) -> Result<T> {
        self.run_from(START, episode)
    }

    /// Every round polls everything in a fixed order, so nothing needs waking.
    pub(crate) fn run_from<T>(&self, now: u64, episode: impl Future<Output = T>) -> Result<T> {
        *lock(&self.0) = State { now, ..State::default() };
        let mut episode = pin!(episode);
        let mut context = Context::from_waker(Waker::noop());
        let mut tasks = Vec::new();
        loop {
            if let Poll::Ready(value) = episode.as_mut().poll(&mut context) {
                return Ok(value);
            }
            tasks.append(&mut lock(&self.0).spawned);
            tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());
            let mut state = lock(&self.0);
            state.now = state.alarm.take().context("the episode waits for something other than time")?;
        }
    }
}

impl Runtime for Clock {
    fn now(&self) -> u64 {
        Clock::now(self)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        Box::pin(Clock::sleep(self, duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    fn spawn(&self, task: BoxFuture) {
        lock(&self.0).spawned.push(task);
    }

    fn ticket(&self) -> String {
        let mut state = lock(&self.0);
        state.tickets += 1;
        format!("ticket-{}-{}", state.now, state.tickets)
    }
}
