//! Reads that no call waits for: those by which the guard learns, and those of the background.

use std::sync::Arc;

use onceguard::{Dispatch, Outcome, Silence};
use tokio::sync::watch;

use super::{Session, Shared};
use crate::lock;
use crate::ops::proxy::send_by;
use crate::wire::json::Object;
use crate::wire::link::Outgoing;
use crate::wire::message::Id;
use crate::wire::tool_call;
use crate::wire::upstream::outcome_of;

/// Says when a conversation takes no more such reads.
#[derive(Default)]
pub(super) struct Curfew(watch::Sender<bool>);

impl Curfew {
    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }
}

impl Shared {
    pub fn stop_reading_aside(&self) {
        let memory = &mut *lock(&self.memory);
        memory.curfew.0.send_replace(true);
        memory.lending = Default::default();
    }
}

/// Nothing listens for the request once this is dropped.
struct Out<'a>(&'a Session, &'a Id);

impl Drop for Out<'_> {
    fn drop(&mut self) {
        self.0.server.settle(self.1);
    }
}

impl Session {
    /// The session for such reads. They can go on for long, while a listener must be free to end an idle conversation.
    pub(super) fn aside(self: &Arc<Self>) -> Arc<Self> {
        self.caller().map_or_else(|| self.clone(), |caller| (caller.aside)())
    }

    pub(super) async fn curfew(&self) {
        let mut has_begun = lock(&self.memory).curfew.0.subscribe();
        let _ = has_begun.wait_for(|has_begun| *has_begun).await;
    }

    pub(super) async fn read(
        self: Arc<Self>,
        id: Id,
        dispatch: Dispatch,
        meta: Option<String>,
    ) -> Result<Outcome, Silence> {
        self.proxy.metrics.requests.count(&Object::of(Some(&dispatch.envelope)).string("purpose").unwrap_or_default());
        let _out = Out(&self, &id);
        let make = |id: &Id| {
            let text = tool_call::made_up(id, &dispatch.tool, &dispatch.args, meta.as_deref(), &dispatch.envelope);
            Outgoing::of_dispatch(text, &dispatch, send_by(&dispatch))
        };
        let heard = async {
            let response = self.server.request(Some(&id), Some(&id), make).await;
            // No client waits for it, so the server's questions and logs must not be taken to belong to it.
            self.server.abandon(&id, |_| ());
            response.await
        };
        let heard = tokio::select! {
            biased;
            () = self.curfew() => return Err(Silence::disconnected()),
            heard = heard => heard,
        };
        match heard {
            Ok((response, lossy)) => outcome_of(response.result(), response.error()).map(|it| Outcome { lossy, ..it }),
            Err(none) => none.into_outcome(),
        }
    }
}
