//! What each HTTP request means, and which conversation it belongs to.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ACCEPT, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};

use super::budget::Charged;
use super::child::Child;
use super::conversation::{Key, Visit, no_such_session};
use super::credentials::Credentials;
use super::exchange::{Arrival, Exchange};
use super::reply::{self, Refusal, Reply};
use super::socket::Flushes;
use super::stream::Traits;
use super::{Listener, Server, admission, forward, session_id};
use crate::log;
use crate::transport::http::{JSON, LAST_EVENT_ID, SESSION_ID, has_type, text_of};
use crate::wire::json;
use crate::wire::message::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, Message, PARSE_ERROR};
use crate::wire::mirror::{self, HEADER_MISMATCH, PROTOCOL_VERSION};
use crate::wire::tool_call::{CAPABILITIES, REVISION};

const PATH: &str = "/mcp";
const MAX_BATCH: usize = 100;
const MAX_SESSION_ID_BYTES: usize = 4096;
const WITH_SESSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
const FIRST_PRIMED: &str = "2025-11-25";

impl Listener {
    pub(super) async fn answer(self: Arc<Self>, request: Request<Incoming>, flushes: Flushes) -> Reply {
        let origin = match admission::admit(&self.options, request.headers()) {
            Ok(origin) => origin,
            Err(refusal) => return refusal.into_reply(),
        };
        let mut reply = self.route(request, flushes).await.unwrap_or_else(Refusal::into_reply);
        if let Some(origin) = origin {
            admission::share_with(origin, reply.headers_mut());
        }
        reply
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>, flushes: Flushes) -> Result<Reply, Refusal> {
        let (request, body) = request.into_parts();
        let (path, headers) = (request.uri.path(), &request.headers);
        if request.method == Method::OPTIONS {
            return Ok(admission::preflight(headers));
        }
        if let (Server::Remote(remote), &Method::GET) = (&self.server, &request.method)
            && let Some(document) = forward::sign_in_document(remote, path, PATH).await
        {
            return Ok(document);
        }
        if path.strip_suffix('/').unwrap_or(path) != PATH {
            return Err(Refusal::new(StatusCode::NOT_FOUND, format!("the MCP endpoint is `{PATH}`")));
        }
        let credentials = Credentials::of(&self.options, headers, self.proxy.options.is_gate())?;
        let key = Key { tenant: credentials.tenant.clone(), session: session_of(headers)? };
        match request.method {
            Method::POST if has_type(headers, &JSON) => self.post(key, credentials, body, flushes).await,
            Method::POST => Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "its type is not `application/json`")),
            Method::GET => self.get(key, credentials, text_of(headers, LAST_EVENT_ID), flushes).await,
            Method::DELETE => self.delete(key, credentials).await,
            _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "MCP has no such HTTP method")),
        }
    }

    async fn post(
        self: Arc<Self>,
        mut key: Key,
        credentials: Credentials,
        body: Incoming,
        flushes: Flushes,
    ) -> Result<Reply, Refusal> {
        let Charged { bytes, charge } = self.budget.read(body).await?;
        let text = String::from_utf8(bytes).map_err(|_| Refusal::bad_request(PARSE_ERROR, "it is not UTF-8"))?;
        let messages = messages_of(&text)?;
        let requests = messages.iter().filter(|it| it.method.is_some()).filter_map(|it| it.id.clone()).collect();
        let only = messages.first().filter(|_| !text.trim_start().starts_with('['));
        let is_modern = only.and_then(mirror::revision_of).is_some();
        let greets =
            key.session.is_none() && !is_modern && only.is_some_and(|it| it.is("initialize") && it.id.is_some());
        if is_modern {
            key.session = None;
        }
        let of_request = |refusal: Refusal| refusal.of(only.and_then(|message| message.id.as_ref()));
        self.check(&key, &credentials.headers, only, greets).map_err(of_request)?;
        if greets {
            key.session = Some(session_id::new()?);
        }
        let visit = self.visit(&key, greets).map_err(of_request)?;
        // Of a batch, some calls may have been answered and others not.
        let resumes = key.session.is_some() && only.is_some_and(|it| it.id.is_some() && it.method.is_some());
        let name = resumes.then(|| uuid::Uuid::now_v7().simple().to_string());
        let traits = Traits { requests, name, is_modern, ..traits_of(&credentials.headers) };
        let arrival = Arrival { key, credentials, visit, charge, greets };
        Ok(Exchange::post(&self, arrival, traits, text, messages).into_reply(flushes).await)
    }

    /// A server at a URL judges a request's headers by itself, and only a call must be sound before the guard records it.
    fn check(&self, key: &Key, headers: &HeaderMap, only: Option<&Message>, greets: bool) -> Result<(), Refusal> {
        let is_remote = matches!(self.server, Server::Remote(_));
        if let Some(message) = only.filter(|message| mirror::revision_of(message).is_some()) {
            if message.id.is_none() || is_remote && !message.is("tools/call") {
                return Ok(());
            }
            mirror::check_standard(headers, message).map_err(|reason| Refusal::bad_request(HEADER_MISMATCH, reason))?;
            // The server is shared, and would take it for the start of one client's session.
            if message.is("initialize") {
                return Err(
                    Refusal::new(StatusCode::NOT_FOUND, "its revision has no `initialize`").coded(METHOD_NOT_FOUND)
                );
            }
            let has_capabilities = message.params().object("_meta").get(CAPABILITIES).is_some();
            return if has_capabilities { Ok(()) } else { Err(lacks(CAPABILITIES)) };
        }
        let has_sessions = text_of(headers, PROTOCOL_VERSION).is_none_or(|named| WITH_SESSIONS.contains(&named));
        match &key.session {
            _ if is_remote => Ok(()),
            None if !has_sessions && only.is_some_and(|message| message.id.is_none()) => Ok(()),
            None if !has_sessions => Err(lacks(REVISION)),
            None if !greets => Err(Refusal::bad_request(INVALID_REQUEST, "it has no `Mcp-Session-Id` header")),
            Some(_) if !has_sessions => {
                Err(Refusal::bad_request(INVALID_REQUEST, "its `MCP-Protocol-Version` is no revision with sessions"))
            }
            _ => Ok(()),
        }
    }

    /// A server at a URL knows its sessions, so any proxy can take one up. A command's session is its process.
    fn visit(self: &Arc<Self>, key: &Key, greets: bool) -> Result<Visit, Refusal> {
        let Server::Command(command) = &self.server else { return self.conversations.find_or_begin(key) };
        if key.session.is_some() && !greets {
            return self.conversations.find(key).ok_or_else(no_such_session);
        }
        let visit = self.conversations.find_or_begin(key)?;
        if visit.0.child.get().is_none()
            && let Err(error) = Child::start(self, command, &visit.0, key.session.is_some())
        {
            log(format_args!("{error:#}"));
            self.conversations.forget(key);
            return Err(Refusal::new(StatusCode::BAD_GATEWAY, "the server cannot be started"));
        }
        Ok(visit)
    }

    /// `Last-Event-ID` never goes on: a server would answer it with results that the guard has not seen.
    async fn get(
        self: Arc<Self>,
        key: Key,
        credentials: Credentials,
        last_event: Option<&str>,
        flushes: Flushes,
    ) -> Result<Reply, Refusal> {
        if key.session.is_none() && matches!(self.server, Server::Command(_)) {
            return Err(needs_a_session());
        }
        let (visit, charge) = (self.visit(&key, false)?, self.budget.admit()?.charge);
        let last_event = last_event.filter(|_| key.session.is_some()).map(|id| {
            let (name, number) = id.split_once('.')?;
            visit.0.stream_named(name).zip(number.parse::<u64>().ok())
        });
        let reader = match (last_event, visit.0.child.get()) {
            (Some(None), _) => return Err(Refusal::bad_request(INVALID_REQUEST, "its `Last-Event-ID` is not known")),
            (Some(Some((stream, number))), _) if stream.has_nothing_after(number) => {
                return Ok(reply::whole(StatusCode::NO_CONTENT, HeaderMap::new(), Default::default()));
            }
            (Some(Some((stream, number))), _) => stream.attach(Some(number)),
            (None, Some(child)) => child.unasked.attach(None),
            (None, None) => {
                let arrival = Arrival { key, credentials, visit, charge, greets: false };
                return Ok(Exchange::get(&self, arrival).into_reply(flushes).await);
            }
        };
        Ok(reader.holding((visit, charge)).into_events(None, flushes))
    }

    async fn delete(self: Arc<Self>, key: Key, credentials: Credentials) -> Result<Reply, Refusal> {
        let done = || reply::whole(StatusCode::OK, HeaderMap::new(), Default::default());
        let busy = self.conversations.find(&key).filter(|it| key.session.is_some() && it.0.shared.is_hearing_out());
        let reply = match &self.server {
            Server::Remote(remote) if !key.session.as_deref().is_some_and(session_id::is_own) => match busy {
                None => forward::delete(remote, credentials.headers).await,
                // A server ends a session's calls with the session.
                Some(visit) => {
                    let remote = remote.clone();
                    self.proxy.spawn(async move {
                        visit.0.shared.heard_out().await;
                        forward::delete(&remote, credentials.headers).await;
                    });
                    done()
                }
            },
            _ if key.session.is_none() => return Err(needs_a_session()),
            _ => self.visit(&key, false).map(|_| done())?,
        };
        if key.session.is_some() && reply.status().is_success() {
            self.conversations.delete(&key);
        }
        Ok(reply)
    }
}

