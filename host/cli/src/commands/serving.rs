//! What `proxy` and `gate` share: their flags, their start, and the reloading of their policies.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use onceguard_mcp::{Options, Proxy, Server, log};

use crate::diagnostics;
use crate::exit::{Exit, Problem};
use crate::listener::ListenArgs;
use crate::operations::OperationArgs;
use crate::options::GuardArgs;
use crate::origin::{OriginArgs, RefreshArg};
use crate::server::{ServerArgs, block_on};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct ServingArgs {
    /// Do not apply a pack to a server that is known by its tools
    #[arg(long)]
    pub no_auto_pack: bool,
    /// Read a write back only when a call asks about it
    #[arg(long)]
    no_background: bool,
    /// Prune the ledger at the start and every hour, as `onceguard prune` does
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub listener: ListenArgs,
    #[command(flatten)]
    pub guard: GuardArgs,
    #[command(flatten)]
    refresh: RefreshArg,
    #[command(flatten)]
    pub operations: OperationArgs,
}

impl ServingArgs {
    pub fn mcp_server(&self) -> Result<Server> {
        let server = match self.listener.listen {
            Some(_) => self.server.server_for_callers()?,
            None => self.server.server()?,
        };
        if matches!(&server, Server::Remote(remote) if remote.is_in_the_clear()) {
            log("`--url` is plain HTTP to another machine, so calls and credentials can be read on their way");
        }
        Ok(server)
    }

    /// Builds the guard, and starts all that runs beside it. `doing` is for the log.
    pub fn start(&self, mut options: Options, doing: &str) -> Result<Arc<Proxy>> {
        options.recognise = !self.no_auto_pack;
        options.background = !self.no_background;
        options.max_message_bytes = self.guard.component.max_message_bytes.unwrap_or(options.max_message_bytes);
        // Stamped before they are read, so that no change is missed.
        let origin = self.guard.component.origin.clone();
        let files: Vec<_> = self.guard.policies.iter().chain(origin.files().map(|(_, file)| file)).cloned().collect();
        let (loaded, server) = (stamps(&files), options.server.clone());
        let proxy = Proxy::new(self.guard.builder()?, options)?;
        tracing::info!("{doing} server `{server}`");
        self.operations.serve_metrics(&proxy)?;
        if self.prune {
            super::prune::prune_hourly(self.guard.clone());
        }
        if !files.is_empty() || origin.address().is_some() {
            let (proxy, period) = (Arc::downgrade(&proxy), self.refresh.period());
            std::thread::spawn(move || watch(&files, loaded, &origin, period, || proxy.upgrade()));
        }
        Ok(proxy)
    }

    pub fn serve_mcp(self, proxy: Arc<Proxy>, server: Server) -> Result<Exit> {
        match (self.listener.listen, server) {
            (Some(address), server) => block_on(self.listener.serve(address, proxy, server)).map(|()| Exit::Done),
            (None, Server::Remote(remote)) => block_on(onceguard_mcp::serve_remote(proxy, remote)).map(|()| Exit::Done),
            (None, Server::Command(command)) => serve_command(proxy, &command),
        }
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
