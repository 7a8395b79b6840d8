//! The guard's hooks, each run as one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::cut;
use super::sharing::{Sharing, Tried};
use super::wasm::{Hook, Lent, Pool, Uncommitted};
use super::writers::Writers;
use crate::driver::{Alarms, ClockSteps};
use crate::{Body, Builder, Call, Error, Ledger, LedgerError, LedgerErrorKind, Outcome, Runtime, Settings, Step};

/// How often a hook is run again after losing to another transaction.
const MAX_CONFLICTS: u32 = 40;
/// How often a hook is run again after a commit of unknown fate.
const MAX_DOUBTS: u32 = 2;

/// A configured guard on a ledger. Clones are cheap and share everything.
///
/// [`call`](Self::call) and [`review`](Self::review) are the whole loop. The methods named after hooks are for hosts
/// with a loop of their own; they block, and `wit/guard.wit` gives their duties.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    builder: Builder,
    pool: Pool,
    settings: Settings,
    abandoned: AtomicBool,
    /// Results and endings have their own, so that they do not wait for the flush of another call's send.
    sharing: (Sharing, Sharing),
    writers: Writers,
}

impl Guard {
    /// Starts building a guard on this ledger. To share a ledger, pass an `Arc` of it.
    pub fn builder(ledger: impl Ledger) -> Builder {
        Builder::new(Arc::new(ledger))
    }

    pub(crate) fn new(builder: Builder, pool: Pool, settings: Settings) -> Self {
        let (abandoned, sharing, writers) = Default::default();
        Self(Arc::new(Shared { builder, pool, settings, abandoned, sharing, writers }))
    }

    /// The builder that made this guard, for a reload: change it or not, and build. The new guard takes up the open
    /// writes, and calls under way end on the old one.
    pub fn to_builder(&self) -> Builder {
        self.0.builder.clone()
    }

    /// What the guard said when it was configured.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The ledger, for reading its audit log or for sharing it.
    pub fn ledger(&self) -> &Arc<dyn Ledger> {
        &self.0.builder.ledger
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        &*self.0.builder.runtime
    }

    pub(crate) fn alarms(&self) -> &Alarms {
        &self.0.builder.alarms
    }

    pub(crate) fn clock_steps(&self) -> &ClockSteps {
        &self.0.builder.clock_steps
    }

    pub(crate) fn writers(&self) -> &Writers {
        &self.0.writers
    }

    /// The ledger's time if it keeps one, and otherwise the runtime's.
    pub fn now(&self) -> u64 {
        self.ledger().now().unwrap_or_else(|| self.runtime().now())
    }

    /// A new ticket for [`before_call`](Self::before_call) or [`run`](Self::run).
    pub fn new_ticket(&self) -> String {
        self.runtime().ticket()
    }

