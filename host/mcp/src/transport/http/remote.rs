//! A server at a URL, and the sending of one request to it, once.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use reqwest::{Response, Url};
use rustls::crypto::CryptoProvider;
use tokio::time::{Instant, timeout_at};

use super::{GivenHeaders, HIDDEN, JSON, SignIn};
use crate::lock;
use crate::wire::json::Object;
use crate::wire::upstream::Failure;

pub(super) const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// A write that meets a connection as the server closes it has an unknown outcome. Node and uvicorn close an idle one
/// after five seconds, and gunicorn after two.
const POOL_PATIENCE: Duration = Duration::from_millis(1500);
const BOTH_TYPES: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
/// A shorter value is no secret, and hiding it would garble the text around it.
const SHORTEST_SECRET: usize = 8;
/// Blanking a path out of a sign-in document can break the sign-in, so a name such as `acme2024` must not pass for one.
const SHORTEST_TOKEN: usize = 16;

pub struct Remote {
    client: reqwest::Client,
    /// Its path or query may hold a secret, so it is never shown.
    url: Url,
    given: GivenHeaders,
    pub(crate) sign_in: Option<Arc<SignIn>>,
}

impl Remote {
    /// Fails with the reason if this cannot be a server's URL.
    pub fn parse_url(text: &str) -> Result<Url> {
        let url = Url::parse(text)?;
        ensure!(matches!(url.scheme(), "http" | "https"), "it starts with neither `http://` nor `https://`");
        ensure!(url.username().is_empty() && url.password().is_none(), "it holds a user or a password");
        Ok(url)
    }

    pub fn new(url: Url, given: GivenHeaders) -> Result<Arc<Self>> {
        Self::signing_in(url, given, None)
    }

    /// The sign-in is not used if the operator gives an `Authorization` header.
    pub fn signing_in(url: Url, given: GivenHeaders, sign_in: Option<Arc<SignIn>>) -> Result<Arc<Self>> {
        let sign_in = sign_in.filter(|_| !given.current().contains_key(AUTHORIZATION));
        Ok(Arc::new(Self { client: client_for(&url)?, url, given, sign_in }))
    }

    /// Whether what is sent can be read on its way.
    pub fn is_in_the_clear(&self) -> bool {
        self.url.scheme() == "http" && !is_loopback(&self.url)
    }

    pub(super) fn path(&self) -> &str {
        self.url.path()
    }

    /// Lays the operator's headers over these, and the sign-in's token, which is first renewed if it is old.
    pub(super) async fn complete(&self, headers: HeaderMap) -> HeaderMap {
        if let Some(sign_in) = &self.sign_in {
            sign_in.renew_if_due().await;
        }
        self.complete_at_once(headers)
    }

    pub(super) fn complete_at_once(&self, mut headers: HeaderMap) -> HeaderMap {
        headers.extend(self.sign_in.as_ref().and_then(|it| Some((AUTHORIZATION, it.authorization()?))));
        headers.extend(self.given.current());
        headers
    }

    pub(super) async fn post(
        &self,
        mut headers: HeaderMap,
        body: Bytes,
        send_by: Option<Instant>,
    ) -> Result<Response, Failure> {
        headers.insert(CONTENT_TYPE, JSON);
        headers.entry(ACCEPT).or_insert(BOTH_TYPES);
        let body = Withholdable { size: body.len() as u64, bytes: Arc::new(Mutex::new(Some(body))), send_by };
        let unsent = body.bytes.clone();
        // Once this has the body, no byte of it has left and none can.
        let withhold = || lock(&unsent).take().is_some();
        let mut response =
            pin!(self.client.post(self.url.clone()).headers(headers).body(reqwest::Body::wrap(body)).send());
        let response = match send_by {
            None => response.await,
            Some(send_by) => match timeout_at(send_by, &mut response).await {
                Ok(response) => response,
                Err(_) if withhold() => return Err(Failure::NotSent("no connection to the server in time".to_owned())),
                Err(_) => response.await,
            },
        };
        response.map_err(|error| match withhold() {
            true => Failure::NotSent(format!("cannot reach the server: {}", cause(error))),
            false => broken(error),
        })
    }

    /// A request with no body.
    pub(super) async fn send(&self, method: Method, headers: HeaderMap) -> Result<Response, Failure> {
        self.client.request(method, self.url.clone()).headers(headers).send().await.map_err(broken)
    }

