//! Counts the ledger's open writes when a scrape asks. One survey runs at a time, however many ask.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use onceguard::{Guard, Listing, Page, Write};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{STATES, among};
use crate::Proxy;

/// A page is one transaction, which on SQLite keeps every writer waiting.
const PAGE_WRITES: u32 = 32;
/// So that a survey has the ledger for at most a quarter of the time.
const REST_PER_PAGE_TIME: u32 = 3;
/// A page that took longer spent the time waiting for others.
const LONGEST_REST: Duration = Duration::from_millis(100);
/// More than a hook waits for a locked ledger, and half of what Prometheus waits for a scrape.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Findings {
    pub is_up: bool,
    /// The latest whole count, unless the ledger has failed since.
    pub census: Option<Census>,
}

#[derive(Clone)]
pub(super) struct Census {
    pub began_at: u64,
    pub open: BTreeMap<&'static str, i64>,
    pub oldest_unknown_at: Option<u64>,
}

#[derive(Default)]
struct Progress {
    pages: u64,
    surveys: u64,
    latest: Option<Census>,
}

#[derive(Default)]
pub(super) struct Surveyor {
    wanted: Notify,
    progress: watch::Sender<Progress>,
}

impl Surveyor {
    /// Waits a bounded time for a survey to end. One that takes longer goes on, and a later scrape gets its count.
    pub async fn findings(&self) -> Findings {
        let mut progress = self.progress.subscribe();
        let (pages, surveys) = {
            let before = progress.borrow();
            (before.pages, before.surveys)
        };
        self.wanted.notify_one();
        let ended = timeout(PATIENCE, progress.wait_for(|now| now.surveys > surveys)).await.is_ok();
        let now = progress.borrow();
        let is_up = if ended { now.latest.is_some() } else { now.pages > pages };
        Findings { is_up, census: now.latest.clone().filter(|_| is_up) }
    }

    pub async fn run(&self, proxy: &Weak<Proxy>) {
        let mut complaint = None;
        loop {
            self.wanted.notified().await;
            let census = self.survey(proxy).await;
            // A trouble that lasts is logged once.
            if let Some(reason) = census.as_ref().err().filter(|reason| complaint.as_ref() != Some(*reason)) {
                crate::log(format_args!("cannot count the open writes: {reason}"));
            }
            complaint = census.as_ref().err().cloned();
            self.progress.send_modify(|now| (now.surveys, now.latest) = (now.surveys + 1, census.ok()));
        }
    }

    async fn survey(&self, proxy: &Weak<Proxy>) -> Result<Census, String> {
        let (guard, _) = proxy.upgrade().ok_or("the proxy is ending")?.guard();
        let mut census = Census { began_at: guard.now(), open: BTreeMap::new(), oldest_unknown_at: None };
        let mut after = None;
        loop {
            let began = Instant::now();
            let page = open_writes(guard.clone(), after).await?;
            page.writes.iter().filter(|write| write.open).for_each(|write| census.add(write));
            self.progress.send_modify(|now| now.pages += 1);
            sleep((began.elapsed() * REST_PER_PAGE_TIME).min(LONGEST_REST)).await;
            after = page.next;
            if after.is_none() {
                return Ok(census);
            }
        }
    }
}

async fn open_writes(guard: Guard, after: Option<String>) -> Result<Page, String> {
    let listing = Listing::default().only_open(true).limit(PAGE_WRITES).after(after);
    let page = tokio::task::spawn_blocking(move || guard.page(&listing)).await;
    page.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

impl Census {
    /// The guard shows a write in flight as unknown once its caller is overdue, so this covers a sender that was killed.
    fn add(&mut self, write: &Write) {
        *self.open.entry(among(STATES, &write.state)).or_default() += 1;
        if write.state == "unknown" {
            self.oldest_unknown_at = Some(self.oldest_unknown_at.unwrap_or(u64::MAX).min(write.created_at));
        }
    }
}