    /// Stops this guard and its clones as a crash would: no later hook runs, so dropping a call records nothing.
    /// It is for the project's own simulations, and is not promised.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.0.abandoned.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::SeqCst)
    }

    /// A call has arrived.
    pub fn before_call(&self, ticket: &str, call: &Call, now: u64) -> Result<Step, Error> {
        self.hook_at(ticket, &Hook::before_call(ticket, call.clone()), now)
    }

    /// A request gave this outcome, perhaps late. An oversized one is cut before the guard sees it.
    pub fn after_result(&self, ticket: &str, number: u32, outcome: &Outcome, now: u64) -> Result<Step, Error> {
        self.hook_at(ticket, &self.result_hook(number, outcome), now)
    }

    /// A tool is silent. The reason is `timed-out`, `disconnected` or another word of the host's.
    pub fn on_timeout(&self, ticket: &str, number: u32, reason: &str, now: u64) -> Result<Step, Error> {
        self.hook_at(ticket, &Hook::OnTimeout(number, reason.to_owned()), now)
    }

    /// A wait is over.
    pub fn resume(&self, ticket: &str, now: u64) -> Result<Step, Error> {
        self.hook_at(ticket, &Hook::Resume, now)
    }

    /// Ends a call. `delivered` says that the agent got the reply; a later call with false takes that back.
    pub fn finish(&self, ticket: &str, delivered: bool, now: u64) -> Result<(), Error> {
        self.hook_at(ticket, &Hook::Finish(delivered), now).map(drop)
    }

    /// Starts a review command, given as JSON.
    pub fn run(&self, ticket: &str, command: &str, now: u64) -> Result<Step, Error> {
        self.hook_at(ticket, &Hook::Run(command.to_owned()), now)
    }

    pub(crate) fn result_hook(&self, number: u32, outcome: &Outcome) -> Hook {
        Hook::after_result(number, cut::to_fit(outcome, self.settings().max_value_bytes))
    }

    /// The hook's step, if it gets there without the ledger.
    pub(crate) fn hook_without_ledger(&self, ticket: &str, hook: &Hook) -> Option<Result<Step, Error>> {
        if self.is_abandoned() {
            return Some(Err(Error::Abandoned));
        }
        match self.0.pool.run(ticket, hook, self.now(), None, &mut None) {
            Ok((step, _)) => Some(Ok(step)),
            Err(Error::Ledger(_)) => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// Runs a hook at the caller's instant. A ledger's clock may be corrected during a try, so for the next the
    /// instant is moved as far as that clock has.
    fn hook_at(&self, ticket: &str, hook: &Hook, now: u64) -> Result<Step, Error> {
        let began = self.now();
        let moved = || self.ledger().now().map_or(now, |later| now.saturating_add(later).saturating_sub(began));
        self.conclude(self.try_alone(ticket, hook, now, false), ticket, hook, moved)
    }

    /// Runs a hook and commits it. The error is `InDoubt` if any try may have been committed.
    pub(crate) fn hook(&self, ticket: &str, hook: &Hook) -> Result<Step, Error> {
        self.conclude(self.try_alone(ticket, hook, self.now(), false), ticket, hook, || self.now())
    }

    /// The same, in one transaction with the hooks of other threads if that saves them all time.
    pub(crate) fn hook_in_company(&self, ticket: &str, hook: &Arc<Hook>) -> Result<Step, Error> {
        let run = |ticket: &str, hook: &Hook, lent: &mut Lent| self.run_once(ticket, hook, self.now(), lent);
        let (endings, others) = &self.0.sharing;
        let sharing = if matches!(**hook, Hook::AfterResult(..) | Hook::Finish(_)) { endings } else { others };
        match self.ledger().is_serial().then(|| sharing.try_hook(ticket, hook, run)).flatten() {
            Some(tried) => self.conclude(tried, ticket, hook, || self.now()),
            None => self.hook(ticket, hook),
        }
    }

    /// Runs a result's hook. If that gives the tool's own success to hand over, `finish` follows in the same transaction,
    /// and this says true. The ledger must be serial: a commit that another may overtake would be run again, and would
    /// then find its ticket finished.
    pub(crate) fn result_and_delivery(&self, ticket: &str, hook: &Hook) -> Result<(Step, bool), Error> {
        let now = self.now();
        let (step, uncommitted) = self.run_once(ticket, hook, now, &mut None)?;
        let Some(Uncommitted { transaction, flush }) = uncommitted else { return Ok((step, false)) };
        // After a flush the agent would get its answer well after the ledger said so.
        if flush || !matches!(&step, Step::Reply(reply) if reply.code == "ok" && matches!(reply.body, Body::AsReturned))
        {
            let tried =
                Tried { step: transaction.commit(flush).map(|()| step).map_err(Error::from), wants_flush: flush };
            return Ok((self.conclude(tried, ticket, hook, || self.now())?, false));
        }
        let mut lent = Some(transaction);
        let (_, finished) = self.run_once(ticket, &Hook::Finish(true), now, &mut lent)?;
        let uncommitted = finished.or(lent.map(|transaction| Uncommitted { transaction, flush }));
        uncommitted.map_or(Ok(()), |Uncommitted { transaction, flush }| transaction.commit(flush))?;
        Ok((step, true))
    }

    fn run_once(
        &self,
        ticket: &str,
        hook: &Hook,
        now: u64,
        lent: &mut Lent,
    ) -> Result<(Step, Option<Uncommitted>), Error> {
        if self.is_abandoned() {
            return Err(Error::Abandoned);
        }
        self.0.pool.run(ticket, hook, now, Some(self.ledger()), lent)
    }

    fn try_alone(&self, ticket: &str, hook: &Hook, now: u64, mut wants_flush: bool) -> Tried {
        let step = self.run_once(ticket, hook, now, &mut None).and_then(|(step, uncommitted)| {
            if let Some(uncommitted) = uncommitted {
                wants_flush |= uncommitted.flush;
                uncommitted.transaction.commit(wants_flush)?;
            }
            Ok(step)
        });
        Tried { step, wants_flush }
    }

    /// Tries again for as long as the ledger's errors call for it.
    fn conclude(&self, mut tried: Tried, ticket: &str, hook: &Hook, now: impl Fn() -> u64) -> Result<Step, Error> {
        let (mut conflicts, mut doubts) = (0, 0);
        loop {
            let Err(Error::Ledger(error)) = tried.step else { return tried.step };
            match error.kind() {
                LedgerErrorKind::Conflict if conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    back_off(conflicts);
                }
                LedgerErrorKind::InDoubt if doubts < MAX_DOUBTS => doubts += 1,
                _ if doubts > 0 => return Err(LedgerError::new(LedgerErrorKind::InDoubt, error.to_string()).into()),
                _ => return Err(error.into()),
            }
            // A repeat may find its work done and ask for no flush, though the first try's flush never happened.
            tried = self.try_alone(ticket, hook, now(), tried.wants_flush);
        }
    }
}

/// Sleeps for a random time, so that two transactions that keep colliding drift apart.
fn back_off(conflicts: u32) {
    use std::hash::BuildHasher;
    let ceiling_us = 100 << conflicts.min(9);
    std::thread::sleep(Duration::from_micros(std::hash::RandomState::new().hash_one(conflicts) % ceiling_us));
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard")
            .field("ledger", &self.ledger().location())
            .field("policy_digest", &self.settings().policy_digest)
            .finish_non_exhaustive()
    }
}
