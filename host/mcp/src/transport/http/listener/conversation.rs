//! What outlasts a request: a caller's session, or all the requests that a caller makes without one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::watch;
use tokio::time::Instant;

use super::child::Child;
use super::reply::Refusal;
use super::session_id;
use super::stream::Stream;
use crate::lock;
use crate::recent::Recent;
use crate::session::Shared;
use crate::wire::message::Id;

/// How long a client has to take up a stream again.
pub(super) const RESUME_PATIENCE: Duration = Duration::from_secs(60);
const MAX_ENDED_STREAMS: usize = 8;

/// The tenant is part of it, so a session's id gives one caller nothing of another's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub tenant: Option<String>,
    pub session: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Calls may end, and streams that would go on for ever are closed.
    Draining,
    Ended,
}

pub(super) struct Conversation {
    pub shared: Shared,
    pub child: OnceLock<Arc<Child>>,
    phase: watch::Sender<Phase>,
    streams: Mutex<Vec<Arc<Stream>>>,
    visits: AtomicUsize,
    last_visit: Mutex<Instant>,
}

/// While it is held, its conversation is not idle.
pub(super) struct Visit(pub Arc<Conversation>);

impl Visit {
    fn new(conversation: &Arc<Conversation>) -> Self {
        conversation.visits.fetch_add(1, Ordering::SeqCst);
        Self(conversation.clone())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *lock(&self.0.last_visit) = Instant::now();
        self.0.visits.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The background's reader holds the conversation's memory, which holds the reader.
impl Drop for Conversation {
    fn drop(&mut self) {
        self.shared.stop_reading_aside();
    }
}

impl Conversation {
    pub fn advance(&self, to: Phase) {
        self.phase.send_modify(|phase| *phase = to.max(*phase));
        if to > Phase::Open {
            self.shared.stop_reading_aside();
        }
    }

    pub fn reaches(&self, wanted: Phase) -> impl Future<Output = ()> + use<> {
        let mut phase = self.phase.subscribe();
        async move { drop(phase.wait_for(|phase| *phase >= wanted).await) }
    }

    pub fn keep(&self, stream: Arc<Stream>) {
        self.forget_streams();
        lock(&self.streams).push(stream);
    }

    pub fn stream_named(&self, name: &str) -> Option<Arc<Stream>> {
        lock(&self.streams).iter().find(|stream| stream.traits.name.as_deref() == Some(name)).cloned()
    }

    /// A cancelled request gets no response, and must not be taken up again.
    pub fn end_stream_of(&self, request: &Id) {
        let streams = lock(&self.streams);
        streams.iter().filter(|stream| stream.traits.requests == [request.clone()]).for_each(|stream| stream.end());
    }

    fn forget_streams(&self) {
        let streams = &mut *lock(&self.streams);
        let mut ends: Vec<_> = streams.iter().filter_map(|stream| stream.ended_at()).collect();
        ends.sort_unstable();
        let too_old = ends.into_iter().nth_back(MAX_ENDED_STREAMS);
        streams.retain(|it| it.ended_at().is_none_or(|end| Some(end) > too_old && end.elapsed() < RESUME_PATIENCE));
    }

    fn has_ended(&self) -> bool {
        *self.phase.borrow() == Phase::Ended
    }

    fn idle_since(&self) -> Option<Instant> {
        (self.visits.load(Ordering::SeqCst) == 0).then(|| *lock(&self.last_visit))
    }
}

pub(super) struct Conversations {
    limit: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    open: HashMap<Key, Arc<Conversation>>,
    deleted: Recent<Key, (), 1024>,
    phase: Phase,
}

impl Conversations {
    pub fn new(limit: usize) -> Self {
        Self { limit, table: Mutex::default() }
    }

    pub fn find(&self, key: &Key) -> Option<Visit> {
        lock(&self.table).open.get(key).filter(|conversation| !conversation.has_ended()).map(Visit::new)
    }

    /// When the table is full, the conversation that has been idle for longest makes room.
    pub fn find_or_begin(&self, key: &Key) -> Result<Visit, Refusal> {
        let table = &mut *lock(&self.table);
        if let Some(conversation) = table.open.get(key).filter(|conversation| !conversation.has_ended()) {
            return Ok(Visit::new(conversation));
        }
        if table.phase != Phase::Open {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the proxy is shutting down"));
        }
        if table.deleted.get(key).is_some() {
            return Err(no_such_session());
        }
        table.open.remove(key);
        if table.open.len() >= self.limit {
            let idle = table.open.iter().filter_map(|(key, it)| Some((key, it.idle_since()?)));
            let full =
                || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("all {} sessions are busy", self.limit));
            let oldest = idle.min_by_key(|(_, since)| *since).ok_or_else(full)?.0.clone();
            table.open.remove(&oldest).inspect(|oldest| oldest.advance(Phase::Ended));
        }
        // With a renewed token, a client is another caller, and does not say again what it can do.
        let same_session = table.open.iter().find(|(other, _)| key.session.is_some() && other.session == key.session);
        let shared = Shared::after_handshake(same_session.map(|(_, conversation)| &conversation.shared));
        let (child, phase, streams, visits) = Default::default();
        let last_visit = Mutex::new(Instant::now());
        let conversation = Arc::new(Conversation { shared, child, phase, streams, visits, last_visit });
        table.open.insert(key.clone(), conversation.clone());
        Ok(Visit::new(&conversation))
    }

    /// The server has given the session an id of its own.
    pub fn rename(&self, key: &Key, session: &str) {
        let open = &mut lock(&self.table).open;
        if let Some(conversation) = open.remove(key) {
            let renamed = Key { session: Some(session.to_owned()), ..key.clone() };
            // A server that gives every client one id must not have the first one's calls cut short.
            open.entry(renamed).or_insert(conversation);
        }
    }

    pub fn forget(&self, key: &Key) {
        lock(&self.table).open.remove(key);
    }

    /// No further request finds it, and those under way go on.
    pub fn retire(&self, conversation: &Arc<Conversation>) {
        conversation.shared.stop_reading_aside();
        lock(&self.table).open.retain(|_, other| !Arc::ptr_eq(other, conversation));
    }

    pub fn delete(&self, key: &Key) {
        let table = &mut *lock(&self.table);
        table.open.remove(key).inspect(|conversation| conversation.advance(Phase::Ended));
        if key.session.as_deref().is_some_and(session_id::is_own) {
            table.deleted.insert(key.clone(), ());
        }
    }

    pub fn sweep(&self, patience: Duration) {
        lock(&self.table).open.retain(|_, conversation| {
            conversation.forget_streams();
            if conversation.idle_since().is_some_and(|since| since.elapsed() >= patience) {
                conversation.advance(Phase::Ended);
            }
            !conversation.has_ended()
        });
    }

    /// For a shutdown. Gives the servers that run.
    pub fn advance(&self, to: Phase) -> Vec<Arc<Child>> {
        let table = &mut *lock(&self.table);
        table.phase = to;
        table.open.values().for_each(|conversation| conversation.advance(to));
        table.open.values().filter_map(|conversation| conversation.child.get().cloned()).collect()
    }
}

pub(super) fn no_such_session() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such session; begin a new one with `initialize`")
}
