//! `resolve --key` and `--marker`: a person passes on what the service says.

use std::path::PathBuf;

use anyhow::Result;
use onceguard::{Document, Guard, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Args, Outcome};
use crate::exit::{Exit, Problem};
use crate::guide::Guide;
use crate::lookup::HEADING;
use crate::review;
use crate::terminal::Out;
use crate::write::standing;

const DEFAULT_MAX_RESULT_BYTES: usize = 1 << 20;

/// What the service made.
#[derive(clap::Args)]
pub struct Made {
    /// The service's result, for the agent's retry to get
    #[arg(long, value_name = "JSON", help_heading = HEADING)]
    result: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "result", help_heading = HEADING)]
    result_file: Option<PathBuf>,
    /// The service's id of what it made. Two for one write show a duplicate
    #[arg(long, value_name = "ID", help_heading = HEADING)]
    record: Option<String>,
}

impl Made {
    pub fn is_given(&self) -> bool {
        self.result.is_some() || self.result_file.is_some() || self.record.is_some()
    }

    /// The guard would settle the write and drop a result that is too large, without a word.
    fn result(&self, max_bytes: usize) -> Result<Option<Box<RawValue>>> {
        let (name, text) = match (&self.result, &self.result_file) {
            (Some(text), _) => ("--result".to_owned(), text.clone()),
            (_, Some(path)) => (path.display().to_string(), Document::read_up_to(path, max_bytes)?.text),
            _ => return Ok(None),
        };
        if text.len() > max_bytes {
            let message = format!("`{name}` is larger than the limit of {max_bytes} bytes");
            return Err(Problem::usage(message, "give a part of it, or raise `--max-result-bytes`").into());
        }
        let help = r#"give one JSON value, as in `--result '{"id": "ch_1"}'`, or a file with `--result-file`"#;
        let flawed = |error| Problem::usage(format!("`{name}` is not JSON: {error}"), help);
        Ok(Some(serde_json::from_str(&text).map_err(flawed)?))
    }
}

#[derive(Serialize)]
struct Word<'a> {
    outcome: Outcome,
    result: Option<Box<RawValue>>,
    record: Option<&'a str>,
    note: Option<&'a str>,
    by: Option<String>,
}

#[derive(Deserialize)]
struct Heard {
    changed: bool,
}

pub fn run(args: &Args, outcome: Outcome) -> Result<Exit> {
    if outcome == Outcome::Partly {
        let help = "`onceguard show` finds the write by its key or marker; resolve it by its id";
        return Err(Problem::usage("`partly` needs the write's id", help).into());
    }
    if outcome == Outcome::NotApplied && args.made.is_given() {
        let message = "a write that was not applied has no result and no record";
        return Err(Problem::usage(message, "say `applied`, or leave those flags out").into());
    }
    let result = args.made.result(args.guard.component.max_result_bytes.unwrap_or(DEFAULT_MAX_RESULT_BYTES))?;
    let (guard, mut out) = (args.guard.reviewer()?, Out::default());
    if outcome == Outcome::NotApplied && !args.force {
        refuse_if_it_may_land(&guard, args)?;
    }
    let (record, note) = (args.made.record.as_deref(), args.note.as_deref());
    let heard = args.lookup.ask(&guard, "hear", Word { outcome, result, record, note, by: args.by.name() })?;
    if args.json || review::parse::<Heard>(&heard)?.changed {
        args.print(&mut out, &heard, outcome)?;
    } else {
        let write: Write = review::parse(&heard)?;
        out.line(format!("write {} (`{}`) is still {}; that was nothing new", write.id, write.tool, standing(&write)))?;
    }
    Ok(Exit::Done)
}

/// The guard takes the service's "no" for final. A person may only have searched for the key and found nothing yet.
fn refuse_if_it_may_land(guard: &Guard, args: &Args) -> Result<()> {
    #[derive(Deserialize)]
    struct Shown {
        id: String,
        guide: Guide,
    }
    let Shown { id, guide } = review::parse(&args.lookup.ask(guard, "show", json!({}))?)?;
    guide.needs_force_until("not-applied").map_or(Ok(()), |until| {
        let help = "wait until then, or give `--force` if the service has said that it never will";
        Err(Problem::refused(format!("write {id} may still land until {until}"), help).into())
    })
}
