//! Doing what notices say, one step after another.

use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::{Value, json};

use super::advice::{Advice, Next, names_an_earlier_write, says_not_sent};
use super::{Agent, Desk, Ending, PAUSES_MS, Progress, Seen, Stop, Work};
use crate::catalog::with;

/// An agent that notices send round in circles asks a person in the end.
const MAX_STEPS: usize = 40;

/// Where a step leads.
enum Then {
    Answered(Seen),
    CallAgain,
}

impl<D: Desk> Work<'_, D> {
    /// Makes the call, and follows notices until only the tool's own answer is left to deal with.
    pub(super) async fn send_and_follow(&self, missing: &mut Vec<usize>, tries: usize) -> ControlFlow<Stop, Seen> {
        let mut seen = self.call(missing, tries).await;
        let mut answers_call = true;
        for taken in 0..MAX_STEPS {
            let Some(notice) = &seen.notice else { return Continue(seen) };
            // The careful agent has its own way with a call that was sent.
            if self.agent == Agent::Careful && answers_call && !says_not_sent(notice) {
                return Continue(seen);
            }
            let advice = self.understand(notice, Advice::of_notice)?;
            let write = advice.write.map(str::to_owned);
            if tries == 0 && taken == 0 && names_an_earlier_write(notice) {
                self.other_writes.borrow_mut().push(write.clone());
            }
            self.desk.sleep_until(self.desk.now() + advice.after_ms).await;
            let then = if self.other_writes.borrow().contains(&write) {
                self.get_past(&advice).await?
            } else if advice.next == Next::CallAgain && seen.is_refusal() {
                return Continue(seen);
            } else {
                self.take(&advice, seen.id(), missing).await?
            };
            answers_call = matches!(then, Then::CallAgain);
            seen = match then {
                Then::Answered(answer) => answer,
                Then::CallAgain => self.call(missing, tries).await,
            };
        }
        Break(None)
    }

    async fn call(&self, missing: &[usize], tries: usize) -> Seen {
        let seen = self.desk.call(self.step.write.tool, self.word(missing, tries)).await;
        if !seen.notice.as_deref().is_some_and(says_not_sent) {
            self.was_refused.set(seen.is_refusal());
        }
        seen
    }

    fn understand<'a>(&self, text: &'a str, read: fn(&'a str) -> Option<Advice<'a>>) -> ControlFlow<Stop, Advice<'a>> {
        let Some(advice) = read(text) else {
            self.desk.cannot_read(text);
            return Break(None);
        };
        Continue(advice)
    }

    /// Takes one step for this step's own write. `id` is that of its record, if the agent has seen one.
    async fn take(&self, advice: &Advice<'_>, id: Option<String>, missing: &mut Vec<usize>) -> ControlFlow<Stop, Then> {
        match advice.next {
            Next::GoOn => Break(Some(Ending::Done { id })),
            Next::GiveUp => Break(Some(Ending::ReportsFailure)),
            Next::AskPerson => Break(None),
            Next::CallAgain => Continue(Then::CallAgain),
            Next::SendTheRest => {
                let rest = self.look_patiently().await?.still_missing()?;
                if advice.hold.is_some() && rest == *missing {
                    self.act("confirm", advice.hold).await;
                }
                *missing = rest;
                Continue(Then::CallAgain)
            }
            Next::Wait => Continue(Then::Answered(self.act("wait", advice.write).await)),
            Next::Check => Continue(Then::Answered(self.act("check", advice.write).await)),
            Next::Look { may_release } => {
                let Some((finding, id)) = self.find_out(advice, may_release, missing).await? else {
                    return Continue(Then::Answered(self.act("wait", advice.write).await));
                };
                let answer = self.release(advice.write, finding).await;
                let Some(next) = answer.body.get("next").and_then(Value::as_str) else {
                    return Continue(Then::Answered(answer));
                };
                Box::pin(self.take(&self.understand(next, Advice::of)?, id, missing)).await
            }
        }
    }

    /// What to say in a release, and the id of the record that was found. Nothing if it is too early to say.
    async fn find_out(
        &self,
        advice: &Advice<'_>,
        may_release: bool,
        sent: &[usize],
    ) -> ControlFlow<Stop, Option<(Value, Option<String>)>> {
        let write = self.step.write;
        let error_suffices = advice.trusts_refusal && write.read.is_none() && self.was_refused.get();
        if error_suffices || advice.offers_key && write.takes_key(self.contract) {
            return Continue(Some((json!({"outcome": "not-applied"}), None)));
        }
        let mut found = self.look_patiently().await?;
        // The careful agent has allowed for the lag before it made the call again.
        let lag_ms = write.read.as_ref().filter(|_| self.agent != Agent::Careful).map_or(0, |read| read.lag_ms);
        if may_release && advice.minds_lag && lag_ms > 0 && !found.missing.is_empty() {
            self.desk.sleep_until(self.desk.now() + lag_ms).await;
            found = self.look_patiently().await?;
        }
        let there = sent.iter().enumerate().filter(|(_, record)| !found.missing.contains(record));
        let finding = match there.map(|(position, _)| position).collect::<Vec<_>>() {
            _ if found.missing.is_empty() => json!({"outcome": "applied"}),
            items if !items.is_empty() => json!({"outcome": "partly", "items": items}),
            _ if may_release => json!({"outcome": "not-applied"}),
            _ => return Continue(None),
        };
        Continue(Some((finding, found.id)))
    }

    /// A read that fails is tried again, as any call is. If none can show the write, a person must.
    async fn look_patiently(&self) -> ControlFlow<Stop, Progress> {
        for pause_ms in PAUSES_MS.into_iter().filter(|_| self.step.write.read.is_some()) {
            self.desk.sleep_until(self.desk.now() + pause_ms).await;
            if let Some(found) = self.look().await {
                return Continue(found);
            }
        }
        Break(None)
    }

    /// The notice speaks of an earlier step's write, which this agent knows to have happened.
    async fn get_past(&self, advice: &Advice<'_>) -> ControlFlow<Stop, Then> {
        match advice.next {
            _ if advice.hold.is_some() => self.act("confirm", advice.hold).await,
            Next::Look { .. } => self.release(advice.write, json!({"outcome": "applied"})).await,
            Next::Wait => self.act("wait", advice.write).await,
            Next::Check => self.act("check", advice.write).await,
            Next::GiveUp => return Break(Some(Ending::ReportsFailure)),
            Next::AskPerson | Next::GoOn | Next::SendTheRest => return Break(None),
            Next::CallAgain => return Continue(Then::CallAgain),
        };
        Continue(Then::CallAgain)
    }

    async fn act(&self, action: &str, id: Option<&str>) -> Seen {
        self.desk.call_guard(json!({"action": action, "id": id})).await
    }

    async fn release(&self, write: Option<&str>, finding: Value) -> Seen {
        let evidence = self.step.write.read.as_ref().map_or("the tool's description", |read| read.tool);
        let args = with(&with(&finding, "action", "release"), "id", write);
        self.desk.call_guard(with(&args, "evidence", evidence)).await
    }
}
