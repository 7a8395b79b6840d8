//! Onceguard as a server's own client, for a peer that knows nothing of HTTP: it keeps the session, the stream on which
//! the server speaks unasked, and the mirrored headers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Method, StatusCode};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::answer::{self, Head, Post};
use super::events::Parser;
use super::{Remote, SESSION_ID};
use crate::wire::json::Object;
use crate::wire::link::{Outgoing, Queue};
use crate::wire::message::{self, Id, Message};
use crate::wire::mirror::{self, PROTOCOL_VERSION};
use crate::wire::upstream::{Failure, Hearer};
use crate::{lock, log};

/// How long later messages wait behind one that must reach the server first.
const ORDER_PATIENCE: Duration = Duration::from_secs(10);
const GOODBYE_PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const INITIALIZED: &str = "notifications/initialized";

/// Sends what is queued until the queue ends, and then ends the session. Dropping this closes every stream.
pub(crate) async fn carry(remote: Arc<Remote>, mut queue: Queue, hearer: Arc<impl Hearer + 'static>) {
    let line = Arc::new(Line { remote, hearer, session: Mutex::default() });
    let (tasks, closers) = Default::default();
    let mut connection = Connection { line, tasks, closers, greeting: None, listener: None, is_modern: false };
    while let Some(outgoing) = queue.next().await {
        connection.take(outgoing).await;
    }
    let Line { remote, session, .. } = &*connection.line;
    let headers = lock(session).headers.clone();
    if headers.contains_key(SESSION_ID) {
        let _ = timeout(GOODBYE_PATIENCE, remote.send(Method::DELETE, remote.complete_at_once(headers))).await;
    }
}

struct Connection<H> {
    line: Arc<Line<H>>,
    tasks: JoinSet<()>,
    /// The requests that are cancelled by closing their streams.
    closers: HashMap<Id, AbortHandle>,
    /// The client's `initialize`, with which a session that has expired is replaced.
    greeting: Option<(Id, Bytes)>,
    listener: Option<AbortHandle>,
    is_modern: bool,
}

struct Line<H> {
    remote: Arc<Remote>,
    hearer: Arc<H>,
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// Its id and its revision.
    headers: HeaderMap,
    health: Health,
    /// The OAuth client under which it was last known to be live.
    client: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Live,
    /// A request got a 400. Many servers say so of a session that they do not know, and all of a request that they
    /// cannot read. Or onceguard has signed in as another client, and a server may tie a session to the first.
    Suspect,
    Expired,
}

impl Session {
    /// Takes note of the status that a request under the session id `sent` got.
    fn see(&mut self, sent: Option<&HeaderValue>, status: StatusCode) {
        match status {
            _ if sent.is_none() || sent != self.headers.get(SESSION_ID) => {}
            StatusCode::NOT_FOUND | StatusCode::GONE => self.health = Health::Expired,
            StatusCode::BAD_REQUEST if self.health == Health::Live => self.health = Health::Suspect,
            _ => {}
        }
    }

    fn see_client(&mut self, client: Option<String>) {
        if self.client != client && self.health == Health::Live && self.headers.contains_key(SESSION_ID) {
            self.health = Health::Suspect;
        }
        self.client = client;
    }
}

