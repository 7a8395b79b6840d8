//! The MCP proxy and client, and the gates, behind the `onceguard` command. It is not an API: only that command uses it.
//!
//! The guard decides; this crate maps MCP to the guard's calls, outcomes and replies. Each part uses only those below it:
//!
//! - `client` is for the commands that need a server but have no agent.
//! - `transport` carries messages, on stdio or over HTTP. The gate for plain HTTP is there too, since it has no session.
//! - `session` puts one client's calls to the guard. It sees whole messages, and knows nothing of what carries them.
//! - `ops` is what all sessions share: the guard in force, the log and the metrics.
//! - `wire` reads and writes MCP's messages.

mod client;
mod ops;
mod recent;
mod session;
mod transport;
mod wire;

pub use client::Client;
pub use ops::gate::{GateOptions, Protocol};
pub use ops::metrics::serve_metrics;
pub use ops::naming::{folder_scope, remote_name, server_name, split_scope};
pub use ops::proxy::{Options, Proxy};
pub use ops::repeat::build_holding_repeats;
pub use ops::report::log;
pub use reqwest::Url;
pub use reqwest::header::HeaderName;
pub use transport::http::{
    Callers, GivenHeaders, ListenOptions, Remote, Server, listen, relay_to_remote, serve_remote,
};
pub use transport::http::{GivenClient, HttpGateOptions, HttpService, SignIn, serve_http_gate};
pub use transport::stdio::{Ending, Pipes, relay, serve, stop_signal};

/// No lock in this crate guards state that a panic could leave half changed, so poisoning is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
