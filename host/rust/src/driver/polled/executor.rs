//! Runs the driver on its caller's own threads, so that a call starts none and the caller does the waiting.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::{BoxFuture, Runtime, Tokio, lock};

thread_local! {
    /// Left by the timer that the future last polled on this thread is waiting for.
    static TIME_LEFT: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Gives the future's output, or how long its timer has to go if it has one.
pub(super) fn poll<T>(future: &mut BoxFuture<T>) -> Result<T, Option<Duration>> {
    TIME_LEFT.set(None);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => Err(TIME_LEFT.take()),
    }
}

/// The runtime for a [`PolledCall`](super::PolledCall): the system's clock, and no executor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Polled;

impl Runtime for Polled {
    fn now(&self) -> u64 {
        Tokio.now()
    }

    fn elapsed(&self) -> Option<Duration> {
        Tokio.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        let began = Instant::now();
        Box::pin(poll_fn(move |_| {
            let left = duration.checked_sub(began.elapsed()).filter(|left| !left.is_zero());
            TIME_LEFT.set(left);
            left.map_or(Poll::Ready(()), |_| Poll::Pending)
        }))
    }

    fn spawn(&self, task: BoxFuture) {
        Arc::new(Listener(Mutex::new(Some(task)))).wake();
    }
}

/// A task that outlives its call. It runs on the thread that brings its late result, or on a new one after a sleep.
struct Listener(Mutex<Option<BoxFuture>>);

impl Wake for Listener {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(Arc::clone(&self));
        // This thread may be in the middle of polling a call.
        let outer = TIME_LEFT.take();
        lock(&self.0).take_if(|task| task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        if let Some(left) = TIME_LEFT.replace(outer) {
            let _ = std::thread::Builder::new().name("onceguard-timer".to_owned()).spawn(move || {
                std::thread::sleep(left);
                waker.wake();
            });
        }
    }
}
