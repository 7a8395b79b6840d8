//! A client that shares the proxy with others.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::HeaderMap;
use tokio::sync::watch;

use super::Session;
use super::delivery::Route;
use crate::lock;
use crate::ops::background::Reader;
use crate::ops::naming;
use crate::wire::json::Object;
use crate::wire::link::Outgoing;
use crate::wire::message::{self, Id};
use crate::wire::upstream::Waiter;

/// A client that does not read must not hold up others for longer. The price of not waiting is small: a deliberate
/// repeat is taken for a retry, and told so.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Caller {
    /// Absent for a caller that gave no credentials.
    pub tenant: Option<String>,
    pub kin: Option<String>,
    /// The conversation, if a header names it.
    pub scope: Option<String>,
    /// The headers in which the caller gave a key of its own, as a JSON object.
    pub keys: Option<String>,
    /// Makes the call a replay when it is made again, unless the harness names it.
    pub call_id: Option<String>,
    /// Mirrored headers that no server will see, and so check.
    pub unchecked_headers: Option<HeaderMap>,
    pub underway: Arc<Underway>,
    /// Makes a session with this caller's way to the server and no client. It does not keep the conversation busy.
    pub aside: Box<dyn Fn() -> Arc<Session> + Send + Sync>,
    /// Lets the background read with this request's credentials, for as long as the request lasts.
    pub reader: OnceLock<Arc<Reader>>,
}

/// The tickets that are being finished. A caller's next call may come on any connection, and waits for them.
#[derive(Default)]
pub(crate) struct Underway(watch::Sender<Finishes>);

#[derive(Default)]
struct Finishes {
    begun: u64,
    tenants: BTreeMap<u64, Option<String>>,
}

pub(super) struct Finishing<'a>(&'a Underway, u64);

impl Drop for Finishing<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|finishes| drop(finishes.tenants.remove(&self.1)));
    }
}

impl Session {
    pub(super) fn caller(&self) -> Option<&Caller> {
        self.carriage.caller.as_ref()
    }

    /// Tasks, budgets, halts and certificates go by scope, so no two callers have the same one.
    pub(super) fn callers_scope(&self, scope: String) -> String {
        match self.caller() {
            Some(caller) => naming::callers_scope(scope, caller.tenant.as_deref()),
            None => scope,
        }
    }

    pub(super) fn finishing(&self) -> Option<Finishing<'_>> {
        let (Caller { underway, tenant, .. }, mut number) = (self.caller()?, 0);
        underway.0.send_if_modified(|finishes| {
            number = finishes.begun;
            finishes.begun += 1;
            finishes.tenants.insert(number, tenant.clone());
            false
        });
        Some(Finishing(underway, number))
    }

    /// Waits for what this caller was told before now to be recorded.
    pub async fn await_deliveries(&self) {
        let Some(Caller { underway, tenant, .. }) = self.caller() else { return };
        let mut finishes = underway.0.subscribe();
        let begun = finishes.borrow().begun;
        let done = finishes.wait_for(|finishes| finishes.tenants.range(..begun).all(|(_, other)| other != tenant));
        let _ = tokio::time::timeout(DELIVERY_PATIENCE, done).await;
    }

    /// Ends the guarded calls among these requests, and tells the server nothing, since a broken connection is no wish
    /// to stop and the results are still wanted. If there were any, gives the ids of what they have out.
    pub async fn hang_up(&self, requests: &[Id]) -> Option<Vec<Id>> {
        self.client_closed();
        let _finishing = self.finishing();
        let mut still_out = None::<Vec<Id>>;
        for id in requests {
            let Some(call) = lock(&self.state).running.remove(id) else { continue };
            still_out.get_or_insert_default().extend(self.server.abandon(id, |_| ()));
            call.abort();
            let _ = call.await;
        }
        still_out
    }

    /// Nobody will read the responses to these requests. From 2026-07-28 on, that cancels them.
    pub async fn drop_relayed(&self, requests: &[Id], cancels: bool) {
        for sent_as in requests.iter().flat_map(|id| self.server.abandon(id, |relayed| relayed.route = Route::Alone)) {
            if cancels && self.server.waiter_is(&sent_as, |waiter, _| matches!(waiter, Waiter::Relay(_))) {
                let params = Object::default().with("requestId", sent_as.json()).to_string();
                let cancellation = message::notification("notifications/cancelled", &params);
                self.server.link.pass_on(Outgoing::made_up(cancellation)).await;
            }
        }
    }

    /// Whether the client is there, and waits for the response to the request that was sent under this id.
    pub fn waits_for(&self, id: &Id) -> bool {
        !self.is_closing() && self.server.waiter_is(id, |_, abandoned| !abandoned)
    }
}
