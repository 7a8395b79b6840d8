//! The way from one exchange to a server at a URL. Every request that is made for a caller has that caller's headers.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{ACCEPT, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use tokio::sync::watch;
use tokio::time::timeout;

use super::conversation::Key;
use super::credentials::KEYS;
use super::exchange::Arrival;
use super::reply::{self, Reply};
use super::stream::{Stream, Traits};
use super::{Listener, session_id};
use crate::log;
use crate::session::Session;
use crate::transport::http::answer::{self, Head, MAX_PAGE_BYTES, Post, STATUS_PATIENCE};
use crate::transport::http::events::Parser;
use crate::transport::http::{ISSUER_DOCUMENT, RESOURCE_DOCUMENT, Remote, SESSION_ID};
use crate::wire::link::Outgoing;
use crate::wire::message::Message;
use crate::wire::mirror;
use crate::wire::upstream::{Failure, Hearer};

pub(super) struct Forward {
    listener: Arc<Listener>,
    remote: Arc<Remote>,
    stream: Arc<Stream>,
    key: Key,
    greets: bool,
    /// Nobody waits for its requests, not even a shutdown.
    is_aside: bool,
    headers: HeaderMap,
    /// The arguments that the client's mirrored headers were made from.
    args: Option<String>,
    is_cancelled: watch::Sender<bool>,
}

impl Forward {
    pub fn new(
        listener: &Arc<Listener>,
        remote: &Arc<Remote>,
        arrival: &Arrival,
        stream: &Arc<Stream>,
        first: Option<Message>,
    ) -> Arc<Self> {
        let headers = session_id::for_server(arrival.credentials.headers.clone());
        let call = first.filter(|message| stream.traits.is_modern && message.is("tools/call"));
        Arc::new(Self {
            listener: listener.clone(),
            remote: remote.clone(),
            stream: stream.clone(),
            key: arrival.key.clone(),
            greets: arrival.greets,
            is_aside: false,
            headers,
            args: call.map(|call| call.params().get("arguments").unwrap_or("{}").to_owned()),
            is_cancelled: watch::Sender::new(false),
        })
    }

    /// The same caller's way, for requests that no client waits for.
    pub fn aside(&self) -> Arc<Self> {
        let mut headers = self.headers.clone();
        // That of a GET names only streams.
        headers.remove(ACCEPT);
        Arc::new(Self {
            listener: self.listener.clone(),
            remote: self.remote.clone(),
            stream: Stream::new(Traits { is_modern: self.stream.traits.is_modern, ..Traits::default() }),
            key: self.key.clone(),
            greets: false,
            is_aside: true,
            headers,
            args: None,
            is_cancelled: watch::Sender::new(false),
        })
    }

    pub async fn send(self: Arc<Self>, session: Arc<Session>, mut outgoing: Outgoing) {
        let body = Bytes::from(std::mem::take(&mut outgoing.bytes));
        let message = Message::parse(String::from_utf8_lossy(&body).into_owned()).ok();
        let (is_modern, is_made_up) = (self.stream.traits.is_modern, outgoing.is_made_up);
        if is_modern && is_made_up && message.as_ref().is_some_and(|message| message.is("notifications/cancelled")) {
            self.is_cancelled.send_replace(true);
            return;
        }
        let id = message.as_ref().filter(|message| message.method.is_some()).and_then(|message| message.id.clone());
        let headers = self.headers_for(message.as_ref().filter(|_| is_modern), is_made_up, &session);
        let (keys, send_by) = (outgoing.keys.take(), outgoing.send_by);
        let post = Post { headers, keys, body, send_by, id: id.clone(), resumes: !is_modern };
        let made_up = message.filter(|_| is_made_up).and_then(|message| message.method);
        let (proxy, is_aside) = (self.listener.proxy.clone(), self.is_aside);
        let sending = async move {
            let mut is_cancelled = self.is_cancelled.subscribe();
            tokio::select! {
                _ = post.run(&self.remote, &*session, |head| self.see(head, made_up.as_deref())) => return,
                _ = is_cancelled.changed() => {}
                () = self.listener.cut_off() => {}
            }
            if let Some(id) = id {
                session.fail(&id, Failure::Broken("the proxy stopped waiting for the server".to_owned())).await;
            }
        };
        drop(if is_aside { tokio::spawn(sending) } else { proxy.spawn(sending) });
    }

