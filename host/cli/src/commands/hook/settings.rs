//! Puts the hook into the text of Claude Code's settings.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::event;
use super::json_text::{JsonText, Span};

#[derive(Serialize)]
struct Group<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    matcher: Option<&'a str>,
    hooks: [Hook<'a>; 1],
}

#[derive(Serialize)]
struct Hook<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    command: &'a str,
    /// Makes Claude Code block the call when the hook cannot even start, or is killed.
    #[serde(rename = "onFailure", skip_serializing_if = "Option::is_none")]
    on_failure: Option<&'a str>,
}

/// Where an earlier install left the hook.
struct Installed {
    group: Span,
    hooks: Span,
    hook: Span,
}

pub fn with_hook(text: &str, command: &str, matcher: &str, fails_closed: bool) -> Result<String> {
    let (mark, text) = text.strip_prefix('\u{feff}').map_or(("", text), |rest| ("\u{feff}", rest));
    let mut settings = JsonText::parse(if text.trim().is_empty() { "{}\n" } else { text }).context("it is not JSON")?;
    ensure!(settings.at(&settings.root()).starts_with('{'), "it is not a JSON object");
    for event in [event::PRE, event::POST, event::FAILURE, event::STOP] {
        let hook =
            Hook { kind: "command", command, on_failure: (event == event::PRE && fails_closed).then_some("block") };
        let group = Group { matcher: (event != event::STOP).then_some(matcher), hooks: [hook] };
        while edit_once(&mut settings, event, &group)? {}
    }
    Ok([mark, settings.text()].concat())
}

/// Takes one step towards what is wanted, if there is one to take. Each step moves the text after it.
fn edit_once(settings: &mut JsonText, event: &str, wanted: &Group) -> Result<bool> {
    let [wanted_hook] = &wanted.hooks;
    let root = settings.root();
    let Some(events) = present(settings, &root, "hooks") else {
        return settings.set(&root, "hooks", &json!({})).map(|()| true);
    };
    ensure!(settings.at(&events).starts_with('{'), "its `hooks` is not an object");
    let Some(groups) = present(settings, &events, event) else {
        return settings.set(&events, event, &[wanted]).map(|()| true);
    };
    ensure!(settings.at(&groups).starts_with('['), "its `hooks.{event}` is not a list");
    let Some(Installed { group, hooks, hook }) = installed(settings, &groups, wanted) else {
        return settings.push(&groups, wanted).map(|()| true);
    };
    if !has_matcher(settings, &group, wanted) {
        // Another hook in the group must go on seeing the tools that it saw.
        match settings.elements(&hooks).len() {
            1 => settings.set(&group, "matcher", &wanted.matcher)?,
            _ => settings.remove(&hooks, &hook)?,
        }
    } else if settings.string(&hook, "command").as_deref() != Some(wanted_hook.command) {
        settings.set(&hook, "command", &wanted_hook.command)?;
    } else if wanted_hook.on_failure.is_some() && settings.member(&hook, "onFailure").is_none() {
        settings.set(&hook, "onFailure", &wanted_hook.on_failure)?;
    } else if event == event::PRE && wanted_hook.on_failure.is_none() && settings.member(&hook, "onFailure").is_some() {
        settings.unset(&hook, "onFailure")?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn present(settings: &JsonText, object: &Span, name: &str) -> Option<Span> {
    settings.member(object, name).filter(|value| settings.at(value) != "null")
}

fn has_matcher(settings: &JsonText, group: &Span, wanted: &Group) -> bool {
    wanted.matcher.is_none() || settings.string(group, "matcher").as_deref() == wanted.matcher
}

/// Of several, the one that already has the wanted matcher: the others are then the user's own work.
fn installed(settings: &JsonText, groups: &Span, wanted: &Group) -> Option<Installed> {
    let [wanted_hook] = &wanted.hooks;
    let is_ours = |hook: &Span| {
        settings.string(hook, "command").is_some_and(|command| command == wanted_hook.command || runs_hook(&command))
    };
    let found = settings.elements(groups).into_iter().filter_map(|group| {
        let hooks = settings.member(&group, "hooks")?;
        let hook = settings.elements(&hooks).into_iter().find(is_ours)?;
        Some(Installed { group, hooks, hook })
    });
    found.min_by_key(|found| !has_matcher(settings, &found.group, wanted))
}

/// Whether a shell command is `onceguard hook`, from whatever folder.
fn runs_hook(command: &str) -> bool {
    command.match_indices(" hook").any(|(at, word)| {
        let (program, rest) = command.split_at(at);
        let is_one_word = program.starts_with(['\'', '"']) || !program.contains(' ');
        let name = program.trim_matches(['\'', '"']).rsplit(['/', '\\']).next();
        is_one_word
            && matches!(name, Some("onceguard" | "onceguard.exe"))
            && rest.split(' ').nth(1) == Some(word.trim())
    })
}

#[cfg(test)]
mod tests {
    use super::runs_hook;

    #[test]
    fn only_our_own_command_is_taken_for_ours() {
        for ours in ["onceguard hook", "/opt/bin/onceguard hook --ledger x", r"'/my hooks/it'\''s/onceguard' hook"] {
            assert!(runs_hook(ours), "{ours}");
        }
        for other in ["echo onceguard hook", "my-onceguard hook", "onceguard hooks", "log && /bin/onceguard hook"] {
            assert!(!runs_hook(other), "{other}");
        }
    }
}
