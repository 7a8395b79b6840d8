//! The messages for one client request, on their way to whichever connection asks for them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::reply::{self, Heads, Reply};
use super::socket::Flushes;
use crate::transport::http::answer::Head;
use crate::transport::http::{EVENT_STREAM, SESSION_ID, events};
use crate::wire::link::Outgoing;
use crate::wire::message::Id;
use crate::wire::skim::Skim;

/// A comment after this much silence keeps gateways from closing the connection, and finds a client that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const RETRY_MS: u32 = 500;
/// A client that is further behind slows the server down.
const MAX_UNREAD: u64 = 8;
/// What is kept for a client that resumes, besides the newest message.
const MAX_KEPT: usize = 256;
const MAX_KEPT_BYTES: usize = 256 << 10;

#[derive(Clone, Default)]
pub(super) struct Traits {
    /// The requests that it answers. With none, it is the stream of a GET, or it carries only a status.
    pub requests: Vec<Id>,
    /// Begins the id of each event, if the stream can be resumed.
    pub name: Option<String>,
    /// From 2025-11-25 on, a client takes an event that has only an id.
    pub primes: bool,
    pub takes_events: bool,
    pub is_modern: bool,
}

pub(super) struct Stream {
    pub traits: Traits,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    kept_bytes: usize,
    /// Events count from 1. This is the newest, and the last that a connection has taken.
    newest: u64,
    taken: u64,
    /// Counts the connections, of which only the last is served.
    readers: u64,
    is_attached: bool,
    is_streaming: bool,
    ended_at: Option<Instant>,
    heads: Heads,
    new_session: Option<HeaderValue>,
}

struct Event {
    number: u64,
    bytes: Bytes,
    is_response: bool,
    /// Somebody waits to hear that it was written. Dropping this says that it may not have been.
    receipt: Option<Outgoing>,
}

impl Stream {
    pub fn new(traits: Traits) -> Arc<Self> {
        Arc::new(Self { traits, state: watch::Sender::default() })
    }

    /// Makes a connection the stream's reader, from after this event or else from where the last one stopped.
    pub fn attach(self: &Arc<Self>, after: Option<u64>) -> Reader {
        let mut number = 0;
        self.state.send_modify(|state| {
            state.readers += 1;
            state.is_attached = true;
            state.taken = after.unwrap_or(state.taken).min(state.newest);
            number = state.readers;
        });
        Reader { stream: self.clone(), number, _held: None }
    }

    pub async fn push(&self, mut message: Outgoing) {
        self.until(|state| !state.is_attached || state.newest - state.taken < MAX_UNREAD).await;
        let bytes = Bytes::from(std::mem::take(&mut message.bytes));
        let is_response = bytes.starts_with(b"[") || Skim::of(&bytes).is_response();
        self.state.send_modify(|state| {
            if state.ended_at.is_some() || !(is_response || self.traits.takes_events) {
                return;
            }
            let receipt = Some(message).filter(|message| message.is_awaited() && state.is_attached);
            state.newest += 1;
            state.kept_bytes += bytes.len();
            state.events.push_back(Event { number: state.newest, bytes, is_response, receipt });
            state.ended_at = (is_response && !self.traits.requests.is_empty()).then(Instant::now);
            self.trim(state, 1);
        });
    }

    /// Nothing more will come.
    pub fn end(&self) {
        self.state.send_modify(|state| state.ended_at = state.ended_at.or(Some(Instant::now())));
    }

    /// Answers with events, and now.
    pub fn begin(&self) {
        self.state.send_modify(|state| state.is_streaming = self.traits.takes_events);
    }

    pub fn note_own(&self, head: &Head) {
        self.state.send_modify(|state| state.heads.own = Some(head.clone()));
    }

    pub fn note_challenge(&self, head: &Head) {
        self.state.send_modify(|state| state.heads.challenge = Some(head.clone()));
    }

    pub fn note_new_session(&self, id: HeaderValue) {
        self.state.send_modify(|state| state.new_session = Some(id));
    }

    pub fn ended_at(&self) -> Option<Instant> {
        self.state.borrow().ended_at
    }

    pub fn has_nothing_after(&self, event: u64) -> bool {
        let state = self.state.borrow();
        state.ended_at.is_some() && state.events.back().is_none_or(|newest| newest.number <= event)
    }

