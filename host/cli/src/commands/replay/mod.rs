//! Runs a ledger's recorded traffic against another policy, and lists the decisions that differ.

mod answer;
mod line;
mod player;
mod scratch;

use anyhow::Result;
use onceguard::Guard;

use self::player::{Difference, Findings};
use crate::exit::{Exit, Problem};
use crate::options::{GuardArgs, IfMissing};
use crate::terminal::{Out, count, note};
use crate::write::shorten;

#[derive(clap::Args)]
pub struct Args {
    /// Only list differences in this task or conversation
    #[arg(long)]
    scope: Option<String>,
    /// Print each difference as a JSON object on a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let ledger = args.guard.ledger.open(IfMissing::Fail)?;
    let lines = line::read_all(&*ledger)?;
    let record = Guard::builder(ledger).build()?;
    let findings = player::play(&lines, &record, scratch::Scratch::new(&args.guard)?, args.scope.as_deref())?;
    if findings.calls == 0 {
        let message = format!("the ledger has no call to replay{}", args.scope.map_or("", |_| " in that scope"));
        let help = "`onceguard log` shows what it has; reads are not recorded, and a gate's writes cannot be replayed";
        return Err(Problem::refused(message, help).into());
    }
    let mut out = Out::default();
    for difference in &findings.differences {
        if args.json { out.json(&serde_json::to_string(difference)?)? } else { print(&mut out, difference)? }
    }
    let differ = count(findings.differences.len(), "different decision");
    let summary = format!("{} replayed, {differ}", count(findings.calls, "call"));
    if args.json {
        note(summary)
    } else {
        out.line(summary)?
    }
    note_limits(&findings);
    Ok(if findings.differences.is_empty() { Exit::Done } else { Exit::Refused })
}

fn print(out: &mut Out, difference: &Difference) -> Result<()> {
    let Difference { at, tool, target, on, was, would, rule, uncertain, .. } = difference;
    out.line(format!("{at}  {tool} {}", shorten(target)))?;
    let rule = rule.as_ref().map(|rule| format!(", by the rule `{rule}`")).unwrap_or_default();
    out.line(format!("    {}: was {was}, would be {would}{rule}", on.words()))?;
    uncertain.iter().try_for_each(|why| out.line(format!("    uncertain: {why}")))
}

fn note_limits(findings: &Findings) {
    let limits = [
        (findings.in_doubt, "call", "could not be rebuilt exactly, since the ledger lacks part of what a policy sees"),
        (findings.reads, "read-back", "could not be made, so what recorded reads and people found was taken as it is"),
        (findings.unanswered, "send", "never happened, so no answer is known and none was assumed"),
    ];
    for (number, noun, what) in limits.into_iter().filter(|(number, ..)| *number > 0) {
        note(format!("note: {} {what}", count(number, noun)));
    }
    note("note: reads are not recorded, and an agent that was told something else might have gone on differently");
}
