//! Sends one call twice under one key, and says no more than the evidence shows.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use onceguard::{Answer, BoxFuture, Call, Dispatch, Guard, Outcome, OutcomeKind, Silence, Tools};
use onceguard_mcp::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::survey::{Catalog, TrialArgs};
use crate::exit::{Exit, Problem};
use crate::review;
use crate::server::ServerArgs;
use crate::terminal::{Out, agree, note};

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

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Honoured,
    NotHonoured,
    CannotTell,
}

#[derive(Serialize)]
struct Report {
    verdict: Verdict,
    reason: &'static str,
    /// One for each time that it was sent. Null is silence.
    answers: Vec<Value>,
}

pub fn run(args: Args) -> Result<Exit> {
    let (rehearsal, guard) = (args.trial.guard()?, args.trial.guard()?);
    let report = args.server.with_client(async |client| {
        let catalog = Catalog::of(client).await?;
        let help = "`onceguard policy explain` lists its tools";
        let missing = || Problem::refused(format!("the server has no tool `{}`", args.tool), help);
        let definition = catalog.get(&args.tool).with_context(missing)?;
        let context =
            json!({ "definition": definition, "drops": client.drops(), "pack": args.trial.pack(&guard, &catalog)? });
        // A scope of its own gives it a key that the service has never seen.
        let call = Call::new(guard.new_ticket(), &args.tool, &args.args);
        let call = Call { id: "probe".to_owned(), server: args.server.name(), context: context.to_string(), ..call };
        ask(&rehearse(&rehearsal, &call, client).await?, args.yes).await?;
        probe(&guard, call, client).await
    })?;
    let mut out = Out::default();
    if args.json {
        out.json(&serde_json::to_string(&report)?)?;
    } else {
        (1..).zip(&report.answers).try_for_each(|(number, answer)| out.line(format!("answer {number}: {answer}")))?;
        let verdict = match report.verdict {
            Verdict::Honoured => "honoured",
            Verdict::NotHonoured => "NOT honoured",
            Verdict::CannotTell => "cannot tell",
        };
        out.line(format!("{verdict}: {}", report.reason))?;
    }
    Ok(if report.verdict == Verdict::Honoured { Exit::Done } else { Exit::Refused })
}

/// Keeps the guard's first write for the probe to send, and lets no other through.
struct Gate<'a> {
    /// With none, nothing is sent at all.
    client: Option<&'a Client>,
    write: RefCell<Option<Dispatch>>,
}

impl Tools for Gate<'_> {
    fn run(&self, request: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        let is_first_write = request.for_agent && self.write.borrow().is_none();
        if is_first_write {
            self.write.replace(Some(request.clone()));
        }
        let answer: BoxFuture<_> = match self.client.filter(|_| is_first_write || !request.for_agent) {
            Some(client) => Box::pin(client.run(request)),
            None => Box::pin(async { Ok(Outcome::not_sent("the probe did not send it")) }),
        };
        answer
    }
}

/// The request that the guard would send for this call, if it carries a key.
async fn rehearse(guard: &Guard, call: &Call, client: &Client) -> Result<Dispatch> {
    let gate = Gate { client: None, write: RefCell::default() };
    let answer = guard.call(call.clone(), &gate).await;
    let Some(request) = gate.write.take() else {
        let why = answer.notice.as_deref().unwrap_or(&answer.code).trim_start_matches("onceguard: ");
        return Err(
            Problem::refused(format!("the guard would not send it: {why}"), "probe a call that it allows").into()
        );
    };
    let envelope: Value = serde_json::from_str(&request.envelope)?;
    let in_args = logged(guard)?.iter().any(|line| line.pointer("/call/key_arg").is_some());
    let in_headers = envelope.get("headers").is_some() && client.drops().is_empty();
    if in_args || in_headers || envelope.get("meta").is_some() {
        return Ok(request);
    }
    let help = "declare the tool a write in a `--policy`, with a `key` in `meta` or in an argument that its schema has, \
                or in a `header` for a server at a `--url`";
    Err(Problem::refused(format!("no key would reach `{}`", call.tool), help).into())
}

async fn ask(request: &Dispatch, yes: bool) -> Result<()> {
    note(format!(
        "This call will be sent twice. It is a real write, and may happen twice: {} {}",
        request.tool, request.args
    ));
    agree(yes).await
}

fn logged(guard: &Guard) -> Result<Vec<Value>> {
    guard.ledger().read_log(0, u32::MAX)?.iter().map(|entry| review::parse(&entry.event)).collect()
}

