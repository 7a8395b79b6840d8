//! The MCP clients, and where each keeps its servers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::{folder_in, receipt};
use crate::exit::Problem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Codex,
    Gemini,
    Windsurf,
    Copilot,
    /// A project's `.mcp.json`, which Claude Code, Copilot CLI and VS Code all read.
    Several,
    /// A file that the user named, in no place that we know.
    Unknown,
}

/// Below a project's folder.
const PROJECT_FILES: [(Client, &str); 6] = [
    (Client::Several, ".mcp.json"),
    (Client::Cursor, ".cursor/mcp.json"),
    (Client::VsCode, ".vscode/mcp.json"),
    (Client::Codex, ".codex/config.toml"),
    (Client::Gemini, ".gemini/settings.json"),
    (Client::Copilot, ".github/mcp.json"),
];

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeDesktop => "Claude Desktop",
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Windsurf => "Windsurf",
            Self::Copilot => "Copilot CLI",
            Self::Several => "Claude Code, Copilot CLI and VS Code",
            Self::Unknown => "MCP client",
        }
    }

    pub fn is_claude_code(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Several)
    }
}

/// A file that lists servers.
#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub path: PathBuf,
    /// The project that it came with, so that others than the user may have written it.
    pub project: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ConfigArg {
    /// Only this file, and not every client's
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl ConfigArg {
    pub fn sources(&self) -> Result<Vec<Source>> {
        let Some(path) = &self.config else { return Ok(all()) };
        let help = "give `--config` the file in which a client lists its MCP servers";
        path.metadata().with_context(|| Problem::failed(format!("cannot read `{}`", path.display()), help))?;
        Ok(vec![Source::at(std::path::absolute(path)?)])
    }
}

/// The user's files, those of the project that we are in, and any other that `install` has changed. Each comes once,
/// whatever links lead to it.
pub fn all() -> Vec<Source> {
    let of_project = |folder: PathBuf| {
        PROJECT_FILES.map(|(client, below)| Source { client, path: folder.join(below), project: Some(folder.clone()) })
    };
    let found = users().into_iter().chain(project_folders().into_iter().flat_map(of_project));
    let mut seen = HashSet::new();
    let found = found.chain(receipt::paths().into_iter().map(Source::at));
    found.filter(|source| source.path.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

/// Where Claude Code keeps its settings, and the file with its servers.
pub fn claude_code() -> Option<(PathBuf, PathBuf)> {
    let (settings, beside) = match folder_in("CLAUDE_CONFIG_DIR") {
        Some(folder) => (folder.clone(), folder),
        None => std::env::home_dir().map(|home| (home.join(".claude"), home))?,
    };
    Some((settings.join("settings.json"), beside.join(".claude.json")))
}

fn users() -> Vec<Source> {
    let in_home = |below: &str| Some(std::env::home_dir()?.join(below));
    // `$XDG_CONFIG_HOME` or `~/.config`, `~/Library/Application Support`, or `%APPDATA%`.
    let in_apps = |below: &str| Some(dirs::config_dir()?.join(below));
    let moved = |variable, usual, below: &str| Some(folder_in(variable).or_else(|| in_home(usual))?.join(below));
    let mut files = vec![
        (Client::ClaudeDesktop, in_apps("Claude/claude_desktop_config.json")),
        (Client::ClaudeCode, claude_code().map(|(_, servers)| servers)),
        (Client::Cursor, in_home(".cursor/mcp.json")),
        (Client::Codex, moved("CODEX_HOME", ".codex", "config.toml")),
        (Client::Gemini, moved("GEMINI_CLI_HOME", "", ".gemini/settings.json")),
        (Client::Windsurf, in_home(".codeium/windsurf/mcp_config.json")),
        (Client::Copilot, moved("COPILOT_HOME", ".copilot", "mcp-config.json")),
    ];
    for user in ["Code/User", "Code - Insiders/User"].into_iter().filter_map(in_apps) {
        let profiles = folders_in(&user.join("profiles"));
        files.extend([user].into_iter().chain(profiles).map(|folder| (Client::VsCode, Some(folder.join("mcp.json")))));
    }
    // Windows gives an app from its store an `%APPDATA%` of its own.
    let packages = dirs::data_local_dir().filter(|_| cfg!(windows)).map(|local| folders_in(&local.join("Packages")));
    for package in packages.into_iter().flatten() {
        let file = package.join("LocalCache/Roaming/Claude/claude_desktop_config.json");
        files.push((Client::ClaudeDesktop, Some(file)));
    }
    let source = |(client, path): (_, Option<PathBuf>)| {
        Some(Source { client, path: std::path::absolute(path?).ok()?, project: None })
    };
    files.into_iter().filter_map(source).collect()
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
    folders.sort();
    folders
}

/// The current folder, and those above it in its repository.
pub fn project_folders() -> Vec<PathBuf> {
    let Ok(current) = std::env::current_dir() else { return Vec::new() };
    let depth = current.ancestors().position(is_repository).unwrap_or(0);
    current.ancestors().take(depth + 1).map(Path::to_owned).collect()
}

fn is_repository(folder: &Path) -> bool {
    folder.join(".git").exists()
}

impl Source {
    fn at(path: PathBuf) -> Self {
        let real = path.canonicalize().ok();
        let known = users().into_iter().find(|known| real.is_some() && known.path.canonicalize().ok() == real);
        let in_project = || {
            let (client, below) = PROJECT_FILES.into_iter().find(|(_, below)| path.ends_with(below))?;
            let project = path.ancestors().nth(Path::new(below).components().count()).map(Path::to_owned);
            Some(Self { client, path: path.clone(), project })
        };
        let client = if is_toml(&path) { Client::Codex } else { Client::Unknown };
        known.or_else(in_project).unwrap_or(Self { client, path, project: None })
    }

    /// Whether it is a project's file that is committed, or may be, so that it is read on other machines.
    pub fn is_shared(&self) -> bool {
        let Some(project) = self.project.as_ref().filter(|it| it.ancestors().any(is_repository)) else { return false };
        let mut git = Command::new("git");
        // A repository can name a program for git to run as its monitor.
        git.args(["-c", "core.fsmonitor=false", "-C"]).arg(project).args(["check-ignore", "-q", "--"]).arg(&self.path);
        !git.stdin(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    }

    pub fn heading(&self) -> String {
        format!("{}: {}", self.client.name(), self.path.display())
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
