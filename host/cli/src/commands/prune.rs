use std::time::Duration;

use anyhow::Result;
use onceguard::{Guard, Ledger};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review::{self, PAUSE};
use crate::terminal::{Out, count};

const LOG_PAGE: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Keep a closed write for this long, or for its `retention` if that is longer [default: its `retention`, or 30d]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    older_than: Option<String>,
    /// Leave the audit log whole
    #[arg(long)]
    keep_log: bool,
    /// Only count
    #[arg(long)]
    dry_run: bool,
    /// One JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Default, Serialize)]
struct Report {
    pruned: usize,
    kept: Kept,
    pruned_log_entries: usize,
    dry_run: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    open: usize,
    recent: usize,
    needed: usize,
}

#[derive(Deserialize)]
struct Page {
    pruned: usize,
    kept: Kept,
    log_from: u64,
    next: Option<String>,
}

#[derive(Default)]
struct Plan<'a> {
    older_than: Option<&'a str>,
    keep_log: bool,
    dry_run: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    let plan = Plan { older_than: args.older_than.as_deref(), keep_log: args.keep_log, dry_run: args.dry_run };
    let report = prune(&args.guard.reviewer()?, &plan)?;
    let mut out = Out::default();
    if args.json {
        out.json(&serde_json::to_string(&report)?)?;
        return Ok(Exit::Done);
    }
    let Report { pruned, kept, pruned_log_entries, dry_run } = report;
    let verb = if dry_run { "would prune" } else { "pruned" };
    out.line(format!("{verb} {} and {} of the log", count(pruned, "write"), count(pruned_log_entries, "line")))?;
    for (writes, why) in [
        (kept.open, "still open, or with a duplicate that nobody has seen"),
        (kept.recent, "within retention, which starts `repeat_window` after the last contact"),
        (kept.needed, "that a task, a certificate or an open write rests on"),
    ] {
        if writes > 0 {
            out.line(format!("kept {} {why}", count(writes, "write")))?;
        }
    }
    Ok(Exit::Done)
}

/// For `proxy --prune`. The guard is built anew each time, so that it has the policy of the day.
pub fn prune_hourly(guard: GuardArgs) {
    std::thread::spawn(move || {
        loop {
            match guard.reviewer().and_then(|guard| prune(&guard, &Plan::default())) {
                Ok(Report { pruned: 0, pruned_log_entries: 0, .. }) => {}
                Ok(Report { pruned, pruned_log_entries, .. }) => tracing::info!(pruned, pruned_log_entries, "pruned"),
                Err(error) => tracing::warn!("could not prune: {error:#}"),
            }
            std::thread::sleep(Duration::from_secs(3600));
        }
    });
}

fn prune(guard: &Guard, plan: &Plan) -> Result<Report> {
    let mut report = Report { dry_run: plan.dry_run, ..Report::default() };
    let (mut after, mut log_from) = (None, u64::MAX);
    loop {
        let command =
            json!({"command": "prune", "older_than": plan.older_than, "dry_run": plan.dry_run, "after": after});
        let page: Page = review::run(guard, command)?;
        report.pruned += page.pruned;
        report.kept.open += page.kept.open;
        report.kept.recent += page.kept.recent;
        report.kept.needed += page.kept.needed;
        (after, log_from) = (page.next, log_from.min(page.log_from));
        if after.is_none() {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    if !plan.keep_log {
        report.pruned_log_entries = trim_log(&**guard.ledger(), log_from, plan.dry_run)?;
    }
    Ok(report)
}

/// Drops the entries before the first that is needed, and counts them.
fn trim_log(ledger: &dyn Ledger, needed_from: u64, dry_run: bool) -> Result<usize> {
    #[derive(Deserialize)]
    struct Dated {
        at: u64,
    }
    let (mut after, mut trimmed) = (0, 0);
    loop {
        let page = ledger.read_log(after, LOG_PAGE)?;
        // A wrapper's entry may have no time, and goes only with a later one that has. The log's last entry stays.
        let dated = page.iter().enumerate().take(page.len().saturating_sub(1)).filter_map(|(index, entry)| {
            Some((index + 1, entry.seq, serde_json::from_str::<Dated>(&entry.event).ok()?.at))
        });
        let Some((entries, through, _)) = dated.take_while(|(.., at)| *at < needed_from).last() else {
            return Ok(trimmed);
        };
        if !dry_run {
            ledger.trim_log(through)?;
            std::thread::sleep(PAUSE);
        }
        (after, trimmed) = (through, trimmed + entries);
    }
}
