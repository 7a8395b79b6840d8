//! A small MCP client, for the commands that need a server but have no agent.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use onceguard::{Dispatch, Outcome, Silence, Tools};
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::time::timeout;

use crate::transport::http;
use crate::transport::stdio::lines::{LineReader, write_lines};
use crate::transport::stdio::process::ServerProcess;
use crate::wire::catalog::{self, Catalog};
use crate::wire::link::{Link, Outgoing};
use crate::wire::message::{self, Id, Message};
use crate::wire::tool_call::{self, CAPABILITIES, CLIENT_INFO, REVISION};
use crate::wire::upstream::{self, Failure, Heard, Hearer, Upstream, Waiter};
use crate::{Server, SignIn, lock};

const NEWEST_WITH_HANDSHAKE: &str = "2025-11-25";
const NEWEST: &str = "2026-07-28";
/// As long as the official clients wait, and enough for `npx` to fetch a server.
const PATIENCE: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// A server that is ready for calls. Dropping it kills one that it started; [`close`](Self::close) lets that end by
/// itself.
pub struct Client {
    process: Option<ServerProcess>,
    peer: Arc<Peer>,
    sign_in: Option<Arc<SignIn>>,
    /// What every request carries in revisions that have no handshake.
    meta: Option<String>,
}

struct Peer {
    server: Upstream<Infallible>,
    catalog: Mutex<Catalog>,
}

impl Client {
    /// Starts or reaches the server, and agrees on a revision.
    pub async fn start(server: &Server) -> Result<Self> {
        let (link, queue) = Link::new();
        let peer = Arc::new(Peer { server: Upstream::new(link), catalog: Mutex::default() });
        let (process, sign_in) = match server {
            Server::Command(command) => {
                let (process, stdin, stdout) = ServerProcess::start(command)?;
                tokio::spawn(write_lines(stdin, queue));
                tokio::spawn(listen(stdout, peer.clone()));
                (Some(process), None)
            }
            Server::Remote(remote) => {
                tokio::spawn(http::carry(remote.clone(), queue, peer.clone()));
                (None, remote.sign_in.clone())
            }
        };
        let mut client = Self { meta: None, process, peer, sign_in };
        client.meta = match handshake(&client.peer.server).await {
            // A person may take longer than a server is given.
            Err(_) if client.wait_for_sign_in().await => handshake(&client.peer.server).await?,
            meta => meta?,
        };
        if client.meta.is_some() && client.process.is_none() {
            // A tool's definition says which arguments go in headers too.
            client.tools().await?;
        }
        Ok(client)
    }

    /// What cannot reach this server, for a call's context.
    pub fn drops(&self) -> &'static [&'static str] {
        if self.process.is_some() { &["headers"] } else { &[] }
    }

    /// Each tool's definition, as JSON.
    pub async fn tools(&self) -> Result<Vec<String>> {
        let tools = catalog::list_tools(&self.peer.server, self.meta.as_deref(), PATIENCE).await?;
        lock(&self.peer.catalog).learn(&tools, true, true);
        Ok(tools)
    }

    /// Tells whether one was under way.
    async fn wait_for_sign_in(&self) -> bool {
        let Some(sign_in) = &self.sign_in else { return false };
        sign_in.wait().await
    }

    pub async fn close(self) {
        // A call may have lacked a scope. The command fails, and works once the person has granted it.
        self.wait_for_sign_in().await;
        let closed = self.peer.server.link.close();
        let Some(mut process) = self.process else { return drop(timeout(EXIT_PATIENCE, closed).await) };
        let _ = timeout(EXIT_PATIENCE, async { tokio::join!(closed, process.exited()) }).await;
        process.terminate(EXIT_PATIENCE).await;
    }
}

impl Tools for Client {
    fn run(&self, dispatch: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        let (peer, id) = (self.peer.clone(), self.peer.server.new_id());
        let text = tool_call::made_up(&id, &dispatch.tool, &dispatch.args, self.meta.as_deref(), &dispatch.envelope);
        let request = Outgoing::of_dispatch(text, &dispatch, crate::ops::proxy::send_by(&dispatch));
        async move {
            let response = async { peer.server.request(Some(&id), None, |_| request).await.await };
            match timeout(PATIENCE, response).await.or(Err(Silence::timed_out()))? {
                Ok((response, lossy)) => {
                    upstream::outcome_of(response.result(), response.error()).map(|it| Outcome { lossy, ..it })
                }
                Err(none) => none.into_outcome(),
            }
        }
    }
}

/// `initialize` goes first because a server that has no handshake must refuse it, while an older server may answer
/// `server/discover` with silence or a crash.
async fn handshake(server: &Upstream<Infallible>) -> Result<Option<String>> {
    let info = json!({"name": "onceguard", "version": env!("CARGO_PKG_VERSION")});
    let params = json!({"protocolVersion": NEWEST_WITH_HANDSHAKE, "capabilities": {}, "clientInfo": info});
    let Some(old) = refusal(server.ask("initialize", &params.to_string(), PATIENCE).await)? else {
        server.link.post(message::notification("notifications/initialized", "{}")).await;
        return Ok(None);
    };
    let meta = json!({REVISION: NEWEST, CAPABILITIES: {}, CLIENT_INFO: info});
    let discovered = server.ask("server/discover", &json!({"_meta": meta}).to_string(), PATIENCE).await;
    if let Some(new) = refusal(discovered)? {
        bail!("the server refused both `initialize` ({old}) and `server/discover` ({new})");
    }
    Ok(Some(meta.to_string()))
}

/// What the server said, if it does not take such a request.
fn refusal(response: Result<Message>) -> Result<Option<String>> {
    let error = match response {
        Ok(response) => return Ok(response.error().map(message::describe)),
        Err(error) => error,
    };
    match error.downcast_ref::<Failure>() {
        Some(failure) if matches!(failure.status(), Some(400 | 404)) => Ok(Some(format!("{:?}", failure.to_string()))),
        _ => Err(error),
    }
}

async fn listen(stdout: impl AsyncRead + Unpin, peer: Arc<Peer>) {
    let mut lines = LineReader::new(stdout);
    while let Some(line) = lines.next().await {
        peer.hear(line).await;
    }
    peer.server.close();
}

impl Hearer for Peer {
    async fn hear(&self, message: Vec<u8>) {
        let (server, (text, original)) = (&self.server, upstream::decode(message));
        let Ok(message) = Message::parse(text) else { return };
        let Some(id) = &message.id else { return };
        if message.is("ping") {
            server.link.post(message::response(id, "{}")).await;
        } else if message.method.is_some() {
            server.link.post(message::error_response(Some(id), message::METHOD_NOT_FOUND, "Method not found")).await;
        } else if let Some(Waiter::Own(waiter)) = server.settle(id) {
            let _ = waiter.send(Heard::Response { message, repaired: original.is_some() });
        }
    }

    async fn fail(&self, id: &Id, failure: Failure) {
        if let Some(Waiter::Own(waiter)) = self.server.settle(id) {
            let _ = waiter.send(Heard::Failed(failure));
        }
    }

    fn listens_for(&self, id: &Id) -> bool {
        self.server.listens_for(id)
    }

    fn definition(&self, tool: &str) -> Option<Arc<str>> {
        lock(&self.catalog).definition(tool)
    }
}
