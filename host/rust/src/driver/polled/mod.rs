//! The driver for a program that has no Rust executor, such as another language's interpreter.

mod executor;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use executor::Polled;
use tokio::sync::oneshot;

use super::Driver;
use super::ticket::NEVER_SENT;
use crate::{Answer, BoxFuture, Call, Dispatch, Error, Guard, Outcome, Silence, Tools, lock};

/// One call or command under way, on a guard that was built with the [`Polled`] runtime.
///
/// Its owner advances it, runs the requests that it gives, and ends it with [`deliver`](Self::deliver) or
/// [`cancel`](Self::cancel). Every method but `take_request` may run hooks, and so may block.
pub struct PolledCall {
    state: Mutex<State>,
    outbox: Outbox,
}

enum State {
    Running(BoxFuture<Answer>),
    Answered(Arc<Answer>),
    Cancelled,
}

impl PolledCall {
    /// As [`Guard::call`].
    pub fn call(guard: &Guard, call: Call) -> Self {
        Self::start(guard, |guard, tools| async move { guard.call(call, &tools).await })
    }

    /// The same, for an owner that follows an answer at once with `deliver` or `cancel`. A plain success is then recorded
    /// as delivered in the transaction of its result, and `cancel` takes that back. It is not promised.
    #[doc(hidden)]
    pub fn call_to_deliver(guard: &Guard, call: Call) -> Self {
        Self::start(guard, |guard, tools| async move {
            let driver = Driver::new(&guard);
            driver.ticket().will_deliver_at_once();
            guard.drive_call(driver, call, &tools).await
        })
    }

    /// As [`Guard::review`].
    pub fn review(guard: &Guard, command: String) -> Self {
        Self::start(guard, |guard, tools| async move { guard.review(&command, &tools).await })
    }

    fn start<F>(guard: &Guard, drive: impl FnOnce(Guard, Outbox) -> F) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let outbox = Outbox::default();
        Self { state: Mutex::new(State::Running(Box::pin(drive(guard.clone(), outbox.clone())))), outbox }
    }

    /// Runs hooks as far as it can. With no answer yet, take the next request if there is one, and advance again
    /// when any request has ended or the time that this gives has passed.
    pub fn advance(&self) -> Result<Arc<Answer>, Option<Duration>> {
        let mut state = lock(&self.state);
        let answer = match &mut *state {
            State::Running(driver) => Arc::new(executor::poll(driver)?),
            State::Answered(answer) => answer.clone(),
            State::Cancelled => return Err(None),
        };
        *state = State::Answered(answer.clone());
        Ok(answer)
    }

    pub fn take_request(&self) -> Option<PolledRequest> {
        lock(&self.outbox.0).pop_front()
    }

    /// Says that the agent got the answer.
    pub fn deliver(&self) {
        if let State::Answered(answer) = &*lock(&self.state) {
            // On failure the write stays open, so an equal call is taken for a retry and told so.
            let _ = answer.ticket().finish_blocking(answer.is_the_guards());
        }
    }

    /// Says that the caller has gone, even if the answer was delivered. Requests that were taken are still heard.
    pub fn cancel(&self) {
        match std::mem::replace(&mut *lock(&self.state), State::Cancelled) {
            State::Answered(answer) => drop(answer.ticket().finish_blocking(false)),
            // Dropping the driver finishes the ticket, and leaves a listener for each request that is out.
            State::Running(driver) => drop(driver),
            State::Cancelled => {}
        }
        while let Some(request) = self.take_request() {
            request.end(Ok(Outcome::not_sent(NEVER_SENT)));
        }
    }
}

impl std::fmt::Debug for PolledCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PolledCall").finish_non_exhaustive()
    }
}

/// A request to run once, on any thread. Dropping it before it has ended counts as a silence.
#[derive(Debug)]
pub struct PolledRequest {
    pub dispatch: Dispatch,
    sender: Mutex<Option<oneshot::Sender<Result<Outcome, Silence>>>>,
}

impl PolledRequest {
    /// Takes a `witness` command about this request, and does not block. The guard is given it before the request's
    /// end or timeout.
    pub fn witness(&self, command: String) {
        self.dispatch.ticket.witness(command);
    }

    /// Gives the guard those commands now. One that fails is kept, and is tried again.
    pub fn record_witnessed(&self) -> Result<(), Error> {
        self.dispatch.ticket.record_witnessed()
    }

    /// Says how it ended; only the first time counts. If its call has ended, this runs the hook that records it.
    pub fn end(&self, result: Result<Outcome, Silence>) {
        let sender = lock(&self.sender).take();
        if let Some(sender) = sender {
            let _ = sender.send(result);
        }
    }
}

/// The requests that have not been taken yet.
#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<VecDeque<PolledRequest>>>);

impl Tools for Outbox {
    fn run(&self, dispatch: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        let (sender, receiver) = oneshot::channel();
        lock(&self.0).push_back(PolledRequest { dispatch, sender: Mutex::new(Some(sender)) });
        async { receiver.await.unwrap_or_else(|_| Err(Silence::disconnected())) }
    }
}
