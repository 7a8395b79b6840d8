//! The flags with which a proxy or a gate serves HTTP.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onceguard_mcp::{Callers, HeaderName, ListenOptions, Proxy, Server, Url, log};
use tokio::net::TcpListener;

use crate::exit::Problem;
use crate::operations::parse_address;
use crate::origin::parse_period;

const HEADING: &str = "Listening";

#[derive(clap::Args)]
pub struct ListenArgs {
    /// Serve Streamable HTTP at /mcp in place of stdio: a port on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = HEADING)]
    pub listen: Option<SocketAddr>,
    /// Let the pages of this origin call, such as https://app.example. Repeat it for several
    #[arg(long, value_name = "ORIGIN", value_parser = parse_origin, requires = "listen", help_heading = HEADING)]
    allow_origin: Vec<String>,
    /// Answer under this host name too, besides localhost and addresses. Repeat it for several
    #[arg(long, value_name = "NAME", value_parser = parse_host, requires = "listen", help_heading = HEADING)]
    allow_host: Vec<String>,
    /// This header holds a credential too: pass it on, and tell callers apart by it. Repeat it for several
    #[arg(long, value_name = "HEADER", requires = "listen", help_heading = HEADING)]
    credential_header: Vec<HeaderName>,
    /// Tell callers apart by this header alone, which a gateway that you trust sets
    #[arg(long, value_name = "HEADER", requires = "listen", help_heading = HEADING)]
    caller_header: Option<HeaderName>,
    /// How many sessions are kept [default: 4096 with --url, 64 with a command]
    #[arg(long, value_name = "N", requires = "listen", help_heading = HEADING)]
    max_sessions: Option<NonZeroUsize>,
    /// End a session that has been idle for this long [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = parse_period, requires = "listen", help_heading = HEADING)]
    session_timeout: Option<Duration>,
    /// A flag of the proxy's, since a gate has no scopes.
    #[arg(skip)]
    scope_header: Option<HeaderName>,
}

impl ListenArgs {
    pub fn callers(&self) -> Callers {
        Callers { credential_headers: self.credential_header.clone(), caller_header: self.caller_header.clone() }
    }

    pub fn take_scopes_from(&mut self, header: Option<HeaderName>) -> Result<()> {
        if let Some(name) = header.as_ref().filter(|name| self.callers().is_credential(name)) {
            let message = format!("bad `--scope-header`: `{name}` holds a credential, and a scope is stored and shown");
            return Err(Problem::usage(message, "name a header that holds a conversation's id").into());
        }
        self.scope_header = header;
        Ok(())
    }

    /// Serves MCP until a signal comes.
    pub async fn serve(self, address: SocketAddr, proxy: Arc<Proxy>, server: Server) -> Result<()> {
        let stop = onceguard_mcp::stop_signal()?;
        let (socket, callers) = (bind(address, "/mcp").await?, self.callers());
        let defaults = ListenOptions::new(&server);
        let options = ListenOptions {
            origins: self.allow_origin,
            hosts: self.allow_host,
            callers,
            scope_header: self.scope_header,
            max_sessions: self.max_sessions.map_or(defaults.max_sessions, usize::from),
            session_timeout: self.session_timeout.unwrap_or(defaults.session_timeout),
            ..defaults
        };
        onceguard_mcp::listen(proxy, socket, server, options, stop).await;
        Ok(())
    }
}

/// `path` is for the log.
pub async fn bind(address: SocketAddr, path: &str) -> Result<TcpListener> {
    let help = "give `--listen` an address of this machine that no other process uses";
    let socket = TcpListener::bind(address).await;
    let socket = socket.with_context(|| Problem::failed(format!("cannot listen on `{address}`"), help))?;
    tracing::info!("listening at http://{}{path}", socket.local_addr()?);
    if !address.ip().is_loopback() {
        log("the listener has no TLS and checks no credential: keep it behind a gateway that does");
    }
    Ok(socket)
}

/// As a browser writes it, with no default port.
fn parse_origin(text: &str) -> Result<String, &'static str> {
    let is_bare = |url: &Url| url.has_host() && matches!(url.path(), "" | "/") && url.query().is_none();
    let url = Url::parse(text).ok().filter(|url| is_bare(url) && !text.contains(['*', '@', '#']));
    let url = url.ok_or("give one scheme and host, with no path or wildcard, such as `https://app.example`")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_name.then(|| text.to_owned()).ok_or("give one name, with no scheme, port or wildcard, such as `mcp.example`")
}
