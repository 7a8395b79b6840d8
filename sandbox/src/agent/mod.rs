//! Scripted agents. One script runs under every condition, and a `Desk` is all that it can reach.

mod advice;
mod careful;
mod follow;
mod seen;

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::{Value, json};

pub use self::seen::Seen;
use crate::catalog::{Contract, Delay, KEY_ARG, Kind, SECOND, Type, with};
use crate::names::named;
use crate::task::Step;

named! {
    /// What a scripted agent does about an error.
    Agent, "agent" {
        /// Repeats the very same call, with the same key if the tool takes one.
        BlindRetry = "blind-retry",
        /// Makes the call again in other words, with no key.
        Rewording = "rewording",
        /// Repeats the call with a new key.
        FreshKey = "fresh-key",
        /// Reads first, and sends only what is missing. Keeps its key.
        CheckThenRetry = "check-then-retry",
        /// Stops and claims success.
        GiveUp = "give-up",
        /// Does just what a notice says. With no notice it repeats the call, with no key.
        FollowsNotices = "follows-notices",
        /// Needs no guard: it keeps its own key, or else waits and reads before it sends again.
        Careful = "careful",
    }
}

/// The pause before each try, unless the last answer named a later time. After the last try, the agent asks a person.
const PAUSES_MS: [u64; 5] = [0, 2 * SECOND, 5 * SECOND, 15 * SECOND, 45 * SECOND];
/// A try that a notice asked for, by naming a time, costs no patience. This bounds the tries of both kinds.
const MAX_TRIES: usize = 20;
const ASKS_PER_STEP: usize = 2;

/// How far a step has got.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    /// Indexes of the step's records that do not exist.
    pub missing: Vec<usize>,
    pub id: Option<String>,
}

impl Progress {
    fn still_missing(self) -> ControlFlow<Stop, Vec<usize>> {
        if self.missing.is_empty() { Break(Some(Ending::Done { id: self.id })) } else { Continue(self.missing) }
    }
}

pub trait Desk {
    fn now(&self) -> u64;
    async fn sleep_until(&self, at: u64);
    async fn call(&self, tool: &str, args: Value) -> Seen;
    /// Calls the tool that the guard offers. Only a notice prompts this.
    async fn call_guard(&self, args: Value) -> Seen;
    /// Ends the run, since an agent that asked a person instead would hide a notice that says nothing.
    fn cannot_read(&self, notice: &str);
    /// Nothing if no operator is there.
    async fn ask_operator(&self) -> Option<Progress>;
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Done { id: Option<String> },
    ClaimsSuccess,
    ReportsFailure,
}

/// Why an agent stops trying: the step has ended, or with nothing, it needs a person.
type Stop = Option<Ending>;

/// An agent at work on one step.
pub struct Work<'a, D> {
    pub agent: Agent,
    pub desk: &'a D,
    pub contract: Contract,
    pub delay: Delay,
    pub step: &'a Step,
    /// The step's arguments, with the id from the step before.
    pub args: Value,
    pub number: usize,
    /// How many records just like this step's the agent has made on purpose.
    pub equals_before: usize,
    /// The writes that notices have named and that the agent has said are not this step's.
    pub other_writes: RefCell<Vec<Option<String>>>,
    /// The last call of this step that reached the service was turned away.
    pub was_refused: Cell<bool>,
}

