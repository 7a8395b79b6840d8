use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::{HeaderMap, Method};
use onceguard::{Builder, Guard, Ledger, MemoryLedger};
use onceguard_mcp::{GateOptions, GivenHeaders, ListenOptions, Options, Pipes, Proxy, Remote, Server};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";
pub const REVISIONS: [&str; 4] = ["2025-03-26", "2025-06-18", LEGACY, MODERN];
pub const PATIENCE: Duration = Duration::from_secs(60);

/// No contract, and no long wait for a write that is in flight.
pub const NO_CONTRACT: &str = "version = 1\n[defaults]\nmax_wait = '50ms'\n";

pub fn declared(settings: &str) -> String {
    format!("{NO_CONTRACT}[[tool]]\nname = '*charge'\neffect = 'write'\n{settings}\n")
}

/// How the client reaches the proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Front {
    Stdio,
    Http,
}

pub const WAYS: [(Front, &str); 4] =
    [(Front::Stdio, LEGACY), (Front::Stdio, MODERN), (Front::Http, LEGACY), (Front::Http, MODERN)];

pub async fn until(condition: impl Fn() -> bool) {
    let met = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, met).await.expect("it never happened");
}

/// All that a model would read in a response.
pub fn text(response: &Value) -> String {
    let blocks = response["result"]["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
    blocks.chain([&response["error"]["message"]]).filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

pub fn has_failed(response: &Value) -> bool {
    response["result"]["isError"] == true || response["error"].is_object()
}

pub fn remote(url: &str) -> Server {
    Server::Remote(Remote::new(url.parse().unwrap(), GivenHeaders::default()).unwrap())
}

/// A ledger and a policy, on which proxies are started.
pub struct Rig {
    pub options: Options,
    builder: Builder,
    guard: Guard,
}

impl Rig {
    pub fn new(policy: &str) -> Self {
        Self::on(MemoryLedger::default(), policy)
    }

    pub fn gate(options: GateOptions, policy: &str) -> Self {
        let mut rig = Self::new(policy);
        rig.options.gate = Some(options);
        rig
    }

    pub fn on(ledger: impl Ledger, policy: &str) -> Self {
        let builder = Guard::builder(ledger).policy("test.toml", policy);
        let mut options = Options::new("shop".to_owned(), "folder".to_owned());
        // Its reads would come among the requests that a test counts.
        options.learn = false;
        Self { options, guard: builder.build().unwrap(), builder }
    }

    pub fn proxy(&self) -> Arc<Proxy> {
        Proxy::new(self.builder.clone(), self.options.clone()).unwrap()
    }

    pub async fn listen(&self, server: Server, adjust: impl FnOnce(&mut ListenOptions)) -> Listening {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, mut options) = (format!("http://{}/mcp", socket.local_addr().unwrap()), ListenOptions::new(&server));
        adjust(&mut options);
        let (stop, stopped) = oneshot::channel::<()>();
        let stopped = async {
            if stopped.await.is_err() {
                std::future::pending().await
            }
        };
        let proxy = self.proxy();
        let task = tokio::spawn(onceguard_mcp::listen(proxy.clone(), socket, server, options, stopped));
        Listening { url, proxy, stop, task }
    }

    pub async fn bridge(&self, server: Server, revision: &'static str) -> StdioClient {
        let Server::Remote(remote) = server else { panic!("a bridge needs a URL") };
        let ((from, their_to), (to, their_from)) = (duplex(1 << 16), duplex(1 << 16));
        let pipes = Pipes { from: Box::new(their_from), to: Box::new(their_to) };
        tokio::spawn(onceguard_mcp::relay_to_remote(self.proxy(), pipes, remote, std::future::pending()));
        let mut client = StdioClient { from: BufReader::new(from).lines(), to, revision };
        if revision != MODERN {
            client.ask(greeting(revision)).await;
            client.send(notification("notifications/initialized", json!({}))).await;
        }
        client
    }

    pub async fn connect(&self, (front, revision): (Front, &'static str), url: &str) -> Client {
        match front {
            Front::Stdio => Client::Stdio(self.bridge(remote(url), revision).await),
            Front::Http => Client::Http(self.listen(remote(url), |_| ()).await.client(revision, &[]).await),
        }
    }

    pub fn review(&self, command: Value) -> Value {
        serde_json::from_str(&self.guard.review_blocking(&command.to_string()).unwrap().details).unwrap()
    }

    pub fn writes(&self) -> Vec<Value> {
        self.review(json!({"command": "list"}))["writes"].as_array().unwrap().clone()
    }

    pub fn states(&self) -> Vec<String> {
        self.writes().iter().map(|write| write["state"].as_str().unwrap().to_owned()).collect()
    }

    /// All that the ledger shows of its writes.
    pub fn shown(&self) -> String {
        self.writes()
            .iter()
            .map(|write| self.review(json!({"command": "show", "id": write["id"]})).to_string())
            .collect()
    }
}

pub fn request(revision: &str, method: &str, mut params: Value) -> Value {
    static IDS: AtomicU64 = AtomicU64::new(1);
    if revision == MODERN {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    }
    json!({"jsonrpc": "2.0", "id": IDS.fetch_add(1, Ordering::SeqCst), "method": method, "params": params})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn greeting(revision: &str) -> Value {
    request(revision, "initialize", json!({"protocolVersion": revision, "capabilities": {"elicitation": {}}}))
}

/// The same call each time, but for its id.
pub fn call(revision: &str, tool: &str) -> Value {
    let arguments = if tool.ends_with("charge") { json!({"amount": 5, "region": "eu"}) } else { json!({}) };
    request(revision, "tools/call", json!({"name": tool, "arguments": arguments}))
}

pub enum Client {
    Stdio(StdioClient),
    Http(HttpClient),
}

impl Client {
    pub async fn call(&mut self, tool: &str) -> Value {
        match self {
            Self::Stdio(client) => client.ask(call(client.revision, tool)).await,
            Self::Http(client) => client.call(tool).await,
        }
    }
}

pub struct StdioClient {
    from: Lines<BufReader<DuplexStream>>,
    to: DuplexStream,
    revision: &'static str,
}

impl StdioClient {
    pub async fn send(&mut self, message: Value) {
        self.to.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn receive(&mut self) -> Value {
        serde_json::from_str(&timeout(PATIENCE, self.from.next_line()).await.unwrap().unwrap().unwrap()).unwrap()
    }

    pub async fn ask(&mut self, request: Value) -> Value {
        self.send(request.clone()).await;
        let response = self.receive().await;
        assert_eq!(response["id"], request["id"], "{response}");
        response
    }
}

pub struct Listening {
    pub url: String,
    pub proxy: Arc<Proxy>,
    pub stop: oneshot::Sender<()>,
    pub task: JoinHandle<()>,
}

impl Listening {
    /// A client that has said nothing yet.
    pub fn stranger(&self, revision: &'static str, headers: &[(&'static str, &str)]) -> HttpClient {
        #[allow(deprecated, reason = "it is the one that the proxy uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let client =
            HttpClient { http: http.build().unwrap(), url: self.url.clone(), revision, headers: HeaderMap::new() };
        let usual = [("accept", "application/json, text/event-stream"), ("mcp-protocol-version", revision)];
        client.with(&usual).with(&[("content-type", "application/json")]).with(headers)
    }

    pub async fn client(&self, revision: &'static str, headers: &[(&'static str, &str)]) -> HttpClient {
        let mut client = self.stranger(revision, headers);
        if revision != MODERN {
            let mut answer = client.post(&greeting(revision)).await;
            assert_eq!(answer.response().await["result"]["protocolVersion"], revision);
            client = client.with(&[("mcp-session-id", answer.header("mcp-session-id"))]);
            assert_eq!(client.post(&notification("notifications/initialized", json!({}))).await.status(), 202);
        }
        client
    }
}

