//! Tells people of the writes that need them.

mod outbox;
mod receiver;
mod wording;

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use onceguard::{Error, Guard, LedgerError, LedgerErrorKind};
use prometheus_client::metrics::counter::Counter;
use reqwest::Url;

use self::outbox::{Message, News, Outbox, Store};
pub use self::receiver::{Receiver, Secret};
use crate::inbox::{Entry, Inbox};
use crate::reading::rest_after;
use crate::{digest, lock};

const POLL: Duration = Duration::from_millis(500);
/// Another console may have left a message in the outbox and died.
const CHECK_EVERY: Duration = Duration::from_secs(5);
const OCCASIONS_A_PAGE: usize = 100;
/// A burst is over once nothing has been added to it for this long.
const QUIET_MS: u64 = 2000;
/// A console that is posting a message keeps the others from it for longer than a post can take.
const CLAIM_MS: u64 = 2 * receiver::PATIENCE.as_secs() * 1000;
const LONGEST_BACK_OFF_MS: u64 = 5 * 60 * 1000;
/// A mark is kept for this long although our inbox lacks its write, since another console's inbox may be ahead.
const MARK_KEPT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Webhook,
    Slack,
}

pub struct Notify {
    pub receiver: Receiver,
    pub format: Format,
    /// How long a write must have needed a person, unless it waits for approval or is duplicated.
    pub after: Duration,
    /// The least time between two messages.
    pub every: Duration,
}

#[derive(Default)]
pub struct Deliveries {
    pub sent: Counter,
    pub failed: Counter,
    /// Why people are not being told.
    pub failure: Mutex<Option<String>>,
}

pub struct Notifier {
    notify: Notify,
    console: Url,
    store: Store,
    /// The occasions that are known to have a mark, so that the ledger is asked about each only once.
    marked: HashSet<String>,
    /// When to open the outbox next, if it was empty.
    check_at: Instant,
    tidy_at: Instant,
    tidy_after: Option<String>,
}

/// Another attempt, another duplicate or another concern of the same write is news again.
fn occasion(entry: &Entry) -> String {
    format!("{}/{}/{}/{}", entry.write.id, entry.concern(), entry.write.attempts, entry.write.duplicates)
}

impl Notifier {
    pub fn new(notify: Notify, console: Url) -> Self {
        let store = Store::new(digest(notify.receiver.url.as_str()).get(..16).unwrap_or_default());
        let now = Instant::now();
        Self { notify, console, store, marked: HashSet::new(), check_at: now, tidy_at: now, tidy_after: None }
    }

    pub fn step(&mut self, guard: &Guard, inbox: &Inbox, deliveries: &Deliveries) -> Result<Duration, Error> {
        let (began, health) = (Instant::now(), inbox.health());
        if !health.is_whole || health.failure.is_some() {
            return Ok(POLL);
        }
        let worked = self.gather(guard, inbox).and_then(|has_more| {
            self.deliver(guard, deliveries)?;
            Ok(self.tidy(guard, inbox)? || has_more)
        });
        match worked {
            Ok(has_more) => Ok(if has_more { rest_after(began) } else { POLL }),
            // Another console got there first.
            Err(error) if error.kind() == LedgerErrorKind::Conflict => Ok(POLL),
            Err(error) => {
                *lock(&deliveries.failure) = Some(error.to_string());
                Err(error.into())
            }
        }
    }

    fn news_of(&self, entry: &Entry, now: u64) -> Option<(String, News)> {
        let (write, concern) = (&entry.write, entry.concern());
        let since = write.needs_person_since?;
        let wait = if ["approval", "duplicated"].contains(&concern) { Duration::ZERO } else { self.notify.after };
        let is_due = now.checked_sub(since).is_some_and(|waited| u128::from(waited) >= wait.as_millis());
        let occasion = is_due.then(|| occasion(entry)).filter(|occasion| !self.marked.contains(occasion))?;
        let (server, tool) = (wording::shortened(&write.server), wording::shortened(&write.tool));
        Some((occasion, News { id: write.id.clone(), concern: concern.to_owned(), since, server, tool }))
    }

