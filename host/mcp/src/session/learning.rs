//! The reads by which the guard learns to find a write. They follow its reply, and nothing ever waits for them.

use std::sync::Arc;

use onceguard::{Answer, Dispatch, Guard, Outcome, Silence};
use tokio::sync::watch;

use super::{Memory, Session, Shared};
use crate::lock;
use crate::ops::proxy::send_by;
use crate::ops::surveys::Surveyed;
use crate::wire::json::Object;
use crate::wire::link::Outgoing;
use crate::wire::message::Id;
use crate::wire::tool_call::{self, ToolCall};
use crate::wire::upstream::outcome_of;

/// Says when a conversation takes no more such reads.
#[derive(Default)]
pub(super) struct Curfew(watch::Sender<bool>);

/// Spares each call a digest of every definition.
pub(super) struct Kept {
    /// The guard's generation, and the catalog's edition.
    made_for: (u64, u64),
    surveyed: Option<Arc<Surveyed>>,
}

impl Shared {
    pub fn stop_learning(&self) {
        lock(&self.memory).curfew.0.send_replace(true);
    }
}

impl Session {
    /// Nothing until the whole list is known, since a write's best read may be on its last page.
    pub(super) fn survey(&self, guard: &Guard, generation: u64) -> Option<Arc<Surveyed>> {
        let pack = self.pack(guard, generation);
        let Memory { catalog, survey, .. } = &mut *lock(&self.memory);
        let made_for = catalog.is_settled().then(|| (generation, catalog.edition()))?;
        if survey.as_ref().is_none_or(|kept| kept.made_for != made_for) {
            let (proxy, definitions) = (&self.proxy, catalog.definitions());
            let surveyed = proxy.surveys.of((guard, generation), &definitions, pack.as_deref(), &proxy.options);
            *survey = Some(Kept { made_for, surveyed });
        }
        survey.as_ref()?.surveyed.clone()
    }

    /// Starts what a delivered answer asks for, if anything.
    pub(super) fn learn(self: &Arc<Self>, guard: &Guard, call: &ToolCall, answer: &Answer) {
        let Some(command) = answer.learn_command().filter(|_| !self.proxy.options.shadow) else { return };
        // A round can last minutes, in which a listener must be free to give its place to another caller.
        let session = self.caller().map_or_else(|| self.clone(), |caller| (caller.aside)());
        let (guard, command, meta) = (guard.clone(), command.to_owned(), call.borrowed_meta());
        self.proxy.spawn(async move {
            let reads = |dispatch| session.clone().read(dispatch, meta.clone());
            let answer = tokio::select! {
                biased;
                () = session.curfew() => return,
                answer = guard.review(&command, &reads) => answer,
            };
            if let Some(error) = answer.failure.as_ref().or(answer.deliver().await.err().as_ref()) {
                session.proxy.failed("cannot record what was learned", error);
            }
            if let Some(read) = Object::of(Some(&answer.details)).string("read") {
                tracing::debug!(read, server = session.proxy.options.server, "learned");
            }
        });
    }

    async fn curfew(&self) {
        let mut is_over = lock(&self.memory).curfew.0.subscribe();
        let _ = is_over.wait_for(|is_over| *is_over).await;
    }

    async fn read(self: Arc<Self>, dispatch: Dispatch, meta: Option<String>) -> Result<Outcome, Silence> {
        self.proxy.metrics.requests.count(&Object::of(Some(&dispatch.envelope)).string("purpose").unwrap_or_default());
        let id = self.server.new_id();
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
            () = self.curfew() => None,
            heard = heard => Some(heard),
        };
        self.server.settle(&id);
        match heard.ok_or_else(Silence::disconnected)? {
            Ok((response, lossy)) => outcome_of(response.result(), response.error()).map(|it| Outcome { lossy, ..it }),
            Err(none) => none.into_outcome(),
        }
    }
}
