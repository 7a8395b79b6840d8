//! `/metrics` over HTTP, on a thread of its own, so that a scrape and a call never wait for each other there.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::survey::Surveyor;
use crate::Proxy;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const LONGEST_CONNECTION: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of descriptors.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Serves the proxy's metrics until the process ends. Gives the address, which tells the port if 0 was asked for.
pub fn serve_metrics(proxy: &Arc<Proxy>, address: SocketAddr) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address))?;
    let (address, proxy) = (listener.local_addr()?, Arc::downgrade(proxy));
    let endpoint = Arc::new(Endpoint { proxy, surveyor: Surveyor::default() });
    let serve = async move { tokio::join!(endpoint.surveyor.run(&endpoint.proxy), endpoint.accept(listener)) };
    std::thread::Builder::new().spawn(move || runtime.block_on(serve))?;
    Ok(address)
}

struct Endpoint {
    proxy: Weak<Proxy>,
    surveyor: Surveyor,
}

impl Endpoint {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            let endpoint = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| async { Ok::<_, Infallible>(endpoint.respond(request).await) });
                let mut http = http1::Builder::new();
                http.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
                let _ = timeout(LONGEST_CONNECTION, http.serve_connection(TokioIo::new(stream), service)).await;
                drop(place);
            });
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        if request.uri().path() != "/metrics" {
            return refusal(StatusCode::NOT_FOUND, "the metrics are at /metrics");
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "the metrics can only be read");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let findings = self.surveyor.findings().await;
        let page = self.proxy.upgrade().and_then(|proxy| proxy.metrics.page(&findings, proxy.guard().0.now()).ok());
        let Some(page) = page else { return refusal(StatusCode::SERVICE_UNAVAILABLE, "the proxy is ending") };
        let mut response = Response::new(page);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
        response
    }
}

fn refusal(status: StatusCode, reason: &str) -> Response<String> {
    let mut response = Response::new(format!("{reason}\n"));
    *response.status_mut() = status;
    response
}
