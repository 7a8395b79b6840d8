//! The loop that reads back open writes with no agent asking.

mod alarms;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

pub(crate) use alarms::{Alarms, Reminder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use super::{Driver, Tools};
use crate::engine::Hook;
use crate::review::{blame_age, details_of};
use crate::{Error, Guard, Step, lock};

/// A host that has just started serves its first calls before it looks for earlier writes.
const FIRST_PAUSE_MS: u64 = 1000;
/// Between two rounds, so that a backlog leaves the ledger and the server to calls too.
const SHORTEST_PAUSE_MS: u64 = 20;
const PAUSE_AFTER_FAILURE_MS: u64 = 5000;
/// After this long with no write to read, a loop takes turns with the other idle ones.
const BUSY_MS: u64 = 10 * 60_000;

/// Whose writes to read back. The tools that go with it must reach the data that those writes went to, since a read of
/// other data can pass for proof that a write is missing.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "command", rename = "sweep")]
#[must_use]
pub struct Sweep {
    server: String,
    tenant: String,
    scope: Option<String>,
    tools: Option<Vec<String>>,
    after: Option<String>,
}

impl Sweep {
    /// The writes of calls with this `server` and no `tenant`, in every scope.
    pub fn new(server: &str) -> Self {
        Self { server: server.to_owned(), ..Self::default() }
    }

    /// Takes the writes of calls with this `tenant` in their context instead.
    pub fn tenant(self, tenant: Option<&str>) -> Self {
        Self { tenant: tenant.unwrap_or_default().to_owned(), ..self }
    }

    pub fn scope(self, scope: Option<&str>) -> Self {
        Self { scope: scope.map(str::to_owned), ..self }
    }

    /// For a host that has only these of the server's tools.
    pub fn tools(self, names: &[&str]) -> Self {
        Self { tools: Some(names.iter().map(|name| (*name).to_owned()).collect()), ..self }
    }
}

/// Keeps a [`Sweep`] going. Dropping it stops the reads, and waits for none.
#[derive(Debug)]
#[must_use = "the reads stop when this is dropped"]
pub struct Sweeper {
    failure: Arc<Mutex<Option<Error>>>,
    _stop: oneshot::Sender<()>,
}

impl Sweeper {
    /// Why the latest round failed, if it did. It is tried again, unless the error is [`Error::Refused`], which a guard
    /// that was sealed by release 0.1.0 gives.
    pub fn failure(&self) -> Option<Error> {
        lock(&self.failure).clone()
    }
}

#[derive(Default, Deserialize)]
struct Swept {
    write: Option<String>,
    next_at: u64,
    after: Option<String>,
}

impl Guard {
    /// Reads back open writes in the background, on the guard's schedule, until the [`Sweeper`] is dropped. `tools` is
    /// given only reads. It needs a runtime with an executor, which [`Polled`](crate::Polled) is not.
    pub fn sweep(&self, sweep: Sweep, tools: impl Tools + Send + Sync + 'static) -> Sweeper {
        let (guard, failure, (stop, stopped)) = (self.clone(), Arc::new(Mutex::new(None)), oneshot::channel());
        let sweeper = Sweeper { failure: failure.clone(), _stop: stop };
        self.runtime().spawn(Box::pin(async move {
            let tools = &tools;
            let lend = || std::future::ready(|dispatch| tools.run(dispatch));
            tokio::select! {
                biased;
                _ = stopped => {}
                never = guard.sweep_with(sweep, lend, |error| *lock(&failure) = error) => match never {},
            }
        }));
        sweeper
    }

    /// The loop of [`sweep`](Self::sweep), for the proxy, whose way to a server comes and goes with its callers. Each
    /// round waits for `lend` to give its tools, and ends with a `report`. It is not promised.
    #[doc(hidden)]
    pub async fn sweep_with<T: Tools, F: Future<Output = T>>(
        &self,
        mut sweep: Sweep,
        mut lend: impl FnMut() -> F,
        mut report: impl FnMut(Option<Error>),
    ) -> Infallible {
        let alarm = self.alarms().add(&sweep);
        let (mut next_at, mut busy_until) = (self.now().saturating_add(FIRST_PAUSE_MS), 0);
        loop {
            let mut has_rung = alarm.sleep_until(self, next_at).await;
            if !has_rung && self.now() > busy_until {
                has_rung = alarm.sleep_until(self, self.alarms().take_turn(self.now())).await;
            }
            let swept = self.sweep_once(&sweep, &lend().await).await;
            report(swept.as_ref().err().cloned());
            let now = self.now();
            if has_rung || swept.as_ref().is_ok_and(|swept| swept.write.is_some()) {
                busy_until = now.saturating_add(BUSY_MS);
            }
            (next_at, sweep.after) = match swept {
                Ok(Swept { next_at, after, .. }) => (next_at.max(now.saturating_add(SHORTEST_PAUSE_MS)), after),
                Err(Error::Refused { .. } | Error::Abandoned) => std::future::pending().await,
                Err(_) => (now.saturating_add(PAUSE_AFTER_FAILURE_MS), sweep.after),
            };
        }
    }

    async fn sweep_once(&self, sweep: &Sweep, tools: &impl Tools) -> Result<Swept, Error> {
        let mut round = Round(None);
        let driver = round.0.insert(Driver::new(self));
        let first = driver.ticket().step(Hook::Run(json!(sweep).to_string())).await;
        let has_read = !matches!(first, Ok(Step::Reply(_)));
        let swept = match driver.drive(first, tools).await? {
            reply if reply.code == "late" => Ok(Swept::default()),
            reply => details_of(reply).map_err(|error| blame_age("sweep", error)),
        };
        if has_read || swept.as_ref().is_ok_and(|swept| swept.write.is_some()) {
            driver.ticket().finish(true).await?;
        } else {
            driver.ticket().forget();
        }
        swept
    }
}

/// Unlike a call, a round has no retry that could overtake its end, and no use for a late result. So whoever drops it
/// waits neither for the ledger nor for a tool.
struct Round(Option<Driver>);

impl Drop for Round {
    fn drop(&mut self) {
        let Some(mut driver) = self.0.take() else { return };
        driver.out.requests.clear();
        driver.ticket().guard().clone().runtime().unblock(Box::new(move || drop(driver)));
    }
}
