//! Tries a contract's key and read-back against the live service, with one real write.

mod gate;
mod reading;
mod verdict;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use onceguard::{Call, Dispatch, Guard, Outcome, Survey, Tools};
use onceguard_mcp::Client;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::survey::{Catalog, TrialArgs};
use crate::exit::{Exit, Problem};
use crate::review::{self, delivered};
use crate::server::ServerArgs;
use crate::terminal::{Out, agree, note};
use gate::{Gate, is_success};
use reading::{Count, Examined, Miss, logged};
use verdict::Verdict;

/// How long a read-back that states no `lag` is given to show the write.
const UNSTATED_LAG: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The tool to call
    #[arg(long, value_name = "NAME")]
    tool: String,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object_text)]
    args: String,
    /// Send without asking. The write is real, and may happen twice
    #[arg(long)]
    yes: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    trial: TrialArgs,
}

pub fn object_text(text: &str) -> Result<String, String> {
    serde_json::from_str::<Map<String, Value>>(text).map_err(|error| format!("it is not a JSON object: {error}"))?;
    Ok(text.to_owned())
}

#[derive(Serialize)]
struct Report {
    verdict: Verdict,
    reason: &'static str,
    /// One for each request that was sent at the start. Null is silence.
    answers: Vec<Value>,
    /// The answer to the request that was sent once those had been answered.
    later_answer: Option<Value>,
    missed: Option<Miss>,
}

