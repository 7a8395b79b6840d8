//! The proxy as a Streamable HTTP server, for many clients at once.
//!
//! Each HTTP request is an `exchange`: a session of its own, whose replies go to its `stream` and whose requests go
//! to the server with its caller's headers. What outlasts a request is in a `conversation`, which has one caller.
//!
//! The `http_gate` knows nothing of MCP, and shares the `connections`, the `budget` and the `credentials`.

mod admission;
mod budget;
mod child;
pub(super) mod connections;
mod conversation;
mod credentials;
mod endpoint;
mod exchange;
mod forward;
mod http_gate;
mod reply;
mod session_id;
mod socket;
mod stream;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderName;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Remote;
use crate::Proxy;
use crate::ops::gate::DRAIN;
use crate::session::Underway;
use budget::Budget;
use conversation::{Conversations, Phase};
pub use credentials::Callers;
pub use http_gate::{HttpGateOptions, HttpService, serve_http_gate};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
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
    pub callers: Callers,
    /// A header that names the conversation, and so the scope, of each call.
    pub scope_header: Option<HeaderName>,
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
            callers: Callers::default(),
            scope_header: None,
            max_sessions: if matches!(server, Server::Command(_)) { 64 } else { 4096 },
            session_timeout: Duration::from_secs(30 * 60),
            drain: DRAIN,
        }
    }
}

struct Listener {
    proxy: Arc<Proxy>,
    server: Server,
    options: ListenOptions,
    conversations: Conversations,
    budget: Budget,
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
    let listener = Arc::new(Listener {
        conversations: Conversations::new(options.max_sessions),
        budget: Budget::new(proxy.options.max_message_bytes),
        underway: Arc::default(),
        is_cut_off: watch::Sender::new(false),
        proxy,
        server,
        options,
    });
    let answer = {
        let listener = listener.clone();
        move |request, peer: socket::Peer| listener.clone().answer(request, peer.flushes)
    };
    let sweeping = async {
        loop {
            sleep(SWEEP_INTERVAL).await;
            listener.conversations.sweep(listener.options.session_timeout);
        }
    };
    let stop = async {
        tokio::select! { () = stop => {}, () = sweeping => {} }
    };
    let connections = connections::serve(socket, answer, stop).await;
    listener.shut_down(connections).await;
}

impl Listener {
    async fn shut_down(&self, connections: JoinSet<()>) {
        tracing::info!("stopping: no more requests are taken");
        self.proxy.stop();
        self.proxy.give_up_after(self.options.drain + STEP_PATIENCE * 4);
        self.conversations.advance(Phase::Draining);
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
            connections.join_all().await
        };
        let _ = timeout(STEP_PATIENCE * 3, ended).await;
    }

    fn cut_off(&self) -> impl Future<Output = ()> + use<> {
        let mut is_cut_off = self.is_cut_off.subscribe();
        async move { drop(is_cut_off.wait_for(|is_cut_off| *is_cut_off).await) }
    }
}
