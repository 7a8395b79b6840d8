//! The gate for plain HTTP. A test plays both the caller and the service, and so sees each request that arrives.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{Call, Dispatch, Guard, MemoryLedger, Outcome, Silence};
use onceguard_mcp::{GateOptions, HttpGateOptions, HttpService, Protocol, serve_http_gate};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::gate::jwt;
use crate::raw::{Heard, Wire, bare, message};
use crate::rig::{PATIENCE, Rig, until};

const KEYED: &str = "POST /orders HTTP/1.1\nhost: shop.example\nidempotency-key: k";
/// So that the next request comes on a new connection.
const MADE: &str = "HTTP/1.1 201 Created\nconnection: close";
const MAX_BODY: usize = 4096;

struct Bench {
    rig: Rig,
    address: SocketAddr,
    service: TcpListener,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

async fn start_gate(
    rig: &Rig,
    service: SocketAddr,
    options: HttpGateOptions,
) -> (SocketAddr, oneshot::Sender<()>, JoinHandle<()>) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (socket.local_addr().unwrap(), oneshot::channel());
    let service = HttpService::new(&format!("http://{service}").parse().unwrap()).unwrap();
    (address, stop, tokio::spawn(serve_http_gate(rig.proxy(), socket, service, options, async { drop(stopped.await) })))
}

impl Bench {
    async fn new() -> Self {
        Self::with(|_, _| ()).await
    }

    async fn with(adjust: impl FnOnce(&mut GateOptions, &mut HttpGateOptions)) -> Self {
        let mut gate = GateOptions::new(Protocol::Http);
        let mut options = HttpGateOptions { max_result_bytes: MAX_BODY, body_patience: PATIENCE, ..Default::default() };
        adjust(&mut gate, &mut options);
        let (mut rig, service) = (Rig::gate(gate, "version = 1\n"), TcpListener::bind("127.0.0.1:0").await.unwrap());
        rig.options.max_message_bytes = MAX_BODY;
        let (address, stop, task) = start_gate(&rig, service.local_addr().unwrap(), options).await;
        Self { rig, address, service, stop, task }
    }

    async fn send(&self, request: impl AsRef<[u8]>) -> Wire {
        let mut caller = Wire::connect(self.address).await;
        caller.send(request).await;
        caller
    }

    /// Gives the caller's connection, the service's, and the request as the service got it.
    async fn forward(&self, request: impl AsRef<[u8]>) -> (Wire, Wire, Heard) {
        let mut caller = self.send(request).await;
        let mut service = tokio::select! {
            service = Wire::accept(&self.service) => service,
            response = caller.message() => panic!("it was not sent, and the caller got {response:?}"),
        };
        let got = service.message().await;
        (caller, service, got)
    }

    async fn round_trip(&self, request: impl AsRef<[u8]>, response: impl AsRef<[u8]>) -> Heard {
        let (mut caller, mut service, _) = self.forward(request).await;
        service.send(response).await;
        drop(service);
        caller.message().await
    }

    /// For a request that the gate must answer without a word to the service.
    async fn answered_alone(&self, request: impl AsRef<[u8]>) -> Heard {
        let mut caller = self.send(request).await;
        tokio::select! {
            biased;
            _ = Wire::accept(&self.service) => panic!("it was sent"),
            response = caller.message() => response,
        }
    }
}

fn keyed(headers: &str, body: &str) -> Vec<u8> {
    message(format!("{KEYED}\n{headers}").trim_end(), body)
}

fn order() -> Vec<u8> {
    keyed("", "tea")
}

