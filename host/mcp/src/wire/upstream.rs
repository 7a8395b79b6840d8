//! The requests that a server has yet to answer, whoever made them.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{Outcome, OutcomeKind, Silence};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::lock;
use crate::recent::Recent;
use crate::wire::json::{Object, quote};
use crate::wire::link::{Link, Outgoing, Sent};
use crate::wire::message::{self, Id, Message};

/// Many servers never answer a cancelled request, so only this many are listened for.
const MAX_ABANDONED: usize = 1024;
/// Where listening costs a connection, it ends this long after the client has stopped waiting.
pub(crate) const LATE_RESULT_PATIENCE: Duration = Duration::from_secs(600);

/// `R` is what the owner needs to know in order to relay a response that it does not itself wait for.
pub(crate) struct Upstream<R> {
    pub link: Link,
    requests: Arc<Requests<R>>,
}

/// One space of ids, which several links may share.
pub(crate) struct Requests<R> {
    /// Begins every id that is made here. It is random, so neither a peer nor another proxy in the chain uses it.
    prefix: String,
    table: Mutex<Table<R>>,
}

impl<R> Default for Requests<R> {
    fn default() -> Self {
        let prefix = format!("onceguard-{:x}-", uuid::Uuid::now_v7().as_u64_pair().1);
        let table = Table { pending: HashMap::new(), abandoned: Recent::default(), ids_made: 0, closed: false };
        Self { prefix, table: Mutex::new(table) }
    }
}

struct Table<R> {
    pending: HashMap<Id, Pending<R>>,
    abandoned: Recent<Id, (), MAX_ABANDONED>,
    ids_made: u64,
    closed: bool,
}

struct Pending<R> {
    /// The client's request that this one serves, until that is cancelled or answered.
    owner: Option<Id>,
    abandoned_at: Option<Instant>,
    waiter: Waiter<R>,
}

pub(crate) enum Waiter<R> {
    Relay(R),
    Own(oneshot::Sender<Heard>),
}

pub(crate) enum Heard {
    Response {
        message: Message,
        repaired: bool,
    },
    /// It has the request's id, and is not JSON.
    Unreadable,
    Failed(Failure),
}

/// Why a transport will bring no response to one request, although others may go on.
#[derive(Debug)]
pub(crate) enum Failure {
    NotSent(String),
    /// It may have been sent.
    Broken(String),
    /// The server gave an HTTP status that is no success.
    Status {
        status: u16,
        /// Its `type` for the guard.
        kind: &'static str,
        /// A JSON-RPC error, which may lack its `code`.
        error: String,
    },
}

/// What a transport tells of a server whose requests each go their own way.
pub(crate) trait Hearer: Send + Sync {
    fn hear(&self, message: Vec<u8>) -> impl Future<Output = ()> + Send;
    fn fail(&self, id: &Id, failure: Failure) -> impl Future<Output = ()> + Send;
    /// Whether a response to this request is still worth a connection. Once false, the request is forgotten.
    fn listens_for(&self, id: &Id) -> bool;
    fn definition(&self, tool: &str) -> Option<Arc<str>>;
}

/// Why a request has no response.
pub(crate) enum NoResponse {
    Silence(Silence),
    Failed(Failure),
}

impl<R> Upstream<R> {
    pub fn new(link: Link) -> Self {
        Self::sharing(link, Arc::default())
    }

    pub fn sharing(link: Link, requests: Arc<Requests<R>>) -> Self {
        Self { link, requests }
    }

    pub fn new_id(&self) -> Id {
        let mut table = lock(&self.requests.table);
        table.ids_made += 1;
        Id::text(format!("{}{}", self.requests.prefix, table.ids_made))
    }

    pub fn made(&self, id: &Id) -> bool {
        id.starts_with(&self.requests.prefix)
    }

    /// Gives the id to send under. That is `wanted`, unless a late response to an earlier request may still use it.
    pub fn expect(&self, wanted: Option<&Id>, owner: Option<&Id>, waiter: Waiter<R>) -> Id {
        let free = wanted.filter(|id| !self.expects(id));
        let id = free.cloned().unwrap_or_else(|| self.new_id());
        let mut table = lock(&self.requests.table);
        if !table.closed {
            table.pending.insert(id.clone(), Pending { owner: owner.cloned(), abandoned_at: None, waiter });
        }
        id
    }

