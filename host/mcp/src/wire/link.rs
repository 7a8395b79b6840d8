//! What a session and a transport exchange: whole messages, with no framing.

use std::sync::Arc;

use onceguard::{BoxFuture, Dispatch};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::wire::json::Object;
use crate::wire::skim::Skim;

/// Short, so that a peer that stops reading slows its sender down instead of filling the proxy's memory.
pub(crate) const QUEUE_LENGTH: usize = 32;

pub(crate) enum Incoming {
    Whole(Vec<u8>),
    Oversized(Skim),
}

#[derive(Default)]
pub(crate) struct Outgoing {
    pub bytes: Vec<u8>,
    /// From this instant on, the transport must not begin to send it.
    pub send_by: Option<Instant>,
    /// The `headers` of the guard's envelope, as a JSON object, for a transport that has headers.
    pub keys: Option<String>,
    /// The proxy or the guard made it, and not the client.
    pub is_made_up: bool,
    /// It answers a write that may have happened, so nothing about it may prompt a client to send that again.
    pub may_have_happened: bool,
    report: Option<oneshot::Sender<Sent>>,
}

/// How much of a message left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sent {
    Whole,
    Perhaps,
    Nothing,
}

impl Outgoing {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    pub fn reply(text: String, may_have_happened: bool) -> Self {
        Self { may_have_happened, ..Self::new(text) }
    }

    pub fn made_up(bytes: impl Into<Vec<u8>>) -> Self {
        Self { is_made_up: true, ..Self::new(bytes) }
    }

    /// The request that the guard has asked for.
    pub fn of_dispatch(text: String, dispatch: &Dispatch, send_by: Option<Instant>) -> Self {
        let keys = Object::of(Some(&dispatch.envelope)).get("headers").map(str::to_owned);
        Self { send_by, keys, is_made_up: !dispatch.for_agent, ..Self::new(text) }
    }

    /// Whether its sender wants to know its fate. To drop it unreported is to say `Perhaps`.
    pub fn is_awaited(&self) -> bool {
        self.report.is_some()
    }

    pub fn report(self, sent: Sent) {
        if let Some(report) = self.report {
            let _ = report.send(sent);
        }
    }
}

/// The way to one peer. Messages leave in the order in which they were queued.
#[derive(Clone)]
pub(crate) enum Link {
    Queued(mpsc::Sender<Option<Outgoing>>),
    /// The sender's own task hands each message to the transport.
    Direct(Arc<dyn Fn(Outgoing) -> BoxFuture + Send + Sync>),
}

/// The transport's end of a link.
pub(crate) struct Queue(mpsc::Receiver<Option<Outgoing>>);

impl Link {
    pub fn new() -> (Self, Queue) {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        (Self::Queued(sender), Queue(receiver))
    }

    pub fn direct<F: Future<Output = ()> + Send + 'static>(
        take: impl Fn(Outgoing) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::Direct(Arc::new(move |message| Box::pin(take(message))))
    }

    pub async fn pass_on(&self, message: Outgoing) {
        match self {
            Self::Direct(take) => take(message).await,
            Self::Queued(queue) => {
                if let Err(mpsc::error::SendError(Some(message))) = queue.send(Some(message)).await {
                    message.report(Sent::Nothing);
                }
            }
        }
    }

    /// Queues a message whose fate does not matter to the sender.
    pub async fn post(&self, message: impl Into<Vec<u8>>) {
        self.pass_on(Outgoing::new(message)).await;
    }

    /// Queues a message. The future that this gives tells how much of it left.
    pub async fn track(&self, message: Outgoing) -> impl Future<Output = Sent> + use<> {
        let (report, sent) = oneshot::channel();
        self.pass_on(Outgoing { report: Some(report), ..message }).await;
        async move { sent.await.unwrap_or(Sent::Perhaps) }
    }

    /// Ends the link, and waits until what was queued has left.
    pub async fn close(&self) {
        if let Self::Queued(queue) = self {
            let _ = queue.send(None).await;
            queue.closed().await;
        }
    }
}

impl Queue {
    pub async fn next(&mut self) -> Option<Outgoing> {
        self.0.recv().await.flatten()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.close();
        while let Ok(left) = self.0.try_recv() {
            left.into_iter().for_each(|message| message.report(Sent::Nothing));
        }
    }
}
