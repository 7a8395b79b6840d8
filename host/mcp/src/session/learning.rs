//! The reads by which the guard learns to find a write. They follow its reply, and nothing ever waits for them.

use std::sync::Arc;

use onceguard::{Answer, Guard};

use super::{Memory, Session};
use crate::lock;
use crate::ops::surveys::Surveyed;
use crate::wire::json::Object;
use crate::wire::tool_call::ToolCall;

/// Spares each call a digest of every definition.
pub(super) struct Kept {
    /// The guard's generation, and the catalog's edition.
    made_for: (u64, u64),
    surveyed: Option<Arc<Surveyed>>,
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
        let session = self.aside();
        let (guard, command, meta) = (guard.clone(), command.to_owned(), call.borrowed_meta());
        self.proxy.spawn(async move {
            let reads = |dispatch| session.clone().read(session.server.new_id(), dispatch, meta.clone());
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
}