    /// Waits until the client has hung up, or has come back. False if the stream ends first.
    pub async fn until_attached(&self, wanted: bool) -> bool {
        self.until(|state| state.is_attached == wanted || state.ended_at.is_some()).await;
        self.ended_at().is_none()
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    fn trim(&self, state: &mut State, spared: usize) {
        while let Some(oldest) = state.events.front() {
            let is_owed = state.is_attached && oldest.number > state.taken;
            let is_too_much = state.events.len() > MAX_KEPT || state.kept_bytes > MAX_KEPT_BYTES;
            if is_owed || self.traits.name.is_some() && (!is_too_much || state.events.len() <= spared) {
                return;
            }
            state.kept_bytes -= oldest.bytes.len();
            state.events.pop_front();
        }
    }
}

/// A connection's hold on a stream. Hyper drops it when the client hangs up.
pub(super) struct Reader {
    stream: Arc<Stream>,
    number: u64,
    _held: Option<Box<dyn Send + Sync>>,
}

impl Reader {
    /// Keeps something for as long as the client reads.
    pub fn holding(mut self, held: impl Send + Sync + 'static) -> Self {
        self._held = Some(Box::new(held));
        self
    }

    /// Waits until the status is known.
    pub async fn into_reply(self, flushes: Flushes) -> Reply {
        let Traits { requests, takes_events, is_modern, .. } = &self.stream.traits;
        let begun = self.stream.until(|state| state.is_streaming || state.newest > 0 || state.ended_at.is_some());
        if requests.is_empty() || !takes_events {
            begun.await;
        } else {
            let _ = timeout(KEEP_ALIVE, begun).await;
        }
        let (is_streaming, first_is_response, heads, new_session) = {
            let state = self.stream.state.borrow();
            let first_is_response = state.events.front().map(|first| first.is_response);
            (state.is_streaming, first_is_response, state.heads.clone(), state.new_session.clone())
        };
        let mut reply = if is_streaming {
            self.into_events(heads.own.as_ref(), flushes)
        } else if let Some(response) = first_is_response.filter(|it| *it).and_then(|_| self.take()) {
            let mut reply = match &response.receipt {
                Some(receipt) if receipt.may_have_happened => heads.reply_to_be_read(response.bytes),
                receipt => heads.reply_with(response.bytes, receipt.is_some(), *is_modern),
            };
            if requests.is_empty() && heads.own.is_none() {
                *reply.status_mut() = StatusCode::BAD_REQUEST;
            }
            flushes.report_when_written(response.receipt.filter(|_| reply.status().is_success()));
            self.let_go();
            reply
        } else if requests.is_empty() {
            let accepted = || reply::whole(StatusCode::ACCEPTED, HeaderMap::new(), Bytes::new());
            heads.own.as_ref().map_or_else(accepted, reply::passed_on)
        } else {
            self.into_events(heads.own.as_ref(), flushes)
        };
        reply.headers_mut().extend(new_session.map(|id| (SESSION_ID, id)));
        reply
    }

    pub fn into_events(self, head: Option<&Head>, flushes: Flushes) -> Reply {
        let Traits { name, primes, .. } = &self.stream.traits;
        let taken = self.stream.state.borrow().taken;
        let primer =
            name.as_ref().filter(|_| *primes).map(|name| format!("id: {name}.{taken}\nretry: {RETRY_MS}\ndata: \n\n"));
        let frames = futures_util::stream::unfold((self, flushes, primer), async |(reader, flushes, primer)| {
            let bytes = match primer {
                Some(primer) => primer.into(),
                None => reader.next(&flushes).await?,
            };
            Some((Ok::<_, Infallible>(Frame::data(bytes)), (reader, flushes, None)))
        });
        let mut reply = Response::new(StreamBody::new(frames).boxed_unsync());
        let headers = reply.headers_mut();
        headers.extend(head.map(reply::passed_headers).unwrap_or_default());
        headers.insert(CONTENT_TYPE, EVENT_STREAM);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        reply
    }

    async fn next(&self, flushes: &Flushes) -> Option<Bytes> {
        let has_news =
            |state: &State| state.readers != self.number || state.newest > state.taken || state.ended_at.is_some();
        if timeout(KEEP_ALIVE, self.stream.until(has_news)).await.is_err() {
            return Some(Bytes::from_static(b":\n\n"));
        }
        let Some(event) = self.take() else {
            self.let_go();
            return None;
        };
        flushes.report_when_written(event.receipt);
        let id = self.stream.traits.name.as_ref().map(|name| format!("{name}.{}", event.number));
        Some(events::frame(id.as_deref(), &event.bytes))
    }

    fn take(&self) -> Option<Event> {
        let mut taken = None;
        self.stream.state.send_modify(|state| {
            let unread = state.events.iter_mut().find(|event| event.number > state.taken);
            if let Some(event) = unread.filter(|_| state.readers == self.number) {
                state.taken = event.number;
                taken = Some(Event { bytes: event.bytes.clone(), receipt: event.receipt.take(), ..*event });
                self.stream.trim(state, 1);
            }
        });
        taken
    }

    /// The connection has all of it, so a large response is kept no longer.
    fn let_go(&self) {
        self.stream.state.send_modify(|state| self.stream.trim(state, 0));
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stream.state.send_modify(|state| {
            if state.readers == self.number {
                state.is_attached = false;
                state.events.iter_mut().for_each(|event| event.receipt = None);
            }
        });
    }
}
