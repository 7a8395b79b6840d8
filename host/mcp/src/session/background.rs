//! A session's part in the reads that settle open writes with no agent asking: it lends them its way to the server, and
//! keeps what they cause from its client.

use std::sync::Arc;

use onceguard::{Dispatch, Outcome, Silence};

use super::Session;
use super::listing::LIST_PATIENCE;
use crate::lock;
use crate::ops::background::{Loop, Reader, Whose};
use crate::recent::Recent;
use crate::wire::catalog;
use crate::wire::json::Object;
use crate::wire::message::{self, METHOD_NOT_FOUND, Message};
use crate::wire::tool_call::{CAPABILITIES, CLIENT_INFO, REVISION};

/// These may come before the server has agreed to a revision, and so to be asked anything else.
const OPENINGS: [&str; 3] = ["initialize", "ping", "server/discover"];

/// Whether a client would put this message of a server's before its user or its model. A ping, a request for roots and
/// the news that a list has changed are the session's business, whatever prompted them.
pub(super) fn is_shown(message: &Message) -> bool {
    ["notifications/message", "elicitation/create", "sampling/createMessage"].iter().any(|method| message.is(method))
}

/// What a conversation has to do with the background. It is dropped at the curfew.
#[derive(Default)]
pub(super) struct Lending {
    /// By scope. A caller names its own scopes, so only the latest are kept.
    loops: Recent<Option<String>, Arc<Loop>, 64>,
    /// A reader that holds no caller's credentials, and the revision that its requests name.
    lasting: Option<(Option<String>, Arc<Reader>)>,
}

impl Session {
    /// Lends the background this session's way to the server, if this message shows that the server may be asked.
    pub(super) fn lend_after(self: &Arc<Self>, message: &Message) {
        let is_request = message.id.is_some() && !OPENINGS.iter().any(|method| message.is(method));
        if is_request || message.is("notifications/initialized") {
            self.lend(message.params().get("_meta"), None);
        }
    }

    /// `meta` is that of the client's request, and `scope` that of its call.
    pub fn lend(self: &Arc<Self>, meta: Option<&str>, scope: Option<&str>) {
        let options = &self.proxy.options;
        if !options.background || options.shadow {
            return;
        }
        let meta = Object::of(meta);
        let (revision, memory) = (meta.get(REVISION), &mut *lock(&self.memory));
        if memory.curfew.has_begun() || revision.is_none() && memory.handshake.is_none() {
            return;
        }
        let Lending { loops, lasting } = &mut memory.lending;
        let tenant = self.caller().and_then(|caller| caller.tenant.as_ref());
        let reader = match (self.caller(), &*lasting) {
            // The listener has a caller's credentials only while that caller's request or stream is open.
            (Some(caller), _) if tenant.is_some() && self.carriage.has_http_server => {
                caller.reader.get_or_init(|| self.reader(&meta))
            }
            (_, Some((named, reader))) if named.as_deref() == revision => &reader.clone(),
            _ => &lasting.insert((revision.map(str::to_owned), self.reader(&meta))).1,
        };
        let scopes = match options.name_says_which_data {
            true => vec![None],
            false => {
                let own = self.callers_scope(options.scope.as_ref().unwrap_or(&options.default_scope).clone());
                [scope.map(str::to_owned), Some(own)].into_iter().flatten().map(Some).collect()
            }
        };
        for scope in scopes {
            let start = || self.proxy.loop_for(&Whose { tenant: tenant.cloned(), scope: scope.clone() });
            let running = loops.remove(&scope).unwrap_or_else(start);
            running.lend(reader);
            loops.insert(scope, running);
        }
    }

    /// Its requests have only the `_meta` that the revision requires. The rest was about the client's own request, and
    /// might ask for logs.
    fn reader(self: &Arc<Self>, clients: &Object) -> Arc<Reader> {
        let meta = clients.get(REVISION).map(|revision| {
            let mut meta = Object::default().with(REVISION, revision).with(CAPABILITIES, "{}");
            meta.extend(CLIENT_INFO, clients.get(CLIENT_INFO));
            meta.to_string()
        });
        let session = self.aside();
        Arc::new(move |dispatch| Box::pin(session.clone().read_back(dispatch, meta.clone())))
    }

    async fn read_back(self: Arc<Self>, dispatch: Dispatch, meta: Option<String>) -> Result<Outcome, Silence> {
        // From 2026-07-28 on, a tool's definition says which headers its request needs.
        if meta.is_some()
            && self.carriage.has_http_server
            && !lock(&self.memory).catalog.is_settled()
            && let Ok(tools) = catalog::list_tools(&self.server, meta.as_deref(), LIST_PATIENCE).await
        {
            lock(&self.memory).catalog.learn(&tools, true, true);
        }
        self.proxy.metrics.background_reads.inc();
        let id = self.server.new_background_id();
        self.read(id, dispatch, meta).await
    }

    /// On stdio a log or a question does not say which request it is about, so it counts as a background read's only
    /// while the client has none out.
    pub(super) fn is_for_the_background(&self, message: &Message) -> bool {
        !self.carriage.has_http_server
            && is_shown(message)
            && self.server.serves_only_the_background()
            && message.params().object("_meta").get("io.modelcontextprotocol/related-task").is_none()
    }

    /// Drops a notification, and refuses a request so that the read can end.
    pub(super) fn turn_away(&self, message: &Message) {
        let Some(id) = &message.id else { return };
        let refusal = message::error_response(Some(id), METHOD_NOT_FOUND, "onceguard made this read, and has no user");
        // On a task of its own, since the caller is what reads the server, which may be waiting to write.
        let server = self.server.link.clone();
        tokio::spawn(async move { server.post(refusal).await });
    }
}
