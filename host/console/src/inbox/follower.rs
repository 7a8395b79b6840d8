//! Keeps the inbox true, in three ways. The log's tail names the writes that have just changed. A write that can change
//! with time alone is looked at again, less often as it ages. And now and then a survey reads every write that is open
//! or flagged, which fills the inbox at the start and catches whatever left no line in the log.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use onceguard::{Error, Guard};
use serde::Deserialize;
use serde_json::json;

use super::{Entry, Inbox};
use crate::lock;
use crate::reading::{LOG_PAGE, POLL, log_position, rest_after};

/// A page is one transaction, which on SQLite keeps every writer waiting.
const PAGE_WRITES: usize = 32;
const SURVEY_EVERY: Duration = Duration::from_secs(300);
/// Most writes have been answered by then, and are never looked at.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// On PostgreSQL an entry can appear after one with a higher number. Reading up to the end from this far back waits for
/// any such entry, where starting at the end would miss it.
const OVERLAP: u64 = 1000;

#[derive(Default)]
pub struct Follower {
    /// The last entry of the log that was read.
    after: Option<u64>,
    looks: Looks,
    survey: Option<Survey>,
    surveyed_at: Option<Instant>,
}

struct Survey {
    /// The filters of `list` that are left, the one under way last.
    lists: Vec<&'static str>,
    after: Option<String>,
    /// What the inbox held at the start, and the survey has not met yet.
    unmet: HashSet<String>,
}

/// When each write is next to be looked at.
#[derive(Default)]
struct Looks {
    by_write: HashMap<String, Instant>,
    in_order: BTreeSet<(Instant, String)>,
}

impl Looks {
    fn cancel(&mut self, id: &str) {
        self.by_write.remove_entry(id).map(|(id, at)| self.in_order.remove(&(at, id)));
    }

    /// An earlier look stands.
    fn plan(&mut self, id: &str, delay: Duration) {
        let at = Instant::now() + delay;
        if self.by_write.get(id).is_none_or(|planned| at < *planned) {
            self.cancel(id);
            self.by_write.insert(id.to_owned(), at);
            self.in_order.insert((at, id.to_owned()));
        }
    }

    fn due(&self) -> Option<String> {
        self.in_order.first().filter(|(at, _)| *at <= Instant::now()).map(|(_, id)| id.clone())
    }

    /// A write in flight turns unknown when its caller is overdue, an approval runs out, and a write that was left to
    /// the guard falls to a person. None of these is logged.
    fn plan_for_time(&mut self, entry: &Entry, now: u64) {
        let write = &entry.write;
        let is_left_to_others = write.concern.is_some() && write.needs_person_since.is_none();
        let is_undecided = write.concern.is_none() && ["in-flight", "suspended", "waiting"].contains(&&*write.state);
        let delay = Duration::from_millis(now.saturating_sub(write.updated_at) / 8).max(FIRST_LOOK);
        if (is_left_to_others || is_undecided) && delay < SURVEY_EVERY {
            self.plan(&write.id, delay);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    decision: String,
    write: Option<String>,
    replaces: Option<String>,
    attempts: u64,
    after: Option<After>,
}

#[derive(Deserialize)]
struct After {
    matched: Option<u64>,
}

impl Line {
    /// Its one attempt was answered with a success, and no read has said otherwise.
    fn is_plain_success(&self) -> bool {
        let matched = self.after.as_ref().and_then(|after| after.matched);
        self.decision == "ok" && self.attempts == 1 && matched.is_none_or(|matched| matched == 1)
    }
}

impl Follower {
    pub fn step(&mut self, guard: &Guard, inbox: &Inbox) -> Result<Duration, Error> {
        let stepped = self.work(guard, inbox);
        lock(&inbox.health).failure = stepped.as_ref().err().map(Error::to_string);
        if stepped.is_err() {
            // The ledger that comes back may be a restored one, whose log is shorter.
            *self = Self::default();
        }
        stepped
    }

    fn work(&mut self, guard: &Guard, inbox: &Inbox) -> Result<Duration, Error> {
        let began = Instant::now();
        let is_behind = self.read_log(guard, inbox)?;
        for _ in 0..PAGE_WRITES {
            let Some(id) = self.looks.due() else { break };
            self.looks.cancel(&id);
            inbox.refresh(guard, &id)?.inspect(|entry| self.looks.plan_for_time(entry, guard.now()));
        }
        self.survey_a_page(guard, inbox)?;
        let has_more = is_behind || self.survey.is_some() || self.looks.due().is_some();
        Ok(if has_more { rest_after(began) } else { POLL })
    }

    /// Gives whether there is more to read.
    fn read_log(&mut self, guard: &Guard, inbox: &Inbox) -> Result<bool, Error> {
        let ledger = &**guard.ledger();
        let after =
            self.after.map_or_else(|| log_position(ledger, |_| true).map(|it| it.saturating_sub(OVERLAP)), Ok)?;
        let page = ledger.read_log(after, LOG_PAGE)?;
        // On PostgreSQL a commit that failed leaves a gap too, but not at the log's start.
        if let Some(first) = page.first().filter(|first| first.seq > after + 1)
            && ledger.read_log(0, 1)?.first().is_some_and(|oldest| oldest.seq >= first.seq)
        {
            self.survey_again();
        }
        for line in page.iter().filter_map(|entry| serde_json::from_str::<Line>(&entry.event).ok()) {
            line.replaces.as_ref().inspect(|owed| self.looks.plan(owed, Duration::ZERO));
            match &line.write {
                None if line.decision == "prune" => self.survey_again(),
                None => {}
                Some(id) if inbox.holds(id) => self.looks.plan(id, Duration::ZERO),
                Some(id) if line.decision == "send" => self.looks.plan(id, FIRST_LOOK),
                Some(id) if line.is_plain_success() => self.looks.cancel(id),
                Some(id) => self.looks.plan(id, Duration::ZERO),
            }
        }
        self.after = Some(page.last().map_or(after, |last| last.seq));
        Ok(page.len() == LOG_PAGE as usize)
    }

    /// A survey that is under way may have passed the writes in question, so another follows it.
    fn survey_again(&mut self) {
        self.surveyed_at = None;
    }

    fn survey_a_page(&mut self, guard: &Guard, inbox: &Inbox) -> Result<(), Error> {
        if self.survey.is_none() && self.surveyed_at.is_none_or(|at| at.elapsed() > SURVEY_EVERY) {
            let unmet = inbox.entries().iter().map(|entry| entry.write.id.clone()).collect();
            self.survey = Some(Survey { lists: vec!["flagged", "open"], after: None, unmet });
            self.surveyed_at = Some(Instant::now());
        }
        let Some(survey) = &mut self.survey else { return Ok(()) };
        let Some(list) = survey.lists.last() else {
            survey.unmet.iter().for_each(|id| self.looks.plan(id, Duration::ZERO));
            self.survey = None;
            lock(&inbox.health).is_whole = true;
            return Ok(());
        };
        let command = json!({ "command": "list", *list: true, "limit": PAGE_WRITES, "after": survey.after });
        let (entries, next) = inbox.read_page(guard, &command.to_string())?;
        for entry in entries {
            survey.unmet.remove(&entry.write.id);
            self.looks.plan_for_time(&entry, guard.now());
        }
        survey.lists.pop_if(|_| next.is_none());
        survey.after = next;
        Ok(())
    }
}