#[tokio::test]
async fn a_request_with_no_key_goes_through_as_it_came_but_for_its_hop() {
    let bench = Bench::new().await;
    let head = "POST /a/../b%2f{c}?q='1' HTTP/1.1\nhost: shop.example\nconnection: x-hop\nx-hop: 1\nte: trailers\n\
                upgrade: h2c\nx-forwarded-for: 192.0.2.1\nx-own: 1\nx-own: \u{e9}";
    let long = "x".repeat(MAX_BODY * 4);
    for _ in 0..2 {
        let (mut caller, mut service, got) = bench.forward(message(head, &long)).await;
        assert_eq!((&*got.line, got.body == long.as_bytes()), ("POST /a/../b%2f{c}?q='1' HTTP/1.1", true));
        let mut headers: Vec<_> = got.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        headers.sort();
        let wanted = "content-length: 16384\nhost: shop.example\nx-forwarded-for: 192.0.2.1, 127.0.0.1\n\
                      x-forwarded-host: shop.example\nx-forwarded-proto: http\nx-own: 1\nx-own: \u{e9}";
        assert_eq!(headers.join("\n"), wanted);

        let moved =
            "HTTP/1.1 307 Moved\nlocation: /c\ncontent-encoding: gzip\nconnection: close\nkeep-alive: timeout=5";
        service.send(message(moved, &long)).await;
        let response = caller.message().await;
        assert_eq!((response.status(), response.body.len()), (307, long.len()));
        let shown = ["location", "content-encoding", "connection", "keep-alive"].map(|name| response.header(name));
        assert_eq!(shown, ["/c", "gzip", "", ""]);
    }
    assert_eq!(bench.rig.writes().len(), 0);
}

#[tokio::test]
async fn a_read_streams_both_ways_even_with_a_key() {
    let bench = Bench::new().await;
    let mut caller = bench.send(bare("GET /feed HTTP/1.1\nidempotency-key: k\ntransfer-encoding: chunked")).await;
    caller.send("2\r\nup\r\n").await;
    let mut service = Wire::accept(&bench.service).await;
    service.head().await;
    assert_eq!(service.chunk().await, b"up");
    service.send([bare("HTTP/1.1 200 OK\ntransfer-encoding: chunked"), b"4\r\ndown\r\n".to_vec()].concat()).await;
    assert_eq!((caller.head().await.status(), caller.chunk().await), (200, b"down".to_vec()));
}

#[tokio::test]
async fn a_websocket_is_carried() {
    let bench = Bench::new().await;
    let upgrade = "connection: Upgrade\nupgrade: websocket";
    let (mut caller, mut service, got) = bench.forward(bare(&format!("GET /live HTTP/1.1\n{upgrade}"))).await;
    service.send(bare(&format!("HTTP/1.1 101 Switching Protocols\n{upgrade}"))).await;
    assert_eq!([got.header("upgrade"), caller.head().await.header("upgrade")], ["websocket"; 2]);
    caller.send("ping\n").await;
    service.send("pong\n").await;
    assert_eq!([service.line().await, caller.line().await], ["ping", "pong"]);
}

#[tokio::test]
async fn a_repeat_gets_the_first_response_and_another_payload_is_refused() {
    for body in [&b"made \0"[..], b"\xff\xfe", b""] {
        let bench = Bench::new().await;
        let (mut caller, mut service, got) = bench.forward(order()).await;
        assert_eq!((got.header("idempotency-key"), got.body), ("k".to_owned(), b"tea".to_vec()));
        assert_eq!(bench.answered_alone(order()).await.verdict(), "409 running");
        service.send(message(&format!("{MADE}\nset-cookie: a\nset-cookie: \u{e9}"), body)).await;
        for (response, mark) in [(caller.message().await, ""), (bench.answered_alone(order()).await, "true")] {
            assert_eq!((response.status(), &*response.body), (201, body));
            assert_eq!([response.header("set-cookie"), response.header("idempotent-replayed")], ["a|\u{e9}", mark]);
        }
        for other in [keyed("", "milk"), message(&KEYED.replace("/orders", "/orders?a"), "tea")] {
            assert_eq!(bench.answered_alone(other).await.verdict(), "422 conflict");
        }
    }
}