impl<H: Hearer + 'static> Connection<H> {
    async fn take(&mut self, mut outgoing: Outgoing) {
        while self.tasks.try_join_next().is_some() {}
        self.closers.retain(|_, task| !task.is_finished());
        let body = Bytes::from(std::mem::take(&mut outgoing.bytes));
        let message = Message::parse(String::from_utf8_lossy(&body).into_owned()).ok();
        let is = |method| message.as_ref().is_some_and(|message| message.is(method));
        let id = message.as_ref().filter(|message| message.method.is_some()).and_then(|message| message.id.clone());
        if id.is_some() {
            self.is_modern = message.as_ref().and_then(mirror::revision_of).is_some();
        }
        if let Some(message) = message.as_ref().filter(|_| is("notifications/cancelled") && self.is_modern) {
            return self.close_stream(message).await;
        }
        if let Some(id) = id.as_ref().filter(|_| is("initialize") && !self.is_modern) {
            self.greeting = Some((id.clone(), body.clone()));
            let (line, id) = (self.line.clone(), id.clone());
            return self.in_order(async move { _ = line.greet(id, body, false).await }).await;
        }
        if id.is_some() && !self.is_modern {
            let _ = timeout(ORDER_PATIENCE, self.renew_if_expired()).await;
        }
        let headers = match message.as_ref().filter(|_| self.is_modern) {
            Some(message) => self.mirrored(message),
            None => lock(&self.line.session).headers.clone(),
        };
        let (keys, send_by) = (outgoing.keys.take(), outgoing.send_by);
        let post = Post { headers, keys, body, send_by, id: id.clone(), resumes: !self.is_modern };
        let line = self.line.clone();
        let sending = async move { line.post(post).await };
        match id {
            Some(id) if self.is_modern => drop(self.closers.insert(id, self.tasks.spawn(sending))),
            None if is(INITIALIZED) => {
                self.in_order(sending).await;
                self.listen();
            }
            _ => drop(self.tasks.spawn(sending)),
        }
    }

    async fn in_order(&mut self, sending: impl Future<Output = ()> + Send + 'static) {
        let (done, sent) = oneshot::channel::<()>();
        self.tasks.spawn(async move {
            sending.await;
            drop(done);
        });
        let _ = timeout(ORDER_PATIENCE, sent).await;
    }

    fn mirrored(&self, message: &Message) -> HeaderMap {
        let (mut headers, params) = (HeaderMap::new(), message.params());
        mirror::set_standard(&mut headers, message);
        let tool = params.string("name").filter(|_| message.is("tools/call"));
        if let Some(definition) = tool.and_then(|tool| self.line.hearer.definition(&tool)) {
            mirror::set_parameters(&mut headers, &definition, params.get("arguments").unwrap_or("{}"), None);
        }
        headers
    }

    async fn close_stream(&mut self, cancellation: &Message) {
        let id = cancellation.params().get("requestId").and_then(Id::parse);
        if let Some((id, task)) = id.and_then(|id| self.closers.remove_entry(&id)) {
            task.abort();
            self.line.hearer.fail(&id, Failure::Broken("it was cancelled".to_owned())).await;
        }
    }

    /// The request that met the old session's end is not sent again.
    async fn renew_if_expired(&mut self) {
        if !self.line.has_expired().await {
            return;
        }
        let Some((id, greeting)) = self.greeting.clone() else { return };
        if self.line.greet(id, greeting, true).await {
            tracing::info!("the server had ended the session, so a new one was begun");
            let headers = lock(&self.line.session).headers.clone();
            let body = message::notification(INITIALIZED, "{}").into();
            self.line.post(Post { headers, keys: None, body, send_by: None, id: None, resumes: false }).await;
            self.listen();
        }
    }

    fn listen(&mut self) {
        let line = self.line.clone();
        let listener = self.tasks.spawn(async move { line.listen().await });
        self.listener.replace(listener).inspect(AbortHandle::abort);
    }
}

impl<H: Hearer> Line<H> {
    async fn post(&self, post: Post) {
        let session = post.headers.get(SESSION_ID).cloned();
        let on_head = |head: &Head| {
            lock(&self.session).see(session.as_ref(), head.status);
            warn_of(head);
        };
        if let Err(reason) = post.run(&self.remote, &*self.hearer, on_head).await {
            log(format_args!("could not pass on a message: {reason}"));
        }
    }

