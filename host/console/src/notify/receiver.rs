//! Posts a message, signed as Standard Webhooks says if there is a secret.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use ring::hmac;
use tokio::runtime::Handle;

use super::outbox::Message;

pub const PATIENCE: Duration = Duration::from_secs(10);
/// The least that the specification allows.
const SHORTEST_SECRET_BYTES: usize = 24;

pub struct Secret(hmac::Key);

impl Secret {
    /// No error quotes the secret.
    pub fn parse(text: &str) -> Result<Self> {
        let bytes = STANDARD.decode(text.trim().trim_start_matches("whsec_")).ok();
        let bytes = bytes.context("it is not `whsec_` and then base64")?;
        ensure!(bytes.len() >= SHORTEST_SECRET_BYTES, "it has fewer than {SHORTEST_SECRET_BYTES} bytes");
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    fn sign(&self, message: &Message, seconds: u64) -> String {
        let signed = format!("{}.{seconds}.{}", message.id, message.body);
        format!("v1,{}", STANDARD.encode(hmac::sign(&self.0, signed.as_bytes())))
    }
}

pub struct Receiver {
    pub(super) url: Url,
    secret: Option<Secret>,
    client: Client,
    runtime: Handle,
}

impl Receiver {
    /// It posts on the runtime that this is called on.
    pub fn new(url: Url, secret: Option<Secret>) -> Result<Self> {
        #[allow(deprecated, reason = "the provider with post-quantum key exchange is a long C build for every install")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if there is one already.
        let _ = provider.install_default();
        let mut client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(PATIENCE)
            .user_agent(concat!("onceguard/", env!("CARGO_PKG_VERSION")));
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            client = client.no_proxy();
        }
        if url.scheme() == "http" {
            // A machine may have no certificates at all.
            client = client.tls_certs_only([]);
        }
        Ok(Self { url, secret, client: client.build().context("cannot set up TLS")?, runtime: Handle::try_current()? })
    }

    /// Blocks. No error holds the URL, which for Slack is the credential.
    pub(super) fn post(&self, message: &Message) -> Result<()> {
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        request = request.header("webhook-id", &message.id).body(message.body.clone());
        if let Some(secret) = &self.secret {
            // A receiver refuses an old timestamp, so each try has its own.
            let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
            request = request.header("webhook-timestamp", seconds);
            request = request.header("webhook-signature", secret.sign(message, seconds));
        }
        // On the runtime, so that its end cancels the request.
        let response = self.runtime.block_on(self.runtime.spawn(async { request.send().await }))?;
        let status = response.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "the receiver answered {status}");
        Ok(())
    }
}
