//! The servers in one client's file, and that file's text with some of them changed.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::clients::{Client, Source};
use super::entry::{Entry, Fields};
use super::{json, toml};

/// An entry, and what it is to hold instead.
pub type Change<'a> = (&'a Entry, Fields);

pub fn entries(source: &Source, text: &str) -> Result<Vec<Entry>> {
    let root = if source.client == Client::Codex { toml::read(text)? } else { json::read(text)? };
    // VS Code's older place is `mcp.servers` in its settings.
    let usual = [&["mcpServers"][..], &["servers"], &["mcp_servers"], &["mcp", "servers"]];
    let mut lists: Vec<_> = usual.into_iter().map(|keys| (keys.to_vec(), source.project.clone())).collect();
    let projects = root.get("projects").and_then(Value::as_object).into_iter().flatten();
    lists.extend(projects.map(|(path, _)| (vec!["projects", path, "mcpServers"], Some(PathBuf::from(path)))));
    let at = |keys: &[&str]| keys.iter().try_fold(&root, |value, key| value.get(key)).filter(|it| !it.is_null());
    lists.retain(|(keys, _)| at(keys).is_some());
    // Copilot CLI also takes a project's servers with no key around them.
    if lists.is_empty() && source.project.is_some() && matches!(source.client, Client::Several | Client::Copilot) {
        lists.push((Vec::new(), source.project.clone()));
    }
    let mut entries = Vec::new();
    for (keys, project) in lists {
        let servers = at(&keys).and_then(Value::as_object);
        let servers = servers.with_context(|| format!("its `{}` does not list servers by name", keys.join(".")))?;
        // Claude Code lists them beside a project's servers, and Gemini CLI under `mcp`.
        let beside = keys.split_last().and_then(|(_, above)| at(above)?.get("disabledMcpServers"));
        let off: Vec<_> = beside.or(at(&["mcp", "excluded"])).and_then(Value::as_array).into_iter().flatten().collect();
        for (name, fields) in servers.iter().filter_map(|(name, fields)| Some((name, fields.as_object()?))) {
            let says = |key: &str, truth: bool| fields.get(key) == Some(&truth.into());
            entries.push(Entry {
                keys: keys.iter().map(|key| (*key).to_owned()).chain([name.clone()]).collect(),
                fields: fields.clone(),
                project: project.clone(),
                is_disabled: says("disabled", true) || says("enabled", false) || off.iter().any(|it| *it == name),
            });
        }
    }
    Ok(entries)
}

pub fn with_changes(source: &Source, text: &str, changes: &[Change]) -> Result<String> {
    if changes.is_empty() {
        return Ok(text.to_owned());
    }
    let changed = if source.client == Client::Codex {
        let mut document = toml::Document::parse(text)?;
        changes.iter().try_for_each(|(entry, new)| document.change(&entry.keys, &entry.fields, new))?;
        document.to_string()
    } else {
        let document = json::Document::parse(text)?;
        changes.iter().try_for_each(|(entry, new)| document.change(&entry.keys, &entry.fields, new))?;
        document.to_string()
    };
    // A client drops every server of a file that it cannot read, so the editors are not taken on trust.
    let after = entries(source, &changed).context("the change would spoil it")?;
    let is_made = |(entry, new): &Change| after.iter().any(|it| it.keys == entry.keys && it.fields == *new);
    ensure!(changes.iter().all(is_made), "the change would spoil it");
    Ok(changed)
}
