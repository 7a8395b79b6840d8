use anyhow::Result;
use onceguard::{Answer, Guard, Listing, Write};
use onceguard_mcp::Client;
use serde_json::{Map, Value, json};

use crate::exit::Exit;
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::server::{CallerArgs, ServerArgs};
use crate::terminal::{Out, count, note};

#[derive(clap::Args)]
pub struct Args {
    /// Only in this scope
    #[arg(long)]
    scope: Option<String>,
    /// Use the read-back that each write was sent under, even where `--policy` or `--guard` has another
    #[arg(long)]
    as_sent: bool,
    /// Print each write as a JSON object on a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    caller: CallerArgs,
    #[command(flatten)]
    guard: GuardArgs,
}

fn is_in_doubt(write: &Write) -> bool {
    matches!(write.state.as_str(), "in-flight" | "unknown" | "partial") || write.verify_at.is_some()
}

pub fn run(args: Args) -> Result<Exit> {
    let (guard, name) = (args.guard.reviewer()?, args.server.name());
    let has_policy = !args.guard.policies.is_empty() || args.guard.component.origin.guard.is_some();
    let uses_current = has_policy && !args.as_sent;
    // A write may be owed only because a wrong read-back missed it.
    let is_wanted = |write: &Write| is_in_doubt(write) || (uses_current && write.owed && write.server == name);
    let (mut writes, mut has_near_miss, mut has_other_callers) = (Vec::new(), false, false);
    let program = |name: &str| name.rsplit_once('-').map(|(program, _)| program.to_owned());
    let open = review::writes(&guard, Listing::default().only_open(true).scope(args.scope.as_deref()));
    for write in open.collect::<Result<Vec<Write>>>()?.into_iter().filter(is_wanted) {
        if let Some(flag) = args.server.flag_for_caller(&write.scope, &args.caller).filter(|_| write.server == name) {
            has_other_callers = true;
            note(format!("left {} alone: it is another caller's, and needs {flag}", write.id));
        } else if write.server == name && !args.server.is_from_another_folder(&write.scope)? {
            writes.push(write);
        } else {
            has_near_miss |= program(&name).is_some_and(|own| program(&write.server) == Some(own));
            let whose = if write.server == name { "from another folder through" } else { "to" };
            note(format!("left {} alone: it went {whose} server `{}`", write.id, write.server));
        }
    }
    if writes.is_empty() && has_other_callers {
        note("nothing was read; name a caller, and give headers that reach that caller's account");
        return Ok(Exit::Refused);
    }
    if writes.is_empty() && has_near_miss {
        note(
            "nothing was read; use the proxy's own URL, or its command and folder, or name its server with `--server NAME`",
        );
        return Ok(Exit::Refused);
    }
    if writes.is_empty() {
        note(format!("no write to server `{name}` is in doubt"));
        return Ok(Exit::Done);
    }
    args.server.with_client(async |client| {
        let (mut out, mut left, mut corrected) = (Out::default(), 0, 0);
        for write in &writes {
            let mut answer = read_back(&guard, client, write, &args.by, uses_current).await?;
            // A component that was sealed before there was `current` refuses it.
            if uses_current && answer.code == "invalid" {
                answer = read_back(&guard, client, write, &args.by, false).await?;
            }
            let mut details: Map<String, Value> = review::parse(&answer.details)?;
            let is_current = details.remove("current").is_some();
            if is_current || (uses_current && answer.code == "refused") {
                corrected += 1;
            } else if !is_in_doubt(write) {
                continue;
            }
            let after = review::parse::<Write>(&answer.details).ok().filter(|_| answer.code == "ok");
            let now = after.as_ref().unwrap_or(write);
            left += usize::from(is_in_doubt(now));
            if !args.json {
                let early = if now.verify_at.is_some() { ", not verified yet" } else { "" };
                out.line(format!("{}  {}  {}{early}", now.id, now.tool, now.state))?;
            } else if after.is_some() {
                out.json(&Value::Object(details).to_string())?;
            }
            answer.notice.iter().filter(|_| is_in_doubt(now) || after.is_none()).for_each(note);
        }
        if corrected > 0 {
            note(format!(
                "for {}, the policy's read-back took the place of the one at the time of the send; it cannot prove \
                 a write missing, and `--as-sent` uses the old one",
                count(corrected, "write")
            ));
        }
        if left == 0 {
            return Ok(Exit::Done);
        }
        note(format!(
            "{} still in doubt; `onceguard resolve ID applied|not-applied` settles one",
            count(left, "write")
        ));
        Ok(Exit::Refused)
    })
}

async fn read_back(guard: &Guard, client: &Client, write: &Write, by: &By, uses_current: bool) -> Result<Answer> {
    let command = match uses_current {
        true => json!({"command": "reconcile", "id": write.id, "by": by.name(), "current": true}),
        false => json!({"command": "reconcile", "id": write.id, "by": by.name()}),
    };
    review::delivered(guard.review(&command.to_string(), client).await).await
}
