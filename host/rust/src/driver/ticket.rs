//! One call's hooks, run one at a time, and its ending.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::engine::Hook;
use crate::{Error, Guard, LedgerErrorKind, Outcome, Step, lock};

/// A hook with more input than this takes long enough to be kept off the executor's threads.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// Between two offers of a result to a failing ledger. The pause doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub(super) const NEVER_SENT: &str = "the call ended before it was sent";

/// A handle on one arrival of a call, for what is learnt after its answer.
#[derive(Clone)]
pub struct Ticket(Arc<Shared>);

struct Shared {
    guard: Guard,
    id: String,
    /// Held while a hook runs, so that `finish` cannot overtake a hook on another thread.
    progress: Mutex<Progress>,
    /// `witness` commands that the guard has not taken yet. The lock is never held while a hook runs.
    witnessed: Mutex<VecDeque<Arc<Hook>>>,
}

#[derive(Default)]
struct Progress {
    /// The ledger may know this ticket.
    recorded: bool,
    finished: bool,
    /// Its owner hands an answer over as soon as it has one, or else takes it back.
    delivers_at_once: bool,
    /// `finish` was run with the result, ahead of the owner's word.
    is_delivered_early: bool,
    next_number: u32,
    /// A request that the ledger may hold as sent, and that no tool was given.
    unsent: Option<u32>,
    /// The requests of which the guard has been told a result or a silence.
    reported: Vec<u32>,
    /// Results and silences that the ledger failed to take, in order. They are offered again once the call has ended.
    unrecorded: VecDeque<Arc<Hook>>,
    /// The ledger failed to take that the caller has left.
    owes_finish: bool,
    /// A task is offering these until they are taken.
    is_retrying: bool,
}

impl Ticket {
    pub(super) fn new(guard: &Guard) -> Self {
        let (progress, witnessed) = Default::default();
        Self(Arc::new(Shared { guard: guard.clone(), id: guard.new_ticket(), progress, witnessed }))
    }

    /// Runs a command that needs no `finish`.
    pub(crate) async fn run_bare(guard: &Guard, command: String) -> Result<Step, Error> {
        Self::new(guard).step(Hook::Run(command)).await
    }

    /// The guard has kept nothing under this ticket, so there is nothing to finish.
    pub(super) fn forget(&self) {
        lock(&self.0.progress).recorded = false;
    }

    pub(super) fn will_deliver_at_once(&self) {
        lock(&self.0.progress).delivers_at_once = true;
    }

    pub(super) fn is_delivered_early(&self) -> bool {
        lock(&self.0.progress).is_delivered_early
    }

