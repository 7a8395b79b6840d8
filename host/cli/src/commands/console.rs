//! `onceguard console`: its flags, and who may sign in.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use onceguard::{Document, Error, Guard};
use onceguard_console::{Access, Format, Notify, Options, Receiver, Role, Secret, Url, User, new_token};
use onceguard_mcp::HeaderName;
use serde::de::IgnoredAny;
use tokio::net::TcpListener;

use crate::exit::{Exit, Problem};
use crate::logs::LogArgs;
use crate::operations::parse_address;
use crate::options::GuardArgs;
use crate::origin::parse_period;
use crate::review::By;
use crate::terminal::Out;

const TOKEN_VARIABLES: [(&str, Role); 2] =
    [("ONCEGUARD_CONSOLE_TOKEN", Role::Decide), ("ONCEGUARD_CONSOLE_READ_TOKEN", Role::Read)];
const URL_VARIABLE: &str = "ONCEGUARD_NOTIFY_URL";
const SECRET_VARIABLE: &str = "ONCEGUARD_NOTIFY_SECRET";
const SIGN_IN: &str = "Signing in";
const TELLING: &str = "Telling people";

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: a port on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", default_value = "7433", value_parser = parse_address)]
    listen: SocketAddr,
    /// The address that people use, such as https://onceguard.example, if it is not the one listened on
    #[arg(long = "public-url", value_name = "URL", value_parser = parse_own_url)]
    url: Option<Url>,
    #[command(flatten)]
    by: By,
    /// Fixed tokens, a line each: `decide TOKEN NAME` or `read TOKEN NAME`
    #[arg(long, value_name = "FILE", help_heading = SIGN_IN)]
    tokens: Option<PathBuf>,
    /// Take the user from this header, which a gateway that you trust sets
    #[arg(long, value_name = "HEADER", help_heading = SIGN_IN)]
    user_header: Option<HeaderName>,
    /// A user of the gateway who may decide, or `*` for all. Repeat it for several. The others may only look
    #[arg(long = "decider", value_name = "NAME", requires = "user_header", help_heading = SIGN_IN)]
    deciders: Vec<String>,
    #[command(flatten)]
    notify: NotifyArgs,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Args)]
struct NotifyArgs {
    /// Post to this URL when a write needs a person [env: ONCEGUARD_NOTIFY_URL]
    // It is a string, since clap would quote a value that it cannot parse, and Slack's URL is a credential.
    #[arg(long, value_name = "URL", help_heading = TELLING)]
    notify: Option<String>,
    /// What to post
    #[arg(long, value_name = "FORMAT", default_value = "webhook", help_heading = TELLING)]
    notify_format: NotifyFormat,
    /// A file with the secret that signs a webhook [env: ONCEGUARD_NOTIFY_SECRET holds the secret itself]
    #[arg(long, value_name = "FILE", help_heading = TELLING)]
    notify_secret: Option<PathBuf>,
    /// How long a write must have needed a person. Approvals and duplicates are told at once
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_period, help_heading = TELLING)]
    notify_after: Duration,
    /// The least time between two messages
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_period, help_heading = TELLING)]
    notify_every: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NotifyFormat {
    Webhook,
    Slack,
}