#[tokio::test]
async fn neither_a_new_boundary_nor_chunks_make_another_payload() {
    let bench = Bench::new().await;
    let form = |boundary: &str, text| {
        let body =
            format!("--{boundary}\r\ncontent-disposition: form-data; name=a\r\n\r\n{text}\r\n--{boundary}--\r\n");
        (format!("content-type: multipart/form-data; Boundary=\"{boundary}\""), body)
    };
    let (header, body) = form("first", "tea");
    let chunked = bare(&format!("{KEYED}\n{header}\ntransfer-encoding: chunked"));
    let chunks = format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    let (mut caller, mut service, got) = bench.forward([chunked, chunks.into()].concat()).await;
    assert_eq!((got.header("content-length"), got.body), (body.len().to_string(), body.into()));
    service.send(message(MADE, "")).await;
    caller.message().await;
    for (text, verdict) in [("tea", "201"), ("milk", "422 conflict")] {
        let (header, body) = form("the-second", text);
        assert_eq!(bench.answered_alone(keyed(&header, &body)).await.verdict(), verdict);
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_at_once_and_leaves_its_key_free() {
    let bench = Bench::new().await;
    let chunked = bare(&format!("{KEYED}\ntransfer-encoding: chunked"));
    for (request, verdict) in [
        (bare(&format!("{KEYED}\ncontent-length: {}", MAX_BODY + 1)), "413 refused"),
        ([&chunked, format!("{:x}\r\n{}", MAX_BODY * 2, "x".repeat(MAX_BODY + 1)).as_bytes()].concat(), "413 refused"),
        ([&chunked[..], b"1\r\nt\r\nnonsense\r\n"].concat(), "400 refused"),
        (keyed("idempotency-key: other", "tea"), "400 refused"),
        (keyed("repeatability-first-sent: Thu, 01 Jan 2015 00:00:00 GMT", "tea"), "412 forgotten"),
        (bare("CONNECT shop.example:80 HTTP/1.1"), "501 refused"),
    ] {
        assert_eq!(bench.answered_alone(request).await.verdict(), verdict);
    }
    drop(bench.send([&chunked[..], b"1\r\nt\r\n"].concat()).await);
    drop(bench.send(order().strip_suffix(b"ea").unwrap()).await);
    assert_eq!(bench.forward(order()).await.2.body, b"tea");
}

#[tokio::test]
async fn a_caller_that_leaves_at_once_changes_nothing() {
    let bench = Bench::new().await;
    drop(bench.send(order()).await);
    let mut service = Wire::accept(&bench.service).await;
    assert_eq!(service.message().await.body, b"tea");
    service.send(message(MADE, "made")).await;
    until(|| bench.rig.states() == ["applied"]).await;
    assert_eq!(bench.answered_alone(order()).await.body, b"made");
}

#[tokio::test]
async fn a_response_that_cannot_be_kept_reaches_its_caller_and_its_status_counts() {
    let long = "x".repeat(MAX_BODY * 8);
    let broken = [bare(&format!("{MADE}\ncontent-length: 10")), b"half".to_vec()].concat();
    for (response, body) in [(message(MADE, &long), long.as_bytes()), (broken, b"half")] {
        let bench = Bench::new().await;
        let first = bench.round_trip(order(), response).await;
        assert_eq!((first.status(), &*first.body), (201, body));
        assert_eq!(bench.answered_alone(order()).await.verdict(), "200 applied");
    }

    let bench = Bench::with(|_, options| options.body_patience = Duration::from_millis(50)).await;
    let (mut caller, mut service, _) = bench.forward(order()).await;
    service.send(bare(&format!("{MADE}\ncontent-length: 4"))).await;
    assert_eq!(caller.head().await.status(), 201);
    service.send("slow").await;
    assert_eq!(caller.bytes(4).await, b"slow");
}

#[tokio::test]
async fn a_connection_that_was_never_made_leaves_the_key_free() {
    let (rig, closed) = (Rig::gate(GateOptions::new(Protocol::Http), "version = 1\n"), TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (address, _stop, _) = start_gate(&rig, closed.local_addr().unwrap(), HttpGateOptions::default()).await;
    let mut caller = Wire::connect(address).await;
    for (request, verdict) in [(order(), "503 not-applied"), (message("GET / HTTP/1.1", ""), "502 not-applied")] {
        caller.send(request).await;
        assert_eq!(caller.message().await.verdict(), verdict);
    }
    let service = closed.listen(1).unwrap();
    caller.send(order()).await;
    assert_eq!(Wire::accept(&service).await.message().await.body, b"tea");
}

#[tokio::test]
async fn a_write_whose_connection_breaks_is_unknown_and_never_sent_again() {
    let bench = Bench::new().await;
    let (mut caller, mut pooled, _) = bench.forward(message("GET / HTTP/1.1", "")).await;
    pooled.send(message("HTTP/1.1 200 OK", "")).await;
    caller.message().await;
    caller.send(order()).await;
    // A slow machine may have given the first connection up.
    if pooled.message().await.line.is_empty() {
        pooled = Wire::accept(&bench.service).await;
        pooled.message().await;
    }
    drop(pooled);
    assert_eq!(caller.message().await.verdict(), "502 unknown");
    assert_eq!(bench.answered_alone(order()).await.verdict(), "502 unknown");
}

/// The body is more than a connection holds, so the gate is still writing when the service closes.
#[tokio::test]
async fn a_service_that_closes_without_reading_an_upload_is_still_heard() {
    let (mut rig, upload) = (Rig::gate(GateOptions::new(Protocol::Http), "version = 1\n"), "x".repeat(8 << 20));
    rig.options.max_message_bytes = upload.len();
    let service = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, _stop, _) = start_gate(&rig, service.local_addr().unwrap(), HttpGateOptions::default()).await;
    let refusal = (message("HTTP/1.1 401 Unauthorized\nconnection: close", "no"), "401");
    for (response, verdict) in std::iter::repeat_n(refusal, 3).chain([(Vec::new(), "502 unknown")]) {
        let mut caller = Wire::connect(address).await;
        caller.send(keyed("", &upload)).await;
        let mut service = Wire::accept(&service).await;
        service.head().await;
        service.send(response).await;
        drop(service);
        assert_eq!(caller.message().await.verdict(), verdict);
    }
}

#[tokio::test]
async fn an_idle_connection_is_not_trusted_with_a_write() {
    let bench = Bench::new().await;
    let (mut caller, mut idle, _) = bench.forward(message("GET / HTTP/1.1", "")).await;
    idle.send(message("HTTP/1.1 200 OK", "")).await;
    caller.message().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(bench.round_trip(order(), message(MADE, "")).await.status(), 201);
}

#[tokio::test]
async fn a_response_that_comes_after_the_timeout_is_recorded() {
    let bench = Bench::with(|gate, _| gate.timeout = Some("1s".to_owned())).await;
    let (mut caller, mut service, _) = bench.forward(order()).await;
    assert_eq!(caller.message().await.verdict(), "502 unknown");
    service.send(message(MADE, "made")).await;
    until(|| bench.rig.states() == ["applied"]).await;
    assert_eq!(bench.answered_alone(order()).await.body, b"made");
}

#[tokio::test]
async fn a_key_is_its_callers_and_is_not_run_again_under_a_renewed_token_or_cookie() {
    let bench = Bench::new().await;
    let token = |issued_at| format!("authorization: {}", jwt("ann", issued_at));
    let callers = ["authorization: a", "x-api-key: a", &token(1), "cookie: secret=1"];
    for caller in callers {
        bench.round_trip(keyed(caller, "tea"), message(MADE, caller.len().to_string())).await;
    }
    for caller in callers {
        assert_eq!(bench.answered_alone(keyed(caller, "tea")).await.body, caller.len().to_string().as_bytes());
    }
    assert_eq!(bench.answered_alone(keyed("authorization: a\ncookie: new", "tea")).await.status(), 201);
    for renewed in [&token(2), "cookie: secret=2"] {
        assert_eq!(bench.answered_alone(keyed(renewed, "tea")).await.verdict(), "403 unknown");
    }
    assert!(!bench.rig.shown().contains("secret"));

    let bench = Bench::with(|_, options| options.callers.caller_header = "x-user".parse().ok()).await;
    bench.round_trip(keyed("x-user: ann\nauthorization: old", "tea"), message(MADE, "")).await;
    assert_eq!(bench.answered_alone(keyed("x-user: ann\nauthorization: new", "tea")).await.status(), 201);
    assert_eq!(bench.answered_alone(order()).await.verdict(), "400 refused");
    bench.forward(message("GET /health HTTP/1.1", "")).await;
}

#[tokio::test]
async fn a_fence_refuses_a_late_request() {
    let bench = Bench::new().await;
    for (method, state) in [("GET", "absent"), ("POST", "fenced")] {
        let lookup = message(&format!("{method} /.well-known/onceguard/key HTTP/1.1\nidempotency-key: k"), "");
        let found: serde_json::Value = serde_json::from_slice(&bench.answered_alone(lookup).await.body).unwrap();
        assert_eq!(found, json!({"key": "k", "state": state, "result": null}));
    }
    assert_eq!(bench.answered_alone(order()).await.verdict(), "410 fenced");
}

/// The tools are as the manual describes them. Each request to the gate meets the next of `losses`.
#[tokio::test]
async fn the_manuals_policy_makes_a_write_once_whatever_is_lost() {
    let manual = include_str!("../../../../docs/reference/gate.md");
    let policy = manual.rsplit_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    for losses in [&["answer"][..], &["request", "request"], &["answer", "answer"], &["request", "answer"], &["race"]] {
        let (bench, left) = (Arc::new(Bench::new().await), Arc::new(Mutex::new(losses.iter())));
        let effects = Arc::new(AtomicUsize::new(0));
        let (slow, lost) = (Arc::new(Mutex::new(None::<Wire>)), Arc::new(Mutex::new(Vec::new())));
        let run = |dispatch: Dispatch| {
            let (bench, slow, lost, loss) = (bench.clone(), slow.clone(), lost.clone(), left.lock().unwrap().next());
            let effects = effects.clone();
            async move {
                let (args, envelope): (serde_json::Value, serde_json::Value) =
                    (dispatch.args.parse().unwrap(), dispatch.envelope.parse().unwrap());
                if dispatch.tool == "fence_key" {
                    let slow = slow.lock().unwrap().take();
                    if let Some(mut service) = slow {
                        service.send(message(MADE, "{}")).await;
                        until(|| bench.rig.states() == ["applied"]).await;
                    }
                    let key = args["key"].as_str().unwrap();
                    let lookup =
                        message(&format!("POST /.well-known/onceguard/key HTTP/1.1\nidempotency-key: {key}"), "");
                    return Ok(Outcome::returned(String::from_utf8(bench.answered_alone(lookup).await.body).unwrap()));
                }
                let key = envelope["headers"]["Idempotency-Key"].as_str().unwrap();
                let request = message(&format!("POST /orders HTTP/1.1\nidempotency-key: {key}"), "tea");
                if loss == Some(&"request") {
                    lost.lock().unwrap().push(request);
                    return Err(Silence::timed_out());
                }
                let mut caller = bench.send(request).await;
                let response = tokio::select! {
                    response = caller.message() => response,
                    mut service = Wire::accept(&bench.service) => {
                        service.message().await;
                        effects.fetch_add(1, Ordering::SeqCst);
                        if loss == Some(&"race") {
                            *slow.lock().unwrap() = Some(service);
                            return Err(Silence::timed_out());
                        }
                        service.send(message(MADE, "{}")).await;
                        caller.message().await
                    }
                };
                let body = String::from_utf8(response.body.clone()).unwrap();
                match (loss, response.status()) {
                    (Some(_), _) => Err(Silence::timed_out()),
                    (None, 201) => Ok(Outcome::returned(body)),
                    (None, _) => Ok(Outcome::raised("HttpError", &body)),
                }
            }
        };
        let guard = Guard::builder(MemoryLedger::default()).policy("gate.toml", policy).build().unwrap();
        let answer = guard.call(Call::new("run", "create_order", "{}"), &run).await;
        assert_eq!(answer.code, "recovered", "{losses:?} {answer:?}");
        let lost = std::mem::take(&mut *lost.lock().unwrap());
        for late in lost {
            bench.answered_alone(late).await;
        }
        assert_eq!(effects.load(Ordering::SeqCst), 1, "{losses:?}");
    }
}

#[tokio::test]
async fn a_stop_waits_for_a_keyed_request_for_a_bounded_time() {
    for (drain, verdict) in [(PATIENCE, "201"), (Duration::from_millis(50), "502 unknown")] {
        let bench = Bench::with(|_, options| options.drain = drain).await;
        let (mut caller, mut service, _) = bench.forward(order()).await;
        bench.stop.send(()).unwrap();
        if drain == PATIENCE {
            tokio::time::sleep(Duration::from_millis(100)).await;
            service.send(message(MADE, "")).await;
        }
        assert_eq!(caller.message().await.verdict(), verdict);
        bench.task.await.unwrap();
    }
}
