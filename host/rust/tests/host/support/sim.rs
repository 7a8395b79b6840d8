//! A single-threaded executor on a virtual clock, which also shows that the driver needs no tokio.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use onceguard::{BoxFuture, Runtime};

pub struct Sim {
    now: Arc<AtomicU64>,
    next_wake: Arc<AtomicU64>,
    tasks: Mutex<Vec<BoxFuture>>,
    tickets: AtomicU64,
    stepped_ms: AtomicU64,
}

impl Sim {
    pub fn new() -> Arc<Self> {
        let (now, next_wake) = (Arc::new(1_800_000_000_000.into()), Arc::new(u64::MAX.into()));
        Arc::new(Self { now, next_wake, tasks: Mutex::default(), tickets: 0.into(), stepped_ms: 0.into() })
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
        loop {
            let polled = future.as_mut().poll(&mut context);
            let mut tasks = std::mem::take(&mut *self.tasks.lock().unwrap());
            tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());
            self.tasks.lock().unwrap().extend(tasks);
            let next_wake = self.next_wake.swap(u64::MAX, SeqCst);
            if let Poll::Ready(value) = polled {
                return value;
            }
            assert_ne!(next_wake, u64::MAX, "everything is waiting, and not for the clock");
            self.now.fetch_max(next_wake, SeqCst);
        }
    }

    /// Drops the future if it takes longer, as a cancellation does.
    pub fn run_for<T>(&self, seconds: u64, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut timer) = (pin!(future), self.sleep(Duration::from_secs(seconds)));
        self.run(poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => timer.as_mut().poll(context).map(|()| None),
        }))
    }

    pub fn pass(&self, seconds: u64) {
        self.run(self.sleep(Duration::from_secs(seconds)));
    }

    /// Moves the clock while nothing runs, as when the process is paused.
    pub fn stall(&self, seconds: u64) {
        self.now.fetch_add(seconds * 1000, SeqCst);
    }

    /// Sets the clock forward, though no time passes.
    pub fn step_clock(&self, seconds: u64) {
        self.stepped_ms.fetch_add(seconds * 1000, SeqCst);
    }
}

impl Runtime for Sim {
    fn now(&self) -> u64 {
        self.now.load(SeqCst) + self.stepped_ms.load(SeqCst)
    }

    fn elapsed(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.now.load(SeqCst)))
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        let (until, now, next_wake) =
            (self.now.load(SeqCst) + duration.as_millis() as u64, self.now.clone(), self.next_wake.clone());
        Box::pin(poll_fn(move |_| {
            if now.load(SeqCst) >= until {
                return Poll::Ready(());
            }
            next_wake.fetch_min(until, SeqCst);
            Poll::Pending
        }))
    }

    fn spawn(&self, task: BoxFuture) {
        self.tasks.lock().unwrap().push(task);
    }

    fn ticket(&self) -> String {
        format!("ticket-{}", self.tickets.fetch_add(1, SeqCst))
    }
}
