use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use onceguard::Document;
use onceguard_mcp::{GivenClient, Url};

use crate::exit::{Exit, Problem};
use crate::server::{SignInArgs, UrlParser, block_on};

const REDIRECT: UrlParser = UrlParser {
    parse: GivenClient::parse_redirect,
    help: "give the one that the client was registered with, such as `http://127.0.0.1:8976/callback`",
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sign_in: SignInArgs,
    /// Ask for this OAuth scope too, besides those that the server names. Repeat it for several
    #[arg(long, value_name = "SCOPE")]
    oauth_scope: Vec<String>,
    /// A client that is registered already, or the URL of a client ID metadata document [default: register one]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    client_id: Option<String>,
    /// The environment variable that holds that client's secret
    #[arg(long, value_name = "VARIABLE", requires = "client_id", conflicts_with = "client_secret_file")]
    client_secret_env: Option<String>,
    /// The file that holds that client's secret
    #[arg(long, value_name = "FILE", requires = "client_id")]
    client_secret_file: Option<PathBuf>,
    /// Where that client's browser comes back to [default: http://127.0.0.1:PORT/callback, with any free port]
    #[arg(long, value_name = "URL", value_parser = REDIRECT, requires = "client_id")]
    redirect_url: Option<Url>,
}

pub fn run(args: Args) -> Result<Exit> {
    let (sign_in, secret) = (args.sign_in.open()?, args.secret()?);
    let client = args.client_id.map(|id| GivenClient { id, secret, redirect: args.redirect_url });
    let help = "check `--url`; a server that has no OAuth takes its key from `--header-env` on `proxy`";
    block_on(sign_in.log_in(client, args.oauth_scope)).context(Problem::failed("cannot sign in", help))?;
    Ok(Exit::Done)
}

impl Args {
    /// No error quotes a flag's value, where the secret itself may have been pasted.
    fn secret(&self) -> Result<Option<String>> {
        let (flag, text) = match (&self.client_secret_env, &self.client_secret_file) {
            (Some(variable), _) => ("env", std::env::var(variable).ok().context("its variable is not set")),
            (_, Some(path)) => ("file", Document::read(path).map(|file| file.text).map_err(without_path)),
            _ => return Ok(None),
        };
        let secret = text.and_then(|text| {
            let secret = text.trim();
            anyhow::ensure!(secret.lines().count() == 1, "it does not hold exactly one line");
            Ok(Some(secret.to_owned()))
        });
        let help = "name a variable or a file that holds the secret and nothing else";
        secret.context(Problem::usage(format!("bad `--client-secret-{flag}`"), help))
    }
}

fn without_path(error: onceguard::Error) -> anyhow::Error {
    match error {
        onceguard::Error::File { reason, .. } => anyhow::anyhow!(reason),
        other => other.into(),
    }
}
