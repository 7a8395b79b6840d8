use std::sync::Arc;
use std::time::Duration;

use onceguard::{Builder, Guard, MemoryLedger};
use onceguard_mcp::{Ending, Options, Pipes, Proxy};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN];
pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";
const PATIENCE: Duration = Duration::from_secs(60);

/// No contract, and no long wait for a write that is in flight.
pub const NO_CONTRACT: &str = "version = 1\n[defaults]\nmax_wait = '50ms'\n";
const DECLARED: &str = "version = 1\n[[tool]]\nname = 'charge'\neffect = 'write'\nmax_wait = '50ms'\n";

pub fn declared(settings: &str) -> String {
    format!("{DECLARED}{settings}\n")
}

pub fn with_key() -> String {
    declared("key = { arg = 'idempotency_key', ttl = '24h' }")
}

pub fn with_read_back() -> String {
    declared("[tool.read_back]\ntool = 'list_charges'\nargs = '{}'\nmatches = 'result.json.data'\nreturns = 'match'")
}

pub fn tools() -> Value {
    json!([
        {"name": "charge", "inputSchema": {"type": "object", "properties": {"idempotency_key": {"type": "string"}}}},
        {"name": "list_charges", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
        {"name": "peek", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
        {"name": "post", "inputSchema": {"type": "object"}},
    ])
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn error_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": true})
}

pub fn texts(response: &Value) -> Vec<&str> {
    let blocks = response["result"]["content"].as_array().unwrap_or_else(|| panic!("no content in {response}"));
    blocks.iter().map(|block| block["text"].as_str().unwrap()).collect()
}

pub fn is_error(response: &Value) -> bool {
    response["result"]["isError"] == true
}

/// The test's end of one connection.
pub struct Peer {
    from: BufReader<DuplexStream>,
    to: DuplexStream,
}

impl Peer {
    fn new() -> (Self, Pipes) {
        let ((from, their_to), (to, their_from)) = (duplex(1 << 16), duplex(1 << 16));
        (Self { from: BufReader::new(from), to }, Pipes { from: Box::new(their_from), to: Box::new(their_to) })
    }

    pub async fn send_line(&mut self, line: impl AsRef<[u8]>) {
        self.to.write_all(&[line.as_ref(), b"\n"].concat()).await.unwrap();
    }

    pub async fn send(&mut self, message: Value) {
        self.send_line(message.to_string()).await;
    }

    pub async fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).await;
    }

    /// `None` once the proxy has closed its side.
    pub async fn bytes(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        timeout(PATIENCE, self.from.read_until(b'\n', &mut line)).await.expect("nothing came").unwrap();
        line.pop().map(|_| line)
    }

    pub async fn line(&mut self) -> String {
        String::from_utf8(self.bytes().await.expect("the proxy closed its side")).unwrap()
    }

    pub async fn receive(&mut self) -> Value {
        serde_json::from_str(&self.line().await).unwrap()
    }

    pub async fn close(&mut self) {
        self.to.shutdown().await.unwrap();
    }
}

pub struct Setup {
    pub revision: &'static str,
    pub builder: Builder,
    pub options: Options,
    pub capabilities: Value,
}

impl Setup {
    pub fn new(revision: &'static str, policy: &str) -> Self {
        let builder = Guard::builder(Arc::new(MemoryLedger::default())).policy("test.toml", policy);
        let mut options = Options::new("shop".to_owned(), "folder".to_owned());
        options.grace = PATIENCE;
        // Their reads would come between the lines that a test expects.
        (options.learn, options.background) = (false, false);
        Self { revision, builder, options, capabilities: json!({}) }
    }

    /// A session that has had its handshake, if the revision has one, and has listed no tools.
    pub async fn connect(&self) -> Rig {
        let proxy = Proxy::new(self.builder.clone(), self.options.clone()).unwrap();
        let ((client, client_pipes), (server, server_pipes)) = (Peer::new(), Peer::new());
        let relay =
            tokio::spawn(onceguard_mcp::relay(proxy.clone(), client_pipes, server_pipes, std::future::pending()));
        let (revision, capabilities) = (self.revision, self.capabilities.clone());
        let mut rig =
            Rig { client, server, proxy, relay, revision, capabilities, guard: self.builder.build().unwrap() };
        if revision != MODERN {
            let info = json!({"name": "scripted", "version": "1"});
            let params = json!({"protocolVersion": revision, "capabilities": self.capabilities, "clientInfo": info});
            rig.round_trip(rig.request(0, "initialize", params), json!({"protocolVersion": revision})).await;
        }
        rig
    }

