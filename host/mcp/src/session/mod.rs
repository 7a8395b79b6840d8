//! One client's conversation with one server, whatever carries it.

mod aside;
mod background;
mod call;
mod caller;
mod delivery;
mod forms;
mod from_client;
mod from_server;
mod gate;
mod labels;
mod learning;
mod listing;
mod present;
mod progress;
mod question;
mod tasks;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use onceguard::Ticket;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub(crate) use caller::{Caller, Underway};
pub(crate) use from_client::{Inbox, cancelled_by, id_of_call};

use crate::recent::Recent;
use crate::wire::catalog::Catalog;
use crate::wire::link::Link;
use crate::wire::message::{Id, Message};
use crate::wire::upstream::{Requests, Upstream, Waiter};
use crate::{Proxy, lock};
use delivery::{Deliveries, Gate, Route};

pub(crate) struct Session {
    proxy: Arc<Proxy>,
    client: Link,
    server: Upstream<Relayed>,
    deliveries: Deliveries,
    /// The client has closed its side. Replies still go out, but nobody can say that an agent saw them.
    closing: AtomicBool,
    carriage: Carriage,
    state: Arc<Mutex<State>>,
    memory: Arc<Mutex<Memory>>,
}

/// How a session's transports differ from stdio.
#[derive(Default)]
pub(crate) struct Carriage {
    pub has_http_server: bool,
    /// Set if the client came over HTTP.
    pub caller: Option<Caller>,
}

/// Over HTTP each request has links of its own, and so a `Session` of its own. This is what makes several of them one.
#[derive(Clone, Default)]
pub(crate) struct Shared {
    requests: Arc<Requests<Relayed>>,
    gate: Gate,
    state: Arc<Mutex<State>>,
    memory: Arc<Mutex<Memory>>,
}

impl Shared {
    /// For a session whose handshake may have gone by elsewhere. Only that is taken from `other`.
    pub fn after_handshake(other: Option<&Self>) -> Self {
        let handshake = other.and_then(|other| lock(&other.memory).handshake.clone()).unwrap_or_default();
        let memory = Memory { handshake: Some(handshake), ..Memory::default() };
        Self { memory: Arc::new(Mutex::new(memory)), ..Self::default() }
    }

    /// The same memory, with request ids and an order of its own.
    pub fn apart(&self) -> Self {
        Self { memory: self.memory.clone(), ..Self::default() }
    }
}

/// What one call leaves for later ones. Everything here is bounded.
#[derive(Default)]
struct Memory {
    /// The `params` of `initialize`, in the revisions that have it.
    handshake: Option<Handshake>,
    catalog: Catalog,
    listed_at: Option<Instant>,
    survey: Option<learning::Kept>,
    /// Each call that stopped for input, by a digest of what its continuation will hold.
    suspended: Recent<[u8; 32], call::Suspended, 1024>,
    forms: forms::Asked,
    tasks: tasks::Tasks,
    task_sources: Recent<String, labels::Source, 1024>,
    curfew: aside::Curfew,
    lending: background::Lending,
    /// Each call that a gate is hearing out holds a clone.
    hearing: Arc<()>,
}

/// What goes by the client's ids. Everything here is bounded, or ends with a request that the client is waiting for.
#[derive(Default)]
struct State {
    running: HashMap<Id, JoinHandle<()>>,
    /// Calls that have come over HTTP and are not yet taken, and whether a cancellation has overtaken each.
    expected: HashMap<Id, bool>,
    /// Calls whose cancellation has arrived and still waits for its turn.
    cancelling: Recent<Id, (), 256>,
    /// A gate's latest calls that no cancellation may reach.
    heard_out: Recent<Id, (), 1024>,
    /// Replies that a cancellation may yet turn out to have crossed.
    delivered: Recent<Id, Ticket, 256>,
    /// The progress tokens of calls that were answered while the server still worked on them.
    muted: Recent<Id, (), 256>,
    /// The proxy's own requests to the client.
    questions: HashMap<Id, oneshot::Sender<Message>>,
}

#[derive(Clone, Default)]
struct Handshake {
    client_name: Option<String>,
    shows_forms: bool,
}

/// A client's request whose response goes back to it.
pub(crate) struct Relayed {
    id: Id,
    route: Route,
    topic: Topic,
}

/// What there is to learn from a response on its way.
enum Topic {
    Nothing,
    ToolList {
        first_page: bool,
        is_modern: bool,
        /// Set at a gate, for the first page.
        rest: Option<gate::RestOfList>,
    },
    /// A call that the guard passed, whose result gets a label.
    Labelled(labels::Source),
    TaskStatus,
    TaskResult(String),
    /// It is answered only when the server ends.
    Subscription,
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, shared: Shared, client: Link, server: Link, carriage: Carriage) -> Self {
        Self {
            proxy,
            deliveries: Deliveries::new(client.clone(), shared.gate),
            client,
            server: Upstream::sharing(server, shared.requests),
            closing: AtomicBool::new(false),
            carriage,
            state: shared.state,
            memory: shared.memory,
        }
    }

    pub fn client_closed(&self) {
        self.closing.store(true, Ordering::SeqCst);
    }

    /// It has taken up its stream again.
    pub fn client_returned(&self) {
        self.closing.store(false, Ordering::SeqCst);
    }

    fn uses_http(&self) -> bool {
        self.carriage.has_http_server || self.carriage.caller.is_some()
    }

    fn is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    /// Whatever is still out has an unknown outcome.
    pub fn server_closed(&self) {
        self.server.close();
    }

    /// Whether a request of the client's has yet to be answered.
    pub fn owes_replies(&self) -> bool {
        let awaited = |waiter: &Waiter<Relayed>, abandoned: bool| match waiter {
            Waiter::Relay(relayed) => !abandoned && !matches!(relayed.topic, Topic::Subscription),
            Waiter::Own(_) => false,
        };
        !lock(&self.state).running.is_empty() || self.server.any(awaited)
    }

    /// Whether the guard would still learn from a response.
    pub fn awaits_results(&self) -> bool {
        self.server.any(|waiter, _| matches!(waiter, Waiter::Own(_)))
    }

    /// Ends the calls that are left, as cancellations would.
    pub fn end(&self) {
        lock(&self.state).running.drain().for_each(|(_, call)| call.abort());
        self.server.close();
    }

    /// Sends a client's request on, to be answered by the server alone.
    async fn relay(&self, message: Message, id: Id, route: Route, topic: Topic) {
        let waiter = Waiter::Relay(Relayed { id: id.clone(), route, topic });
        let sent_as = self.server.expect(Some(&id), Some(&id), waiter);
        self.server.link.post(message.into_text_under(&sent_as)).await;
    }
}
