//! The new policy on a ledger in memory, set up as each recorded host was. It has no way to run a tool.

use std::collections::HashMap;

use anyhow::Result;
use onceguard::{Guard, Reply, Step};
use serde_json::{Value, json};

use super::line::{self, Arrived, Line};
use crate::options::GuardArgs;

pub struct Scratch {
    /// As a host that runs tools has it, and for commands.
    pub usual: Guard,
    /// By whether the host was in shadow, whether it only watched, and its `repeat` option.
    hosts: HashMap<(bool, bool, Option<String>), Guard>,
    log_seen: u64,
}

impl Scratch {
    pub fn new(args: &GuardArgs) -> Result<Self> {
        let usual = args.component.trial(&args.policies)?.build()?;
        Ok(Self { usual, hosts: HashMap::new(), log_seen: 0 })
    }

    pub fn host(&mut self, shadow: bool, Arrived { watched, repeat, .. }: &Arrived) -> Result<Guard> {
        let setup = (shadow, *watched, repeat.clone());
        if let Some(guard) = self.hosts.get(&setup) {
            return Ok(guard.clone());
        }
        let mut builder = self.usual.to_builder().shadow(shadow).runs_tools(!watched);
        if let Some(repeat) = repeat {
            builder = builder.options(json!({ "repeat": repeat }).to_string());
        }
        let guard = builder.build()?;
        self.hosts.insert(setup, guard.clone());
        Ok(guard)
    }

    /// The latest line that was logged since the last look.
    pub fn latest_line(&mut self) -> Result<Option<Line>> {
        Ok(line::read_after(&**self.usual.ledger(), &mut self.log_seen)?.pop())
    }

    /// Whether a command was carried out. The new policy may have left it nothing to do.
    pub fn command(&self, command: &Value, now: u64) -> Result<bool> {
        let step = self.usual.run(&self.usual.new_ticket(), &command.to_string(), now)?;
        Ok(matches!(step, Step::Reply(Reply { code, .. }) if code == "ok"))
    }

    /// Makes the call to the agent's own tool that this line came from.
    pub fn ask_as_agent(&self, line: &Line, args: &Value) -> Result<Step> {
        let definition: Value = match self.usual.settings().tools.first() {
            Some(definition) => serde_json::from_str(definition)?,
            None => json!({}),
        };
        let mut call = line.bare_call();
        call.tool = definition.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        call.args = args.to_string();
        Ok(self.usual.before_call(&line.ticket, &call, line.at)?)
    }
}