pub fn run(args: Args) -> Result<Exit> {
    args.logs.start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    let name = args.by.name().unwrap_or_else(|| "console".to_owned());
    let (access, notify) = (args.fixed_access(&name)?, args.notify.settings()?);
    let guard = args.guard.reviewer()?;
    if let Err(Error::Refused { code, .. }) = guard.command::<IgnoredAny>(r#"{"command": "peek", "id": ""}"#)
        && code == "invalid"
    {
        let help = "seal its policy again, or leave `--guard` out: the built-in guard reads the same ledger";
        return Err(Problem::failed("the component of `--guard` is older than the console", help).into());
    }
    runtime.block_on(serve(guard, Site { listen: args.listen, url: args.url, name, access, notify }))
}

pub struct Site {
    pub listen: SocketAddr,
    pub url: Option<Url>,
    /// Whose decisions those of the printed link are.
    pub name: String,
    pub access: Access,
    pub notify: Option<Notify>,
}

/// Prints how to get in, and serves until a signal comes.
pub async fn serve(guard: Guard, Site { listen, url, name, mut access, notify }: Site) -> Result<Exit> {
    let stop = onceguard_mcp::stop_signal()?;
    let help = "give `--listen` an address of this machine that no other process uses";
    let socket = TcpListener::bind(listen).await;
    let socket = socket.with_context(|| Problem::failed(format!("cannot listen on `{listen}`"), help))?;
    let mut address = socket.local_addr()?;
    if !address.ip().is_loopback() {
        tracing::warn!("the console has no TLS: keep it behind a gateway that has, and give `--public-url`");
    }
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let url = url.map_or_else(|| Url::parse(&format!("http://{address}")), Ok)?;
    let mut out = Out::default();
    out.line(format!("The console listens at http://{address}/"))?;
    // A fixed token is never printed, since a service's output is kept in logs.
    if access.admits_nobody() {
        let links = [("To look and decide:", Role::Decide), ("To look only:      ", Role::Read)];
        for (purpose, role) in links {
            let token = new_token()?;
            access.add_token(&token, user(&name, role))?;
            // A browser sends no fragment, so the token is in no server's log.
            out.line(format!("  {purpose}  {url}#token={token}"))?;
        }
        out.line("The links work until it stops.")?;
    }
    onceguard_console::serve(guard, socket, Options { access, url, notify }, stop).await?;
    Ok(Exit::Done)
}

fn user(name: &str, role: Role) -> User {
    User { name: if role == Role::Decide { name } else { "reader" }.to_owned(), role }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

impl Args {
    fn fixed_access(&self, name: &str) -> Result<Access> {
        let mut access = Access::default();
        let problem = |what| Problem::usage(format!("cannot use {what}"), "`openssl rand -hex 20` makes a token");
        for (variable_name, role) in TOKEN_VARIABLES {
            let Some(token) = variable(variable_name) else { continue };
            access.add_token(&token, user(name, role)).with_context(|| problem(variable_name.to_owned()))?;
        }
        if let Some(path) = &self.tokens {
            let file = Document::read(path)?;
            access.add_tokens(&file.text).with_context(|| problem(format!("`{}`", file.name)))?;
        }
        if let Some(header) = &self.user_header {
            access.trust_gateway(header.clone(), self.deciders.clone());
        }
        Ok(access)
    }
}

impl NotifyArgs {
    fn settings(&self) -> Result<Option<Notify>> {
        let Some(url) = self.notify.clone().or_else(|| variable(URL_VARIABLE)) else { return Ok(None) };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.context(Problem::usage("the URL to notify is not one", "it starts with `https://` or `http://`"))?;
        let (format, secret) = match self.notify_format {
            NotifyFormat::Webhook => (Format::Webhook, Some(self.secret()?)),
            NotifyFormat::Slack => (Format::Slack, None),
        };
        let receiver = Receiver::new(url, secret)?;
        Ok(Some(Notify { receiver, format, after: self.notify_after, every: self.notify_every }))
    }

    fn secret(&self) -> Result<Secret> {
        let from_file = self.notify_secret.as_ref().map(Document::read).transpose()?.map(|file| file.text);
        let help = format!("set {SECRET_VARIABLE}, give `--notify-secret FILE`, or use `--notify-format slack`");
        let text = from_file.or_else(|| variable(SECRET_VARIABLE));
        let text = text.context(Problem::usage("a webhook needs a secret to be signed with", help))?;
        let help = "`echo whsec_$(openssl rand -base64 32)` makes one";
        Secret::parse(&text).context(Problem::usage("cannot use the webhook's secret", help))
    }
}

/// With a slash at its end, since the pages name their files and the API relative to it.
fn parse_own_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
    let is_plain = |url: &Url| ["http", "https"].contains(&url.scheme()) && !text.contains(['*', '@', '#', '?', '|']);
    url.filter(is_plain).ok_or("give a scheme, a host and perhaps a path, such as `https://ops.example/onceguard`")
}
