//! Names a write as its service knows it, by a key or a marker.

use anyhow::Result;
use onceguard::Guard;
use serde::{Deserialize, Serialize};

use crate::exit::Problem;
use crate::review;

pub const HEADING: &str = "By key or marker";

#[derive(clap::Args, Serialize)]
#[command(group = clap::ArgGroup::new("token").args(["key", "marker"]))]
pub struct Lookup {
    /// In place of an id: an idempotency key that the write was sent under
    #[arg(long, help_heading = HEADING, allow_hyphen_values = true)]
    key: Option<String>,
    /// In place of an id: the marker that the guard put into the write
    #[arg(long, help_heading = HEADING)]
    marker: Option<String>,
    /// Look only among the writes to this server
    #[arg(long, value_name = "NAME", requires = "token", help_heading = HEADING)]
    server: Option<String>,
    /// Look only in this task or conversation
    #[arg(long, requires = "token", help_heading = HEADING)]
    scope: Option<String>,
    /// Look only among this tenant's writes
    #[arg(long, value_name = "NAME", requires = "token", help_heading = HEADING)]
    tenant: Option<String>,
}

impl Lookup {
    pub fn is_given(&self) -> bool {
        self.key.is_some() || self.marker.is_some()
    }

    /// Runs a command on the write that this finds, and gives the details of the reply.
    pub fn ask(&self, guard: &Guard, command: &str, members: impl Serialize) -> Result<String> {
        #[derive(Serialize)]
        struct Command<'a, M> {
            command: &'a str,
            #[serde(flatten)]
            lookup: &'a Lookup,
            #[serde(flatten)]
            members: M,
        }
        #[derive(Deserialize)]
        struct Several {
            writes: Vec<String>,
        }
        let reply = guard.review_blocking(&serde_json::to_string(&Command { command, lookup: self, members })?)?;
        if reply.code == "ok" {
            return Ok(reply.details);
        }
        let refusal = review::refusal(&reply.code, reply.notice.as_deref(), None);
        let Ok(Several { writes }) = serde_json::from_str(&reply.details) else { return Err(refusal.into()) };
        let help = format!("they are {}; give `--server`, `--scope` or `--tenant`, or an id", writes.join(", "));
        Err(Problem::refused(refusal.to_string(), help).into())
    }
}
