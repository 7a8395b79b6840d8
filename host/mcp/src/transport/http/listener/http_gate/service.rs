//! The service behind the gate, and the sending of one request to it, once.
//!
//! This is hyper's client and not reqwest, which would tidy a request's path and add headers of its own.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HOST, UPGRADE};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use reqwest::Url;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::{Instant, timeout_at};

use super::{Body, Reply, headers, response};
use crate::log;
use crate::transport::http::remote::{CONNECT_PATIENCE, tls_provider};
use crate::wire::upstream::Failure;

/// A write that meets a connection as the service closes it has an unknown outcome. No service closes an idle one this
/// soon, and a gate that is busy enough for new connections to matter reuses each sooner.
const POOL_PATIENCE: Duration = Duration::from_millis(250);

pub struct HttpService {
    client: Client<HttpsConnector<HttpConnector>, Body>,
    origin: Uri,
}

impl HttpService {
    /// Fails with the reason if this cannot be a service's address.
    pub fn parse_url(text: &str) -> Result<Url> {
        let url = crate::Remote::parse_url(text)?;
        ensure!(url.path() == "/" && url.query().is_none(), "it has a path or a query, and each request keeps its own");
        Ok(url)
    }

    pub fn new(url: &Url) -> Result<Self> {
        let tls = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        let tls = match url.scheme() {
            "https" => tls.with_platform_verifier().context("cannot set up TLS")?,
            // A machine may have no certificates at all.
            _ => tls.with_root_certificates(RootCertStore::empty()),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_PATIENCE));
        // It moves a request to another connection only if it never began to write it.
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_PATIENCE)
            .build(HttpsConnector::from((tcp, tls.with_no_client_auth())));
        Ok(Self { client, origin: url.origin().ascii_serialization().parse()? })
    }

    /// Past `send_by`, a request that has no connection yet is not sent.
    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
        send_by: Option<Instant>,
    ) -> Result<Response<Incoming>, Failure> {
        let mut target = self.origin.clone().into_parts();
        target.path_and_query = request.uri().path_and_query().cloned().or(Some(PathAndQuery::from_static("/")));
        *request.uri_mut() = Uri::from_parts(target).map_err(|error| Failure::NotSent(error.to_string()))?;
        *request.version_mut() = Version::HTTP_11;
        // A service with TLS expects the name on its certificate.
        if self.origin.scheme() == Some(&Scheme::HTTPS) {
            request.headers_mut().remove(HOST);
        }
        let connection = capture_connection(&mut request);
        let has_no_connection = || connection.connection_metadata().is_none();
        let mut response = pin!(self.client.request(request));
        let response = match send_by {
            None => response.await,
            Some(send_by) => match timeout_at(send_by, &mut response).await {
                Ok(response) => response,
                Err(_) if has_no_connection() => {
                    return Err(Failure::NotSent("no connection to the service in time".to_owned()));
                }
                Err(_) => response.await,
            },
        };
        let mut response = response.map_err(|error| {
            let is_unsent = error.is_connect() || has_no_connection();
            let cause = anyhow::Error::new(error).root_cause().to_string();
            match is_unsent {
                true => Failure::NotSent(format!("cannot reach the service: {cause}")),
                false => Failure::Broken(format!("the connection to the service broke: {cause}")),
            }
        })?;
        headers::drop_hop_by_hop(response.headers_mut());
        // The caller's connection does not end because the service speaks HTTP/1.0.
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// For a request that the guard has no interest in. Both bodies stream.
    pub(super) async fn pass(&self, mut request: Request<Body>) -> Reply {
        let caller = request.headers().contains_key(UPGRADE).then(|| upgrade::on(&mut request));
        let mut response = match self.send(request, None).await {
            Ok(response) => response,
            Err(failure) => {
                log(format_args!("a request failed: {failure}"));
                return response::unanswered(&failure);
            }
        };
        if let Some(caller) = caller.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            headers::offer_websocket(response.headers_mut());
            tokio::spawn(tunnel(caller, upgrade::on(&mut response)));
        }
        response.map(BodyExt::boxed_unsync)
    }
}

async fn tunnel(caller: OnUpgrade, service: OnUpgrade) {
    if let Ok((caller, service)) = tokio::try_join!(caller, service) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(service)).await;
    }
}