    pub async fn listen(&self, session: &Session) {
        let on_head = |head: &Head| self.see(head, None);
        answer::listen(&self.remote, self.headers.clone(), session, &mut Parser::default(), on_head).await;
    }

    /// `mirrored` is the message, if its revision has mirrored headers.
    fn headers_for(&self, mirrored: Option<&Message>, is_made_up: bool, session: &Session) -> HeaderMap {
        let describes_the_call = |name: &_| mirror::is_mirror(name) || KEYS.contains(&name.as_str());
        let kept = self.headers.iter().filter(|(name, _)| !(is_made_up && describes_the_call(name)));
        let mut headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let Some(message) = mirrored else { return headers };
        if is_made_up {
            mirror::set_standard(&mut headers, message);
        }
        let params = message.params();
        let tool = params.string("name").filter(|_| message.is("tools/call"));
        if let Some(definition) = tool.and_then(|tool| session.definition(&tool)) {
            let before = self.args.as_deref().filter(|_| !is_made_up);
            mirror::set_parameters(&mut headers, &definition, params.get("arguments").unwrap_or("{}"), before);
        }
        headers
    }

    /// `made_up` is the method, if the request was not the client's.
    fn see(&self, head: &Head, made_up: Option<&str>) {
        let is_challenge = match head.status {
            StatusCode::UNAUTHORIZED => true,
            StatusCode::FORBIDDEN => match made_up {
                // Only listing may be forbidden. The request that follows finds out.
                Some("tools/list") => false,
                Some("tools/call") | None => head.headers.contains_key(WWW_AUTHENTICATE),
                Some(_) => true,
            },
            StatusCode::NOT_FOUND => self.headers.contains_key(SESSION_ID),
            _ => false,
        };
        if is_challenge {
            self.stream.note_challenge(head);
        }
        if head.status.is_redirection() {
            log(format_args!("{}; give `--url` the final address", head.describe()));
        }
        if made_up.is_some() {
            return;
        }
        self.stream.note_own(head);
        if self.greets {
            self.begin_session(head);
        }
        if head.streams() {
            self.stream.begin();
        }
    }

    /// If the server keeps no sessions the proxy's own id stays, since a cancellation has to find its request.
    fn begin_session(&self, head: &Head) {
        let conversations = &self.listener.conversations;
        let own = self.key.session.as_deref().and_then(|id| HeaderValue::try_from(id).ok());
        let given = session_id::for_client(&head.headers);
        match (given.as_ref().and_then(|id| id.to_str().ok()), own) {
            _ if !head.status.is_success() => conversations.forget(&self.key),
            (Some(id), _) => conversations.rename(&self.key, id),
            (None, Some(own)) => self.stream.note_new_session(own),
            (None, None) => {}
        }
    }
}

pub(super) async fn delete(remote: &Remote, headers: HeaderMap) -> Reply {
    let sent = remote.complete(session_id::for_server(headers)).await;
    reply::passed_on(&match timeout(STATUS_PATIENCE, remote.send(Method::DELETE, sent.clone())).await {
        Ok(Ok(mut response)) => Head::read(remote, &mut response, &sent).await,
        _ => Head::unanswered(),
    })
}

/// The server's own document, if `path` is that of one which tells how to sign in to `endpoint`.
pub(super) async fn sign_in_document(remote: &Remote, path: &str, endpoint: &str) -> Option<Reply> {
    let path = match path.strip_suffix(endpoint) {
        Some(RESOURCE_DOCUMENT) => format!("{RESOURCE_DOCUMENT}{}", remote.path().trim_end_matches('/')),
        _ if [RESOURCE_DOCUMENT, ISSUER_DOCUMENT].contains(&path) => path.to_owned(),
        _ => return None,
    };
    let mut head = Head::unanswered();
    if let Ok(mut response) = remote.document(&path).await
        && let Ok(page) = answer::body_of(&mut response, MAX_PAGE_BYTES).await
    {
        // Anybody may ask, and a page that says "not found" is apt to quote the path.
        let document = Some(String::from_utf8_lossy(&page)).filter(|_| response.status().is_success());
        head = Head::of(remote, &response);
        head.page = remote.hide_path(&document.unwrap_or_default()).into();
    }
    Some(reply::passed_on(&head))
}
