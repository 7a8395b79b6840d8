//! Puts the hook into the text of Claude Code's settings, and leaves the rest of that text as its author wrote it.

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject};
use serde::de::IgnoredAny;

use super::event;
use crate::commands::setup::file::split_mark;
use crate::commands::setup::hooks::parse_command;
use crate::commands::setup::json::{Document, member};

/// With "block", Claude Code blocks the call when the hook cannot even start, or is killed.
const ON_FAILURE: &str = "onFailure";

/// The hook of one event, as it should be.
struct Wanted<'a> {
    matcher: Option<&'a str>,
    command: &'a str,
    /// Absent for an event that has no call to block.
    blocks: Option<bool>,
}

/// Claude Code keeps an event's hooks in groups, each with its own matcher.
struct Installed {
    group: CstObject,
    hook: CstObject,
    is_alone: bool,
}

pub fn with_hook(text: &str, command: &str, matcher: &str, fails_closed: bool) -> Result<String> {
    let (mark, text) = split_mark(text);
    let text = if text.trim().is_empty() { "{}\n" } else { text };
    // The editor also takes comments and the like, for which Claude Code may drop the whole file, hook and all.
    serde_json::from_str::<IgnoredAny>(text).context("it is not JSON")?;
    let document = Document::parse(text)?;
    let settings = document.object()?;
    let events = value_or(&settings, "hooks", object([])).and_then(|value| value.as_object());
    let events = events.context("its `hooks` is not an object")?;
    for event in [event::PRE, event::POST, event::FAILURE, event::STOP] {
        let groups = value_or(&events, event, CstInputValue::Array(Vec::new())).and_then(|value| value.as_array());
        let groups = groups.with_context(|| format!("its `hooks.{event}` is not a list"))?;
        let (matcher, blocks) =
            ((event != event::STOP).then_some(matcher), (event == event::PRE).then_some(fails_closed));
        Wanted { matcher, command, blocks }.put_among(&groups);
    }
    Ok(format!("{mark}{document}"))
}

impl Wanted<'_> {
    fn put_among(&self, groups: &CstArray) {
        match self.installed(groups) {
            // Another hook in the group must go on seeing the tools that it saw, so ours moves out.
            Some(Installed { group, hook, is_alone: false }) if !self.matches(&group) => {
                hook.remove();
                self.put_among(groups);
            }
            Some(Installed { group, hook, .. }) => self.update(&group, &hook),
            None => {
                let on_failure = (self.blocks == Some(true)).then(|| (ON_FAILURE, "block".into()));
                let hook =
                    object([Some(("type", "command".into())), Some(("command", self.command.into())), on_failure]);
                let matcher = self.matcher.map(|matcher| ("matcher", matcher.into()));
                groups.append(object([matcher, Some(("hooks", vec![hook].into()))]));
            }
        }
    }

    fn update(&self, group: &CstObject, hook: &CstObject) {
        if let Some(matcher) = self.matcher {
            set(group, "matcher", matcher);
        }
        set(hook, "command", self.command);
        match (self.blocks, member(hook, ON_FAILURE)) {
            (Some(true), None) => set(hook, ON_FAILURE, "block"),
            (Some(false), Some(on_failure)) => on_failure.remove(),
            _ => {}
        }
    }

    fn matches(&self, group: &CstObject) -> bool {
        self.matcher.is_none() || string(group, "matcher").as_deref() == self.matcher
    }

    /// Of several, the one that already has the wanted matcher: the others are then the user's own work.
    fn installed(&self, groups: &CstArray) -> Option<Installed> {
        let is_ours = |hook: &CstObject| {
            string(hook, "command").is_some_and(|it| it == self.command || parse_command(&it).is_some())
        };
        let found = groups.elements().into_iter().filter_map(|group| {
            let group = group.as_object()?;
            let hooks = member(&group, "hooks")?.array_value()?.elements();
            let hook = hooks.iter().filter_map(CstNode::as_object).find(is_ours)?;
            Some(Installed { group, hook, is_alone: hooks.len() == 1 })
        });
        found.min_by_key(|found| !self.matches(&found.group))
    }
}

fn string(object: &CstObject, name: &str) -> Option<String> {
    member(object, name)?.value()?.as_string_lit()?.decoded_value().ok()
}

fn set(object: &CstObject, name: &str, text: &str) {
    match member(object, name) {
        Some(_) if string(object, name).as_deref() == Some(text) => {}
        Some(member) => member.set_value(text.into()),
        None => drop(object.append(name, text.into())),
    }
}

/// A member's value, which becomes `empty` if it is missing or null.
fn value_or(object: &CstObject, name: &str, empty: CstInputValue) -> Option<CstNode> {
    let Some(member) = member(object, name) else { return object.append(name, empty).value() };
    if member.value()?.as_null_keyword().is_some() {
        member.set_value(empty);
    }
    member.value()
}

fn object<const N: usize>(members: [Option<(&str, CstInputValue)>; N]) -> CstInputValue {
    CstInputValue::Object(members.into_iter().flatten().map(|(name, value)| (name.to_owned(), value)).collect())
}
