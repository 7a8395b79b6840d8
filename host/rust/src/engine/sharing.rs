//! Lets the hooks that wait for a serial ledger share one transaction, and so one commit and one flush.
//!
//! One thread leads: it runs its own hook, then those that came meanwhile, and commits. No step is handed out before
//! that commit, so each hook is still serializable and committed before its host acts.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::wasm::{Hook, Lent, Uncommitted};
use crate::{Error, LedgerError, LedgerErrorKind, Step, lock};

/// Other processes get the ledger only between two transactions.
const MAX_HOOKS: usize = 32;
/// After this long a hook goes alone, so that a stuck leader holds up no read and delays no refusal.
const PATIENCE: Duration = Duration::from_millis(100);

/// One try at a hook, with its commit.
pub(crate) struct Tried {
    pub(crate) step: Result<Step, Error>,
    pub(crate) wants_flush: bool,
}

pub(crate) struct Sharing {
    line: Mutex<Line>,
    patience: Duration,
}

#[derive(Default)]
struct Line {
    led_since: Option<Instant>,
    waiting: VecDeque<Job>,
}

struct Job {
    ticket: String,
    hook: Arc<Hook>,
    answer: SyncSender<Word>,
}

enum Word {
    Lead(Job),
    Done(Tried),
}

impl Default for Sharing {
    fn default() -> Self {
        Self { line: Mutex::default(), patience: PATIENCE }
    }
}

impl Sharing {
    /// Gives nothing if the hook has not been run, and should go alone.
    pub(crate) fn try_hook(
        &self,
        ticket: &str,
        hook: &Arc<Hook>,
        run: impl Fn(&str, &Hook, &mut Lent) -> Result<(Step, Option<Uncommitted>), Error>,
    ) -> Option<Tried> {
        let (answer, words) = sync_channel(1);
        let job = Job { ticket: ticket.to_owned(), hook: hook.clone(), answer };
        let mut line = lock(&self.line);
        match line.led_since {
            None => {
                line.led_since = Some(Instant::now());
                drop(line);
                self.lead(job, &run);
            }
            Some(since) if since.elapsed() > self.patience => return None,
            Some(_) => {
                line.waiting.push_back(job);
                drop(line);
            }
        }
        loop {
            match self.listen(&words, hook)? {
                Word::Lead(job) => self.lead(job, &run),
                Word::Done(tried) => return Some(tried),
            }
        }
    }

    fn listen(&self, words: &Receiver<Word>, hook: &Arc<Hook>) -> Option<Word> {
        if let Ok(word) = words.recv_timeout(self.patience) {
            return Some(word);
        }
        if lock(&self.line).withdraw(hook) {
            return None;
        }
        Some(words.recv().unwrap_or_else(|_| {
            let error = LedgerError::new(LedgerErrorKind::InDoubt, "a thread panicked in a shared transaction");
            Word::Done(Tried { step: Err(error.into()), wants_flush: true })
        }))
    }

    fn lead(&self, own: Job, run: impl Fn(&str, &Hook, &mut Lent) -> Result<(Step, Option<Uncommitted>), Error>) {
        let (leading, mut lent, mut members) = (Leading(self), None, Vec::new());
        for job in std::iter::once(own).chain(std::iter::from_fn(|| self.next())).take(MAX_HOOKS) {
            match run(&job.ticket, &job.hook, &mut lent) {
                Ok((step, Some(Uncommitted { transaction, flush }))) => {
                    lent = Some(transaction);
                    members.push((job, step, flush));
                }
                ran => job.tell(ran.map(|(step, _)| step), false),
            }
            if lent.is_none() {
                break;
            }
        }
        // The next transaction runs while this one is flushed.
        drop(leading);
        let committed = match lent.map(|transaction| transaction.commit(members.iter().any(|(_, _, flush)| *flush))) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) if members.len() == 1 || error.kind() == LedgerErrorKind::InDoubt => Err(error),
            // Nothing is committed, and the cause may be another hook's: a read needs no room on a full disk.
            _ => Err(LedgerError::new(LedgerErrorKind::Conflict, "a shared transaction failed")),
        };
        for (job, step, wants_flush) in members {
            job.tell(committed.clone().map(|()| step).map_err(Error::from), wants_flush);
        }
    }

    fn next(&self) -> Option<Job> {
        lock(&self.line).waiting.pop_front()
    }
}

impl Line {
    fn withdraw(&mut self, hook: &Arc<Hook>) -> bool {
        let place = self.waiting.iter().position(|job| Arc::ptr_eq(&job.hook, hook));
        place.and_then(|place| self.waiting.remove(place)).is_some()
    }
}

impl Job {
    fn tell(self, step: Result<Step, Error>, wants_flush: bool) {
        let _ = self.answer.send(Word::Done(Tried { step, wants_flush }));
    }
}

