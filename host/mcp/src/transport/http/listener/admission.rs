//! Keeps web pages out. A page can reach a listener on its visitor's machine, by its address or by a name of its own
//! that it has pointed there (DNS rebinding).

use std::net::IpAddr;

use hyper::header::{self, HOST, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::ListenOptions;
use super::reply::{Refusal, Reply, whole};
use crate::transport::http::text_of;

/// Gives the origin of a page that may call, if the request is from one.
pub(super) fn admit(options: &ListenOptions, headers: &HeaderMap) -> Result<Option<HeaderValue>, Refusal> {
    let forbid = |reason: String| Refusal::new(StatusCode::FORBIDDEN, reason);
    let host = text_of(headers, HOST).filter(|host| !host.contains('@')).unwrap_or_default();
    let authority = Authority::try_from(host).ok();
    let name = authority.as_ref().map_or("", Authority::host);
    let is_name = |known: &str| known.eq_ignore_ascii_case(name);
    // Nobody can point an address elsewhere.
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !(is_address || is_name("localhost") || options.hosts.iter().any(|known| is_name(known))) {
        return Err(forbid(format!("the host {name:?} is not allowed; `--allow-host` allows one")));
    }
    let Some(origin) = headers.get(ORIGIN) else { return Ok(None) };
    let is_origin = |known: &String| known.as_bytes().eq_ignore_ascii_case(origin.as_bytes());
    if is_origin(&format!("http://{host}")) || options.origins.iter().any(is_origin) {
        return Ok(Some(origin.clone()));
    }
    Err(forbid(format!("the origin {origin:?} is not allowed; `--allow-origin` allows one")))
}

/// The answer to a browser that asks what a page may send.
pub(super) fn preflight(asked: &HeaderMap) -> Reply {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    let wanted = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    headers.extend(wanted.map(|wanted| (header::ACCESS_CONTROL_ALLOW_HEADERS, wanted)));
    whole(StatusCode::NO_CONTENT, headers, Default::default())
}

/// Lets the page read the answer.
pub(super) fn share_with(origin: HeaderValue, headers: &mut HeaderMap) {
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after");
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.insert(header::VARY, ORIGIN.into());
}