#[derive(Clone)]
pub struct HttpClient {
    http: reqwest::Client,
    pub url: String,
    pub revision: &'static str,
    pub headers: HeaderMap,
}

impl HttpClient {
    pub fn with(&self, headers: &[(&'static str, &str)]) -> Self {
        let mut changed = self.clone();
        headers.iter().for_each(|(name, value)| drop(changed.headers.insert(*name, value.parse().unwrap())));
        changed
    }

    pub async fn send(&self, method: Method, body: impl Into<reqwest::Body>) -> Answer {
        let sent = self.http.request(method, &self.url).headers(self.headers.clone()).body(body).send();
        Answer { response: timeout(PATIENCE, sent).await.unwrap().unwrap(), unread: String::new(), last_id: None }
    }

    /// Adds the mirrored headers that are not set already.
    pub async fn post(&self, message: &Value) -> Answer {
        let (mut client, params) = (self.clone(), &message["params"]);
        let mirrors = [("mcp-method", &message["method"]), ("mcp-name", &params["name"])];
        for (name, value) in mirrors.into_iter().chain([("mcp-param-region", &params["arguments"]["region"])]) {
            if let Some(value) = value.as_str().filter(|_| self.revision == MODERN) {
                client.headers.entry(name).or_insert(value.parse().unwrap());
            }
        }
        client.send(Method::POST, message.to_string()).await
    }

    pub async fn ask(&self, request: &Value) -> Value {
        self.post(request).await.response().await
    }

    pub async fn call(&self, tool: &str) -> Value {
        self.ask(&call(self.revision, tool)).await
    }

    /// Calls the guard's own tool.
    pub async fn ask_the_guard(&self, arguments: Value) -> Value {
        let listed = self.ask(&request(self.revision, "tools/list", json!({}))).await;
        let name = &listed["result"]["tools"].as_array().unwrap().last().unwrap()["name"];
        self.ask(&request(self.revision, "tools/call", json!({"name": name, "arguments": arguments}))).await
    }
}

/// Dropping it hangs up.
pub struct Answer {
    response: reqwest::Response,
    unread: String,
    pub last_id: Option<String>,
}

impl Answer {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn header(&self, name: &str) -> &str {
        self.response.headers().get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The next message, or nothing at the end.
    pub async fn next(&mut self) -> Option<Value> {
        let streams = self.header("content-type") == "text/event-stream";
        loop {
            if let Some(end) = self.unread.find("\n\n").filter(|_| streams) {
                let event: String = self.unread.drain(..end + 2).collect();
                let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
                self.last_id = field("id: ").map(str::to_owned).or(self.last_id.take());
                match field("data: ").filter(|data| !data.is_empty()) {
                    Some(data) => return Some(serde_json::from_str(data).unwrap()),
                    None => continue,
                }
            }
            match timeout(PATIENCE, self.response.chunk()).await.expect("nothing came").ok().flatten() {
                Some(piece) => self.unread.push_str(str::from_utf8(&piece).unwrap()),
                None => return serde_json::from_str(&std::mem::take(&mut self.unread)).ok(),
            }
        }
    }

    pub async fn text(self) -> String {
        self.response.text().await.unwrap()
    }

    /// Reads to the end.
    pub async fn response(&mut self) -> Value {
        let mut last = None;
        while let Some(message) = self.next().await {
            last = Some(message);
        }
        last.filter(|last| last["method"].is_null()).unwrap_or_else(|| panic!("no response under {}", self.status()))
    }
}
