use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onceguard::{MemoryLedger, PostgresLedger};

use super::{for_hook, settings};
use crate::exit::{Exit, Problem};
use crate::options::{GuardArgs, Place};
use crate::origin::RefreshArg;
use crate::repeat::RepeatArg;
use crate::terminal::Out;

const MAX_SETTINGS_BYTES: u64 = 16 << 20;
const MAX_LINKS: usize = 40;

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
    let edit = |text: &str| settings::with_hook(text, &command, &args.matcher, !args.shadow);
    let changed = update(&path, edit).with_context(|| {
        let help = "the file was left as it was; mend it, or name another with `--settings`";
        Problem::failed(format!("cannot add the hook to `{}`", path.display()), help)
    })?;
    let done = if changed { "installed the hook in" } else { "the hook is already in" };
    let mut out = Out::default();
    out.line(format!("{done} `{}`", path.display()))?;
    out.line(format!("  tools:    {}", args.matcher))?;
    out.line(format!("  command:  {command}"))?;
    if let Some(Place::Url(_)) = args.guard.ledger.given() {
        out.line("  password: never stored here; put it in ~/.pgpass, or in PGPASSWORD where Claude Code starts")?;
    }
    Ok(Exit::Done)
}

fn user_settings() -> Result<PathBuf> {
    let configured = std::env::var_os("CLAUDE_CONFIG_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = configured.or_else(|| Some(std::env::home_dir()?.join(".claude")));
    let homeless = || Problem::failed("this user has no home folder", "name the settings with `--settings`");
    Ok(folder.ok_or_else(homeless)?.join("settings.json"))
}

/// Every path in it is absolute, since Claude Code runs it from any folder and with its own PATH.
fn hook_command(program: &OsStr, Args { shadow, shell, repeat, guard, refresh, .. }: &Args) -> Result<String> {
    let mut words = vec![shell_path(&locate(Path::new(program))?)?, "hook".to_owned()];
    words.extend(shadow.then(|| "--shadow".to_owned()));
    words.extend(shell.then(|| "--shell".to_owned()));
    words.extend(repeat.is_auto().then(|| "--repeat auto".to_owned()));
    for policy in &guard.policies {
        words.push(format!("--policy {}", shell_path(policy)?));
    }
    match guard.ledger.given() {
        Some(Place::File(path)) => words.push(format!("--ledger {}", shell_path(&path)?)),
        Some(Place::Url(url)) => words.push(format!("--ledger {}", shell_word(&PostgresLedger::location_of(&url)?))),
        None => {}
    }
    let origin = &guard.component.origin;
    for (flag, path) in origin.files() {
        words.push(format!("--{flag} {}", shell_path(path)?));
    }
    words.extend(origin.address().map(|address| format!("--guard {}", shell_word(address))));
    words.extend(refresh.refresh.map(|period| format!("--refresh {}s", period.as_secs())));
    words.extend(origin.registry.plain_http.then(|| "--plain-http".to_owned()));
    words.extend(guard.component.limits().map(|(flag, limit)| format!("--{flag} {limit}")));
    Ok(words.join(" "))
}

/// The program as it was started. `current_exe` would give Python for the wheel's command, and would resolve the link
/// that a package manager keeps across upgrades.
fn locate(program: &Path) -> Result<PathBuf> {
    let candidates: Vec<PathBuf> = if program.components().count() > 1 {
        vec![program.to_owned()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(program))
            .collect()
    };
    let own = std::env::current_exe().ok().filter(|own| own.file_stem().is_some_and(|name| name == "onceguard"));
    let lost = || Problem::failed("cannot tell where the `onceguard` program is", "run it by its full path");
    Ok(candidates.into_iter().find(|path| path.is_file()).or(own).ok_or_else(lost)?)
}

fn shell_path(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?;
    Ok(shell_word(path.to_str().with_context(|| format!("the path `{}` is not Unicode", path.display()))?))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|character| character.is_ascii_alphanumeric() || "/._-:@".contains(character));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Replaces the file in one step, if `edit` changes its text. Links, its mode and its owner are kept.
fn update(path: &Path, edit: impl FnOnce(&str) -> Result<String>) -> Result<bool> {
    let path = follow_links(path)?;
    let metadata = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        metadata => Some(metadata?),
    };
    let mut bytes = Vec::new();
    if let Some(metadata) = &metadata {
        ensure!(metadata.is_file(), "it is not a file");
        ensure!(metadata.len() <= MAX_SETTINGS_BYTES, "it is over {} MiB", MAX_SETTINGS_BYTES >> 20);
        File::open(&path)?.read_to_end(&mut bytes)?;
    }
    let old = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")?;
    let new = edit(&old)?;
    if new == old {
        return Ok(false);
    }
    let folder = path.parent().context("it is not a file")?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().prefix(".onceguard-").tempfile_in(folder)?;
    if let Some(metadata) = metadata {
        ensure!(!metadata.permissions().readonly(), "it is read-only");
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid())).context("its owner cannot be kept")?;
        }
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.write_all(new.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(true)
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    Ok(path)
}
