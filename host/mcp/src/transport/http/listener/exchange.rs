//! One HTTP request, from its arrival until its client has the answer or is not coming back.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use hyper::header::HeaderValue;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use super::child::Child;
use super::conversation::{Conversation, Key, Phase, RESUME_PATIENCE, Visit};
use super::credentials::Credentials;
use super::forward::Forward;
use super::stream::{Reader, Stream, Traits};
use super::{Listener, Server};
use crate::Proxy;
use crate::session::{Caller, Carriage, Inbox, Session, Shared, cancelled_by, id_of_call};
use crate::wire::link::{Incoming, Link};
use crate::wire::message::{Id, Message};
use crate::wire::upstream::Hearer;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A request that has been let in.
pub(super) struct Arrival {
    pub key: Key,
    pub credentials: Credentials,
    pub visit: Visit,
    /// Its share of the listener's memory.
    pub charge: OwnedSemaphorePermit,
    /// It is the `initialize` of a new session.
    pub greets: bool,
}

/// A session lives as long as anything may still be said in it, and then this ends its stream.
struct Tail {
    stream: Arc<Stream>,
    _held: (Visit, OwnedSemaphorePermit),
}

impl Tail {
    fn stream(&self) -> Arc<Stream> {
        self.stream.clone()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.stream.end();
    }
}

/// How an exchange's requests reach the server.
#[derive(Clone)]
struct Way {
    proxy: Arc<Proxy>,
    shared: Shared,
    forward: Option<Arc<Forward>>,
    child: Option<Arc<Child>>,
}

impl Way {
    /// A session with no client, whose requests have no bearing on the answer to this exchange.
    fn aside(&self) -> Arc<Session> {
        let way = Self { forward: self.forward.as_ref().map(|forward| forward.aside()), ..self.clone() };
        way.session(Link::direct(|_| async {}), None)
    }

    fn session(&self, client: Link, caller: Option<Caller>) -> Arc<Session> {
        let Self { proxy, shared, forward, child } = self.clone();
        let carriage = Carriage { has_http_server: forward.is_some(), caller };
        Arc::new_cyclic(|session: &Weak<Session>| {
            let session = session.clone();
            let server = Link::direct(move |message| {
                let (session, forward, child) = (session.upgrade(), forward.clone(), child.clone());
                async move {
                    match (session, forward, child) {
                        (Some(session), Some(forward), _) => forward.send(session, message).await,
                        (Some(session), _, Some(child)) => child.send(session, message).await,
                        _ => {}
                    }
                }
            });
            Session::new(proxy, shared, client, server, carriage)
        })
    }
}

pub(super) struct Exchange {
    conversation: Arc<Conversation>,
    stream: Arc<Stream>,
    session: Weak<Session>,
    shadows: bool,
}

impl Exchange {
    pub fn post(listener: &Arc<Listener>, arrival: Arrival, traits: Traits, text: String, all: Vec<Message>) -> Reader {
        let (stream, conversation) = (Stream::new(traits), arrival.visit.0.clone());
        let reader = stream.attach(None);
        if arrival.key.session.is_some() && !stream.traits.requests.is_empty() {
            conversation.keep(stream.clone());
            if conversation.child.get().is_some() {
                stream.begin();
            }
        }
        if arrival.greets && conversation.child.get().is_some() {
            let id = arrival.key.session.as_deref().and_then(|id| HeaderValue::try_from(id).ok());
            id.into_iter().for_each(|id| stream.note_new_session(id));
        }
        all.iter().filter_map(cancelled_by).for_each(|request| conversation.end_stream_of(&request));
        let calls = all.iter().any(|message| message.is("tools/call"));
        let stands = all.iter().any(|message| message.is("subscriptions/listen"));
        let call_ids: Vec<_> = all.iter().filter_map(id_of_call).collect();
        let (exchange, session, _) = Self::open(listener, arrival, stream, all.into_iter().next());
        session.expect_calls(call_ids);
        listener.proxy.spawn(async move {
            if calls {
                session.await_deliveries().await;
            }
            exchange.attend(session, text, if stands { Phase::Draining } else { Phase::Ended }).await;
        });
        reader
    }

    /// Opens the stream on which a server at a URL speaks unasked.
    pub fn get(listener: &Arc<Listener>, arrival: Arrival) -> Reader {
        let stream = Stream::new(Traits { takes_events: true, ..Traits::default() });
        let (reader, has_session) = (stream.attach(None), arrival.key.session.is_some());
        let (Self { conversation, stream, .. }, session, forward) = Self::open(listener, arrival, stream, None);
        if has_session {
            session.lend(None, None);
        }
        if let Some(forward) = forward {
            listener.proxy.spawn(async move {
                tokio::select! {
                    () = forward.listen(&session) => {}
                    _ = stream.until_attached(false) => {}
                    () = conversation.reaches(Phase::Draining) => {}
                }
            });
        }
        reader
    }

