//! A scripted MCP server over HTTP, which knows what really happened.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{HeaderMap, Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, mpsc};

use crate::rig::MODERN;

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What goes wrong with a charge.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is not made.
    Refuse(u16),
    /// It is made, and so are the rest.
    Status(u16),
    /// Its answer is a 504, and every later request gets this status.
    ThenShutOut(u16),
    /// Its answer is a JSON-RPC error under 200, with this as its member `status`.
    ClaimStatus(u16),
    CutConnection,
    CutStream,
    /// The response can be had by a GET.
    CutResumableStream,
    /// The stream begins, and the response waits for `release`.
    Hold,
}

#[derive(Clone)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Default)]
pub struct State {
    pub streams: bool,
    pub is_stateless: bool,
    /// If there are any, a request needs one.
    pub tokens: Vec<String>,
    /// The status that every request gets.
    pub shuts_out: Option<u16>,
    pub forbids_listing: bool,
    pub hides_charges: bool,
    /// A log message comes before each response.
    pub chatters: bool,
    pub sessions: Vec<String>,
    /// The status for a session that it does not know, if not 404.
    pub unknown_session: Option<u16>,
    pub faults: VecDeque<Fault>,
    pub charges: Vec<Value>,
    pub seen: Vec<Seen>,
    /// Held streams that the proxy closed.
    pub closed_streams: usize,
    pub connections: usize,
    /// The GET streams.
    pub listeners: Vec<mpsc::UnboundedSender<String>>,
    pub extra_tools: Vec<Value>,
    to_resume: Option<Value>,
}

#[derive(Clone)]
pub struct Shop {
    pub url: String,
    state: Arc<Mutex<State>>,
    releases: Arc<Semaphore>,
}

impl Shop {
    pub fn start() -> Self {
        let (shop, socket) = Self::closed();
        shop.open(socket);
        shop
    }