    /// Adds a page of what is due to the draft. Gives whether there may be more.
    fn gather(&mut self, guard: &Guard, inbox: &Inbox) -> Result<bool, LedgerError> {
        let (now, entries) = (guard.now(), inbox.entries());
        let due: Vec<_> = entries.iter().filter_map(|entry| self.news_of(entry, now)).take(OCCASIONS_A_PAGE).collect();
        let is_full = due.len() == OCCASIONS_A_PAGE;
        if !due.is_empty() {
            self.store.add(&**guard.ledger(), &due, now)?;
            self.marked.extend(due.into_iter().map(|(occasion, _)| occasion));
            self.check_at = Instant::now();
        }
        Ok(is_full)
    }

    fn deliver(&mut self, guard: &Guard, deliveries: &Deliveries) -> Result<(), LedgerError> {
        if Instant::now() < self.check_at {
            return Ok(());
        }
        let ledger = &**guard.ledger();
        let (claimed, is_empty) = self.store.change(ledger, |outbox, _| {
            Ok((self.claim(outbox, guard.now()), outbox.draft.is_none() && outbox.message.is_none()))
        })?;
        if is_empty {
            self.check_at = Instant::now() + CHECK_EVERY;
            *lock(&deliveries.failure) = None;
        }
        let Some(message) = claimed else { return Ok(()) };
        let failure = self.notify.receiver.post(&message).err().map(|error| format!("{error:#}"));
        let recorded = self.record(guard, &message, failure.is_none());
        match &failure {
            None => deliveries.sent.inc(),
            Some(reason) => {
                tracing::warn!("try {} of notification {} failed: {reason}", message.tries, message.id);
                deliveries.failed.inc()
            }
        };
        *lock(&deliveries.failure) = failure;
        recorded
    }

    fn record(&self, guard: &Guard, message: &Message, has_arrived: bool) -> Result<(), LedgerError> {
        let back_off_ms = (500 << message.tries.min(16)).min(LONGEST_BACK_OFF_MS);
        loop {
            let recorded = self.store.change(&**guard.ledger(), |outbox, _| {
                outbox.message.take_if(|stored| stored.id == message.id && has_arrived);
                if let Some(stored) = outbox.message.as_mut().filter(|stored| *stored == message) {
                    stored.held_until = guard.now() + back_off_ms;
                }
                Ok(())
            });
            // Losing this to another console's draft would have the message posted again.
            if !recorded.as_ref().is_err_and(|error| error.kind() == LedgerErrorKind::Conflict) {
                return recorded;
            }
        }
    }

    /// Makes a message of a draft that is ripe, and takes the message if it is nobody else's turn.
    fn claim(&self, outbox: &mut Outbox, now: u64) -> Option<Message> {
        let has_passed = |since: u64| u128::from(now.saturating_sub(since)) >= self.notify.every.as_millis();
        if outbox.message.is_none()
            && has_passed(outbox.last_made_at)
            && let Some(draft) = outbox.draft.take_if(|it| now >= it.added_at + QUIET_MS || has_passed(it.opened_at))
        {
            let id = format!("msg_{}", uuid::Uuid::now_v7().simple());
            let body = wording::body(&draft, self.notify.format, &self.console, now);
            (outbox.message, outbox.last_made_at) = (Some(Message { id, body, tries: 0, held_until: now }), now);
        }
        let message = outbox.message.as_mut().filter(|message| message.held_until <= now)?;
        (message.tries, message.held_until) = (message.tries.saturating_add(1), now + CLAIM_MS);
        Some(message.clone())
    }

    /// Deletes a page of the marks whose occasion is over. Gives whether there may be more.
    fn tidy(&mut self, guard: &Guard, inbox: &Inbox) -> Result<bool, LedgerError> {
        if Instant::now() < self.tidy_at {
            return Ok(false);
        }
        let current: HashSet<_> = inbox.entries().iter().map(|entry| occasion(entry)).collect();
        let kept_from = guard.now().saturating_sub(MARK_KEPT.as_secs() * 1000);
        let is_spent = |occasion: &str, at| at < kept_from && !current.contains(occasion);
        self.tidy_after = self.store.tidy(&**guard.ledger(), self.tidy_after.as_deref(), is_spent)?;
        if self.tidy_after.is_none() {
            self.marked.retain(|occasion| current.contains(occasion));
            self.tidy_at = Instant::now() + MARK_KEPT;
        }
        Ok(self.tidy_after.is_some())
    }
}