    /// A public document elsewhere on the server's host. It is asked for with no credential.
    pub(super) async fn document(&self, path: &str) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        url.set_path(path);
        url.set_query(None);
        self.client.get(url).header(ACCEPT, JSON).timeout(CONNECT_PATIENCE * 2).send().await.map_err(broken)
    }

    /// An error page may quote the request, and its text goes on to the ledger and to a model.
    pub(super) fn hide_secrets(&self, mut text: String, sent: &HeaderMap) -> String {
        let values = sent.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        let words =
            values.flat_map(|value| value.split([' ', ';'])).chain(self.url.query().unwrap_or_default().split('&'));
        for word in words.flat_map(|word| [word, word.split_once('=').map_or("", |(_, value)| value)]) {
            if word.len() >= SHORTEST_SECRET {
                text = text.replace(word, HIDDEN);
            }
        }
        for part in self.long_path_parts() {
            text = match looks_random(part) {
                true => text.replace(part, HIDDEN),
                // It may be a password or an ordinary word, so it goes only where it stands in a path.
                false => text.replace(&format!("/{part}"), &format!("/{HIDDEN}")),
            };
        }
        text
    }

    /// For a text that a client signs in by, which may need a part of the path, such as a tenant's id, elsewhere.
    pub(super) fn hide_path(&self, text: &str) -> String {
        if !self.long_path_parts().any(|part| part.len() >= SHORTEST_TOKEN && looks_random(part)) {
            return text.to_owned();
        }
        let (path, hidden) = (self.path().trim_end_matches('/'), format!("/{HIDDEN}"));
        text.replace(path, &hidden).replace(&path.replace('/', "\\/"), &hidden)
    }

    /// The runs of the path that a page would quote unchanged, however it escapes the rest.
    fn long_path_parts(&self) -> impl Iterator<Item = &str> {
        let mut runs = self.path().split('%');
        let unescaped = runs.next().into_iter().chain(runs.filter_map(|run| run.get(2..)));
        let parts = unescaped.flat_map(|run| run.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)));
        parts.filter(|part| part.len() >= SHORTEST_SECRET)
    }
}

pub(super) fn client_for(url: &Url) -> Result<reqwest::Client> {
    tls_provider();
    // Below this, hyper moves a request to another connection only if it never began to write it.
    let mut client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_PATIENCE)
        .pool_idle_timeout(POOL_PATIENCE)
        .user_agent(concat!("onceguard/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // A machine may have no certificates at all.
        client = client.tls_certs_only([]);
    }
    client.build().context("cannot set up TLS")
}

/// Also makes it the process's default, which is where reqwest looks.
pub(super) fn tls_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is a long C build for every install")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is one already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

/// Neither a word nor a date.
fn looks_random(part: &str) -> bool {
    let is_odd = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    part.bytes().any(|byte| byte.is_ascii_alphabetic()) && part.bytes().skip(1).any(is_odd)
}

/// Adds the `headers` of the guard's envelope.
pub(super) fn add_keys(headers: &mut HeaderMap, keys: Option<&str>) -> Result<(), Failure> {
    let names = keys.and_then(|keys| serde_json::from_str::<serde_json::Map<_, _>>(keys).ok()).unwrap_or_default();
    for name in names.keys() {
        let value = Object::of(keys).string(name).and_then(|value| HeaderValue::try_from(value).ok());
        let header = HeaderName::try_from(name).ok().zip(value);
        let (name, value) =
            header.ok_or_else(|| Failure::NotSent(format!("its key cannot stand in the header {name:?}")))?;
        headers.insert(name, value);
    }
    Ok(())
}

pub(super) fn broken(error: reqwest::Error) -> Failure {
    Failure::Broken(format!("the connection to the server broke: {}", cause(error)))
}

pub(super) fn cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

/// A body that can be taken back until a connection asks for it, and that is not given past its time. A server runs
/// nothing on a request's head alone. It cannot be cloned, so no layer of the client can send it twice.
struct Withholdable {
    bytes: Arc<Mutex<Option<Bytes>>>,
    /// How much is still to be given.
    size: u64,
    send_by: Option<Instant>,
}

impl Body for Withholdable {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if std::mem::take(&mut self.size) == 0 {
            return Poll::Ready(None);
        }
        let is_in_time = self.send_by.is_none_or(|send_by| Instant::now() < send_by);
        let bytes = lock(&self.bytes).take_if(|_| is_in_time);
        Poll::Ready(Some(bytes.map(Frame::data).ok_or("the time to send it had passed")))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size)
    }
}