    /// Queues the request that `make` makes for an id. The future that this gives waits for the response.
    pub async fn request<'a, T: FnOnce(&Id) -> Outgoing>(
        &'a self,
        wanted: Option<&Id>,
        owner: Option<&Id>,
        make: T,
    ) -> impl Future<Output = Result<(Message, bool), NoResponse>> + use<'a, R, T> {
        let (sender, response) = oneshot::channel();
        let id = self.expect(wanted, owner, Waiter::Own(sender));
        let closed = lock(&self.requests.table).closed;
        let sent = if closed { None } else { Some(self.link.track(make(&id)).await) };
        async move {
            let not_sent = || NoResponse::Failed(Failure::NotSent("the server was not taking requests".to_owned()));
            if sent.ok_or_else(not_sent)?.await == Sent::Nothing {
                self.settle(&id);
                return Err(not_sent());
            }
            match response.await {
                Ok(Heard::Response { message, repaired }) => Ok((message, repaired)),
                Ok(Heard::Unreadable) => Err(NoResponse::Silence(Silence::new("unreadable"))),
                Ok(Heard::Failed(failure)) => Err(NoResponse::Failed(failure)),
                Err(_) => Err(NoResponse::Silence(Silence::disconnected())),
            }
        }
    }

    /// Makes a request of the proxy's own, which nothing depends on once `patience` is over.
    pub async fn ask(&self, method: &str, params: &str, patience: Duration) -> anyhow::Result<Message> {
        let id = self.new_id();
        let make = |id: &Id| Outgoing::made_up(message::request(id, method, params));
        let asked = async { self.request(Some(&id), None, make).await.await };
        let response = tokio::time::timeout(patience, asked).await;
        self.settle(&id);
        match response {
            Ok(Ok((message, _))) => Ok(message),
            Ok(Err(NoResponse::Silence(silence))) if silence != Silence::disconnected() => {
                anyhow::bail!("the server's answer to `{method}` is not JSON")
            }
            Ok(Err(NoResponse::Failed(failure))) => {
                Err(anyhow::Error::new(failure).context(format!("`{method}` failed")))
            }
            Ok(Err(_)) => anyhow::bail!("the server ended without answering `{method}`"),
            Err(_) => anyhow::bail!("the server did not answer `{method}` within {} s", patience.as_secs()),
        }
    }

    pub fn expects(&self, id: &Id) -> bool {
        lock(&self.requests.table).pending.contains_key(id)
    }

    pub fn waiter_is(&self, id: &Id, test: impl Fn(&Waiter<R>, bool) -> bool) -> bool {
        lock(&self.requests.table)
            .pending
            .get(id)
            .is_some_and(|pending| test(&pending.waiter, pending.abandoned_at.is_some()))
    }

    /// See [`Hearer::listens_for`]. Only the guard has a use for a response that the client has given up on.
    pub fn listens_for(&self, id: &Id) -> bool {
        let is_wanted = |pending: &Pending<R>| match (pending.abandoned_at, &pending.waiter) {
            (None, _) => true,
            (Some(since), Waiter::Own(_)) => since.elapsed() < LATE_RESULT_PATIENCE,
            (Some(_), Waiter::Relay(_)) => false,
        };
        let is_wanted = lock(&self.requests.table).pending.get(id).is_some_and(is_wanted);
        if !is_wanted {
            self.settle(id);
        }
        is_wanted
    }

    /// A response with this id has come.
    pub fn settle(&self, id: &Id) -> Option<Waiter<R>> {
        let mut table = lock(&self.requests.table);
        let pending = table.pending.remove(id)?;
        if pending.abandoned_at.is_some() {
            table.abandoned.remove(id);
        }
        Some(pending.waiter)
    }

    /// The client no longer waits for `owner`. Gives the ids of its requests that are still out; they are still
    /// listened for.
    pub fn abandon(&self, owner: &Id, relayed: impl Fn(&mut R)) -> Vec<Id> {
        let table = &mut *lock(&self.requests.table);
        let mut ids = Vec::new();
        for (id, pending) in table.pending.iter_mut().filter(|(_, pending)| pending.owner.as_ref() == Some(owner)) {
            (pending.owner, pending.abandoned_at) = (None, Some(Instant::now()));
            if let Waiter::Relay(relay) = &mut pending.waiter {
                relayed(relay);
            }
            ids.push(id.clone());
        }
        for (forgotten, ()) in ids.iter().filter_map(|id| table.abandoned.insert(id.clone(), ())) {
            table.pending.remove(&forgotten);
        }
        ids
    }

    /// Whether any request is out whose waiter passes the test, which is also told if it was abandoned.
    pub fn any(&self, test: impl Fn(&Waiter<R>, bool) -> bool) -> bool {
        lock(&self.requests.table).pending.values().any(|pending| test(&pending.waiter, pending.abandoned_at.is_some()))
    }

    /// No response can come any more.
    pub fn close(&self) {
        let mut table = lock(&self.requests.table);
        table.closed = true;
        table.pending.clear();
    }
}

