//! The person whom an agent can ask. They see inside the services, and never err.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::agent::Progress;
use crate::catalog::{MINUTE, with};
use crate::guarded::Host;
use crate::record::{Effect, Record};
use crate::task::Task;
use crate::world::World;

const ANSWERS_AFTER_MS: u64 = 15 * MINUTE;

/// While a request is still on its way, neither "it happened" nor "it did not" would be the truth.
pub fn answers_at(world: &World, asked_at: u64) -> u64 {
    world.last_landing().unwrap_or(0).max(asked_at + ANSWERS_AFTER_MS)
}

pub fn tell(task: &Task, step: usize, record: &Record) -> Progress {
    let mut progress = Progress::default();
    for (index, want) in task.wants_of(step).enumerate() {
        match effect_for(task, want, record) {
            Some(effect) => progress.id = Some(effect.id.clone()),
            None => progress.missing.push(index),
        }
    }
    progress
}

/// Settles every write that the guard is unsure of or has seen duplicated, as `onceguard resolve` does.
pub fn resolve(host: &Host, task: &Task, met: &BTreeMap<String, Vec<usize>>, record: &Record) -> Result<()> {
    for (id, write) in &host.writes()? {
        let is_unsure = matches!(write["state"].as_str(), Some("unknown" | "partial" | "in-flight"));
        if !is_unsure && write["duplicates"] == 0 {
            continue;
        }
        let wants = met.get(id).with_context(|| format!("no call met the guard's write `{id}`"))?;
        let applied = wants.iter().enumerate().filter(|(_, want)| effect_for(task, **want, record).is_some());
        let applied: Vec<Value> = applied.map(|(item, _)| item.into()).collect();
        let outcome = match applied.len() {
            0 => "not-applied",
            some if some < wants.len() => "partly",
            _ => "applied",
        };
        let command = json!({"command": "resolve", "id": id, "outcome": outcome, "by": "operator"});
        // Only a contract tells the guard that a write has items.
        let names_items = outcome == "partly" && !write["items"].is_null();
        host.review(if names_items { with(&command, "items", applied) } else { command })?;
    }
    Ok(())
}

fn effect_for<'a>(task: &Task, want: usize, record: &'a Record) -> Option<&'a Effect> {
    let wants = task.wants();
    let this = wants.get(want)?;
    let equals_before = wants.iter().take(want).filter(|earlier| *earlier == this).count();
    record.effects.iter().filter(|effect| this.is_met_by(effect.tool, &effect.fields)).nth(equals_before)
}
