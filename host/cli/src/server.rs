//! The flags that name an MCP server, and the runtime in which commands talk to it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onceguard_mcp::{Client, GivenHeaders, Remote, Server, SignIn, Url, split_scope};

use crate::commands::setup::state_folder;
use crate::exit::Problem;
use crate::terminal::note;

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The server's name in the ledger and in policies [default: made from its command or URL]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    server: Option<String>,
    /// The Streamable HTTP endpoint of an MCP server, in place of a command
    #[arg(long, value_name = "URL", value_parser = ENDPOINT, conflicts_with = "command")]
    url: Option<Url>,
    /// Use this one of your sign-ins to --url. It also ends the server's name, unless --server gives that
    #[arg(long, value_name = "NAME", value_parser = parse_account, conflicts_with = "command")]
    account: Option<String>,
    /// Send this header to --url, with the value of this environment variable. Repeat it for several
    #[arg(long, value_name = "HEADER=VARIABLE", conflicts_with = "command")]
    header_env: Vec<String>,
    /// Send the headers in this file to --url, one `Name: value` a line. It is read again for each request
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    header_file: Option<PathBuf>,
    /// The command that starts the MCP server
    #[arg(last = true, required_unless_present = "url", value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Which sign-in `login` and `logout` are about.
#[derive(clap::Args)]
pub struct SignInArgs {
    /// The Streamable HTTP endpoint of the MCP server, as the proxy is given it
    #[arg(long, value_name = "URL", value_parser = ENDPOINT)]
    url: Url,
    /// A name for this sign-in, if you have several accounts at one URL
    #[arg(long, value_name = "NAME", value_parser = parse_account)]
    account: Option<String>,
}

impl SignInArgs {
    pub fn open(&self) -> Result<Arc<SignIn>> {
        let homeless = Problem::failed("this user has no data folder to keep tokens in", "set ONCEGUARD_STATE");
        sign_in(&self.url, self.account.as_deref()).context(homeless)
    }
}

fn sign_in(url: &Url, account: Option<&str>) -> Option<Arc<SignIn>> {
    Some(SignIn::new(url.clone(), account, &state_folder()?, |line| note(format!("onceguard: {line}"))))
}

fn parse_account(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
    is_name.then(|| text.to_owned()).ok_or("give a name of letters, digits, `-`, `_` and `.`, such as `work`")
}

/// Whose writes a command takes, of those that came through `proxy --listen`.
#[derive(clap::Args)]
pub struct CallerArgs {
    /// With --url: take the writes of this caller, whose account your headers must reach. Its 32 hex digits follow `~` in their scope
    #[arg(long, value_name = "HEX", conflicts_with = "command")]
    caller: Option<String>,
}

/// Clap's own error would quote the URL, which may hold a secret.
#[derive(Clone)]
pub struct UrlParser {
    pub parse: fn(&str) -> Result<Url>,
    pub help: &'static str,
}

const ENDPOINT: UrlParser = UrlParser {
    parse: Remote::parse_url,
    help: "give one such as `https://shop.example/mcp`, and credentials with `--header-env`",
};

impl clap::builder::TypedValueParser for UrlParser {
    type Value = Url;

    fn parse_ref(&self, _: &clap::Command, arg: Option<&clap::Arg>, text: &OsStr) -> Result<Url, clap::Error> {
        (self.parse)(&text.to_string_lossy()).map_err(|error| {
            let (flag, help) = (arg.and_then(clap::Arg::get_long).unwrap_or_default(), self.help);
            let message = format!("bad `--{flag}`: {error}\nhelp: {help}\n");
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, message)
        })
    }
}

impl ServerArgs {
    pub fn given_name(&self) -> Option<&str> {
        self.server.as_deref()
    }

    pub fn name(&self) -> String {
        self.server.clone().unwrap_or_else(|| match (&self.url, &self.account) {
            (Some(url), Some(account)) => format!("{}-{account}", onceguard_mcp::remote_name(url)),
            (Some(url), None) => onceguard_mcp::remote_name(url),
            (None, _) => onceguard_mcp::server_name(&self.command),
        })
    }