impl NoResponse {
    pub fn into_outcome(self) -> Result<Outcome, Silence> {
        match self {
            Self::Silence(silence) => Err(silence),
            Self::Failed(Failure::NotSent(reason)) => Ok(Outcome::not_sent(&reason)),
            Self::Failed(Failure::Broken(_)) => Err(Silence::disconnected()),
            Self::Failed(Failure::Status { status, kind, error }) => {
                let raised = raised(&error, kind).with("status", status.to_string());
                Ok(Outcome::new(OutcomeKind::Raised, raised.to_string()))
            }
        }
    }
}

impl Failure {
    pub fn status(&self) -> Option<u16> {
        if let Self::Status { status, .. } = self { Some(*status) } else { None }
    }

    /// The error response that stands for it.
    pub fn response(&self, id: &Id) -> String {
        let mut error = Object::default().with("code", message::INTERNAL_ERROR.to_string());
        match self {
            Self::NotSent(reason) => {
                error.set("message", quote(&format!("onceguard did not send this request: {reason}")))
            }
            Self::Broken(reason) => error.set("message", quote(reason)),
            Self::Status { error: given, .. } => error.merge(Object::of(Some(given))),
        }
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.json())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent(reason) | Self::Broken(reason) => out.write_str(reason),
            Self::Status { error, .. } => out.write_str(&Object::of(Some(error)).string("message").unwrap_or_default()),
        }
    }
}

impl std::error::Error for Failure {}

/// What a response to `tools/call`, or a finished task, is to the guard.
pub(crate) fn outcome_of(result: Option<&str>, error: Option<&str>) -> Result<Outcome, Silence> {
    match (result, error) {
        (Some(result), None) => {
            let members = Object::of(Some(result));
            let kind = match members.string("resultType").as_deref() {
                Some("input_required") => OutcomeKind::Suspended,
                _ if task_id(&members).is_some() => OutcomeKind::Accepted,
                _ => OutcomeKind::Returned,
            };
            Ok(Outcome::new(kind, result))
        }
        (None, Some(error)) => {
            let mut raised = raised(error, "jsonrpc");
            if raised.string("message").is_none() {
                raised.set("message", quote(error));
            }
            Ok(Outcome::new(OutcomeKind::Raised, raised.to_string()))
        }
        _ => Err(Silence::new("unreadable")),
    }
}

/// A server's error, without its own say on what only the transport knows. Rules take those members for proof.
fn raised<'a>(error: &'a str, kind: &str) -> Object<'a> {
    let mut raised = Object::of(Some(error));
    raised.remove("status");
    raised.remove("type");
    raised.with("type", quote(kind))
}

/// The id of the task, if this result is a handle: the 2026 extension's, or that of 2025-11-25.
pub(crate) fn task_id(result: &Object) -> Option<String> {
    match result.string("resultType").as_deref() {
        Some("task") => result.string("taskId"),
        None if result.get("content").is_none() => result.object("task").string("taskId"),
        _ => None,
    }
}

/// Reads a server's message. Bytes that are not UTF-8 are replaced, as the TypeScript client replaces them.
pub(crate) fn decode(bytes: Vec<u8>) -> (String, Option<Vec<u8>>) {
    match String::from_utf8(bytes) {
        Ok(text) => (text, None),
        Err(error) => (String::from_utf8_lossy(error.as_bytes()).into_owned(), Some(error.into_bytes())),
    }
}
