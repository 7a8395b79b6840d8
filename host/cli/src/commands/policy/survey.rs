//! A server's tools, and what a guard makes of each.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use onceguard::Guard;
use onceguard_mcp::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::exit::Problem;
use crate::options::ComponentArgs;
use crate::{diagnostics, review};

/// `--policy` and `--guard`, for commands that try a policy on a ledger that is thrown away.
#[derive(clap::Args)]
pub struct TrialArgs {
    /// A policy. Repeat it for layers, the most authoritative first
    #[arg(long = "policy", value_name = "FILE", help_heading = "Guard")]
    policies: Vec<PathBuf>,
    /// Do not apply a pack to a server that is known by its tools
    #[arg(long, help_heading = "Guard")]
    no_auto_pack: bool,
    #[command(flatten)]
    component: ComponentArgs,
}

impl TrialArgs {
    pub fn guard(&self) -> Result<Guard> {
        Ok(self.component.trial(&self.policies)?.build()?)
    }

    /// The pack that the proxy would apply to this server unasked.
    pub fn pack(&self, guard: &Guard, catalog: &Catalog) -> Result<Option<String>> {
        if self.no_auto_pack { Ok(None) } else { catalog.recognised_by(guard) }
    }
}

/// Definitions as the server gave them. Each has a name, and nothing else in one can be trusted to have its type.
pub struct Catalog(Vec<Value>);

#[derive(Deserialize)]
pub struct Explained {
    #[serde(default)]
    pub name: String,
    pub when: Option<String>,
    pub class: String,
    pub source: String,
    pub declared: bool,
    /// A 0.1.0 guard gives none of `adds`, `after_error` and `read_back_candidates`.
    #[serde(default)]
    pub adds: bool,
    pub after_error: Option<String>,
    #[serde(default)]
    pub read_back_candidates: Vec<String>,
    pub after_timeout: String,
    pub on_repeat: String,
    pub rules: Vec<String>,
    #[serde(default)]
    pub cases: Vec<Explained>,
}

fn name_of(definition: &Value) -> Option<&str> {
    definition.get("name")?.as_str()
}

impl Catalog {
    pub fn new(mut definitions: Vec<Value>) -> Self {
        let mut names = HashSet::new();
        definitions.retain(|definition| name_of(definition).is_some_and(|name| names.insert(name.to_owned())));
        Self(definitions)
    }

    pub async fn of(client: &Client) -> Result<Self> {
        let help = "check that the command after `--`, or `--url`, is that of an MCP server with tools";
        let listed = client.tools().await.with_context(|| Problem::failed("cannot list the server's tools", help))?;
        let definitions: Result<_, _> = listed.iter().map(|definition| serde_json::from_str(definition)).collect();
        let catalog = Self::new(definitions.context("cannot read a tool's definition")?);
        if catalog.0.is_empty() { Err(Problem::refused("the server lists no tools", help).into()) } else { Ok(catalog) }
    }

    pub fn all(&self) -> &[Value] {
        &self.0
    }

    pub fn get(&self, tool: &str) -> Option<&Value> {
        self.0.iter().find(|definition| name_of(definition) == Some(tool))
    }

    pub fn definitions(&self) -> Vec<String> {
        self.0.iter().map(Value::to_string).collect()
    }

    pub fn recognised_by(&self, guard: &Guard) -> Result<Option<String>> {
        let tools: Vec<_> = self.0.iter().filter_map(name_of).collect();
        let answer: Value = review::run(guard, json!({ "command": "recognise", "tools": tools }))?;
        Ok(answer.get("packs").or(answer.get("pack")).and_then(Value::as_str).map(str::to_owned))
    }

    pub fn warn_of_unmatched(&self, guard: &Guard, server: &str) -> Result<()> {
        let tools: Vec<_> = self.0.iter().filter_map(name_of).collect();
        diagnostics::print_warnings(&guard.unmatched(server, &tools, None)?);
        Ok(())
    }

    /// The guard's word on each tool, in the server's order.
    pub fn explain<T: serde::de::DeserializeOwned>(
        &self,
        guard: &Guard,
        server: &str,
        pack: Option<&str>,
    ) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Answer<T> {
            tools: Vec<T>,
        }
        let command = json!({ "command": "explain", "server": server, "definitions": self.0, "pack": pack });
        Ok(review::run::<Answer<T>>(guard, command)?.tools)
    }
}
