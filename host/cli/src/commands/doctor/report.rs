//! What `doctor` found, as text and as JSON.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::exit;
use crate::terminal::{Out, count};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    message: String,
    help: String,
}

impl Finding {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    /// `otherwise` is the help for an error that brings none.
    pub fn of(error: &anyhow::Error, otherwise: &str) -> Self {
        Self::new(format!("{error:#}"), exit::help_for(error).unwrap_or(otherwise))
    }

    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

/// A part of what `policy explain` gives.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    name: String,
    class: String,
    after_timeout: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Guarding {
    Proxy,
    Hook,
    Shadow,
    None,
}

#[derive(Serialize)]
pub struct Server {
    pub client: &'static str,
    pub file: PathBuf,
    pub project: Option<PathBuf>,
    pub name: String,
    #[serde(skip)]
    pub label: String,
    pub guard: Guarding,
    pub disabled: bool,
    /// Its name in the ledger and in policies.
    pub server: Option<String>,
    pub ledger: Option<String>,
    pub tools: Option<Vec<Tool>>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Line<'a> {
    Server(&'a Server),
    Problem(&'a Finding),
}

#[derive(Default)]
pub struct Report {
    pub servers: Vec<Server>,
    pub problems: Vec<Finding>,
}

impl Report {
    pub fn add(&mut self, problem: Finding) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn print_json(&self, out: &mut Out) -> Result<()> {
        let mut lines = self.servers.iter().map(Line::Server).chain(self.problems.iter().map(Line::Problem));
        lines.try_for_each(|line| out.json(&serde_json::to_string(&line)?))
    }

    pub fn print(&self, out: &mut Out) -> Result<()> {
        for servers in self.servers.chunk_by(|one, next| one.file == next.file) {
            servers.iter().take(1).try_for_each(|it| out.line(format!("{}: {}", it.client, it.file.display())))?;
            servers.iter().try_for_each(|server| server.print(out))?;
            out.line("")?;
        }
        for Finding { message, help } in &self.problems {
            out.line(format!("problem: {message}"))?;
            out.line(format!("  help: {help}"))?;
        }
        let guarded = self.servers.iter().filter(|it| matches!(it.guard, Guarding::Proxy | Guarding::Hook)).count();
        let (all, problems) = (count(self.servers.len(), "server"), count(self.problems.len(), "problem"));
        out.line(format!("{guarded} of {all} guarded; {problems}"))
    }
}

impl Server {
    fn print(&self, out: &mut Out) -> Result<()> {
        let state = match self.guard {
            Guarding::Proxy => "guarded by the proxy",
            Guarding::Hook => "guarded by the hook",
            Guarding::Shadow => "not guarded, only watched in shadow",
            Guarding::None => "not guarded: after a timeout, a retry can make a write twice",
        };
        let name = self.server.as_ref().map(|name| format!(", as `{name}`")).unwrap_or_default();
        out.line(format!("  {}: {state}{name}{}", self.label, if self.disabled { " (disabled)" } else { "" }))?;
        self.notes.iter().try_for_each(|note| out.line(format!("    {note}")))?;
        let Some(tools) = &self.tools else { return Ok(()) };
        let mut writes: Vec<_> = tools.iter().filter(|tool| tool.class != "read").collect();
        writes.sort_by_key(|tool| &tool.after_timeout);
        for alike in writes.chunk_by(|one, next| one.after_timeout == next.after_timeout) {
            out.line(format!("    {}", alike.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ")))?;
            alike.iter().take(1).try_for_each(|it| out.line(format!("      after a timeout: {}", it.after_timeout)))?;
        }
        if writes.is_empty() { out.line("    it has no tool that writes") } else { Ok(()) }
    }
}
