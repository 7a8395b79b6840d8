//! Sends a person's browser to the sign-in page, and takes its answer on a loopback port.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Request, Response, StatusCode};
use oauth2::url::form_urlencoded;
use reqwest::Url;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::transport::http::listener::connections;

pub(super) const PERSON_PATIENCE: Duration = Duration::from_secs(5 * 60);
const LAST_PAGE_PATIENCE: Duration = Duration::from_secs(1);

/// `link` is `http` or `https`, so no program takes it for a flag or a file. The program gets none of this process's
/// streams, which may be carrying MCP.
pub(super) fn open(link: &Url, tell: fn(&str)) {
    let link = link.to_string();
    std::thread::spawn(move || {
        let opened = match std::env::var_os("BROWSER").filter(|program| !program.is_empty()) {
            None => open::that_detached(&link).is_ok(),
            Some(program) => {
                let mut browser = Command::new(program);
                browser.arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                browser.status().is_ok_and(|status| status.success())
            }
        };
        if !opened {
            tell("no browser could be opened, so open the link yourself");
        }
    });
}

pub(super) struct Port {
    socket: TcpListener,
    pub redirect: Url,
}

impl Port {
    /// `redirect` is on loopback. Without one, this takes any free port.
    pub async fn open(redirect: Option<Url>) -> Result<Self> {
        let named = redirect.as_ref().and_then(|url| url.host_str()?.trim_matches(['[', ']']).parse().ok());
        let address = named.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let port = redirect.as_ref().and_then(Url::port_or_known_default).unwrap_or(0);
        let socket = TcpListener::bind((address, port)).await;
        let socket = socket.with_context(|| format!("cannot listen for the browser on port {port}"))?;
        let any = Url::parse(&format!("http://{}/callback", socket.local_addr()?))?;
        Ok(Self { socket, redirect: redirect.unwrap_or(any) })
    }
}

/// The browser's return. It waits to be told how the sign-in ended.
pub(super) struct Visit {
    pub query: HashMap<String, String>,
    page: oneshot::Sender<Response<Full<Bytes>>>,
}

/// Dropping it closes the port.
pub(super) struct Callback {
    visits: mpsc::Receiver<Visit>,
    server: JoinHandle<()>,
}

impl Callback {
    /// Any web page can call the port, so a request without the `state` is turned away and ends nothing.
    pub fn serve(port: Port, state: String) -> Self {
        let (visitors, visits) = mpsc::channel(1);
        let is_wanted = visitors.clone();
        let answer = move |request: Request<Incoming>, _| {
            let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let query: HashMap<_, _> = query.into_owned().collect();
            let (page, told) = oneshot::channel();
            if query.get("state") == Some(&state) {
                let _ = visitors.try_send(Visit { query, page });
            }
            let stray =
                || plain(StatusCode::BAD_REQUEST, "This is not the answer that onceguard is waiting for.".into());
            async move { told.await.unwrap_or_else(|_| stray()) }
        };
        let server = tokio::spawn(async move {
            let left = connections::serve(port.socket, answer, is_wanted.closed()).await;
            let _ = timeout(LAST_PAGE_PATIENCE, left.join_all()).await;
        });
        Self { visits, server }
    }

    pub async fn visit(&mut self) -> Result<Visit> {
        let visit = timeout(PERSON_PATIENCE, self.visits.recv()).await.ok().flatten();
        visit.with_context(|| format!("nobody signed in within {} minutes", PERSON_PATIENCE.as_secs() / 60))
    }

    pub async fn answer(self, visit: Visit, outcome: &Result<()>) {
        let _ = visit.page.send(match outcome {
            Ok(()) => plain(StatusCode::OK, "onceguard is signed in. You can close this page.".into()),
            Err(error) => plain(StatusCode::BAD_REQUEST, format!("onceguard is not signed in: {error:#}")),
        });
        drop(self.visits);
        let _ = self.server.await;
    }
}

fn plain(status: StatusCode, text: String) -> Response<Full<Bytes>> {
    let mut page = Response::new(Full::from(text));
    *page.status_mut() = status;
    let headers =
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    page.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    page
}