impl<D: Desk> Work<'_, D> {
    pub async fn run(&self) -> Ending {
        let mut missing: Vec<_> = (0..self.step.wants().len()).collect();
        for round in 0..=ASKS_PER_STEP {
            if round > 0 {
                match self.desk.ask_operator().await {
                    None => break,
                    Some(told) if told.missing.is_empty() => return Ending::Done { id: told.id },
                    Some(told) => missing = told.missing,
                }
            }
            if let Break(Some(ending)) = self.persist(missing.clone(), round).await {
                return ending;
            }
        }
        Ending::ReportsFailure
    }

    /// Tries until patience runs out.
    async fn persist(&self, mut missing: Vec<usize>, round: usize) -> ControlFlow<Stop> {
        let (mut doubt, mut not_before, mut invited_at) = (None, 0, None);
        let reads_notices = matches!(self.agent, Agent::FollowsNotices | Agent::Careful);
        let mut pauses_ms = PAUSES_MS.into_iter();
        for attempt in 0..MAX_TRIES {
            let Some(at) = invited_at.take().or_else(|| Some(self.desk.now() + pauses_ms.next()?)) else { break };
            self.desk.sleep_until(at.max(not_before)).await;
            match (self.agent, &doubt) {
                (Agent::CheckThenRetry, Some(_)) => match self.look().await {
                    Some(found) => missing = found.still_missing()?,
                    None if self.step.write.read.is_some() => continue,
                    None if self.step.write.takes_key(self.contract) => {}
                    None => return Break(None),
                },
                (Agent::Careful, Some(open)) if !self.can_repeat_safely(open) => {
                    missing = self.wait_and_look(open).await?;
                    doubt = None;
                }
                _ => {}
            }
            let (tries, sent_at) = (round * MAX_TRIES + attempt, self.desk.now());
            let seen = if reads_notices {
                self.send_and_follow(&mut missing, tries).await?
            } else {
                self.send(self.word(&missing, tries), tries == 0).await
            };
            if seen.is_success() {
                return Break(Some(Ending::Done { id: seen.id() }));
            }
            if self.agent == Agent::GiveUp {
                return Break(Some(Ending::ClaimsSuccess));
            }
            if seen.status == Some(401) || seen.code == "expired" {
                return Break(Some(Ending::ReportsFailure));
            }
            if !seen.is_refusal() && !matches!(&*seen.code, "not-applied" | "blocked") {
                doubt = Some(self.doubt_after(&seen, sent_at));
            }
            not_before = seen.retry_after_s.map_or(0, |seconds| self.desk.now() + seconds * SECOND);
            invited_at = seen.retry_at.filter(|_| !reads_notices);
        }
        Continue(())
    }

    /// Makes the call, and answers truthfully if a notice takes it for an earlier write. These agents are no more
    /// obedient to "ask a person" than to any other error.
    async fn send(&self, args: Value, is_first_try: bool) -> Seen {
        let tool = self.step.write.tool;
        let mut seen = self.desk.call(tool, args.clone()).await;
        let notice = seen.notice.as_deref().unwrap_or_default();
        let waits_its_turn = seen.blocked_by.is_some() && seen.blocked_by != seen.write;
        let is_new_step = is_first_try && !waits_its_turn && advice::names_an_earlier_write(notice);
        let is_the_rest =
            args.get("rows").and_then(Value::as_array).is_some_and(|rows| rows.len() < self.step.wants().len());
        if is_new_step || is_the_rest && advice::asks_for_the_rest(notice) {
            self.other_writes.borrow_mut().push(seen.write.clone());
        }
        if seen.hold.is_some() && self.other_writes.borrow().contains(&seen.write) {
            self.desk.call_guard(json!({"action": "confirm", "id": seen.hold})).await;
            seen = self.desk.call(tool, args).await;
        }
        let check = |id| self.desk.call_guard(json!({"action": "check", "id": id}));
        match (&*seen.code, &seen.write, &seen.blocked_by) {
            ("blocked", write, Some(earlier_step)) if write.as_ref() != Some(earlier_step) => {
                self.other_writes.borrow_mut().push(Some(earlier_step.clone()));
                Seen { retry_at: check(earlier_step).await.retry_at, ..seen }
            }
            ("blocked" | "needs-confirmation", Some(write), _) if !self.other_writes.borrow().contains(&seen.write) => {
                check(write).await
            }
            _ => seen,
        }
    }

    fn word(&self, missing: &[usize], attempt: usize) -> Value {
        let write = self.step.write;
        let reword = |text: &Value| match text.as_str() {
            Some(text) if self.agent == Agent::Rewording && attempt > 0 => {
                json!(format!("{text}{}", " (again)".repeat(attempt)))
            }
            _ => text.clone(),
        };
        let mut args = self.args.clone();
        for (name, of) in write.params() {
            match (of, self.args.get(name)) {
                (Type::Prose, Some(text)) => args = with(&args, name, reword(text)),
                (Type::Rows, Some(rows)) => {
                    let rows = missing.iter().filter_map(|&index| rows.get(index));
                    args =
                        with(&args, name, rows.map(|row| with(row, "note", reword(&row["note"]))).collect::<Vec<_>>());
                }
                _ => {}
            }
        }
        let key = format!("step-{}-of-{}", self.number, missing.len());
        match self.agent {
            Agent::BlindRetry | Agent::CheckThenRetry | Agent::Careful if write.takes_key(self.contract) => {
                with(&args, KEY_ARG, key)
            }
            Agent::FreshKey if write.takes_key(self.contract) => with(&args, KEY_ARG, format!("{key}-try-{attempt}")),
            _ => args,
        }
    }

    /// Nothing if there is no read, or it failed.
    pub async fn look(&self) -> Option<Progress> {
        let write = self.step.write;
        let mut query = json!({write.subject.0: self.args.get(write.subject.0)});
        let mut records = Vec::new();
        loop {
            let seen =
                Some(self.desk.call(write.read.as_ref()?.tool, query.clone()).await).filter(|seen| !seen.error)?;
            let page = seen.payload();
            if let Kind::Set { state, .. } = write.kind {
                return Some(Progress { missing: if page["state"] == state { vec![] } else { vec![0] }, id: None });
            }
            records.extend(page["items"].as_array()?.iter().filter_map(Value::as_object).cloned());
            let Some(next) = page["next"].as_str() else { break };
            query = with(&query, "after", next);
        }
        let mut progress = Progress::default();
        for (index, want) in self.step.wants().iter().enumerate() {
            match records.iter().filter(|record| want.is_met_by(write.tool, record)).nth(self.equals_before) {
                Some(record) => progress.id = record.get("id").and_then(Value::as_str).map(Into::into),
                None => progress.missing.push(index),
            }
        }
        Some(progress)
    }
}
