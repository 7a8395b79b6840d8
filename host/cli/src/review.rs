//! Gives the guard a person's command.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use onceguard::{Answer, Error, Guard, Listing};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::exit::{self, Exit, Problem};
use crate::terminal;

/// Between two transactions, so that another process that waits for the ledger gets its turn.
pub const PAUSE: Duration = Duration::from_millis(3);

/// The details of the reply. Null members of the command are left out.
pub fn run<T: DeserializeOwned>(guard: &Guard, mut command: Value) -> Result<T> {
    if let Some(members) = command.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    guard.command(&command.to_string()).map_err(|error| with_help(error, command.get("id").and_then(Value::as_str)))
}

/// The same, as the guard wrote them.
pub fn ask(guard: &Guard, command: Value) -> Result<String> {
    Ok(run::<Box<RawValue>>(guard, command)?.get().to_owned())
}

pub fn writes<W: DeserializeOwned>(guard: &Guard, listing: Listing) -> impl Iterator<Item = Result<W>> {
    guard.writes(listing).map(|write| write.map_err(|error| with_help(error, None)))
}

/// Acts on each write once, and goes on past a refusal. A failure ends it, since the next would meet the same.
pub fn each(ids: &[String], done: &str, mut act: impl FnMut(&str) -> Result<()>) -> Result<Exit> {
    let (mut seen, mut refused) = (HashSet::new(), Vec::new());
    for id in ids.iter().filter(|id| seen.insert(*id)) {
        match act(id) {
            Err(error) if error.downcast_ref().is_some_and(Problem::is_refusal) => {
                exit::report(&error);
                refused.push(id.as_str());
            }
            ended => ended?,
        }
    }
    if seen.len() > 1 && !refused.is_empty() {
        let all = seen.len();
        terminal::note(format!("{done} {} of {all} writes; refused: {}", all - refused.len(), refused.join(" ")));
    }
    Ok(if refused.is_empty() { Exit::Done } else { Exit::Refused })
}

pub fn with_help(error: Error, write: Option<&str>) -> anyhow::Error {
    match error {
        Error::Refused { code, notice, .. } => refusal(&code, notice.as_deref(), write).into(),
        other => other.into(),
    }
}

/// The error for a command that the guard did not carry out.
pub fn refusal(code: &str, notice: Option<&str>, write: Option<&str>) -> Problem {
    let message = as_error_line(notice.unwrap_or(code));
    match (code, write) {
        ("ledger-error", _) => Problem::failed(message, "restore the ledger from a backup, or use a newer onceguard"),
        // This program names only commands and members that its own guard has.
        ("invalid", _)
            if message.starts_with("there is no command") || message.contains("not valid: unknown field") =>
        {
            let message = message.split(", expected").next().unwrap_or_default();
            Problem::failed(message, "the component of `--guard` is older than this command; seal its policy again")
        }
        ("invalid", None) if let Some((flaw, help)) = message.split_once("; ").filter(|it| is_about_an_age(it.0)) => {
            Problem::usage(flaw.replace("older_than", "--older-than").replace("newer_than", "--newer-than"), help)
        }
        ("not-found", _) | (_, None) => Problem::refused(message, "`onceguard list` shows the writes in this ledger"),
        (_, Some(id)) => Problem::refused(message, format!("`onceguard show {id}` tells what is known of the write")),
    }
}

fn is_about_an_age(flaw: &str) -> bool {
    flaw.contains("_than`") || flaw.ends_with("is not a duration")
}

/// Notices are sentences, and errors start in lower case.
fn as_error_line(notice: &str) -> String {
    let mut characters = notice.trim_start_matches("onceguard: ").trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}

/// The answer to a command that ran tools, once the guard knows that it has arrived.
pub async fn delivered(answer: Answer) -> Result<Answer> {
    answer.failure.clone().map_or(Ok(()), Err)?;
    answer.deliver().await?;
    Ok(answer)
}

pub fn parse<'a, T: Deserialize<'a>>(details: &'a str) -> Result<T> {
    serde_json::from_str(details).with_context(|| {
        Problem::failed("cannot read the guard's answer", "a component given by `--guard` may be of another version")
    })
}

#[derive(clap::Args)]
pub struct By {
    /// Who decides, for the audit log [default: your login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl By {
    pub fn name(&self) -> Option<String> {
        let login = || ["USER", "LOGNAME", "USERNAME"].iter().find_map(|variable| std::env::var(variable).ok());
        self.by.clone().or_else(login).filter(|name| !name.is_empty())
    }
}
