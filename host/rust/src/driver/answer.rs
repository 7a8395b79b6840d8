use serde::Deserialize;

use super::ticket::{FinishOnDrop, Ticket};
use crate::{Effect, Error, Outcome, OutcomeKind, Tools};

/// What to tell the agent. Hand it over, then call [`deliver`](Self::deliver).
///
/// Dropping it undelivered tells the guard that the agent never heard, so the same call again is a retry.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "hand the answer over, then call `deliver`"]
pub struct Answer {
    /// What is known of the write. `Unknown` for a passed call, and when the guard failed.
    pub effect: Effect,
    /// The reply's code; or `pass` for a passed call; or `ledger-error` or `guard-error` when the guard failed.
    pub code: String,
    /// The tool's result, whole. With none, there is only the notice.
    pub outcome: Option<Outcome>,
    /// False if the outcome is what this call's own latest request gave. If true, see `origin` in the details.
    pub recorded: bool,
    /// The request of this call that gave the outcome, for a host that keeps the tool's own object.
    pub request: Option<u32>,
    /// One short paragraph for the model, to show beside the outcome.
    pub notice: Option<String>,
    /// JSON: the write that the call met, or what a command gave.
    pub details: String,
    /// Why the guard failed, for the operator's log.
    pub failure: Option<Error>,
    pub(super) learn_command: Option<String>,
    pub(super) ending: FinishOnDrop,
}

#[derive(Default, Deserialize)]
struct Marks<T> {
    is_error: T,
    in_doubt: T,
}

impl Answer {
    /// The ticket, which can outlive the answer.
    pub fn ticket(&self) -> &Ticket {
        &self.ending.0
    }

    /// Whether to present this as an error, apart from an `isError` inside a returned value.
    pub fn is_error(&self) -> bool {
        match &self.outcome {
            Some(outcome) => matches!(outcome.kind, OutcomeKind::Raised | OutcomeKind::NotSent),
            None => self.marks().is_error,
        }
    }

    /// Whether the write may have happened, and nobody knows.
    pub fn is_in_doubt(&self) -> bool {
        self.marks().in_doubt
    }

    /// The guard says these with each notice. Where it does not, as a 0.1.0 guard never does, they go by the code.
    fn marks(&self) -> Marks<bool> {
        let said = self.notice.as_ref().and_then(|_| serde_json::from_str(&self.details).ok());
        let Marks::<Option<bool>> { is_error, in_doubt } = said.unwrap_or_default();
        let is_plain = matches!(&*self.code, "ok" | "pass" | "failed" | "pending" | "suspended");
        Marks {
            is_error: is_error.unwrap_or(!matches!(&*self.code, "replayed" | "joined" | "recovered")),
            in_doubt: in_doubt.unwrap_or(self.effect == Effect::Unknown && !is_plain),
        }
    }

    /// Says that the agent got the answer. Wait for this before taking that caller's next call.
    ///
    /// If it fails the write stays open, so an equal call is taken for a retry and told so.
    pub async fn deliver(&self) -> Result<(), Error> {
        self.ticket().finish(self.is_the_guards()).await
    }

    /// If the guard can learn from this write how to find the next one, this starts its reads in the background. Call it
    /// after [`deliver`](Self::deliver). It does nothing unless the call had an offer from a
    /// [`Survey`](crate::Survey) with `learn`.
    pub fn learn(&self, tools: impl Tools + Send + Sync + 'static) {
        let Some(command) = self.learn_command.clone() else { return };
        let guard = self.ticket().guard().clone();
        self.ticket().guard().runtime().spawn(Box::pin(async move {
            // On failure nothing is learned, and a later write asks again.
            let _ = guard.review(&command, &tools).await.deliver().await;
        }));
    }

    /// The review command that [`learn`](Self::learn) would run, for a host that runs it in its own way, as one on
    /// the [`Polled`](crate::Polled) runtime must.
    pub fn learn_command(&self) -> Option<&str> {
        self.learn_command.as_deref()
    }

    /// Whether the ledger has this as delivered already, so that saying so does not block. It is not promised.
    #[doc(hidden)]
    pub fn is_delivered_early(&self) -> bool {
        self.ticket().is_delivered_early()
    }

    /// After a failure the ledger may hold another reply than this, which the agent never saw.
    pub(super) fn is_the_guards(&self) -> bool {
        self.failure.is_none()
    }
}
