use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use onceguard::{Document, MemoryLedger};
use onceguard_mcp::{Options, Proxy, Server, log};
use serde_json::json;

use crate::exit::{Exit, Problem};
use crate::listener::ListenArgs;
use crate::operations::OperationArgs;
use crate::options::GuardArgs;
use crate::origin::{OriginArgs, RefreshArg, parse_period};
use crate::repeat::RepeatArg;
use crate::server::{ServerArgs, block_on};
use crate::{diagnostics, review};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Put every call in this scope [default: the client's conversation, or else one for this server and folder]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scope: Option<String>,
    /// Begin this task in each scope, at its first call
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// Change nothing, and log what the guard would have done
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    repeat: RepeatArg,
    /// How long the agent's `wait` may take. Keep it below the client's timeout for a call [default: 50s]
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    patience: Option<Duration>,
    /// Do not apply a pack to a server that is known by its tools
    #[arg(long)]
    no_auto_pack: bool,
    /// Make no reads to learn how to find a write, and use nothing that the ledger has learned
    #[arg(long)]
    no_learn: bool,
    /// Prune the ledger at the start and every hour, as `onceguard prune` does
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    listener: ListenArgs,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    refresh: RefreshArg,
    #[command(flatten)]
    operations: OperationArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    args.operations.logs.start();
    let server = args.server.server()?;
    if matches!(&server, Server::Remote(remote) if remote.is_in_the_clear()) {
        log("`--url` is plain HTTP to another machine, so calls and credentials can be read on their way");
    }
    // Proxies that serve one URL side by side must agree on the scope, whatever folder each runs in.
    let is_gateway = args.listener.listen.is_some() && matches!(server, Server::Remote(_));
    let default_scope = if is_gateway { args.server.name() } else { args.server.folder_scope()? };
    let mut options = Options::new(args.server.name(), default_scope);
    options.scope = args.scope;
    options.task = args.task.map(|path| read_task(path, &args.guard)).transpose()?;
    options.shadow = args.shadow;
    options.holds_repeats = args.repeat.is_auto();
    options.patience = args.patience.unwrap_or(options.patience);
    options.recognise = !args.no_auto_pack;
    options.learn = !args.no_learn;
    options.max_message_bytes = args.guard.component.max_message_bytes.unwrap_or(options.max_message_bytes);

    // Stamped before they are read, so that no change is missed.
    let origin = args.guard.component.origin.clone();
    let files: Vec<PathBuf> = args.guard.policies.iter().chain(origin.files().map(|(_, file)| file)).cloned().collect();
    let loaded = stamps(&files);
    let proxy = Proxy::new(args.guard.builder()?, options)?;
    tracing::info!("{} server `{}`", if args.shadow { "shadowing" } else { "guarding" }, args.server.name());
    args.operations.serve_metrics(&proxy)?;
    if args.prune {
        super::prune::prune_hourly(args.guard.clone());
    }
    if !files.is_empty() || origin.address().is_some() {
        let (proxy, period) = (Arc::downgrade(&proxy), args.refresh.period());
        std::thread::spawn(move || watch(&files, loaded, &origin, period, || proxy.upgrade()));
    }
    match (args.listener.listen, server) {
        (Some(address), server) => block_on(args.listener.serve(address, proxy, server)).map(|()| Exit::Done),
        (None, Server::Remote(remote)) => block_on(onceguard_mcp::serve_remote(proxy, remote)).map(|()| Exit::Done),
        (None, Server::Command(command)) => serve_command(proxy, &command),
    }
}

fn serve_command(proxy: Arc<Proxy>, command: &[OsString]) -> Result<Exit> {
    let help = "check the command after `--`, and the server's own messages above";
    match block_on(onceguard_mcp::serve(proxy, command)) {
        Ok(Some(status)) if !status.success() => {
            Err(Problem::failed(format!("the server ended ({status})"), help).into())
        }
        Ok(_) => Ok(Exit::Done),
        Err(error) => Err(Problem::failed(format!("{error:#}"), help).into()),
    }
}

/// Begins the task on a ledger that is thrown away, so that a mistake in it stops the proxy and not the first write.
fn read_task(path: PathBuf, guard: &GuardArgs) -> Result<Document> {
    let task = Document::read(path)?;
    let trial = guard.builder_on(MemoryLedger::default()).build()?;
    let command = json!({"command": "begin", "scope": "trial", "task": {"name": task.name, "text": task.text}});
    review::ask(&trial, command).map(|_| task)
}

type Stamps = Vec<Option<(SystemTime, u64)>>;

fn stamps(files: &[PathBuf]) -> Stamps {
    let stamp = |file: &PathBuf| file.metadata().and_then(|it| Ok((it.modified()?, it.len()))).ok();
    files.iter().map(stamp).collect()
}

/// Reloads once the files have changed and then stood still, since half of a policy can be a valid and looser one.
fn watch(
    files: &[PathBuf],
    mut loaded: Stamps,
    origin: &OriginArgs,
    period: Duration,
    proxy: impl Fn() -> Option<Arc<Proxy>>,
) {
    let mut before = loaded.clone();
    let mut polls = Polls { last: Instant::now(), complaint: None };
    let mut has_news = false;
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        has_news |= polls.bring_news(origin, period);
        let Some(proxy) = proxy() else { return };
        let now = stamps(files);
        if now == before && (now != loaded || has_news) {
            has_news = false;
            loaded.clone_from(&now);
            match proxy.reload() {
                Ok(()) => tracing::info!("took up the changed policy"),
                Err(onceguard::Error::Policy(errors)) => {
                    diagnostics::print_errors(&errors);
                    log("kept the last good policy");
                }
                Err(error) => log(format_args!("kept the last good policy: {error}")),
            }
        }
        before = now;
    }
}

/// The questions to the registry of `--guard oci://`.
struct Polls {
    last: Instant,
    /// A trouble that lasts is logged once.
    complaint: Option<String>,
}

impl Polls {
    fn bring_news(&mut self, origin: &OriginArgs, period: Duration) -> bool {
        if self.last.elapsed() < period {
            return false;
        }
        let news = origin.has_news().map_err(|error| format!("{error:#}"));
        if let Some(complaint) = news.as_ref().err().filter(|complaint| self.complaint.as_ref() != Some(complaint)) {
            log(format_args!("kept the last good policy: {complaint}"));
        }
        *self = Self { last: Instant::now(), complaint: news.clone().err() };
        news.unwrap_or(false)
    }
}
