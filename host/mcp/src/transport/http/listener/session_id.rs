//! Tells the session ids that the proxy made from a server's, by their text alone, so that any proxy can.
//!
//! The server may be another onceguard, whose ids have the same prefix. A client sees those with the prefix doubled.

use hyper::header::HeaderValue;
use hyper::{HeaderMap, StatusCode};

use super::reply::Refusal;
use crate::transport::http::{SESSION_ID, text_of};

const PREFIX: &str = "onceguard-";

pub(super) fn new() -> Result<String, Refusal> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    Ok(format!("{PREFIX}{:032x}", u128::from_be_bytes(bytes)))
}

pub(super) fn is_own(id: &str) -> bool {
    id.strip_prefix(PREFIX).is_some_and(|rest| !rest.starts_with(PREFIX))
}

/// The id in a server's headers, as its client is to know it.
pub(super) fn for_client(headers: &HeaderMap) -> Option<HeaderValue> {
    match text_of(headers, SESSION_ID).filter(|id| id.starts_with(PREFIX)) {
        Some(id) => format!("{PREFIX}{id}").try_into().ok(),
        None => headers.get(SESSION_ID).cloned(),
    }
}

/// A client's headers, with the id that the server gave, if it gave one.
pub(super) fn for_server(mut headers: HeaderMap) -> HeaderMap {
    if let Some(rest) = text_of(&headers, SESSION_ID).and_then(|id| id.strip_prefix(PREFIX)) {
        let servers = rest.starts_with(PREFIX).then(|| HeaderValue::try_from(rest).ok()).flatten();
        headers.remove(SESSION_ID);
        headers.extend(servers.map(|id| (SESSION_ID, id)));
    }
    headers
}
