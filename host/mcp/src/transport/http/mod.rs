//! MCP Streamable HTTP, towards a server and towards clients.
//!
//! `remote` sends one request once and `answer` reads what comes back. On those stand `connection`, where onceguard is
//! the server's client and keeps the session, and the `listener`, where each client keeps its own. Only a
//! `connection` uses `sign_in`.

mod answer;
mod bridge;
mod connection;
mod events;
mod given;
mod listener;
mod remote;
mod sign_in;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::HeaderMap;
use hyper::header::{AsHeaderName, CONTENT_TYPE, HeaderName, HeaderValue};

pub use bridge::{relay_to_remote, serve_remote};
pub(crate) use connection::carry;
pub use given::GivenHeaders;
pub use listener::{Callers, HttpGateOptions, HttpService, ListenOptions, Server, listen, serve_http_gate};
pub use remote::Remote;
pub use sign_in::{GivenClient, SignIn};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");
/// Where a client that was answered 401 looks for the way to sign in.
const RESOURCE_DOCUMENT: &str = "/.well-known/oauth-protected-resource";
const ISSUER_DOCUMENT: &str = "/.well-known/oauth-authorization-server";
const HIDDEN: &str = "[hidden]";

fn text_of(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// What a JSON Web Token says of itself. Nothing here verifies it.
fn claims_of(token: &str) -> Option<serde_json::Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

fn has_type(headers: &HeaderMap, wanted: &HeaderValue) -> bool {
    let media_type = text_of(headers, CONTENT_TYPE).and_then(|value| value.split(';').next());
    media_type.is_some_and(|it| it.trim().as_bytes().eq_ignore_ascii_case(wanted.as_bytes()))
}
