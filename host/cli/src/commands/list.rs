use anyhow::Result;
use clap::builder::PossibleValuesParser;
use onceguard::{Guard, Page, Write};
use serde_json::json;
use serde_json::value::RawValue;

use crate::chronology::Chronology;
use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review;
use crate::terminal::{self, Out};
use crate::write::{Columns, Instant, shorten, standing};

/// A page is one transaction, for which every writer of a SQLite ledger waits.
const PAGE: u32 = 500;

const STATES: [&str; 10] = [
    "waiting",
    "in-flight",
    "suspended",
    "unknown",
    "partial",
    "applied",
    "not-applied",
    "failed",
    "rejected",
    "undone",
];

/// The list prints these beside a state, so `--state` takes them too. A write that has one is flagged.
const MARKS: [&str; 4] = ["owed", "presumed", "duplicated", "contradicted"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(clap::Args, Default, PartialEq)]
struct Filter {
    /// Only writes that are unsettled or owed, or whose outcome has not reached the agent
    #[arg(long)]
    open: bool,
    /// Only writes that are duplicated, contradicted, presumed, owed, applied in part or released by the agent
    #[arg(long)]
    flagged: bool,
    /// Only writes of this task or conversation
    #[arg(long)]
    scope: Option<String>,
    /// Only writes of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only writes to this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only writes in this state. Repeat it, or use commas, for any of several
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(STATES.into_iter().chain(MARKS)))]
    states: Vec<String>,
    /// Only writes that began at least this long ago, such as 90s, 15m, 2h or 7d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    older_than: Option<String>,
    /// Only writes that began at most this long ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    newer_than: Option<String>,
}

pub fn run(Args { filter, json, guard }: Args) -> Result<Exit> {
    let (guard, chronology, mut out) = (guard.reviewer()?, Chronology::new()?, Out::default());
    if json {
        filter.for_each(&guard, |write, text| chronology.add(write.created_at, text))?;
        chronology.read(|line| out.json(line).map(|()| !out.is_closed()))?;
        return Ok(Exit::Done);
    }
    let heading = ["ID", "BEGAN", "STATE", "TRIES", "SERVER", "TOOL", "SCOPE", "TARGET"].map(str::to_owned);
    let (mut columns, mut is_empty) = (Columns::default(), true);
    filter.for_each(&guard, |write, _| {
        let row = row(write);
        columns.fit(&row);
        is_empty = false;
        chronology.add(write.created_at, &serde_json::to_string(&row)?)
    })?;
    if is_empty {
        terminal::note(match filter {
            _ if filter == Filter::default() => "no writes",
            _ if filter == Filter { open: true, ..Filter::default() } => "no open writes",
            _ => "no writes match",
        });
        return Ok(Exit::Done);
    }
    columns.fit(&heading);
    out.line(columns.line(&heading))?;
    chronology.read(|row| {
        out.line(columns.line(&serde_json::from_str::<Vec<String>>(row)?))?;
        Ok(!out.is_closed())
    })?;
    Ok(Exit::Done)
}

impl Filter {
    /// Gives each write that passes, with its JSON, in no useful order.
    fn for_each(&self, guard: &Guard, mut take: impl FnMut(&Write, &str) -> Result<()>) -> Result<()> {
        let is_mark = |state: &String| MARKS.contains(&state.as_str());
        let has_marks = self.states.iter().any(is_mark);
        let is_flagged = self.flagged || (has_marks && self.states.iter().all(is_mark));
        let states = Some(&self.states).filter(|states| !states.is_empty() && !has_marks);
        let mut after = None;
        loop {
            // What was not asked for is null, and so left out: a guard sealed by 0.1.0 would refuse it.
            let command = json!({
                "command": "list", "open": self.open, "flagged": is_flagged.then_some(true), "scope": self.scope,
                "tool": self.tool, "server": self.server, "states": states,
                "older_than": self.older_than, "newer_than": self.newer_than, "limit": PAGE, "after": after,
            });
            let page: Page<Box<RawValue>> = review::run(guard, command)?;
            for text in &page.writes {
                let write = review::parse(text.get())?;
                if !has_marks || self.states.iter().any(|state| is_in(&write, state)) {
                    take(&write, text.get())?;
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
            std::thread::sleep(review::PAUSE);
        }
    }
}

fn is_in(write: &Write, state: &str) -> bool {
    match state {
        "owed" => write.owed,
        "presumed" => write.presumed,
        "duplicated" => write.duplicates > 0,
        "contradicted" => write.contradicted,
        _ => write.state == state,
    }
}

/// The server and the scope are whole, since other commands take them.
fn row(write: &Write) -> [String; 8] {
    let (began, tries) = (Instant::from(write.created_at).to_string(), write.attempts.to_string());
    let Write { id, server, tool, scope, target, .. } = write;
    [id.clone(), began, standing(write), tries, server.clone(), shorten(tool), scope.clone(), shorten(target)]
}
