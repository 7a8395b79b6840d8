//! Doing what notices say, one step after another.

use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::json;

use super::advice::{Advice, Next, says_not_sent};
use super::{Agent, Desk, Ending, Seen, Stop, Work};
use crate::catalog::with;

/// An agent that notices send round in circles asks a person in the end.
const MAX_STEPS: usize = 40;

impl<D: Desk> Work<'_, D> {
    /// Makes the call, and follows notices until an answer has none for this agent.
    pub(super) async fn send_and_follow(&self, missing: &mut Vec<usize>, tries: usize) -> ControlFlow<Stop, Seen> {
        let mut seen = self.desk.call(self.step.write.tool, self.word(missing, tries)).await;
        let was_held = seen.notice.as_deref().is_some_and(says_not_sent);
        if self.agent == Agent::Careful && !was_held {
            return Continue(seen);
        }
        for taken in 0..MAX_STEPS {
            let Some(notice) = &seen.notice else { return Continue(seen) };
            let Some(advice) = Advice::of(notice) else {
                self.desk.cannot_read(notice);
                return Break(None);
            };
            let write = advice.write.map(str::to_owned);
            // Before it has sent anything for this step, a write that stands in its way must be an earlier step's.
            if was_held && tries == 0 && taken == 0 {
                self.other_writes.borrow_mut().push(write.clone());
            }
            self.desk.sleep_until(self.desk.now() + advice.after_ms).await;
            let answer = if self.other_writes.borrow().contains(&write) {
                self.get_past(&advice).await?;
                None
            } else {
                self.take(advice.next, &advice, &seen, missing).await?
            };
            seen = match answer {
                Some(answer) => answer,
                None => self.desk.call(self.step.write.tool, self.word(missing, tries)).await,
            };
        }
        Break(None)
    }

    /// Takes one step for this step's own write. Gives its answer, or nothing if the call is to be made again.
    async fn take(
        &self,
        next: Next,
        advice: &Advice<'_>,
        seen: &Seen,
        missing: &mut Vec<usize>,
    ) -> ControlFlow<Stop, Option<Seen>> {
        let act = |action| self.desk.call_guard(json!({"action": action, "id": advice.write}));
        Continue(match next {
            Next::GoOn => return Break(Some(Ending::Done { id: seen.id() })),
            Next::AskPerson => return Break(None),
            Next::CallAgain => None,
            Next::Act(action) => Some(act(action).await),
            Next::Decide => Some(act("check").await),
            Next::Look { may_release } => {
                let Some(found) = self.look().await else { return Break(None) };
                let there = missing.iter().enumerate().filter(|(_, record)| !found.missing.contains(record));
                let items: Vec<_> = there.map(|(position, _)| position).collect();
                let outcome = match items.len() {
                    0 if !may_release => return Continue(Some(act("wait").await)),
                    0 => "not-applied",
                    _ if found.missing.is_empty() => "applied",
                    _ => "partly",
                };
                let answer = self.release(advice, outcome, (outcome == "partly").then_some(items)).await;
                let rest = found.still_missing()?;
                if answer.error {
                    return Continue(Some(answer));
                }
                *missing = rest;
                None
            }
        })
    }

    /// The notice speaks of an earlier step's write, which this agent knows to have happened.
    async fn get_past(&self, advice: &Advice<'_>) -> ControlFlow<Stop> {
        match (advice.hold, advice.next) {
            (Some(hold), _) => self.desk.call_guard(json!({"action": "confirm", "id": hold})).await,
            (None, Next::Look { .. }) => self.release(advice, "applied", None).await,
            (None, Next::Act(action)) => self.desk.call_guard(json!({"action": action, "id": advice.write})).await,
            (None, Next::AskPerson) => return Break(None),
            (None, Next::CallAgain | Next::Decide | Next::GoOn) => return Continue(()),
        };
        Continue(())
    }

    async fn release(&self, advice: &Advice<'_>, outcome: &str, items: Option<Vec<usize>>) -> Seen {
        let evidence = self.step.write.read.as_ref().map_or("a person's word", |read| read.tool);
        let args = json!({"action": "release", "id": advice.write, "outcome": outcome, "evidence": evidence});
        self.desk.call_guard(items.map_or(args.clone(), |items| with(&args, "items", items))).await
    }
}
