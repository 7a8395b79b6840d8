//! Our hook in Claude Code's settings, and the servers that it shares with a proxy.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::clients::{self, Client};
use super::entry::{self, Entry};
use super::{file, json};

pub const SKIP_PROXIED: &str = "--skip-proxied";
/// Either gives a hook rules of its own, which a proxy would not apply.
pub const POLICY_FLAGS: [&str; 2] = ["--policy", "--guard"];

pub struct Hook {
    pub settings: PathBuf,
    /// The one project in which it runs.
    pub project: Option<PathBuf>,
    matcher: String,
    pub program: String,
    pub flags: Vec<String>,
}

/// The program and the flags of a shell command that is `onceguard hook`, from whatever folder.
pub fn parse_command(command: &str) -> Option<(String, Vec<String>)> {
    let words = shlex::split(command)?;
    let [program, verb, flags @ ..] = words.as_slice() else { return None };
    // A shell would swallow the backslashes of a bare Windows path.
    let is_ours = entry::is_onceguard(program) || command.split(' ').next().is_some_and(entry::is_onceguard);
    (is_ours && verb == "hook").then(|| (program.clone(), flags.to_vec()))
}

/// The hooks that run before a call: the user's, and those of the current project and of these entries' projects.
pub fn find<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Hook> {
    let mut projects = clients::project_folders();
    projects.extend(entries.into_iter().filter_map(|entry| entry.project.clone()));
    let mut files: Vec<_> = clients::claude_code().map(|(settings, _)| (settings, None)).into_iter().collect();
    for project in projects {
        for settings in [".claude/settings.json", ".claude/settings.local.json"].map(|below| project.join(below)) {
            if settings.exists() && !files.iter().any(|(seen, _)| is_same(seen, &settings)) {
                files.push((settings, Some(project.clone())));
            }
        }
    }
    files.into_iter().flat_map(|(settings, project)| in_file(&settings, project.as_deref())).collect()
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Claude Code runs no hook of a file that it cannot read, either.
fn in_file(settings: &Path, project: Option<&Path>) -> Vec<Hook> {
    let root = file::read_text(settings).and_then(|text| json::read(&text)).unwrap_or_default();
    let list = |value: Option<&Value>| value.and_then(Value::as_array).cloned().unwrap_or_default();
    let is_on = root.get("disableAllHooks") != Some(&true.into());
    let mut hooks = Vec::new();
    for group in list(root.pointer("/hooks/PreToolUse").filter(|_| is_on)) {
        let matcher = group.get("matcher").and_then(Value::as_str).unwrap_or_default();
        let ours = list(group.get("hooks")).into_iter().filter_map(|it| parse_command(it.get("command")?.as_str()?));
        hooks.extend(ours.map(|(program, flags)| {
            let (settings, project) = (settings.to_owned(), project.map(Path::to_owned));
            Hook { settings, project, matcher: matcher.to_owned(), program, flags }
        }));
    }
    hooks
}

/// A server's name as Claude Code writes it in the names of its tools.
pub fn spelled(server: &str) -> String {
    server.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
}

impl Hook {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|word| word.split('=').next() == Some(flag))
    }

    pub fn has_policy(&self) -> bool {
        POLICY_FLAGS.iter().any(|flag| self.has(flag))
    }

    /// Whether it judges any tool of this entry, in any project.
    pub fn meets(&self, client: Client, entry: &Entry) -> bool {
        let is_near = self.project.as_ref().zip(entry.project.as_ref()).is_none_or(|(own, its)| own.starts_with(its));
        let is_named = self.matcher.contains(&format!("__{}__", spelled(entry.name())));
        client.is_claude_code() && is_near && !self.has("--shadow") && (is_named || self.takes_all_of(entry))
    }

    pub fn takes_all_of(&self, entry: &Entry) -> bool {
        // Claude Code takes plain names for a list of whole names, and anything else for a pattern.
        let is_list = self.matcher.chars().all(|it| it.is_ascii_alphanumeric() || "_|".contains(it));
        let any_tool = format!("mcp__{}__any-tool", spelled(entry.name()));
        ["", "*"].contains(&self.matcher.as_str())
            || (!is_list && Regex::new(&self.matcher).is_ok_and(|pattern| pattern.is_match(&any_tool)))
    }
}

/// Claude Code's file, which can be megabytes long. All but this is skipped, since the hook reads it before each call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Servers {
    mcp_servers: HashMap<String, entry::Fields>,
    projects: HashMap<PathBuf, Servers>,
}

/// The servers that Claude Code reaches through a proxy in this folder, as it spells them. Where several files have
/// an entry of one name, all must be guarded, since to guard twice is the lesser harm.
pub fn proxied_in(folder: &Path) -> Vec<String> {
    let own = clients::claude_code().map(|(_, servers)| servers);
    let files = own.into_iter().chain(folder.ancestors().map(|folder| folder.join(".mcp.json")));
    let texts: Vec<_> = files.filter_map(|path| file::read_text(&path).ok()).collect();
    if !texts.iter().any(|text| text.contains("proxy")) {
        return Vec::new();
    }
    let mut verdicts = std::collections::BTreeMap::new();
    for text in texts {
        let Servers { mcp_servers, projects } = serde_json::from_str(file::split_mark(&text).1).unwrap_or_default();
        let local = projects.into_iter().filter(|(project, _)| folder.starts_with(project));
        for (name, fields) in local.flat_map(|(_, project)| project.mcp_servers).chain(mcp_servers) {
            *verdicts.entry(spelled(&name)).or_insert(true) &= entry::is_guarded(&fields);
        }
    }
    verdicts.into_iter().filter_map(|(name, is_guarded)| is_guarded.then_some(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::parse_command;

    #[test]
    fn only_our_own_command_is_taken_for_ours() {
        for ours in [
            "onceguard hook",
            "/opt/bin/onceguard hook --ledger x",
            r"'/my hooks/it'\''s/onceguard' hook",
            r"C:\bin\onceguard.exe hook",
        ] {
            assert!(parse_command(ours).is_some(), "{ours}");
        }
        for other in ["echo onceguard hook", "my-onceguard hook", "onceguard hooks", "log && /bin/onceguard hook"] {
            assert!(parse_command(other).is_none(), "{other}");
        }
    }
}