/// Hands the lead to whoever has waited longest, even after a panic.
struct Leading<'a>(&'a Sharing);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        let mut line = lock(&self.0.line);
        let next = line.waiting.pop_front();
        line.led_since = next.as_ref().map(|_| Instant::now());
        drop(line);
        if let Some(job) = next {
            let _ = job.answer.clone().send(Word::Lead(job));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Transaction;

    /// Records, for each commit, the keys that it held and whether it was flushed.
    struct Recording(Vec<String>, Commits, Option<LedgerErrorKind>);
    type Commits = Arc<Mutex<Vec<(Vec<String>, bool)>>>;

    impl Transaction for Recording {
        fn get(&mut self, _: &str) -> Result<Option<String>, LedgerError> {
            Ok(None)
        }

        fn scan(&mut self, _: &str, _: Option<&str>, _: u32) -> Result<Vec<(String, String)>, LedgerError> {
            Ok(Vec::new())
        }

        fn put(&mut self, key: &str, _: Option<&str>) -> Result<(), LedgerError> {
            self.0.push(key.to_owned());
            Ok(())
        }

        fn log(&mut self, _: &str) -> Result<(), LedgerError> {
            Ok(())
        }

        fn commit(self: Box<Self>, flush: bool) -> Result<(), LedgerError> {
            lock(&self.1).push((self.0, flush));
            self.2.map_or(Ok(()), |kind| Err(LedgerError::new(kind, "on cue")))
        }
    }

    /// The first hook ends only when the others stand in line, in order. Each does what its ticket says.
    fn play(tickets: &[&str], commit_fails: Option<LedgerErrorKind>) -> (Vec<String>, Vec<(Vec<String>, bool)>) {
        let (sharing, commits) =
            (Sharing { patience: Duration::from_secs(3600), ..Sharing::default() }, Commits::default());
        let await_line = |length| {
            while !matches!(&*lock(&sharing.line), Line { led_since: Some(_), waiting } if waiting.len() == length) {
                std::thread::yield_now();
            }
        };
        let run = |ticket: &str, _: &Hook, lent: &mut Lent| {
            if ticket == tickets[0] {
                await_line(tickets.len() - 1);
            }
            if ticket == "read" {
                return Ok((Step::Pass, None));
            }
            let mut transaction = lent.take().unwrap_or(Box::new(Recording(Vec::new(), commits.clone(), commit_fails)));
            transaction.put(ticket, None)?;
            match ticket {
                "trap" => Err(Error::Guest("on cue".to_owned())),
                _ => Ok((Step::Wait(0), Some(Uncommitted { transaction, flush: ticket == "send" }))),
            }
        };
        let end = |ticket: &str| match sharing.try_hook(ticket, &Arc::new(Hook::Resume), run).unwrap() {
            Tried { step: Ok(Step::Pass), .. } => "passed".to_owned(),
            Tried { step: Ok(_), .. }
                if lock(&commits).iter().any(|(keys, _)| keys.iter().any(|key| key == ticket)) =>
            {
                "committed".to_owned()
            }
            Tried { step: Err(Error::Ledger(error)), wants_flush } => format!("{:?} {wants_flush}", error.kind()),
            Tried { step, .. } => format!("{step:?}"),
        };
        let endings = std::thread::scope(|scope| {
            let start = |(place, ticket): (usize, &&'_ str)| {
                let ticket = ticket.to_string();
                let thread = scope.spawn(move || end(&ticket));
                if place + 1 < tickets.len() {
                    await_line(place);
                }
                thread
            };
            let threads: Vec<_> = tickets.iter().enumerate().map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        (endings, lock(&commits).clone())
    }

    fn keys(keys: &[&str]) -> Vec<String> {
        keys.iter().map(|key| key.to_string()).collect()
    }

    #[test]
    fn waiting_hooks_share_one_commit_which_is_flushed_if_any_asks() {
        let (endings, commits) = play(&["a", "read", "send", "b"], None);
        assert_eq!(endings, ["committed", "passed", "committed", "committed"]);
        assert_eq!(commits, [(keys(&["a", "send", "b"]), true)]);
        assert_eq!(play(&["a", "b"], None).1, [(keys(&["a", "b"]), false)]);
    }

    #[test]
    fn a_hook_that_fails_leaves_nothing_and_those_before_it_are_run_again() {
        let (endings, commits) = play(&["send", "trap", "b"], None);
        assert_eq!(endings, ["Conflict true", r#"Err(Guest("on cue"))"#, "committed"]);
        assert_eq!(commits, [(keys(&["b"]), false)]);
    }

    #[test]
    fn a_commit_in_doubt_is_so_for_every_hook_in_it() {
        let (endings, _) = play(&["a", "read", "send"], Some(LedgerErrorKind::InDoubt));
        assert_eq!(endings, ["InDoubt false", "passed", "InDoubt true"]);
    }

    #[test]
    fn after_a_commit_that_stored_nothing_each_hook_meets_its_own_fate() {
        assert_eq!(play(&["a", "send"], Some(LedgerErrorKind::Unavailable)).0, ["Conflict false", "Conflict true"]);
        assert_eq!(play(&["a", "read"], Some(LedgerErrorKind::Unavailable)).0, ["Unavailable false", "passed"]);
    }

    #[test]
    fn a_transaction_is_bounded() {
        let tickets: Vec<_> = (0..=MAX_HOOKS).map(|number| number.to_string()).collect();
        let (_, commits) = play(&tickets.iter().map(String::as_str).collect::<Vec<_>>(), None);
        let mut sizes: Vec<_> = commits.iter().map(|(keys, _)| keys.len()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [1, MAX_HOOKS]);
    }

    #[test]
    fn a_stuck_leader_holds_nobody_up() {
        let sharing = Sharing::default();
        let pass = |_: &str, _: &Hook, _: &mut Lent| Ok((Step::Pass, None));
        let stuck = |_: &str, _: &Hook, _: &mut Lent| {
            // The first gives up waiting, and the second does not begin to.
            assert!((0..2).all(|_| sharing.try_hook("b", &Arc::new(Hook::Resume), pass).is_none()));
            Ok((Step::Pass, None))
        };
        assert!(sharing.try_hook("a", &Arc::new(Hook::Resume), stuck).is_some());
        assert!(sharing.try_hook("c", &Arc::new(Hook::Resume), pass).is_some());
    }
}