    fn open(
        listener: &Arc<Listener>,
        arrival: Arrival,
        stream: Arc<Stream>,
        first: Option<Message>,
    ) -> (Self, Arc<Session>, Option<Arc<Forward>>) {
        let conversation = arrival.visit.0.clone();
        let forward = match &listener.server {
            Server::Remote(remote) => Some(Forward::new(listener, remote, &arrival, &stream, first)),
            Server::Command(_) => None,
        };
        let Arrival { key, credentials, visit, charge, .. } = arrival;
        let way = Way {
            proxy: listener.proxy.clone(),
            // Requests that have no session may come from many clients, whose ids have nothing to do with each other.
            shared: if key.session.is_some() { conversation.shared.clone() } else { conversation.shared.apart() },
            forward: forward.clone(),
            child: conversation.child.get().cloned(),
        };
        let aside = way.clone();
        let caller = Caller {
            keys: credentials.keys().filter(|_| forward.is_some()),
            call_id: stream.traits.name.clone(),
            unchecked_headers: Some(credentials.headers).filter(|_| forward.is_none() && stream.traits.is_modern),
            tenant: credentials.tenant,
            kin: credentials.kin,
            scope: credentials.scope,
            underway: listener.underway.clone(),
            aside: Box::new(move || aside.aside()),
            reader: OnceLock::new(),
        };
        let tail = Tail { stream: stream.clone(), _held: (visit, charge) };
        let client = Link::direct(move |message| {
            let stream = tail.stream();
            async move { stream.push(message).await }
        });
        let session = way.session(client, Some(caller));
        let exchange =
            Self { conversation, stream, session: Arc::downgrade(&session), shadows: listener.proxy.options.shadow };
        (exchange, session, forward)
    }

    /// A client that hangs up has not got its answer, and the guard is told so at once. If it resumes the stream, its
    /// call is made again under the same id, which the guard answers from what it has heard meanwhile.
    async fn attend(self, mut session: Arc<Session>, text: String, last_phase: Phase) {
        let requests = &self.stream.traits.requests;
        let mut text = Some(text);
        while let Some(next) = if self.stream.traits.name.is_some() { text.clone() } else { text.take() } {
            self.feed(session, next).await;
            if requests.is_empty() {
                return;
            }
            session = match self.see_through(last_phase).await {
                Some(resumed) => resumed,
                None => break,
            };
        }
    }

    async fn feed(&self, session: Arc<Session>, text: String) {
        let (inbox, intake) = Inbox::open(session.clone());
        let mut taken = std::pin::pin!(async move {
            inbox.receive(Incoming::Whole(text.into())).await;
            drop(inbox);
            drop(intake.await);
        });
        tokio::select! {
            biased;
            true = self.stream.until_attached(false) => {
                // A write that is held up, by a locked ledger, must not leave once that clears.
                session.client_closed();
                taken.await;
            }
            () = &mut taken => {}
        }
    }

    /// Waits until the stream ends. Gives the session if its call has to be made again.
    async fn see_through(&self, last_phase: Phase) -> Option<Arc<Session>> {
        let Traits { requests, name, is_modern, .. } = &self.stream.traits;
        let (mut kept, mut still_out) = (None::<Arc<Session>>, None::<Vec<Id>>);
        loop {
            let all_heard = async {
                let Some((session, out)) = kept.as_ref().zip(still_out.as_ref()) else {
                    return std::future::pending().await;
                };
                while out.iter().any(|id| session.listens_for(id)) {
                    sleep(CHECK_INTERVAL).await;
                }
            };
            let may_resume = tokio::select! {
                biased;
                has_hung_up = self.stream.until_attached(false) => has_hung_up.then_some(name.is_some())?,
                () = self.conversation.reaches(last_phase) => false,
                () = all_heard => return kept,
            };
            let session = self.session.upgrade()?;
            // In shadow a call that was made again would be sent again, so it goes on, and the stream keeps its reply.
            let goes_on = may_resume && self.shadows;
            if !goes_on {
                still_out = session.hang_up(requests).await.or(still_out);
            }
            let has_resumed = may_resume
                && tokio::select! {
                    resumed = timeout(RESUME_PATIENCE, self.stream.until_attached(true)) => resumed.unwrap_or(false),
                    () = self.conversation.reaches(Phase::Draining) => false,
                };
            if !has_resumed {
                // Once the stream has ended, the client may have used the ids again.
                if self.stream.ended_at().is_none() {
                    if goes_on {
                        session.hang_up(requests).await;
                    }
                    session.drop_relayed(requests, *is_modern).await;
                }
                self.stream.end();
                return None;
            }
            session.client_returned();
            kept = still_out.is_some().then_some(session);
        }
    }
}