    pub fn server(&self) -> Result<Server> {
        self.server_with(self.url.as_ref().and_then(|url| sign_in(url, self.account.as_deref())))
    }

    /// For a listener, which would lend its user's sign-in to whoever reaches it.
    pub fn server_for_callers(&self) -> Result<Server> {
        if self.account.is_some() {
            let help = "each caller of a listener brings its own credentials";
            return Err(Problem::usage("`--account` cannot be used with `--listen`", help).into());
        }
        self.server_without_sign_in()
    }

    /// It uses no stored token, and opens no browser.
    pub fn server_without_sign_in(&self) -> Result<Server> {
        self.server_with(None)
    }

    fn server_with(&self, sign_in: Option<Arc<SignIn>>) -> Result<Server> {
        let Some(url) = self.url.clone() else { return Ok(Server::Command(self.command.clone())) };
        Ok(Server::Remote(Remote::signing_in(url, self.headers()?, sign_in)?))
    }

    /// No error quotes what follows `=`, where a token may have been pasted.
    fn headers(&self) -> Result<GivenHeaders> {
        let mut headers = GivenHeaders::default();
        let help = "name a header and a variable that holds its whole value: `--header-env Authorization=SHOP_AUTH`";
        for pair in &self.header_env {
            let (name, variable) = pair.split_once('=').context(Problem::usage("bad `--header-env`", help))?;
            let value = std::env::var(variable).ok().context("its variable is not set");
            let added = value.and_then(|value| headers.add(name, &value));
            added.context(Problem::usage("bad `--header-env`", help))?;
        }
        if let Some(path) = &self.header_file {
            let help = "give a file with one `Name: value` a line";
            headers.add_file(path).context(Problem::failed("bad `--header-file`", help))?;
        }
        Ok(headers)
    }

    /// The scope of calls that name no conversation.
    pub fn folder_scope(&self) -> Result<String> {
        let folder = std::env::current_dir().context("cannot find the current folder")?;
        Ok(onceguard_mcp::folder_scope(&self.name(), &folder))
    }

    /// Whether a write of this name's server was made in another folder, where the same command may have reached
    /// other data. Whoever gives `--server` vouches that it did not.
    pub fn is_from_another_folder(&self, scope: &str) -> Result<bool> {
        let (scope, is_vouched_for) = (split_scope(scope).0, self.server.is_some() || self.url.is_some());
        Ok(!is_vouched_for && scope.starts_with(&format!("{}@", self.name())) && scope != self.folder_scope()?)
    }

    /// The flag that a write in this scope needs, if it is another caller's. Under other credentials a read-back
    /// would look in another account, and take the write for absent.
    pub fn flag_for_caller(&self, scope: &str, given: &CallerArgs) -> Option<String> {
        let caller = split_scope(scope).1;
        let flag = || caller.map_or("no `--caller`".to_owned(), |caller| format!("`--caller {caller}`"));
        (self.url.is_some() && caller != given.caller.as_deref()).then(flag)
    }

    /// Starts or reaches the server, does some work with it, and ends it. An interrupt ends it too.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        block_on(async {
            let stopped = onceguard_mcp::stop_signal()?;
            let worked = async {
                let help = match self.url {
                    Some(_) => "check that `--url` is an MCP server's endpoint, and the headers that it needs",
                    None => "check that the command after `--` starts an MCP server on stdio",
                };
                let client = Client::start(&self.server()?).await;
                let client = client.map_err(|error| Problem::failed(format!("{error:#}"), help))?;
                let result = work(&client).await;
                client.close().await;
                result
            };
            tokio::select! {
                result = worked => result,
                () = stopped => Err(Problem::failed("interrupted", "`onceguard list --open` shows what is open").into()),
            }
        })
    }
}

/// One thread is enough to relay, and spares every message a change of thread. The ledger has threads of its own.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that reads a terminal never ends by itself.
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}