    /// Its port refuses connections until `open`.
    pub fn closed() -> (Self, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}/v1/mcp", socket.local_addr().unwrap());
        (Self { url, state: Arc::default(), releases: Arc::new(Semaphore::new(0)) }, socket)
    }

    pub fn open(&self, socket: TcpSocket) {
        tokio::spawn(self.clone().accept(socket.listen(128).unwrap()));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn fail(&self, fault: Fault) {
        self.state().faults.push_back(fault);
    }

    pub fn release(&self) {
        self.releases.add_permits(1);
    }

    pub fn charges(&self) -> usize {
        self.state().charges.len()
    }

    /// The requests that called this tool, or had this method.
    pub fn requests(&self, name: &str) -> Vec<Seen> {
        let is_it =
            |seen: &&Seen| seen.body["params"]["name"] == name || seen.body["method"] == name || seen.method == name;
        self.state().seen.iter().filter(is_it).cloned().collect()
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            let (socket, shop) = (listener.accept().await.unwrap().0, self.clone());
            let service = hyper::service::service_fn(move |request| shop.clone().serve(request));
            let served = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service);
            let shop = self.clone();
            shop.state().connections += 1;
            tokio::spawn(async move {
                let _ = served.await;
                shop.state().connections -= 1;
            });
        }
    }

    async fn serve(self, request: Request<Incoming>) -> io::Result<Reply> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await.map_err(io::Error::other)?.to_bytes());
        let (method, path, headers) = (head.method, head.uri.path().to_owned(), head.headers);
        let seen = Seen { method, path, headers, body: body.unwrap_or_default() };
        let state = &mut *self.state();
        state.seen.push(seen.clone());
        if seen.path.starts_with("/.well-known/") {
            return Ok(whole(state.shuts_out.unwrap_or(200), json!({"asked_for": seen.path})));
        }
        if let Some(refusal) = state.refusal(&seen) {
            return Ok(refusal);
        }
        let result = match (seen.method.as_str(), seen.body["method"].as_str()) {
            ("GET", _) => return Ok(state.listen(&seen)),
            ("DELETE", _) => {
                state.sessions.retain(|id| id != seen.header("mcp-session-id"));
                return Ok(whole(200, Value::Null));
            }
            (_, None) => return Ok(whole(202, Value::Null)),
            _ if seen.body["id"].is_null() => return Ok(whole(202, Value::Null)),
            (_, Some("initialize")) => return Ok(state.greet(&seen)),
            (_, Some("tools/list")) => json!({"tools": ([tools(), state.extra_tools.clone()].concat())}),
            (_, Some("tools/call")) if seen.body["params"]["name"] == "list_charges" => {
                let own = state.charges.iter().filter(|charge| charge["account"] == seen.header("authorization"));
                text_result(json!({"data": own.filter(|_| !state.hides_charges).collect::<Vec<_>>()}))
            }
            (_, Some("tools/call")) => return self.charge(state, &seen),
            _ => json!({}),
        };
        Ok(state.answer(seen.response(result)))
    }

    fn charge(&self, state: &mut State, seen: &Seen) -> io::Result<Reply> {
        let fault = state.faults.pop_front();
        let page = || json!(format!("sorry, {} at {} (streamable mcp)", seen.header("authorization"), seen.path));
        if let Some(Fault::Refuse(status)) = fault {
            return Ok(whole(status, page()));
        }
        let args = &seen.body["params"]["arguments"];
        let key = args["idempotency_key"].as_str().unwrap_or(seen.header("idempotency-key"));
        let known = state.charges.iter().find(|charge| !key.is_empty() && charge["key"] == key).cloned();
        let charge = known.unwrap_or_else(|| {
            let id = format!("ch_{}", state.charges.len() + 1);
            state.charges.push(json!({"id": id, "key": key, "account": seen.header("authorization")}));
            state.charges.last().unwrap().clone()
        });
        let response = seen.response(text_result(charge["id"].clone()));
        let (events, stream) = stream();
        match fault {
            None | Some(Fault::Refuse(_)) => return Ok(state.answer(response)),
            Some(Fault::Status(status)) => return Ok(with(whole(status, page()), "location", "/elsewhere")),
            Some(Fault::ThenShutOut(status)) => {
                state.shuts_out = Some(status);
                return Ok(whole(504, page()));
            }
            Some(Fault::ClaimStatus(status)) => {
                let error = json!({"code": -32603, "message": "no receipt", "status": status});
                return Ok(state.answer(json!({"jsonrpc": "2.0", "id": seen.body["id"], "error": error})));
            }
            Some(Fault::CutConnection) => return Err(io::Error::other("cut")),
            Some(Fault::CutStream) => events.send(format!("data: {response}\n")).unwrap(),
            Some(Fault::CutResumableStream) => {
                events.send("id: 7\nretry: 1\ndata:\n\n".to_owned()).unwrap();
                state.to_resume = Some(response);
            }
            Some(Fault::Hold) => {
                let (shop, note) = (self.clone(), json!({"jsonrpc": "2.0", "method": "notifications/message"}));
                events.send(event(&note)).unwrap();
                tokio::spawn(async move {
                    tokio::select! {
                        release = shop.releases.acquire() => {
                            release.unwrap().forget();
                            let _ = events.send(event(&response));
                        }
                        () = events.closed() => shop.state().closed_streams += 1,
                    }
                });
            }
        }
        Ok(stream)
    }
}

