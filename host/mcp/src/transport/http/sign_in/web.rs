//! Requests to the addresses that a server's metadata names. None of those is trusted, and no redirect is followed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::{Request, Response};
use reqwest::Url;

use crate::transport::http::Remote;
use crate::transport::http::answer::body_of;
use crate::transport::http::remote::{cause, client_for, is_loopback};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// An address without its path and query, which may hold a secret.
pub(super) fn place(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(super) fn check_server(server: &Url) -> Result<()> {
    let is_private = server.scheme() == "https" || is_loopback(server);
    ensure!(is_private, "a token is not sent over plain HTTP to another machine; give an `https` URL");
    Ok(())
}

/// Reads an address that `server` has named as its `what`. Only a server on this machine may name one on this machine,
/// or any server could have requests made to whatever listens here.
pub(super) fn address(server: &Url, what: &str, text: &str) -> Result<Url> {
    let url = Remote::parse_url(text).with_context(|| format!("the {what} is no web address"))?;
    match is_loopback(&url) {
        true => ensure!(is_loopback(server), "the {what} is on this machine, and the server is not"),
        false => ensure!(url.scheme() == "https", "the {what} at {} is not `https`", place(&url)),
    }
    Ok(url)
}

/// The address of `request` has passed `address`.
pub(super) async fn send(request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
    let mut request = reqwest::Request::try_from(request).map_err(reqwest::Error::without_url)?;
    *request.timeout_mut() = Some(PATIENCE);
    let place = place(request.url());
    let response = client_for(request.url())?.execute(request).await;
    let mut response = response.map_err(|error| anyhow!("cannot reach {place}: {}", cause(error)))?;
    let body = body_of(&mut response, MAX_DOCUMENT_BYTES).await.with_context(|| format!("cannot hear {place} out"))?;
    let mut whole = Response::new(body);
    (*whole.status_mut(), *whole.headers_mut()) = (response.status(), response.headers().clone());
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_https_or_on_the_machine_of_a_local_server() {
        let (hosted, local) = ("https://shop.example/mcp".parse().unwrap(), "http://127.0.0.1:1/mcp".parse().unwrap());
        for (text, suits_hosted, suits_local) in [
            ("https://auth.example/token", true, true),
            ("http://auth.example/token", false, false),
            ("http://localhost.example/token", false, false),
            ("https://me:secret@auth.example/", false, false),
            ("http://localhost:2/token", false, true),
            ("https://[::1]:2/token", false, true),
            ("http://0x7f.1/token", false, true),
            ("file:///calculator", false, false),
            ("javascript:alert(1)", false, false),
            ("--help", false, false),
        ] {
            let suits = |server| address(server, "link", text).is_ok();
            assert_eq!((suits(&hosted), suits(&local)), (suits_hosted, suits_local), "{text}");
        }
        assert!(check_server(&hosted).is_ok() && check_server(&local).is_ok());
        assert!(check_server(&"http://shop.example/mcp".parse().unwrap()).is_err());
    }
}
