//! The loops that read back a proxy's open writes. Sessions lend them a way to the server, and a loop lasts as long as
//! some conversation has a use for it. So a caller has one loop, however many sessions it has.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use onceguard::{BoxFuture, Dispatch, Error, Outcome, Silence, Sweep};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::{Proxy, lock};

/// Makes one read at the server, as one caller.
pub(crate) type Reader = dyn Fn(Dispatch) -> BoxFuture<Result<Outcome, Silence>> + Send + Sync;

/// The writes that one loop reads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Whose {
    pub tenant: Option<String>,
    /// Absent for every scope.
    pub scope: Option<String>,
}

#[derive(Default)]
pub(crate) struct Background {
    loops: Mutex<HashMap<Whose, Weak<Loop>>>,
    /// A trouble that lasts is logged once, for all loops.
    is_failing: AtomicBool,
}

/// It ends when it is dropped.
pub(crate) struct Loop {
    /// The newest is last. They are weak, so that a caller's credentials go when its request does.
    readers: watch::Sender<Vec<Weak<Reader>>>,
    task: AbortHandle,
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Loop {
    /// Lets the loop read with this, for as long as the lender keeps it.
    pub fn lend(&self, reader: &Arc<Reader>) {
        let reader = Arc::downgrade(reader);
        self.readers.send_if_modified(|readers| {
            let is_new = !readers.iter().any(|known| known.ptr_eq(&reader));
            readers.retain(|known| known.strong_count() > 0);
            readers.extend(is_new.then_some(reader));
            is_new
        });
    }
}

impl Proxy {
    pub(crate) fn loop_for(self: &Arc<Self>, whose: &Whose) -> Arc<Loop> {
        let loops = &mut *lock(&self.background.loops);
        if let Some(running) = loops.get(whose).and_then(Weak::upgrade) {
            return running;
        }
        let sweep = Sweep::new(&self.options.server).tenant(whose.tenant.as_deref()).scope(whose.scope.as_deref());
        let (readers, lent) = watch::channel(Vec::new());
        // Not among the proxy's own tasks, for which a shutdown waits.
        let task = tokio::spawn(self.clone().keep_sweeping(sweep, lent)).abort_handle();
        let started = Arc::new(Loop { readers, task });
        loops.retain(|_, other| other.strong_count() > 0);
        loops.insert(whose.clone(), Arc::downgrade(&started));
        started
    }

    async fn keep_sweeping(self: Arc<Self>, sweep: Sweep, lent: watch::Receiver<Vec<Weak<Reader>>>) {
        let lend = || {
            let lent = lent.clone();
            async move {
                let reader = newest(lent).await;
                move |dispatch| reader(dispatch)
            }
        };
        loop {
            let (guard, generation) = self.guard();
            tokio::select! {
                () = self.replaces(generation) => {}
                never = guard.sweep_with(sweep.clone(), lend, |failure| self.see_round(failure)) => match never {},
            }
        }
    }

    fn see_round(&self, failure: Option<Error>) {
        let was_failing = self.background.is_failing.swap(failure.is_some(), Ordering::SeqCst);
        match failure.filter(|_| !was_failing) {
            None | Some(Error::Abandoned) => {}
            Some(refusal @ Error::Refused { .. }) => {
                tracing::info!("going on without reads in the background: {refusal}");
            }
            Some(error) => self.failed("cannot read back in the background for now", &error),
        }
    }
}

async fn newest(mut lent: watch::Receiver<Vec<Weak<Reader>>>) -> Arc<Reader> {
    loop {
        if let Some(reader) = lent.borrow_and_update().iter().rev().find_map(Weak::upgrade) {
            return reader;
        }
        if lent.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
