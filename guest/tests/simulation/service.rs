//! The service, and the hidden record of what it has really done.

use std::collections::BTreeMap;

use onceguard_guest::{Outcome, OutcomeKind};
use serde_json::{Value, json};

use crate::setup::{HORIZON_MS, PAGE_SIZE, Pages, Setup};

/// What happens to one write request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Works,
    RequestLost,
    AnswerLost,
    ErrorBefore,
    ErrorAfter,
    /// A later step is throttled, after the commit.
    ThrottledAfter,
    HalfBatch,
    Declined,
    Suspends,
    /// It gives a task handle at once, and its result later.
    Accepted,
}

impl Fate {
    pub fn may_commit(self) -> bool {
        !matches!(self, Fate::RequestLost | Fate::ErrorBefore | Fate::Declined | Fate::Suspends)
    }
}

pub struct Record {
    /// The write that made it. The service's clients never see this.
    pub write: Option<String>,
    pub n: u64,
    shown: Value,
    created_at: u64,
    visible_at: u64,
    deleted: bool,
}

struct KeyUse {
    since: u64,
    answer: Option<Outcome>,
    items_done: usize,
}

#[derive(Default)]
pub struct Service {
    pub records: Vec<Record>,
    keys: BTreeMap<String, KeyUse>,
}

pub struct Arrival<'a> {
    pub write: &'a str,
    pub args: &'a Value,
    pub fate: Fate,
    pub key_is_read: bool,
    pub now: u64,
    /// The time on the service's own clock.
    pub stamp: u64,
    pub lag_ms: u64,
}

pub fn outcome(kind: OutcomeKind, value: Value) -> Outcome {
    Outcome { kind, value: value.to_string(), lossy: false }
}

pub fn error(text: &str) -> Outcome {
    outcome(OutcomeKind::Returned, json!({ "isError": true, "content": [{ "type": "text", "text": text }] }))
}

pub fn items_of(args: &Value) -> Vec<&Value> {
    args.get("rows").and_then(Value::as_array).map_or_else(|| vec![args], |rows| rows.iter().collect())
}

fn rfc3339(ms: u64) -> String {
    let (days, seconds) = (ms / 86_400_000, ms / 1000 % 86_400);
    format!(
        "1970-01-{:02}T{:02}:{:02}:{:02}.{:03}Z",
        days + 1,
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        ms % 1000
    )
}

impl Service {
    pub fn post(&mut self, setup: &Setup, arrival: &Arrival) -> Outcome {
        match arrival.fate {
            Fate::Declined => return error("declined"),
            Fate::Suspends => return outcome(OutcomeKind::Suspended, json!({})),
            _ => {}
        }
        let key = arrival.args.get(setup.key_name()).and_then(Value::as_str).filter(|_| arrival.key_is_read);
        self.keys.retain(|_, used| arrival.now < used.since + setup.ttl_ms());
        let used = key.and_then(|key| self.keys.get(key));
        if let Some(answer) = used.and_then(|used| used.answer.clone()) {
            return answer;
        }
        let (since, from) = used.map_or((arrival.now, 0), |used| (used.since, used.items_done));

        let items = items_of(arrival.args);
        let until = match arrival.fate {
            Fate::ErrorBefore => from,
            Fate::HalfBatch => from.max(items.len() / 2),
            _ => items.len(),
        };
        for (position, item) in items.iter().enumerate().take(until).skip(from) {
            // The rows of a batch come into sight one by one.
            self.add(
                Some(arrival),
                &arrival.args["to"],
                item,
                arrival.lag_ms * position.min(1) as u64 + arrival.lag_ms * u64::from(items.len() == 1),
            );
        }
        let success = outcome(OutcomeKind::Returned, json!({ "records": self.records.len() }));
        let answer = match arrival.fate {
            Fate::ErrorBefore | Fate::ErrorAfter | Fate::HalfBatch => error("502 Bad Gateway"),
            Fate::ThrottledAfter if setup.declared => error("429 Too Many Requests, try again later"),
            // With no contract a plain 429 is believed, so only an error that owns up to the commit can be survived.
            Fate::ThrottledAfter => error("The post was saved, but indexing it got a 429"),
            _ => success.clone(),
        };
        let remembered =
            if setup.caches_errors { Some(answer.clone()) } else { (until == items.len()).then_some(success) };
        if let Some(key) = key.filter(|_| remembered.is_some() || setup.resumes) {
            self.keys.insert(key.to_owned(), KeyUse { since, answer: remembered, items_done: until });
        }
        answer
    }

    /// Somebody else's record, which may be deleted and so shift the pages.
    pub fn add_noise(&mut self) {
        self.add(None, &json!("others"), &json!({ "n": 0, "text": "" }), 0);
    }

    pub fn delete_noise(&mut self) {
        if let Some(noise) = self.records.iter_mut().find(|record| record.write.is_none() && !record.deleted) {
            noise.deleted = true;
        }
    }

    fn add(&mut self, arrival: Option<&Arrival>, to: &Value, item: &Value, lag_ms: u64) {
        let (now, stamp) = arrival.map_or((0, 0), |arrival| (arrival.now, arrival.stamp));
        let id = format!("r{:03}", self.records.len());
        self.records.push(Record {
            write: arrival.map(|arrival| arrival.write.to_owned()),
            n: item["n"].as_u64().unwrap(),
            shown: json!({ "id": id, "to": to, "n": item["n"], "text": item["text"], "at": rfc3339(stamp) }),
            created_at: now,
            visible_at: now + lag_ms,
            deleted: false,
        });
    }

    pub fn list(&self, setup: &Setup, args: &Value, now: u64) -> Outcome {
        let is_listed = |record: &&Record| {
            let is_forgotten = setup.short_memory && record.write.is_some() && now > record.created_at + HORIZON_MS;
            let is_past_cursor =
                args["after"].as_str().is_none_or(|after| record.shown["id"].as_str().unwrap() > after);
            !record.deleted && record.visible_at <= now && !is_forgotten && is_past_cursor
        };
        let offset = args["offset"].as_u64().unwrap_or(0) as usize;
        let rest: Vec<_> = self.records.iter().filter(is_listed).skip(offset).map(|record| &record.shown).collect();
        let page = &rest[..if setup.pages == Pages::One { rest.len() } else { rest.len().min(PAGE_SIZE) }];
        let last = page.last().map(|record| &record["id"]);
        outcome(
            OutcomeKind::Returned,
            json!({ "data": page, "more": page.len() < rest.len(), "last": last, "end": offset + page.len() }),
        )
    }
}
