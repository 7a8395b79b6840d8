//! MCP Streamable HTTP, towards a server and towards clients.
//!
//! `remote` sends one request once and `answer` reads what comes back. On those stand `connection`, where onceguard is
//! the server's client and keeps the session, and the `listener`, where each client keeps its own.

mod answer;
mod bridge;
mod connection;
mod events;
mod given;
mod listener;
mod remote;

use hyper::HeaderMap;
use hyper::header::{AsHeaderName, CONTENT_TYPE, HeaderName, HeaderValue};

pub use bridge::{relay_to_remote, serve_remote};
pub(crate) use connection::carry;
pub use given::GivenHeaders;
pub use listener::{Callers, HttpGateOptions, HttpService, ListenOptions, Server, listen, serve_http_gate};
pub use remote::Remote;

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

fn text_of(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn has_type(headers: &HeaderMap, wanted: &HeaderValue) -> bool {
    let media_type = text_of(headers, CONTENT_TYPE).and_then(|value| value.split(';').next());
    media_type.is_some_and(|it| it.trim().as_bytes().eq_ignore_ascii_case(wanted.as_bytes()))
}