fn value_of(outcome: Option<&Outcome>) -> Value {
    outcome.and_then(|outcome| serde_json::from_str(&outcome.value).ok()).unwrap_or_default()
}

async fn delivered(answer: Answer) -> Result<Answer> {
    answer.failure.clone().map_or(Ok(()), Err)?;
    answer.deliver().await?;
    Ok(answer)
}

async fn probe(guard: &Guard, call: Call, client: &Client) -> Result<Report> {
    let gate = Gate { client: Some(client), write: RefCell::default() };
    let first = delivered(guard.call(call, &gate).await).await?;
    let mut answers =
        vec![value_of(first.outcome.as_ref().filter(|it| !first.recorded && it.kind != OutcomeKind::NotSent))];
    let Some(mut again) = gate.write.take().filter(|_| first.code == "ok") else {
        let reason =
            "the first send did not plainly succeed, so there was no second; look at the service for its effect";
        return Ok(Report { verdict: Verdict::CannotTell, reason, answers });
    };
    again.send_by = u64::MAX;
    let second = client.run(again).await.ok();
    let answered_at = Instant::now();
    answers.push(value_of(second.as_ref()));

    let write = review::parse::<Value>(&first.details)?.get("write").cloned();
    let mut count = Count::take(guard, write.as_ref(), client).await?;
    if let Some(lag_ms) =
        count.as_ref().filter(|it| !it.has_duplicate).and_then(|it| it.read.lag_ms).filter(|ms| *ms > 0)
    {
        note(format!("waiting for the read-back's lag of {} s", lag_ms.div_ceil(1000)));
        tokio::time::sleep(Duration::from_millis(lag_ms).saturating_sub(answered_at.elapsed())).await;
        count = Count::take(guard, write.as_ref(), client).await?;
    }
    let (verdict, reason) = judge(count, &answers, second.map(|second| second.kind));
    Ok(Report { verdict, reason, answers })
}

/// What the contract's read-back showed.
struct Count {
    read: Read,
    has_duplicate: bool,
    is_found: bool,
}

#[derive(Deserialize)]
struct Read {
    complete: bool,
    counts: bool,
    lag_ms: Option<u64>,
}

impl Count {
    async fn take(guard: &Guard, write: Option<&Value>, client: &Client) -> Result<Option<Self>> {
        let answer = guard.review(&json!({ "command": "reconcile", "id": write }).to_string(), client).await;
        let write: Value = review::parse(&delivered(answer).await?.details)?;
        let line = logged(guard)?.pop().unwrap_or_default();
        let Some(read) = line.get("read") else { return Ok(None) };
        let number = |within: &Value, path| within.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        let new_records = number(&line, "/after/matched").saturating_sub(number(&line, "/before/matched"));
        Ok(Some(Self {
            read: Read::deserialize(read)?,
            has_duplicate: number(&write, "/duplicates") > 0,
            is_found: new_records >= number(&write, "/items/count").max(1),
        }))
    }
}

fn judge(count: Option<Count>, answers: &[Value], second: Option<OutcomeKind>) -> (Verdict, &'static str) {
    let is_error = answers.last().and_then(|answer| answer.get("isError")) == Some(&Value::Bool(true));
    let doubt = match count {
        Some(Count { has_duplicate: true, .. }) => {
            return (Verdict::NotHonoured, "the read-back found the write twice");
        }
        _ if second.is_none() => "the second send got no answer, and may yet land",
        _ if is_error || second != Some(OutcomeKind::Returned) => {
            "the second send got an error, which may or may not be about the key"
        }
        None if answers.first() == answers.last() => {
            "the answers are equal, but two writes can get equal answers; add a read-back to count them"
        }
        None => {
            "the answers differ, which suggests two writes but may be a mere timestamp; add a read-back to count them"
        }
        Some(Count { is_found: false, .. }) => "the read-back did not find the write at all; check its `matches`",
        Some(Count { read: Read { counts: false, .. }, .. }) => "the read-back checks a state, and cannot count writes",
        Some(Count { read: Read { complete: false, .. }, .. }) => {
            "the read-back found the write once, but did not read to the end of the list"
        }
        Some(Count { read: Read { lag_ms: None, .. }, .. }) => {
            "the read-back found the write once, but with no `lag` a second copy may not show yet"
        }
        Some(_) => {
            return (
                Verdict::Honoured,
                "a complete read-back found the write once; this does not show how long a key lasts",
            );
        }
    };
    (Verdict::CannotTell, doubt)
}
