use anyhow::Result;
use onceguard::{Effect, Write};
use serde_json::json;
use serde_json::value::RawValue;

use crate::exit::{Exit, Problem};
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::server::{CallerArgs, ServerArgs};
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// The write, as `onceguard list` shows it
    id: String,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    caller: CallerArgs,
    #[command(flatten)]
    guard: GuardArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let guard = args.guard.reviewer()?;
    let write: Write = review::run(&guard, json!({"command": "show", "id": args.id}))?;
    let Write { id, tool, server, scope, .. } = &write;
    let help = format!(
        "use the proxy's own URL, or its command and folder, or `--server {server}` if this is the same server"
    );
    if *server != args.server.name() {
        let message = format!("write {id} went to server `{server}`, and this is `{}`", args.server.name());
        return Err(Problem::refused(message, help).into());
    }
    if args.server.is_from_another_folder(scope)? {
        return Err(Problem::refused(format!("write {id} was made in another folder"), help).into());
    }
    if let Some(flag) = args.server.flag_for_caller(scope, &args.caller) {
        let help = format!("give {flag}, and headers that reach that caller's account");
        return Err(Problem::refused(format!("write {id} is another caller's"), help).into());
    }
    args.server.with_client(async |client| {
        let definitions: Result<Vec<_>, _> = client.tools().await?.into_iter().map(RawValue::from_string).collect();
        let mut command = json!({"command": "undo", "id": id, "definitions": definitions?, "drops": client.drops()});
        command.as_object_mut().zip(args.by.name()).map(|(members, by)| members.insert("by".to_owned(), by.into()));
        let answer = guard.review(&command.to_string(), client).await;
        answer.failure.clone().map_or(Ok(()), Err)?;
        let undone =
            answer.effect == Effect::Applied && matches!(&*answer.code, "ok" | "recovered" | "joined" | "replayed");
        answer.deliver().await?;
        if !undone {
            return Err(review::refusal(&answer.code, answer.notice.as_deref(), Some(id)).into());
        }
        Out::default().line(format!("{id}  {tool}  undone"))?;
        Ok(Exit::Done)
    })
}
