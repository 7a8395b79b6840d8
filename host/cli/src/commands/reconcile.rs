use anyhow::Result;
use onceguard::{Listing, Write};
use serde_json::json;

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
    let (mut writes, mut has_near_miss, mut has_other_callers) = (Vec::new(), false, false);
    let program = |name: &str| name.rsplit_once('-').map(|(program, _)| program.to_owned());
    let open = review::writes(&guard, Listing::default().only_open(true).scope(args.scope.as_deref()));
    for write in open.collect::<Result<Vec<Write>>>()?.into_iter().filter(is_in_doubt) {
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
        let (mut out, mut left) = (Out::default(), 0);
        for write in &writes {
            let command = json!({"command": "reconcile", "id": write.id, "by": args.by.name()});
            let answer = guard.review(&command.to_string(), client).await;
            answer.failure.clone().map_or(Ok(()), Err)?;
            answer.deliver().await?;
            let after = review::parse::<Write>(&answer.details).ok().filter(|_| answer.code == "ok");
            let now = after.as_ref().unwrap_or(write);
            left += usize::from(is_in_doubt(now));
            if !args.json {
                let early = if now.verify_at.is_some() { ", not verified yet" } else { "" };
                out.line(format!("{}  {}  {}{early}", now.id, now.tool, now.state))?;
            } else if after.is_some() {
                out.json(&answer.details)?;
            }
            answer.notice.iter().filter(|_| is_in_doubt(now)).for_each(note);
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
