//! The faults that the settings show by themselves, with nothing started: a missing program, and double guarding.

use std::path::Path;

use super::report::Finding;
use crate::commands::setup::entry::{self, Fields, Wrapper};
use crate::commands::setup::hooks::{Hook, SKIP_PROXIED};
use crate::commands::setup::program;

/// Of two hooks that get in each other's way, the later one has the fault.
pub fn of_hook(hook: &Hook, all: &[Hook]) -> impl Iterator<Item = Finding> {
    // Claude Code runs equal commands once.
    let is_rival = |other: &&Hook| {
        let is_near = other.project.is_none() || other.project == hook.project;
        is_near && other.settings != hook.settings && (&other.program, &other.flags) != (&hook.program, &hook.flags)
    };
    let twice = all.iter().take_while(|other| !std::ptr::eq(*other, hook)).find(is_rival).map(|other| {
        let message = format!("calls are guarded twice, since `{}` has one too", other.settings.display());
        Finding::new(message, "delete the four entries from one of them")
    });
    missing(&hook.program, "run `onceguard hook install` again, with the same flags").into_iter().chain(twice)
}

/// `hooks` are those that meet the entry's calls.
pub fn of_entry(fields: &Fields, hooks: &[&Hook]) -> Vec<Finding> {
    let mut faults = Vec::new();
    if entry::proxies(fields) > 1 {
        faults.push(Finding::new("it is guarded twice, by two proxies", "remove one of them"));
    }
    if let Some(hook) = hooks.iter().find(|hook| entry::is_guarded(fields) && !hook.has(SKIP_PROXIED)) {
        let message = format!("it is guarded twice, by the proxy and the hook in `{}`", hook.settings.display());
        let help = match hook.has_policy() {
            true => "take the proxy out, or give it the hook's policy and add `--skip-proxied` to the hook's command",
            false => "run `onceguard hook install` again, and the hook will leave it to the proxy",
        };
        faults.push(Finding::new(message, help));
    }
    if let Some(proxy) = Wrapper::of(fields) {
        let help = match (proxy.is_installed(), Path::new(&proxy.program).is_absolute()) {
            (true, true) => "run `onceguard install` again",
            (_, true) => "put the path of `onceguard` in its `command`",
            (_, false) => "put `onceguard` on PATH",
        };
        faults.extend(missing(&proxy.program, help));
    }
    faults
}

/// Only the client knows where a relative path or a variable leads.
fn missing(program: &str, help: &str) -> Option<Finding> {
    let is_findable = Path::new(program).is_absolute() || !program.contains(['/', '\\', '$']);
    let is_missing = is_findable && program::find(Path::new(program)).is_none();
    is_missing.then(|| Finding::new(format!("the program `{program}` is missing"), help))
}