impl State {
    fn refusal(&self, seen: &Seen) -> Option<Reply> {
        let is_forbidden = self.forbids_listing && seen.body["method"] == "tools/list";
        if let Some(status) = self.shuts_out.or(is_forbidden.then_some(403)) {
            return Some(with(
                whole(status, json!("no")),
                "www-authenticate",
                &format!("Bearer realm=\"{}\"", seen.path),
            ));
        }
        if !self.tokens.is_empty() && !self.tokens.iter().any(|token| token == seen.header("authorization")) {
            return Some(with(
                whole(401, json!({"error": "invalid_token"})),
                "www-authenticate",
                "Bearer realm=\"shop\"",
            ));
        }
        let error = |code, id| json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no"}});
        if seen.body["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == MODERN {
            let (params, text) = (&seen.body["params"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
            let mirrors = [
                ("mcp-protocol-version", MODERN.to_owned()),
                ("mcp-method", text(&seen.body["method"])),
                ("mcp-name", text(&params["name"])),
                ("mcp-param-region", text(&params["arguments"]["region"])),
                ("mcp-param-key", text(&params["arguments"]["idempotency_key"])),
                ("mcp-param-ledger", text(&params["arguments"]["ledger"])),
            ];
            let agree = mirrors.iter().all(|(name, value)| seen.header(name) == value);
            return (!agree).then(|| whole(400, error(-32020, &seen.body["id"])));
        }
        let session = seen.header("mcp-session-id");
        let is_known =
            if self.is_stateless { session.is_empty() } else { self.sessions.iter().any(|id| id == session) };
        let is_sound = is_known && !seen.header("mcp-protocol-version").is_empty();
        (seen.body["method"] != "initialize" && !is_sound)
            .then(|| whole(self.unknown_session.unwrap_or(404), error(-32000, &Value::Null)))
    }

    fn greet(&mut self, seen: &Seen) -> Reply {
        let reply = self.answer(seen.response(json!({"protocolVersion": seen.body["params"]["protocolVersion"]})));
        let id = format!("session-{}", self.seen.len());
        self.sessions.push(id.clone());
        if self.is_stateless { reply } else { with(reply, "mcp-session-id", &id) }
    }

    fn listen(&mut self, seen: &Seen) -> Reply {
        let (events, stream) = stream();
        match self.to_resume.take_if(|_| seen.header("last-event-id") == "7") {
            Some(response) => events.send(event(&response)).unwrap(),
            None => self.listeners.push(events),
        }
        stream
    }

    fn answer(&self, response: Value) -> Reply {
        if !self.streams && !self.chatters {
            return whole(200, response);
        }
        let (events, stream) = stream();
        if self.chatters {
            events.send(event(&json!({"jsonrpc": "2.0", "method": "notifications/message"}))).unwrap();
        }
        events.send(event(&response)).unwrap();
        stream
    }
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn response(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }
}

fn tools() -> Vec<Value> {
    let mirrored = |name| json!({"type": "string", "x-mcp-header": name});
    vec![
        json!({"name": "charge", "inputSchema": {"properties": {"region": mirrored("Region")}}}),
        json!({"name": "keyed_charge", "inputSchema": {"properties": {"region": mirrored("Region"), "idempotency_key": mirrored("Key")}}}),
        json!({"name": "list_charges", "inputSchema": {"properties": {"ledger": mirrored("Ledger")}}, "annotations": {"readOnlyHint": true}}),
        json!({"name": "slow_read", "inputSchema": {}, "annotations": {"readOnlyHint": true}}),
    ]
}

fn text_result(value: Value) -> Value {
    json!({"content": [{"type": "text", "text": value.as_str().map_or(value.to_string(), str::to_owned)}]})
}

pub fn event(message: &Value) -> String {
    format!("event: message\r\ndata: {message}\r\n\r\n")
}

fn whole(status: u16, body: Value) -> Reply {
    let body = Full::new(if body.is_null() { Bytes::new() } else { format!("{body:#}").into() });
    let reply = Response::builder().status(status).header("content-type", "application/json; charset=utf-8");
    reply.body(body.map_err(io::Error::other).boxed_unsync()).unwrap()
}

fn with(mut reply: Reply, name: &'static str, value: &str) -> Reply {
    reply.headers_mut().insert(name, value.parse().unwrap());
    reply
}

fn stream() -> (mpsc::UnboundedSender<String>, Reply) {
    let (events, mut queued) = mpsc::unbounded_channel::<String>();
    let frames = futures_util::stream::poll_fn(move |context| {
        queued.poll_recv(context).map(|text| text.map(|text| Ok(Frame::data(text.into()))))
    });
    let reply = Response::builder().header("content-type", "text/event-stream");
    (events, reply.body(StreamBody::new(frames).boxed_unsync()).unwrap())
}