    pub async fn start_with(&self, tools: Value) -> Rig {
        let mut rig = self.connect().await;
        rig.round_trip(rig.request(0, "tools/list", json!({})), json!({"tools": tools})).await;
        rig
    }

    pub async fn start(&self) -> Rig {
        self.start_with(tools()).await
    }
}

pub struct Rig {
    pub client: Peer,
    pub server: Peer,
    pub proxy: Arc<Proxy>,
    pub relay: JoinHandle<Ending>,
    revision: &'static str,
    capabilities: Value,
    guard: Guard,
}

impl Rig {
    pub async fn start(revision: &'static str, policy: &str) -> Self {
        Setup::new(revision, policy).start().await
    }

    pub fn request(&self, id: impl Into<Value>, method: &str, mut params: Value) -> Value {
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
    }

    /// The same call each time, but for its id. Each tool has its own amount, since equal arguments would look alike.
    pub fn call(&self, id: impl Into<Value>, tool: &str) -> Value {
        self.request(
            id,
            "tools/call",
            json!({"name": tool, "arguments": {"amount": if tool == "charge" { 5 } else { 6 }}}),
        )
    }

    /// Sends a request, and gives it as the server got it.
    pub async fn forward(&mut self, request: Value) -> Value {
        self.client.send(request).await;
        tokio::select! {
            got = self.server.receive() => got,
            reply = self.client.receive() => panic!("it was not sent, and the client got {reply}"),
        }
    }

    /// Sends a request that the server answers with `result`, and gives the response as the client got it.
    pub async fn round_trip(&mut self, request: Value, result: Value) -> Value {
        let got = self.forward(request.clone()).await;
        assert_eq!(got["method"], request["method"]);
        self.server.answer(&got, result).await;
        self.client.receive().await
    }

    /// Sends a request that the proxy must answer without a word to the server.
    pub async fn answered_alone(&mut self, request: Value) -> Value {
        self.client.send(request).await;
        let response = tokio::select! {
            got = self.server.receive() => panic!("the server got {got}"),
            response = self.client.receive() => response,
        };
        self.assert_quiet().await;
        response
    }

    /// Gives the cancellation as the server got it.
    pub async fn cancel(&mut self, id: impl Into<Value>) -> Value {
        let params = json!({"requestId": id.into(), "reason": "timeout"});
        self.forward(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})).await
    }

    /// The server gets a call and never answers; the client gives up. Gives the call as the server got it.
    pub async fn lose_answer(&mut self, call: Value) -> Value {
        let got = self.forward(call.clone()).await;
        assert_eq!(self.cancel(call["id"].clone()).await["params"]["requestId"], got["id"]);
        got
    }

    /// Messages keep their order, so if a ping and its answer are the next that each side gets, nothing else was sent.
    pub async fn assert_quiet(&mut self) {
        let response = self.round_trip(json!({"jsonrpc": "2.0", "id": "quiet", "method": "ping"}), json!({})).await;
        assert_eq!(response["id"], "quiet", "{response}");
    }

    pub fn review(&self, command: Value) -> Value {
        let reply = self.guard.review_blocking(&command.to_string()).unwrap();
        assert_eq!(reply.code, "ok", "{reply:?}");
        serde_json::from_str(&reply.details).unwrap()
    }

    pub fn writes(&self) -> Vec<Value> {
        self.review(json!({"command": "list"}))["writes"].as_array().unwrap().clone()
    }

    pub async fn wait_for_state(&self, state: &str) {
        let reached = async {
            while !self.writes().iter().any(|write| write["state"] == state) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, reached).await.unwrap_or_else(|_| panic!("no write is {state}: {:?}", self.writes()));
    }
}
