//! Takes connections, and hands each request to the pages or the API.

mod admission;
mod api;
mod metrics;
mod pages;
mod reply;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::reply::{Refusal, Reply};
use crate::Console;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Room for a service's result of the size that the guard stores by default.
const MAX_BODY_BYTES: usize = 2 << 20;
/// For a request's head, and again for its body.
const PATIENCE: Duration = Duration::from_secs(15);
/// So that a client which never reads its answer gives its place up.
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
/// Accepting fails while the process is out of descriptors.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub async fn serve(console: &Arc<Console>, socket: TcpListener) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let console = console.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| respond(console.clone(), request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
            let _ = timeout(LONGEST_CONNECTION, http.serve_connection(TokioIo::new(stream), service)).await;
            drop(place);
        });
    }
}

async fn respond(console: Arc<Console>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    Ok(reply::protected(route(console, request).await.unwrap_or_else(Refusal::into_reply)))
}

async fn route(console: Arc<Console>, request: Request<Incoming>) -> Result<Reply, Refusal> {
    let (head, body) = request.into_parts();
    admission::admit(&console.url, &head.headers)?;
    if !head.uri.path().starts_with("/api/") {
        return match (&head.method, head.uri.path()) {
            (&Method::GET | &Method::HEAD, "/healthz") => Ok(health(&console)),
            (&Method::GET | &Method::HEAD, "/metrics") => metrics::page(&console),
            (&Method::GET | &Method::HEAD, path) => pages::file(path),
            _ => Err(Refusal::no_route()),
        };
    }
    let user = console.access.user(&head.headers).ok_or_else(Refusal::not_signed_in)?;
    let body = if head.method == Method::POST { read_json(&head, body).await? } else { Bytes::new() };
    let answer = move || api::answer(&console, &user, &head, &body);
    tokio::task::spawn_blocking(answer).await.map_err(Refusal::failed)?
}

fn health(console: &Console) -> Reply {
    let health = console.inbox.health();
    let (status, word) = match (health.failure, health.is_whole) {
        (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "ledger-down"),
        (None, false) => (StatusCode::OK, "loading"),
        (None, true) => (StatusCode::OK, "ok"),
    };
    reply::json(status, &json!({ "status": word }))
}

/// Another site's form cannot send this type, and its script must ask first, which is never granted.
async fn read_json(head: &Parts, body: Incoming) -> Result<Bytes, Refusal> {
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !content_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
        let message = "Send the body as `Content-Type: application/json`.";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid", message));
    }
    let too_large = || {
        let message = format!("The body is larger than the limit of {MAX_BODY_BYTES} bytes.");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid", message)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        _ => Err(Refusal::invalid("The body did not arrive whole.")),
    }
}
