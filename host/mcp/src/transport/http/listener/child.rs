//! A server on stdio behind the listener. It has one channel for all requests, so this finds the exchange that each of
//! its messages belongs to.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Listener;
use super::conversation::{Conversation, Phase};
use super::stream::{Stream, Traits};
use crate::session::{Carriage, Session, cancelled_by};
use crate::transport::http::answer::INTEREST_INTERVAL;
use crate::transport::stdio::lines::{LineReader, write_lines};
use crate::transport::stdio::process::ServerProcess;
use crate::wire::json::{self, Object};
use crate::wire::link::{Link, Outgoing};
use crate::wire::message::{Id, Message};
use crate::wire::skim::Skim;
use crate::wire::upstream::{Failure, Hearer};
use crate::{lock, log};

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const EXIT_PATIENCE: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Child {
    /// What belongs to no request, for the client's GET.
    pub unasked: Arc<Stream>,
    link: Link,
    /// It serves one client. Otherwise its requests are those of many, and each gets a new id and progress token.
    is_session: bool,
    table: Mutex<Table>,
    has_ended: watch::Sender<bool>,
}

#[derive(Default)]
struct Table {
    /// By the id that the server knows.
    routes: HashMap<Id, Route>,
    requests: u64,
    is_closed: bool,
}

#[derive(Clone)]
struct Route {
    session: Arc<Session>,
    /// As the session knows them.
    id: Id,
    token: Option<Id>,
    number: u64,
    is_subscription: bool,
    wants_logs: bool,
}

impl Child {
    /// The server runs until the conversation ends, and its own end ends the conversation.
    pub fn start(
        listener: &Arc<Listener>,
        command: &[OsString],
        conversation: &Arc<Conversation>,
        is_session: bool,
    ) -> Result<()> {
        let (mut process, stdin, stdout) = ServerProcess::start(command)?;
        let (link, queue) = Link::new();
        let name = is_session.then(|| "unasked".to_owned());
        let unasked = Stream::new(Traits { name, takes_events: true, ..Traits::default() });
        let (table, has_ended) = Default::default();
        let child = Arc::new(Self { unasked: unasked.clone(), link: link.clone(), is_session, table, has_ended });
        if conversation.child.set(child.clone()).is_err() {
            return Ok(());
        }
        conversation.keep(unasked.clone());
        let client = Link::direct(move |message| {
            let unasked = unasked.clone();
            async move { unasked.push(message).await }
        });
        let (proxy, shared) = (listener.proxy.clone(), conversation.shared.clone());
        let rest = Session::new(proxy, shared, client, link, Carriage::default());
        let (conversation, listener) = (conversation.clone(), listener.clone());
        tokio::spawn(async move {
            let writer = tokio::spawn(write_lines(stdin, queue));
            let mut reader = tokio::spawn(child.clone().read(stdout, rest));
            let has_failed = tokio::select! {
                () = child.outlive(&conversation, listener.proxy.options.grace) => false,
                () = listener.cut_off() => false,
                _ = &mut reader => true,
                _ = process.exited() => true,
            };
            if has_failed {
                log("a server ended by itself");
                // Its calls are still answered, with what the guard knows.
                listener.conversations.retire(&conversation);
            }
            let _ = timeout(EXIT_PATIENCE, async { tokio::join!(child.link.close(), process.exited()) }).await;
            process.terminate(EXIT_PATIENCE).await;
            if !reader.is_finished() && timeout(EXIT_PATIENCE, &mut reader).await.is_err() {
                reader.abort();
            }
            writer.abort();
            child.close().await;
        });
        Ok(())
    }

    pub async fn ended(&self) {
        let _ = self.has_ended.subscribe().wait_for(|has_ended| *has_ended).await;
    }

    /// Completes once the conversation has ended, and the results that were still to come have had their time.
    async fn outlive(&self, conversation: &Conversation, grace: Duration) {
        let forget = || lock(&self.table).routes.retain(|_, route| route.session.listens_for(&route.id));
        let closing = async {
            conversation.reaches(Phase::Draining).await;
            self.unasked.end();
            conversation.reaches(Phase::Ended).await;
            conversation.shared.heard_out().await;
        };
        let mut closing = std::pin::pin!(closing);
        while timeout(INTEREST_INTERVAL, &mut closing).await.is_err() {
            forget();
        }
        let heard = async {
            while lock(&self.table).routes.values().any(|route| route.session.listens_for(&route.id)) {
                sleep(CHECK_INTERVAL).await;
            }
        };
        let _ = timeout(grace, heard).await;
    }

    async fn close(&self) {
        let routes = {
            let table = &mut *lock(&self.table);
            table.is_closed = true;
            std::mem::take(&mut table.routes)
        };
        for Route { session, id, .. } in routes.into_values() {
            session.fail(&id, Failure::Broken("the server ended".to_owned())).await;
        }
        self.unasked.end();
        self.has_ended.send_replace(true);
    }

