//! The pages, API and notifications behind `onceguard console`. It is not an API: only that command uses it.
//!
//! The guard judges each write, and words what a decision causes. This crate shows that to people, and hands their
//! decisions back. Each part uses only those below it:
//!
//! - `http` answers requests. The pages in `pages/` are clients of its API like any other.
//! - `notify` tells people what has entered the inbox.
//! - `inbox` and `overview` keep in memory what would take too long to ask the ledger for on each view.
//! - `access` says who is asking, and `reading` how to read much of a ledger without holding up its writers.

mod access;
mod http;
mod inbox;
mod notify;
mod overview;
mod reading;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use onceguard::Guard;
use tokio::net::TcpListener;

pub use access::{Access, Role, User, new_token};
pub use notify::{Format, Notify, Receiver, Secret};
pub use reqwest::Url;

use crate::inbox::{Follower, Inbox};
use crate::notify::{Deliveries, Notifier};
use crate::overview::{Counter, Overview};

pub struct Options {
    pub access: Access,
    /// Where people reach the console. Links start with it, and its host and origin are allowed.
    pub url: Url,
    pub notify: Option<Notify>,
}

struct Console {
    guard: Guard,
    access: Access,
    url: Url,
    inbox: Inbox,
    overview: Overview,
    deliveries: Option<Deliveries>,
    has_stopped: AtomicBool,
}

/// Serves until `stop` completes.
pub async fn serve(guard: Guard, socket: TcpListener, options: Options, stop: impl Future) -> io::Result<()> {
    let Options { access, url, notify } = options;
    let (inbox, overview, has_stopped) = Default::default();
    let deliveries = notify.as_ref().map(|_| Deliveries::default());
    let console = Arc::new(Console { guard, access, url, inbox, overview, deliveries, has_stopped });

    let mut follower = Follower::default();
    keep_doing(&console, "read the ledger", move |it| follower.step(&it.guard, &it.inbox))?;
    let mut counter = Counter::default();
    keep_doing(&console, "read the audit log", move |it| {
        // Somebody may be waiting for the inbox, so that is read first.
        if it.inbox.health().is_whole { counter.step(&it.guard, &it.overview) } else { Ok(reading::POLL) }
    })?;
    if let Some(notify) = notify {
        let mut notifier = Notifier::new(notify, console.url.clone());
        keep_doing(&console, "keep track of notifications", move |it| match &it.deliveries {
            Some(deliveries) => notifier.step(&it.guard, &it.inbox, deliveries),
            None => Ok(reading::POLL),
        })?;
    }
    tokio::select! { () = http::serve(&console, socket) => {}, _ = stop => {} }
    console.has_stopped.store(true, Ordering::Relaxed);
    Ok(())
}

/// Repeats `step` on a thread of its own. Each step says how long to rest before the next.
fn keep_doing(
    console: &Arc<Console>,
    what: &'static str,
    mut step: impl FnMut(&Console) -> Result<Duration, onceguard::Error> + Send + 'static,
) -> io::Result<()> {
    let console = console.clone();
    let work = move || {
        let mut complaint = None;
        while !console.has_stopped.load(Ordering::Relaxed) {
            let stepped = step(&console).map_err(|error| error.to_string());
            // A trouble that lasts is logged once.
            if let Some(reason) = stepped.as_ref().err().filter(|reason| complaint.as_ref() != Some(*reason)) {
                tracing::warn!("cannot {what}: {reason}");
            }
            complaint = stepped.as_ref().err().cloned();
            std::thread::sleep(stepped.unwrap_or(Duration::from_secs(1)));
        }
    };
    std::thread::Builder::new().spawn(work).map(drop)
}

/// No lock in this crate guards state that a panic could leave half changed, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn digest(text: &str) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref())
}
