use anyhow::{Context, Result};
use onceguard_mcp::{GateOptions, HttpGateOptions, HttpService, Options, Protocol, Url};

use super::serving::ServingArgs;
use crate::exit::{Exit, Problem};
use crate::server::{UrlParser, block_on};

/// Keys are filed under it. It is not made from the command or the URL, since a gate that forgot its keys when the
/// service moved to another port would run their writes again.
const DEFAULT_SERVER: &str = "gate";

const UPSTREAM: UrlParser = UrlParser {
    parse: HttpService::parse_url,
    help: "give a scheme, a host and a port, such as `http://127.0.0.1:3000`",
};

const ONLY_FOR_MCP: [&str; 11] = [
    "command",
    "url",
    "account",
    "header_env",
    "header_file",
    "no_auto_pack",
    "no_background",
    "allow_origin",
    "allow_host",
    "max_sessions",
    "session_timeout",
];

#[derive(clap::Args)]
#[command(
    mut_arg("command", |arg| arg.required_unless_present("upstream")),
    mut_arg("server", |arg| arg.help("The service's name in the ledger and in policies. Services that share a ledger each need their own [default: gate]")),
    mut_arg("listen", |arg| arg.help("Serve HTTP in place of stdio, with MCP at /mcp: a port on loopback, or HOST:PORT")),
)]
pub struct Args {
    /// A plain HTTP service to stand in front of, in place of an MCP server
    #[arg(long, value_name = "URL", value_parser = UPSTREAM, conflicts_with_all = ONLY_FOR_MCP)]
    upstream: Option<Url>,
    /// Refuse a write that has no key
    #[arg(long)]
    require_key: bool,
    /// How long a key is remembered at the least [default: 30d]
    #[arg(long, value_name = "DURATION")]
    retention: Option<String>,
    /// How long the service may stay silent before a keyed write is unknown [default: 5m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    #[command(flatten)]
    serving: ServingArgs,
}

pub fn run(Args { upstream, require_key, retention, timeout, serving }: Args) -> Result<Exit> {
    serving.operations.logs.start();
    let name = serving.server.given_name().unwrap_or(DEFAULT_SERVER);
    let options = |protocol| Options {
        gate: Some(GateOptions { protocol, require_key, retention, timeout }),
        name_says_which_data: true,
        ..Options::new(name.to_owned(), name.to_owned())
    };
    let Some(upstream) = upstream else {
        let server = serving.mcp_server()?;
        let proxy = serving.start(options(Protocol::Mcp), "gating")?;
        return serving.serve_mcp(proxy, server);
    };
    let help = "say where callers reach the gate, as in `--listen 8080`";
    let address = serving.listener.listen.context(Problem::usage("`--upstream` needs `--listen`", help))?;
    let service = HttpService::new(&upstream)?;
    let proxy = serving.start(options(Protocol::Http), "gating")?;
    let mut options = HttpGateOptions { callers: serving.listener.callers(), ..HttpGateOptions::default() };
    options.max_result_bytes = serving.guard.component.max_result_bytes.unwrap_or(options.max_result_bytes);
    block_on(async {
        let stop = onceguard_mcp::stop_signal()?;
        let socket = crate::listener::bind(address, "").await?;
        onceguard_mcp::serve_http_gate(proxy, socket, service, options, stop).await;
        Ok(Exit::Done)
    })
}
