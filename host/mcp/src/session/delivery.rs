//! How a reply reaches the client, alone or in a batch.
//!
//! A ticket is finished after its reply is written, or a crash in between would turn a retry into a repeat. And it is
//! finished before the client's next call is taken, or a repeat would be taken for a retry.

use std::sync::Arc;

use tokio::sync::{OwnedRwLockReadGuard, RwLock, RwLockWriteGuard, mpsc, oneshot};

use crate::wire::link::{Link, Outgoing, Sent};

#[derive(Clone)]
pub(super) struct Deliveries {
    client: Link,
    gate: Gate,
}

pub(super) type Gate = Arc<RwLock<()>>;

#[derive(Clone)]
pub(super) enum Route {
    Alone,
    /// The batch's reply leaves when every clone of this is gone.
    InBatch(mpsc::UnboundedSender<Part>),
}

pub(super) struct Part {
    text: Vec<u8>,
    written: Option<oneshot::Sender<Receipt>>,
}

/// Proof that a reply was written. While it is held, no call is taken.
#[derive(Clone)]
pub(super) struct Receipt {
    _gate: Arc<OwnedRwLockReadGuard<()>>,
}

impl Deliveries {
    pub fn new(client: Link, gate: Gate) -> Self {
        Self { client, gate }
    }

    /// Waits for the deliveries under way, and holds back others. So calls that came before a reply was written are
    /// judged before it counts as delivered.
    pub async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().await
    }

    /// For a reply that has no ticket.
    pub async fn post(&self, route: Route, text: impl Into<Vec<u8>>) {
        match route {
            Route::Alone => self.client.post(text).await,
            Route::InBatch(batch) => drop(batch.send(Part { text: text.into(), written: None })),
        }
    }

    pub async fn deliver(&self, route: Route, reply: Outgoing) -> Option<Receipt> {
        let Route::InBatch(batch) = route else { return self.write(reply).await };
        let (written, receipt) = oneshot::channel();
        batch.send(Part { text: reply.bytes, written: Some(written) }).ok()?;
        drop(batch);
        receipt.await.ok()
    }

    async fn write(&self, reply: Outgoing) -> Option<Receipt> {
        let receipt = Receipt { _gate: Arc::new(self.gate.clone().read_owned().await) };
        (self.client.track(reply).await.await == Sent::Whole).then_some(receipt)
    }

    /// A route whose replies leave as one array, and the task that gathers them.
    pub fn batch(&self) -> (Route, impl Future<Output = ()> + use<>) {
        let (sender, mut parts) = mpsc::unbounded_channel::<Part>();
        let deliveries = self.clone();
        let gather = async move {
            let (mut array, mut waiting) = (Vec::new(), Vec::new());
            while let Some(part) = parts.recv().await {
                array.push(if array.is_empty() { b'[' } else { b',' });
                array.extend(part.text);
                waiting.extend(part.written);
            }
            if array.is_empty() {
                return;
            }
            array.push(b']');
            if let Some(receipt) = deliveries.write(Outgoing::new(array)).await {
                waiting.into_iter().for_each(|written| drop(written.send(receipt.clone())));
            }
        };
        (Route::InBatch(sender), gather)
    }
}