fn session_of(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let ids: Vec<_> = headers.get_all(SESSION_ID).iter().map(HeaderValue::to_str).collect();
    match ids[..] {
        [] => Ok(None),
        [Ok(id)] if id.len() <= MAX_SESSION_ID_BYTES => Ok(Some(id.to_owned())),
        _ => Err(Refusal::bad_request(INVALID_REQUEST, "its `Mcp-Session-Id` is not one short text")),
    }
}

fn traits_of(headers: &HeaderMap) -> Traits {
    let takes = |types: &str| ["text/event-stream", "text/*", "*/*"].iter().any(|wanted| types.contains(wanted));
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|types| types.to_str().ok()).peekable();
    Traits {
        takes_events: accepted.peek().is_none() || accepted.any(takes),
        primes: text_of(headers, PROTOCOL_VERSION).is_some_and(|named| named >= FIRST_PRIMED),
        ..Traits::default()
    }
}

fn messages_of(text: &str) -> Result<Vec<Message>, Refusal> {
    let elements = json::elements(text).unwrap_or_else(|| vec![text]);
    if !(1..=MAX_BATCH).contains(&elements.len()) {
        return Err(Refusal::bad_request(INVALID_REQUEST, format!("a batch holds from 1 to {MAX_BATCH} messages")));
    }
    let parsed = elements.into_iter().map(|element| Message::parse(element.to_owned()));
    parsed
        .collect::<Result<_, _>>()
        .map_err(|_| Refusal::bad_request(PARSE_ERROR, "it is not one JSON object or batch"))
}

fn lacks(member: &str) -> Refusal {
    Refusal::bad_request(INVALID_PARAMS, format!("its `_meta` has no `{member}`"))
}

fn needs_a_session() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "without a session there is only POST")
}