    pub async fn send(&self, session: Arc<Session>, mut outgoing: Outgoing) {
        let Ok(message) = Message::parse(String::from_utf8_lossy(&outgoing.bytes).into_owned()) else { return };
        let renamed = match (message.id.clone().filter(|_| message.method.is_some()), cancelled_by(&message)) {
            (Some(id), _) => match self.expect(&session, &message, &id) {
                Ok(renamed) => renamed,
                Err(failure) => return session.fail(&id, failure).await,
            },
            (None, Some(id)) if !self.is_session => {
                let table = lock(&self.table);
                let is_it = |route: &Route| route.id == id && Arc::ptr_eq(&route.session, &session);
                let Some((sent_as, _)) = table.routes.iter().find(|(_, route)| is_it(route)) else { return };
                Some(with(&message.text, &["params", "requestId"], sent_as))
            }
            (None, _) => None,
        };
        outgoing.bytes = renamed.map_or(outgoing.bytes, String::into_bytes);
        self.link.pass_on(outgoing).await;
    }

    /// Gives the request's text, if it has to change.
    fn expect(&self, session: &Arc<Session>, request: &Message, id: &Id) -> Result<Option<String>, Failure> {
        let params = request.params();
        let meta = params.object("_meta");
        let table = &mut *lock(&self.table);
        if table.is_closed {
            return Err(Failure::NotSent("the server has ended".to_owned()));
        }
        table.requests += 1;
        let route = Route {
            session: session.clone(),
            id: id.clone(),
            token: meta.get("progressToken").and_then(Id::parse),
            number: table.requests,
            is_subscription: request.is("subscriptions/listen"),
            wants_logs: meta.get(LOG_LEVEL).is_some(),
        };
        let sent_as = if self.is_session { id.clone() } else { Id::text(route.number.to_string()) };
        let renamed = (!self.is_session).then(|| {
            let text = with(&request.text, &["id"], &sent_as);
            if route.token.is_some() { with(&text, &["params", "_meta", "progressToken"], &sent_as) } else { text }
        });
        table.routes.insert(sent_as, route);
        Ok(renamed)
    }

    /// `rest` takes what belongs to no request.
    async fn read(self: Arc<Self>, stdout: impl AsyncRead + Unpin, rest: Session) {
        let mut lines = LineReader::new(stdout);
        while let Some(line) = lines.next().await {
            let batch = line.starts_with(b"[").then(|| json::elements(str::from_utf8(&line).ok()?)).flatten();
            let batch = batch.map(|batch| batch.into_iter().map(Vec::from).collect());
            for bytes in batch.unwrap_or_else(|| vec![line]) {
                self.take(bytes, &rest).await;
            }
        }
    }

    async fn take(&self, bytes: Vec<u8>, rest: &Session) {
        let Ok(message) = Message::parse(String::from_utf8_lossy(&bytes).into_owned()) else {
            let skim = Skim::of(&bytes);
            let route = skim.id().filter(|_| skim.is_response()).and_then(|id| lock(&self.table).routes.remove(&id));
            if let Some(Route { session, id, .. }) = route {
                session.fail(&id, Failure::Broken("the server's answer is not JSON".to_owned())).await;
            }
            return;
        };
        let route = match &message.method {
            None => message.id.as_ref().and_then(|id| lock(&self.table).routes.remove(id)),
            Some(_) => self.route_of(&message),
        };
        match route {
            Some(route) if self.is_session => route.session.hear(bytes).await,
            Some(route) => route.session.hear(route.restore(&message).into()).await,
            None if message.method.is_some() => rest.hear(bytes).await,
            None => {}
        }
    }

    /// For a request or a notification of the server's. Only some say which request they belong to.
    fn route_of(&self, message: &Message) -> Option<Route> {
        let (params, routes) = (message.params(), &lock(&self.table).routes);
        let token = params.get("progressToken").filter(|_| message.is("notifications/progress")).and_then(Id::parse);
        if self.is_session {
            let mut open = routes.values().filter(|route| route.session.waits_for(&route.id));
            if token.is_some() {
                return open.find(|route| route.token == token).cloned();
            }
            let is_of_a_request = message.id.is_some() || message.is("notifications/message");
            return open.max_by_key(|route| route.number).filter(|_| is_of_a_request).cloned();
        }
        let named = token.or_else(|| params.object("_meta").get(SUBSCRIPTION).and_then(Id::parse));
        if let Some(id) = named.or_else(|| cancelled_by(message)) {
            return routes.get(&id).cloned();
        }
        let mut working = routes.values().filter(|route| !route.is_subscription && route.wants_logs);
        working.next().filter(|_| message.is("notifications/message") && working.next().is_none()).cloned()
    }
}

impl Route {
    /// A message of the server's, with the names that its client gave.
    fn restore(&self, message: &Message) -> String {
        let text = match &self.token {
            _ if message.method.is_none() => with(&message.text, &["id"], &self.id),
            _ if cancelled_by(message).is_some() => with(&message.text, &["params", "requestId"], &self.id),
            Some(token) if message.is("notifications/progress") => {
                with(&message.text, &["params", "progressToken"], token)
            }
            _ => message.text.clone(),
        };
        let holder = if message.method.is_some() { "params" } else { "result" };
        if self.is_subscription && message.edit().object(holder).object("_meta").get(SUBSCRIPTION).is_some() {
            return with(&text, &[holder, "_meta", SUBSCRIPTION], &self.id);
        }
        text
    }
}

/// A JSON object with the member at `path` set.
fn with(json: &str, path: &[&str], value: &Id) -> String {
    let Some((name, rest)) = path.split_first() else { return value.json().to_owned() };
    let object = Object::of(Some(json));
    let inner = with(object.raw(name).unwrap_or("{}"), rest, value);
    object.with(name, inner).to_string()
}
