use anyhow::Result;
use onceguard::{Evidence, Write};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::exit::Exit;
use crate::guide::Guide;
use crate::lookup::Lookup;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::Out;
use crate::write::{Instant, by_whom, in_words, print_table, shorten_json, standing};

#[derive(clap::Args)]
pub struct Args {
    /// The write, as a notice or `list` gives it
    #[arg(required_unless_present = "token", conflicts_with_all = ["token", "server", "scope", "tenant"])]
    id: Option<String>,
    /// Also print the secrets in its arguments and result. This is logged
    #[arg(long)]
    reveal: bool,
    /// One JSON object, with nothing shortened
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    lookup: Lookup,
    #[command(flatten)]
    guard: GuardArgs,
}

/// What `show` gives beside the members of every write.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    headline: Option<String>,
    erased: bool,
    guide: Option<Guide>,
    call_id: Option<String>,
    key: Option<String>,
    marker: Option<String>,
    args: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    contract: Option<Contract>,
    approval: Option<Approval>,
    items: Option<Items>,
    lands_by: Option<Instant>,
    undoes: Option<String>,
    undone_by: Option<String>,
    history: Vec<Attempt>,
    story: Vec<Event>,
}

#[derive(Deserialize)]
struct Contract {
    class: String,
    source: String,
}

#[derive(Deserialize)]
struct Approval {
    rules: Vec<String>,
    approved: Option<bool>,
    by: Option<String>,
    expires_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Items {
    count: usize,
    applied: Vec<usize>,
}

#[derive(Deserialize)]
struct Attempt {
    number: usize,
    sent_at: Instant,
    ended_at: Option<Instant>,
    keyed: bool,
    items: Option<Vec<usize>>,
    verdict: String,
    answer: Option<String>,
    cleared: Option<Evidence>,
}

#[derive(Deserialize)]
struct Event {
    at: Instant,
    what: String,
    by: Option<String>,
}

pub fn run(args: Args) -> Result<Exit> {
    let guard = args.guard.reviewer()?;
    // A guard sealed by 0.1.0 knows neither member.
    let (reveal, by) = (args.reveal.then_some(true), args.by.name().filter(|_| args.reveal));
    let shown = match args.id {
        Some(id) => review::ask(&guard, json!({"command": "show", "id": id, "reveal": reveal, "by": by}))?,
        None => args.lookup.ask(&guard, "show", json!({"reveal": reveal, "by": by}))?,
    };
    let mut out = Out::default();
    if args.json {
        out.json(&shown)?;
        return Ok(Exit::Done);
    }
    let (write, details): (Write, Details) = (review::parse(&shown)?, review::parse(&shown)?);
    out.line(format!("write {}: {}{}", write.id, standing(&write), if write.open { " (open)" } else { "" }))?;
    details.headline.iter().try_for_each(|headline| out.line(headline))?;
    print_table(&mut out, "  ", facts(&write, &details))?;
    if !details.history.is_empty() {
        out.trusted("\nattempts")?;
        print_table(&mut out, "  ", details.history.iter().map(attempt_row).collect())?;
    }
    out.trusted("\nstory")?;
    print_table(&mut out, "  ", story(&details))?;
    details.guide.iter().try_for_each(|guide| guide.print(&mut out, &write.id))?;
    Ok(Exit::Done)
}

fn facts(write: &Write, details: &Details) -> Vec<[String; 2]> {
    let facts = [
        ("tool", Some(write.tool.clone())),
        ("server", Some(write.server.clone()).filter(|server| !server.is_empty())),
        ("scope", Some(write.scope.clone())),
        ("call", details.call_id.clone()),
        ("contract", details.contract.as_ref().map(|contract| format!("{} ({})", contract.class, contract.source))),
        (
            "arguments",
            if details.erased { Some("erased".to_owned()) } else { details.args.as_deref().map(shorten_json) },
        ),
        ("key", details.key.clone()),
        ("marker", details.marker.clone()),
        (
            "items",
            details.items.as_ref().map(|items| format!("{}, of which applied: {:?}", items.count, items.applied)),
        ),
        ("approval", details.approval.as_ref().map(approval)),
        ("may land until", details.lands_by.map(|instant| instant.to_string())),
        ("evidence", Some(write.evidence.as_ref().map_or("none".to_owned(), in_words))),
        ("result", details.result.as_deref().map(shorten_json)),
        ("undoes", details.undoes.clone()),
        ("undone by", details.undone_by.clone()),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some([name.to_owned(), fact?])).collect()
}

/// The guard's own account, with the attempts in their places.
fn story(details: &Details) -> Vec<[String; 2]> {
    let told = details.story.iter().map(|event| (event.at, event.what.clone() + &by_whom(event.by.as_deref())));
    let sent = details.history.iter().map(|attempt| (attempt.sent_at, format!("attempt {} was sent", attempt.number)));
    let ended = details.history.iter().filter_map(|attempt| {
        Some((attempt.ended_at?, format!("attempt {} ended: {}", attempt.number, attempt.verdict)))
    });
    let mut events: Vec<_> = told.chain(sent).chain(ended).collect();
    events.sort_by_key(|(at, _)| *at);
    events.into_iter().map(|(at, what)| [at.to_string(), what]).collect()
}

fn approval(approval: &Approval) -> String {
    let answer = approval.approved.map_or("waiting", |approved| if approved { "approved" } else { "rejected" });
    let until = approval.expires_at.map(|instant| format!(" until {instant}")).unwrap_or_default();
    format!("{answer}{until}{}; asked for by {}", by_whom(approval.by.as_deref()), approval.rules.join(", "))
}

fn attempt_row(attempt: &Attempt) -> [String; 4] {
    let remarks = [
        attempt.keyed.then(|| "with the key".to_owned()),
        attempt.items.as_ref().map(|items| format!("items {items:?}")),
        attempt.answer.as_ref().map(|answer| format!("answer: {answer}")),
        attempt.cleared.as_ref().map(|evidence| format!("did not happen, on {}", in_words(evidence))),
    ];
    let remarks = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
    [attempt.number.to_string(), attempt.sent_at.to_string(), attempt.verdict.clone(), remarks]
}
