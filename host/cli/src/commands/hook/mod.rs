//! A host that cannot run tools: Claude Code starts it once for each event.

mod background;
mod event;
mod install;
mod respond;
mod settings;
mod transcript;

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, ensure};
use onceguard::Builder;

use self::event::Event;
use crate::commands::setup::file::split_mark;
use crate::exit::{self, Exit, Problem};
use crate::options::GuardArgs;
use crate::origin::RefreshArg;
use crate::repeat::RepeatArg;

/// The one exit code on which Claude Code blocks a call. On any other it runs the call unguarded.
const BLOCK: Exit = Exit::Usage;
/// Far above the limit on a message, since a post event holds a result of any size beside the arguments.
const MAX_EVENT_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Change nothing, and log what the guard would have done
    #[arg(long)]
    shadow: bool,
    /// Apply the `shell` pack, after any policies
    #[arg(long)]
    shell: bool,
    /// Leave alone the servers that Claude Code reaches through `onceguard proxy`
    #[arg(long)]
    skip_proxied: bool,
    #[command(flatten)]
    repeat: RepeatArg,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    refresh: RefreshArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add the hook to Claude Code's settings, or bring it up to date
    Install(install::Args),
}

pub fn run(mut args: Args, program: &OsStr) -> Result<Exit> {
    if let Some(Command::Install(args)) = args.command {
        return install::run(args, program);
    }
    args.guard.component.origin.max_age = args.refresh.period();
    // Until the event is known, it may be one that has to be blocked.
    let mut on_error = if args.shadow { Exit::Failed } else { BLOCK };
    let responded = catch_unwind(AssertUnwindSafe(|| {
        let input = read_input()?;
        // Cursor runs Claude Code's hooks too, and on Windows it begins with a byte order mark.
        let event: Event = serde_json::from_str(split_mark(&input).1).with_context(not_an_event)?;
        if event.is_from_copilot() || (args.skip_proxied && event.begins_a_proxied_call()) {
            return Ok(());
        }
        if event.name != event::PRE {
            on_error = Exit::Failed;
        }
        respond::to(&event, &args)
    }));
    Ok(match responded.unwrap_or_else(|_| Err(anyhow!("the hook crashed"))) {
        Ok(()) => Exit::Done,
        Err(error) => {
            exit::report(&error);
            on_error
        }
    })
}

/// Sets what every guard of a hook has in common. The pack is the last layer, so that it cannot loosen a policy.
pub(super) fn for_hook(builder: Builder, shadow: bool, shell: bool) -> Builder {
    let builder = builder.runs_tools(false).shadow(shadow);
    if shell { builder.policy("--shell", "version = 1\nuse = [\"shell\"]\n") } else { builder }
}

fn read_input() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), not_an_event());
    let mut input = Vec::new();
    io::stdin().lock().take(MAX_EVENT_BYTES + 1).read_to_end(&mut input).context("cannot read the hook's event")?;
    ensure!(input.len() as u64 <= MAX_EVENT_BYTES, "the hook's event is over {} MiB", MAX_EVENT_BYTES >> 20);
    String::from_utf8(input).with_context(not_an_event)
}

fn not_an_event() -> Problem {
    Problem::usage(
        "standard input holds no hook event",
        "Claude Code runs this command; set it up with `onceguard hook install`",
    )
}