impl Report {
    fn new((verdict, reason): (Verdict, &'static str), answers: &[Option<Outcome>], missed: Option<Miss>) -> Self {
        Self { verdict, reason, answers: answers.iter().map(value_of).collect(), later_answer: None, missed }
    }
}

fn value_of(outcome: &Option<Outcome>) -> Value {
    outcome.as_ref().and_then(|outcome| serde_json::from_str(&outcome.value).ok()).unwrap_or_default()
}

pub fn run(args: Args) -> Result<Exit> {
    let (rehearsal, guard, server) = (args.trial.guard()?, args.trial.guard()?, args.server.name());
    let report = args.server.with_client(async |client| {
        let catalog = Catalog::of(client).await?;
        let help = "`onceguard policy explain` lists its tools";
        catalog
            .get(&args.tool)
            .with_context(|| Problem::refused(format!("the server has no tool `{}`", args.tool), help))?;
        catalog.warn_of_unmatched(&guard, &server)?;
        let pack = args.trial.pack(&guard, &catalog)?;
        let offers = guard.survey(&Survey::new(&server, &catalog.definitions())?.pack(pack.as_deref()))?;
        let context = json!({ "drops": client.drops(), "pack": pack }).to_string();
        // A scope of its own gives it a key that the service has never seen.
        let call = Call::new(guard.new_ticket(), &args.tool, &args.args);
        let call = offers.attach(Call { id: "probe".to_owned(), server: server.clone(), context, ..call });

        let plan = rehearse(&rehearsal, &call, client).await?;
        let what = match plan.has_key {
            true => "up to three times under one key. It is a real write, and may happen twice",
            false => "once, and read back. It is a real write",
        };
        note(format!("This call will be sent {what}: {} {}", plan.request.tool, plan.request.args));
        agree(args.yes).await?;
        match plan.examined.miss_before_the_send(&rehearsal, &plan.request, client).await {
            Some(miss) => Ok(Report::new(verdict::unsent(plan.has_key), &[], Some(miss))),
            None => probe(&guard, call, client, plan.has_key).await,
        }
    })?;
    print(&report, args.json)?;
    let has_passed = matches!(report.verdict, Verdict::Honoured | Verdict::Found) && report.missed.is_none();
    Ok(if has_passed { Exit::Done } else { Exit::Refused })
}

fn print(report: &Report, as_json: bool) -> Result<()> {
    let mut out = Out::default();
    if as_json {
        return out.json(&serde_json::to_string(report)?);
    }
    let answers = report.answers.iter().chain(&report.later_answer);
    (1..).zip(answers).try_for_each(|(number, answer)| out.line(format!("answer {number}: {answer}")))?;
    report.missed.iter().try_for_each(|it| out.line(format!("read_back.{}: {}", it.part, it.reason)))?;
    out.line(format!("{}: {}", report.verdict.for_people(), report.reason))
}

/// What the guard would do with the call.
struct Plan {
    request: Dispatch,
    has_key: bool,
    examined: Examined,
}

async fn rehearse(guard: &Guard, call: &Call, client: &Client) -> Result<Plan> {
    let gate = Gate::shut();
    let answer = guard.call(call.clone(), &gate).await;
    let Some(request) = gate.write() else {
        let why = answer.notice.as_deref().unwrap_or(&answer.code).trim_start_matches("onceguard: ");
        return Err(
            Problem::refused(format!("the guard would not send it: {why}"), "probe a call that it allows").into()
        );
    };
    let envelope: Value = serde_json::from_str(&request.envelope)?;
    let in_args = logged(guard)?.iter().any(|line| line.pointer("/call/key_arg").is_some());
    let in_headers = envelope.get("headers").is_some() && client.drops().is_empty();
    let has_key = in_args || in_headers || envelope.get("meta").is_some();
    let examined = Examined::of(guard, &write_of(&answer.details), &[]);
    if has_key || (examined.read.is_some() && !examined.has_key) {
        return Ok(Plan { request, has_key, examined });
    }
    let help = "declare the tool a write in a `--policy`, with a `read_back` alone, or with a `key` in `meta`, in an \
                argument that its schema has, or in a `header` for a server at a `--url`";
    Err(Problem::refused(format!("no key would reach `{}`", call.tool), help).into())
}

fn write_of(details: &str) -> Value {
    review::parse::<Value>(details).ok().and_then(|details| details.get("write").cloned()).unwrap_or_default()
}

async fn probe(guard: &Guard, call: Call, client: &Client, has_key: bool) -> Result<Report> {
    let gate = Gate::open(client, has_key);
    let first = delivered(guard.call(call, &gate).await).await?;
    let (answers, write) = (gate.answers(), write_of(&first.details));
    let Some(mut again) = gate.write().filter(|_| first.code == "ok" && answers.iter().any(is_success)) else {
        return Ok(Report::new(verdict::NO_SUCCESS, &answers, None));
    };
    let (mut count, mut missed) = count_after_lag(guard, &write, client).await?;
    if !has_key {
        missed = missed.or_else(|| count.as_ref().and_then(Count::surplus));
        return Ok(Report::new(verdict::of_read_back(count.as_ref(), missed.as_ref()), &answers, missed));
    }
    // One more request could only make a second write where nothing would show it, or a third.
    let is_once = count.as_ref().is_some_and(Count::is_once) && answers.iter().all(Option::is_some);
    let mut later = None;
    if is_once {
        again.send_by = u64::MAX;
        later = Some(client.run(again).await.ok());
        (count, missed) = count_after_lag(guard, &write, client).await?;
    }
    let report = Report::new(verdict::of_key(count.as_ref(), &answers, later.as_ref()), &answers, missed);
    Ok(Report { later_answer: later.as_ref().map(value_of), ..report })
}

/// Reads at once, and again after the read's lag unless the first read has settled it.
async fn count_after_lag(guard: &Guard, write: &Value, client: &Client) -> Result<(Option<Count>, Option<Miss>)> {
    let answered_at = Instant::now();
    let (count, missed) = Count::take(guard, write, client).await?;
    let lag = count.as_ref().filter(|it| !it.has_duplicate).and_then(|count| match count.read.lag_ms {
        Some(lag_ms) => Some(Duration::from_millis(lag_ms)),
        None => (!count.is_found).then_some(UNSTATED_LAG),
    });
    let Some(lag) = lag.filter(|lag| !lag.is_zero()) else { return Ok((count, missed)) };
    note(format!("waiting {} s, since the read may lag", lag.as_millis().div_ceil(1000)));
    tokio::time::sleep(lag.saturating_sub(answered_at.elapsed())).await;
    Count::take(guard, write, client).await
}
