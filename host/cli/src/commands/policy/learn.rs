//! Makes the writes that a person supplies, so that the guard learns to find each tool's before an agent needs that.

use anyhow::{Context, Result};
use onceguard::{Answer, Call, Guard, Offers, Survey};
use onceguard_mcp::Client;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::learned;
use super::survey::{Catalog, Explained};
use crate::exit::{Exit, Problem};
use crate::options::GuardArgs;
use crate::review;
use crate::server::ServerArgs;
use crate::terminal::{agree, count, note};

#[derive(clap::Args)]
pub struct Args {
    /// A tool to call. Repeat it, with --args, for several calls, which are made in their order
    #[arg(long = "tool", value_name = "NAME", required = true)]
    tools: Vec<String>,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = super::probe::object_text, required = true)]
    args: Vec<String>,
    /// Send without asking. The writes are real
    #[arg(long)]
    yes: bool,
    /// Print each lesson as a JSON object on a line
    #[arg(long)]
    json: bool,
    /// Do not apply a pack to a server that is known by its tools
    #[arg(long)]
    no_auto_pack: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    if args.tools.len() != args.args.len() {
        return Err(
            Problem::usage("each `--tool` needs one `--args`", "give `--args '{}'` for a tool with none").into()
        );
    }
    let (guard, server) = (args.guard.builder()?.build()?, args.server.name());
    // A component that cannot learn says so here, before anything is sent.
    learned::lessons(&guard, Some(&server))?;
    let taught = args.server.with_client(async |client| {
        let (calls, offers) = plan(&args, &guard, client).await?;
        note(format!(
            "This will send {}, as real writes that are not undone, and a few reads:",
            count(calls.len(), "call")
        ));
        calls.iter().for_each(|call| note(format!("  {} {}", call.tool, call.args)));
        agree(args.yes).await?;
        let mut taught = Vec::new();
        for call in calls {
            let tool = call.tool.clone();
            let answer = guard.call(offers.attach(call), client).await;
            let write = succeeded(&answer).await.with_context(|| {
                let help = "no later call was sent; look at the service for this one's effect";
                Problem::refused(format!("`{tool}` did not plainly succeed"), help)
            })?;
            match learn(&guard, &write, offers.of(&tool), client).await? {
                Ok(read) => {
                    note(format!("`{read}` shows the writes of `{tool}`"));
                    taught.push(tool);
                }
                Err(reason) => note(format!("nothing was learned of `{tool}`: {reason}")),
            }
        }
        Ok(taught)
    })?;
    let mut lessons = learned::lessons(&guard, Some(&server))?;
    lessons.retain(|lesson| taught.contains(&lesson.tool));
    learned::print(&lessons, args.json)?;
    Ok(if args.tools.iter().all(|tool| taught.contains(tool)) { Exit::Done } else { Exit::Refused })
}

/// Fails if any call is to a tool that the server lacks or that is no write, or if all would be in vain.
async fn plan(args: &Args, guard: &Guard, client: &Client) -> Result<(Vec<Call>, Offers)> {
    let (catalog, server) = (Catalog::of(client).await?, args.server.name());
    let pack = if args.no_auto_pack { None } else { catalog.recognised_by(guard)? };
    let offers = guard.survey(&Survey::new(&server, &catalog.definitions())?.pack(pack.as_deref()).learn(true))?;
    offers.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    let explained: Vec<Explained> = catalog.explain(guard, &server, pack.as_deref())?;
    let context = json!({"drops": client.drops(), "mcp": true, "pack": pack}).to_string();
    // A scope of its own keeps these writes from meeting an agent's, or those of an earlier run.
    let scope = format!("learn-{}", guard.new_ticket());
    let call = |(tool, call_args): (&String, &String)| {
        let problem = match explained.iter().find(|it| it.name == *tool) {
            None => format!("the server has no tool `{tool}`"),
            Some(it) if it.class == "read" => format!("`{tool}` is a read, so there is nothing to learn of it"),
            Some(_) => {
                return Ok(Call {
                    server: server.clone(),
                    context: context.clone(),
                    ..Call::new(&scope, tool, call_args)
                });
            }
        };
        Err(Problem::refused(problem, "`onceguard policy explain` lists the server's writes"))
    };
    let calls = args.tools.iter().zip(&args.args).map(call).collect::<Result<_, _>>()?;
    // A call that can teach nothing may still prepare for a later one.
    let can_teach = |it: &Explained| !it.read_back_candidates.is_empty() && offers.of(&it.name).is_some();
    if !explained.iter().any(|it| args.tools.contains(&it.name) && can_teach(it)) {
        let help = "a write that has no contract needs a candidate read; `onceguard policy explain` shows both";
        return Err(Problem::refused("nothing can be learned from these calls, so none was sent", help).into());
    }
    Ok((calls, offers))
}

/// Gives the write's id.
async fn succeeded(answer: &Answer) -> Result<String> {
    #[derive(Deserialize)]
    struct Met {
        write: Option<String>,
    }
    answer.failure.clone().map_or(Ok(()), Err)?;
    answer.deliver().await?;
    let write = review::parse::<Met>(&answer.details)?.write.filter(|_| answer.code == "ok");
    let said = answer.outcome.as_ref().map(|outcome| &outcome.value).or(answer.notice.as_ref());
    write.with_context(|| said.unwrap_or(&answer.code).clone())
}

/// Gives the read that showed the write, or why there is none.
async fn learn(
    guard: &Guard,
    write: &str,
    offer: Option<&str>,
    client: &Client,
) -> Result<Result<String, &'static str>> {
    let nothing_to_try = "it has a contract already, is idempotent, or has no candidate read";
    let Some(offer) = offer else { return Ok(Err(nothing_to_try)) };
    let command = format!(r#"{{"command":"learn","id":{},"offer":{offer},"force":true}}"#, json!(write));
    let answer = guard.review(&command, client).await;
    answer.failure.clone().map_or(Ok(()), Err)?;
    answer.deliver().await?;
    if answer.code != "ok" {
        return Ok(Err(nothing_to_try));
    }
    let details: Map<String, Value> = review::parse(&answer.details)?;
    Ok(details.get("read").and_then(Value::as_str).map(str::to_owned).ok_or("no read showed the write"))
}
