//! The proxy as a Streamable HTTP server, for many clients at once.
//!
//! Each HTTP request is an `exchange`: a session of its own, whose replies go to its `stream` and whose requests go
//! to the server with its caller's headers. What outlasts a request is in a `conversation`, which has one caller.

mod admission;
mod child;
mod conversation;
mod credentials;
mod endpoint;
mod exchange;
mod forward;
mod reply;
mod session_id;
mod socket;
mod stream;

use std::convert::Infallible;
use std::ffi::OsString;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderName;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use super::Remote;
use crate::session::Underway;
use crate::{Proxy, log};
use conversation::{Conversations, Phase};
use socket::Socket;

const MAX_CONNECTIONS: usize = 4096;
/// What the bodies of all requests under way may take together, unless two of the largest need more.
const BUDGET_BYTES: usize = 128 << 20;
/// Longer than the idle time of common load balancers, so that it is they who close a connection.
const HEAD_PATIENCE: Duration = Duration::from_secs(75);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For each step of a shutdown that follows the draining.
const STEP_PATIENCE: Duration = Duration::from_millis(700);

/// What stands behind the listener.
pub enum Server {
    Remote(Arc<Remote>),
    /// Started for each session, and for each caller that has none.
    Command(Vec<OsString>),
}

#[derive(Clone, Debug)]
pub struct ListenOptions {
    /// Web pages that may call, as `scheme://host[:port]`.
    pub origins: Vec<String>,
    /// The names by which the listener may be reached, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    /// Further headers that hold a credential.
    pub credential_headers: Vec<HeaderName>,
    /// A header that names the caller, in place of its credentials.
    pub caller_header: Option<HeaderName>,
    pub max_sessions: usize,
    pub session_timeout: Duration,
    /// How long calls under way may go on after `stop`.
    pub drain: Duration,
}

impl ListenOptions {
    pub fn new(server: &Server) -> Self {
        Self {
            origins: Vec::new(),
            hosts: Vec::new(),
            credential_headers: Vec::new(),
            caller_header: None,
            max_sessions: if matches!(server, Server::Command(_)) { 64 } else { 4096 },
            session_timeout: Duration::from_secs(30 * 60),
            // With the steps that follow, inside the ten seconds that Docker gives.
            drain: Duration::from_secs(6),
        }
    }
}

struct Listener {
    proxy: Arc<Proxy>,
    server: Server,
    options: ListenOptions,
    conversations: Conversations,
    /// In kibibytes.
    budget: Arc<Semaphore>,
    underway: Arc<Underway>,
    /// No answer of a server's is waited for any more.
    is_cut_off: watch::Sender<bool>,
}

/// Serves until `stop` completes. Then it takes no more requests, lets the calls under way end, and records the rest.
pub async fn listen(
    proxy: Arc<Proxy>,
    socket: TcpListener,
    server: Server,
    options: ListenOptions,
    stop: impl Future<Output = ()>,
) {
    let budget = BUDGET_BYTES.max(proxy.options.max_message_bytes.saturating_mul(2)) >> 10;
    let listener = Arc::new(Listener {
        conversations: Conversations::new(options.max_sessions),
        budget: Arc::new(Semaphore::new(budget.min(Semaphore::MAX_PERMITS))),
        underway: Arc::default(),
        is_cut_off: watch::Sender::new(false),
        proxy,
        server,
        options,
    });
    let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
    let (mut stop, mut sweeps, mut has_complained) = (pin!(stop), interval(SWEEP_INTERVAL), false);
    loop {
        tokio::select! {
            () = &mut stop => break,
            _ = sweeps.tick() => listener.conversations.sweep(listener.options.session_timeout),
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    has_complained = false;
                    let (socket, flushes) = Socket::new(stream);
                    let listener = listener.clone();
                    let service = service_fn(move |request| {
                        let (listener, flushes) = (listener.clone(), flushes.clone());
                        async move { Ok::<_, Infallible>(listener.answer(request, flushes).await) }
                    });
                    let mut http = http1::Builder::new();
                    http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
                    connections.spawn(graceful.watch(http.serve_connection(TokioIo::new(socket), service)));
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_complained, true) {
                        log(format_args!("cannot accept a connection: {error}"));
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(socket);
    listener.shut_down(graceful).await;
}

impl Listener {
    async fn shut_down(&self, connections: GracefulShutdown) {
        tracing::info!("stopping: no more requests are taken");
        self.proxy.stop();
        self.proxy.give_up_after(self.options.drain + STEP_PATIENCE * 4);
        self.conversations.advance(Phase::Draining);
        let closed = tokio::spawn(connections.shutdown());
        let _ = timeout(self.options.drain, self.proxy.idle()).await;
        // The guard hears of the silence, and may still tell the client what it knows.
        self.is_cut_off.send_replace(true);
        let _ = timeout(STEP_PATIENCE, self.proxy.idle()).await;
        let children = self.conversations.advance(Phase::Ended);
        let ended = async {
            for child in children {
                child.ended().await;
            }
            self.proxy.idle().await;
            closed.await
        };
        let _ = timeout(STEP_PATIENCE * 3, ended).await;
    }

    fn cut_off(&self) -> impl Future<Output = ()> + use<> {
        let mut is_cut_off = self.is_cut_off.subscribe();
        async move { drop(is_cut_off.wait_for(|is_cut_off| *is_cut_off).await) }
    }
}
