use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use onceguard::MemoryLedger;

use super::{for_hook, settings};
use crate::commands::setup::file::SettingsFile;
use crate::commands::setup::{clients, hooks, program};
use crate::exit::{Exit, Problem};
use crate::options::{GuardArgs, Place};
use crate::origin::RefreshArg;
use crate::repeat::RepeatArg;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// The settings to change [default: settings.json in $CLAUDE_CONFIG_DIR, or else in ~/.claude]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The tools to guard, as Claude Code matches them
    #[arg(long, value_name = "REGEX", default_value = "mcp__.*")]
    matcher: String,
    /// Install a hook that changes nothing, and logs what the guard would have done
    #[arg(long)]
    shadow: bool,
    /// Guard shell commands too, with the `shell` pack
    #[arg(long)]
    shell: bool,
    #[command(flatten)]
    repeat: RepeatArg,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    refresh: RefreshArg,
}

pub fn run(mut args: Args, program: &OsStr) -> Result<Exit> {
    // A program may rely on its repeats being sent, but this hook's caller is always a model.
    args.repeat = args.repeat.or_auto();
    // The hook fails closed, so a policy that does not load would block every call. This also fills the compile cache.
    args.repeat.build(&for_hook(args.guard.builder_on(MemoryLedger::default()), args.shadow, args.shell))?;
    // Claude Code takes an empty matcher, or `*`, for every tool.
    if args.shell && !args.matcher.split('|').any(|tool| ["", "*", ".*", "Bash"].contains(&tool)) {
        args.matcher.push_str("|Bash");
    }
    let command = hook_command(program, &args)?;
    let path = args.settings.map_or_else(user_settings, Ok)?;
    let update = |file: SettingsFile| {
        let text = settings::with_hook(&file.text, &command, &args.matcher, !args.shadow)?;
        if text == file.text { Ok(false) } else { file.replace(&text).map(|()| true) }
    };
    let changed = SettingsFile::read(&path).and_then(update).with_context(|| {
        let help = "the file was left as it was; mend it, or name another with `--settings`";
        Problem::failed(format!("cannot add the hook to `{}`", path.display()), help)
    })?;
    let done = if changed { "installed the hook in" } else { "the hook is already in" };
    let mut out = Out::default();
    out.line(format!("{done} `{}`", path.display()))?;
    out.line(format!("  tools:    {}", args.matcher))?;
    out.line(format!("  command:  {command}"))?;
    let proxied = hooks::proxied_in(&std::env::current_dir().unwrap_or_default());
    if !proxied.is_empty() && command.ends_with(hooks::SKIP_PROXIED) {
        out.line(format!("  skips:    {}, where `onceguard proxy` and its policy apply instead", proxied.join(", ")))?;
    } else if !proxied.is_empty() {
        out.line(format!("  twice:    {}, which `onceguard proxy` guards too; see `doctor`", proxied.join(", ")))?;
    }
    if let Some(Place::Url(_)) = args.guard.ledger.given() {
        out.line("  password: never stored here; put it in ~/.pgpass, or in PGPASSWORD where Claude Code starts")?;
    }
    Ok(Exit::Done)
}

fn user_settings() -> Result<PathBuf> {
    let homeless = || Problem::failed("this user has no home folder", "name the settings with `--settings`");
    Ok(clients::claude_code().ok_or_else(homeless)?.0)
}

fn hook_command(program: &OsStr, Args { shadow, shell, repeat, guard, refresh, .. }: &Args) -> Result<String> {
    let mut words = vec![program::locate(program)?, "hook".to_owned()];
    words.extend(shadow.then(|| "--shadow".to_owned()));
    words.extend(shell.then(|| "--shell".to_owned()));
    words.extend(["--repeat", "auto"].into_iter().filter(|_| repeat.is_auto()).map(str::to_owned));
    words.extend(program::flag_words(&program::guard_flags(guard, refresh)?));
    // A policy must hold for every server, whatever a project's files put in front of one.
    if !words.iter().any(|word| hooks::POLICY_FLAGS.contains(&word.as_str())) {
        words.push(hooks::SKIP_PROXIED.to_owned());
    }
    Ok(program::shell_line(words))
}
