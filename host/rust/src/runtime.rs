//! Everything that the driver needs from the outside world, so that a simulation can replace it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A future that can be moved to a task of its own.
pub type BoxFuture<T = ()> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A clock and an executor. The default is [`Tokio`].
pub trait Runtime: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn now(&self) -> u64;

    /// The time that has really passed since some fixed moment, whatever the clock has been set to. With this the driver
    /// notices when the clock is stepped forward. By default there is none.
    fn elapsed(&self) -> Option<Duration> {
        None
    }

    /// Completes after `duration` on this clock.
    fn sleep(&self, duration: Duration) -> BoxFuture;

    /// Runs a task that outlives its call: one that learns, or listens for a late result. This may be called from `drop`.
    fn spawn(&self, task: BoxFuture);

    /// Runs a hook that may wait for the ledger, somewhere that blocking does no harm. By default, here and now.
    fn unblock(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    /// A new ticket, unique among all hosts of the ledger. By default, a version 7 UUID.
    fn ticket(&self) -> String {
        uuid::Uuid::now_v7().to_string()
    }
}

impl<R: Runtime + ?Sized> Runtime for Arc<R> {
    fn now(&self) -> u64 {
        (**self).now()
    }

    fn elapsed(&self) -> Option<Duration> {
        (**self).elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        (**self).sleep(duration)
    }

    fn spawn(&self, task: BoxFuture) {
        (**self).spawn(task);
    }

    fn unblock(&self, job: Box<dyn FnOnce() + Send>) {
        (**self).unblock(job);
    }

    fn ticket(&self) -> String {
        (**self).ticket()
    }
}

/// The system's clock, and the tokio runtime that polls the call. The blocking methods need no tokio runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tokio;

impl Runtime for Tokio {
    fn now(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
    }

    /// Unlike `Instant`, this goes on while the machine sleeps.
    #[cfg(target_os = "linux")]
    fn elapsed(&self) -> Option<Duration> {
        // SAFETY: the struct holds only numbers, and `clock_gettime` fills it in.
        let mut time: libc::timespec = unsafe { std::mem::zeroed() };
        let was_read = unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) } == 0;
        was_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    #[cfg(not(target_os = "linux"))]
    fn elapsed(&self) -> Option<Duration> {
        static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
        Some(START.elapsed())
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: BoxFuture) {
        // With no runtime left the result is never heard, and the write stays unknown.
        if let Ok(handle) = tokio::runtime::Handle::try_current() {
            handle.spawn(task);
        }
    }

    fn unblock(&self, job: Box<dyn FnOnce() + Send>) {
        match tokio::runtime::Handle::try_current() {
            Ok(handle) => drop(handle.spawn_blocking(job)),
            Err(_) => job(),
        }
    }
}