    /// The ticket as the guard knows it, such as for `continues` in a later call's context.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub(super) fn guard(&self) -> &Guard {
        &self.0.guard
    }

    /// Reports the result of request `number` after the call was answered: the end of an accepted task, or a result
    /// that came after [`Silence`](crate::Silence).
    pub async fn report(&self, number: u32, outcome: &Outcome) -> Result<(), Error> {
        self.step(self.guard().result_hook(number, outcome)).await.map(drop)
    }

    /// Says that the agent has the reported result of an accepted task. Until then its write stays open.
    pub async fn deliver_result(&self) -> Result<(), Error> {
        self.finish(true).await
    }

    /// Says that the agent did not get an answer after all, as when its cancellation crossed it.
    pub async fn take_back(&self) -> Result<(), Error> {
        self.finish(false).await
    }

    pub(super) async fn finish(&self, delivered: bool) -> Result<(), Error> {
        self.unblocked(false, move |ticket| ticket.finish_blocking(delivered)).await
    }

    /// Reads are most calls and need no ledger, so they are tried here before paying for a change of thread.
    pub(super) fn try_inline(&self, hook: &Hook) -> Option<Result<Step, Error>> {
        let worth_trying = self.guard().ledger().may_block() && hook.input_bytes() <= MAX_INLINE_BYTES;
        let step = worth_trying.then(|| self.guard().hook_without_ledger(self.id(), hook))??;
        lock(&self.0.progress).note(&step);
        Some(step)
    }

    pub(super) async fn step(&self, hook: Hook) -> Result<Step, Error> {
        self.unblocked(hook.input_bytes() > MAX_INLINE_BYTES, move |ticket| ticket.step_blocking(hook)).await
    }

    async fn unblocked<T: Send + 'static>(
        &self,
        large: bool,
        job: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if !large && !self.guard().ledger().may_block() {
            return job(self);
        }
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let ticket = self.clone();
        self.guard().runtime().unblock(Box::new(move || drop(sender.send(job(&ticket)))));
        receiver.await.unwrap_or(Err(Error::Abandoned))
    }

    pub(super) fn step_blocking(&self, hook: Hook) -> Result<Step, Error> {
        let mut progress = lock(&self.0.progress);
        let is_report = matches!(hook, Hook::AfterResult(..) | Hook::OnTimeout(..));
        match hook {
            Hook::AfterResult(number, _) | Hook::OnTimeout(number, _) => progress.reported.push(number),
            _ if progress.finished => return Err(Error::Abandoned),
            _ => {}
        }
        let hook = Arc::new(hook);
        let caught_up = if progress.finished { self.catch_up(&mut progress) } else { Ok(()) };
        let step = caught_up.and_then(|()| {
            let shares = progress.delivers_at_once && !progress.finished && self.guard().ledger().is_serial();
            if !shares || !matches!(*hook, Hook::AfterResult(..)) {
                return self.hook(&hook);
            }
            self.run_witnessed()?;
            let (step, is_delivered) = self.guard().result_and_delivery(self.id(), &hook)?;
            progress.is_delivered_early = is_delivered;
            Ok(step)
        });
        progress.note(&step);
        if is_report && step.as_ref().is_err_and(|error| !progress.finished || may_pass(error)) {
            progress.unrecorded.push_back(hook);
        }
        self.retry_later(progress);
        step
    }

    pub(super) fn witness(&self, command: String) {
        lock(&self.0.witnessed).push_back(Arc::new(Hook::Run(command)));
    }

    pub(super) fn record_witnessed(&self) -> Result<(), Error> {
        let _no_other_hook = lock(&self.0.progress);
        self.run_witnessed()
    }

    fn run_witnessed(&self) -> Result<(), Error> {
        let first = || lock(&self.0.witnessed).front().cloned();
        while let Some(command) = first() {
            self.guard().hook_in_company(self.id(), &command)?;
            lock(&self.0.witnessed).pop_front();
        }
        Ok(())
    }

    fn hook(&self, hook: &Arc<Hook>) -> Result<Step, Error> {
        // Without what was witnessed, the guard might take a doubtful result for a success.
        if matches!(**hook, Hook::AfterResult(..) | Hook::OnTimeout(..)) {
            self.run_witnessed()?;
        }
        // Nobody should wait in a transaction for a hook that may take long.
        if matches!(**hook, Hook::Run(_)) || hook.input_bytes() > MAX_INLINE_BYTES {
            return self.guard().hook(self.id(), hook);
        }
        self.guard().hook_in_company(self.id(), hook)
    }

    /// A silence is news only once, and never after a result: it would put an accepted task in doubt.
    pub(super) fn is_unreported(&self, number: u32) -> bool {
        !lock(&self.0.progress).reported.contains(&number)
    }

    /// The pending request is about to be run, or reported as too late.
    pub(super) fn take_request(&self) {
        lock(&self.0.progress).unsent = None;
    }

    pub(super) fn finish_blocking(&self, delivered: bool) -> Result<(), Error> {
        self.end(lock(&self.0.progress), delivered)
    }

    fn end(&self, mut progress: MutexGuard<Progress>, delivered: bool) -> Result<(), Error> {
        progress.finished = true;
        let is_said = std::mem::take(&mut progress.is_delivered_early) && delivered;
        if !progress.recorded || is_said {
            return Ok(());
        }
        // Finishing comes first, so that the guard asks for nothing more on hearing the rest.
        let finished = self.hook(&Arc::new(Hook::Finish(delivered))).map(drop);
        if let Some(number) = progress.unsent.take() {
            progress.unrecorded.push_front(Arc::new(Hook::after_result(number, Outcome::not_sent(NEVER_SENT))));
        }
        progress.owes_finish = !delivered && finished.as_ref().is_err_and(may_pass);
        // A finish whose flush failed may have been committed, and these need no flush, so they are tried regardless.
        let reported = self.offer_unrecorded(&mut progress);
        self.retry_later(progress);
        finished.and(reported)
    }

    fn offer_unrecorded(&self, progress: &mut Progress) -> Result<(), Error> {
        while let Some(hook) = progress.unrecorded.front() {
            if let Err(error) = self.hook(hook) {
                if !may_pass(&error) {
                    progress.unrecorded.clear();
                }
                return Err(error);
            }
            progress.unrecorded.pop_front();
        }
        Ok(())
    }

    /// Tells the guard what it has missed of a call that has ended.
    fn catch_up(&self, progress: &mut Progress) -> Result<(), Error> {
        if progress.owes_finish {
            self.hook(&Arc::new(Hook::Finish(false)))?;
            progress.owes_finish = false;
        }
        self.offer_unrecorded(progress)
    }

    /// Only this process knows how such a request ended. Without it the write would stay in doubt for good.
    fn retry_later(&self, mut progress: MutexGuard<Progress>) {
        let is_caught_up = progress.unrecorded.is_empty() && !progress.owes_finish;
        if !progress.finished || is_caught_up || std::mem::replace(&mut progress.is_retrying, true) {
            return;
        }
        drop(progress);
        let retry = |ticket: &Self| {
            let mut progress = lock(&ticket.0.progress);
            progress.is_retrying = ticket.catch_up(&mut progress).is_err_and(|error| may_pass(&error));
            Ok(progress.is_retrying)
        };
        let (ticket, mut pause) = (self.clone(), FIRST_PAUSE);
        self.guard().runtime().spawn(Box::pin(async move {
            loop {
                ticket.guard().runtime().sleep(pause).await;
                if !matches!(ticket.unblocked(false, retry).await, Ok(true)) {
                    return;
                }
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }));
    }
}

/// Whether the same hook may succeed later, as when a full disk has room again.
fn may_pass(error: &Error) -> bool {
    matches!(error, Error::Ledger(error) if error.kind() != LedgerErrorKind::Refused)
}

impl Progress {
    fn note(&mut self, step: &Result<Step, Error>) {
        match step {
            Ok(Step::Send(request)) => {
                self.recorded = true;
                self.unsent = Some(request.number);
                self.next_number = request.number.saturating_add(1);
            }
            Ok(Step::Wait(_) | Step::Reply(_)) => self.recorded = true,
            // The lost step may have been a send.
            Err(Error::Ledger(error)) if error.kind() == LedgerErrorKind::InDoubt => {
                self.recorded = true;
                self.unsent = self.unsent.or(Some(self.next_number));
            }
            Ok(Step::Pass) | Err(_) => {}
        }
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Ticket").field(&self.id()).finish()
    }
}

/// Finishes its ticket as undelivered when dropped, unless it was finished before.
///
/// This blocks, because a retry that overtook it would find the first caller still waiting.
#[derive(Debug)]
pub(super) struct FinishOnDrop(pub(super) Ticket);

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        let progress = lock(&self.0.0.progress);
        if !progress.finished {
            // On failure the write stays open, which is the safe side.
            let _ = self.0.end(progress, false);
        }
    }
}