    /// A suspect session is tried with a ping, which a server can turn away for no other reason. Replacing a session
    /// that is still live would lose what the server keeps in it.
    async fn has_expired(&self) -> bool {
        lock(&self.session).see_client(self.client());
        let headers = match &*lock(&self.session) {
            Session { headers, health: Health::Suspect, .. } => headers.clone(),
            Session { health, .. } => return *health == Health::Expired,
        };
        let ping = message::request(&Id::text(format!("onceguard-{}", uuid::Uuid::now_v7())), "ping", "{}");
        let Ok(response) = self.remote.post(self.remote.complete(headers).await, ping.into(), None).await else {
            return false;
        };
        let has_expired =
            matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::GONE);
        lock(&self.session).health = if has_expired { Health::Expired } else { Health::Live };
        has_expired
    }

    fn client(&self) -> Option<String> {
        self.remote.sign_in.as_ref()?.client_id()
    }

    /// Tells whether a session began.
    async fn greet(&self, id: Id, body: Bytes, is_renewal: bool) -> bool {
        let greeter = Greeter { line: self, is_renewal, offered: Mutex::default() };
        let on_head = |head: &Head| {
            *lock(&greeter.offered) = head.headers.get(SESSION_ID).cloned();
            warn_of(head);
        };
        let post = Post { headers: HeaderMap::new(), keys: None, body, send_by: None, id: Some(id), resumes: false };
        post.run(&self.remote, &greeter, on_head).await.is_ok() && lock(&self.session).health != Health::Expired
    }

    async fn listen(&self) {
        let (mut parser, mut failures, mut is_offered) = (Parser::default(), 0, false);
        loop {
            let (headers, mut began) = (lock(&self.session).headers.clone(), Head::unanswered());
            let session = headers.get(SESSION_ID).cloned();
            answer::listen(&self.remote, headers, &*self.hearer, &mut parser, |head| began = head.clone()).await;
            is_offered |= began.streams();
            // Some servers that offer no stream say so with a 404 too.
            if is_offered && parser.last_id.is_none() {
                lock(&self.session).see(session.as_ref(), began.status);
            }
            let may_pass = matches!(began.status.as_u16(), 401 | 408 | 409 | 429 | 500..);
            failures = if began.streams() { 0 } else { failures + 1 };
            // A server may have forgotten the event, and still offer the stream.
            if !began.streams() && !may_pass && parser.last_id.take().is_none() {
                return;
            }
            parser = parser.resumed();
            let pause = answer::pause_before_resuming(&parser);
            sleep(pause.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_PAUSE).max(pause)).await;
        }
    }
}

/// What only the operator can mend.
fn warn_of(head: &Head) {
    if head.status == StatusCode::UNAUTHORIZED && head.sign_in.is_none() {
        log(format_args!("{}; check `--header-env` or `--header-file`", head.describe()));
    } else if head.status.is_redirection() {
        log(format_args!("{}; give `--url` the final address", head.describe()));
    }
}

/// Takes up the session that `initialize` begins, before the client hears of it.
struct Greeter<'a, H> {
    line: &'a Line<H>,
    /// The client has had its answer long ago.
    is_renewal: bool,
    offered: Mutex<Option<HeaderValue>>,
}

impl<H: Hearer> Hearer for Greeter<'_, H> {
    async fn hear(&self, bytes: Vec<u8>) {
        let message = Message::parse(String::from_utf8_lossy(&bytes).into_owned()).ok();
        if let Some(result) = message.as_ref().and_then(Message::result) {
            let revision = Object::of(Some(result)).string("protocolVersion").and_then(|it| it.try_into().ok());
            let headers = [(SESSION_ID, lock(&self.offered).take()), (PROTOCOL_VERSION, revision)];
            let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
            *lock(&self.line.session) = Session { headers, health: Health::Live, client: self.line.client() };
        }
        if !self.is_renewal {
            self.line.hearer.hear(bytes).await;
        }
    }

    async fn fail(&self, id: &Id, failure: Failure) {
        if self.is_renewal {
            log(format_args!("cannot begin a new session: {failure}"));
        } else {
            self.line.hearer.fail(id, failure).await;
        }
    }

    fn listens_for(&self, id: &Id) -> bool {
        self.is_renewal || self.line.hearer.listens_for(id)
    }

    fn definition(&self, _: &str) -> Option<Arc<str>> {
        None
    }
}
