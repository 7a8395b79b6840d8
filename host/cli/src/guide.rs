//! The guard's advice on one write: why it stands so, where to look, and what each decision causes.

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::terminal::Out;
use crate::write::{Instant, print_table, shorten_json};

#[derive(Deserialize)]
pub struct Guide {
    why: Vec<String>,
    read: Vec<String>,
    look: Look,
    decisions: Vec<Decision>,
}

#[derive(Deserialize)]
struct Look {
    text: Vec<String>,
    tool: Option<String>,
    args: Option<Box<RawValue>>,
    marker: Option<String>,
    key: Option<String>,
    from: Option<Instant>,
    until: Option<Instant>,
}

#[derive(Deserialize)]
struct Decision {
    command: String,
    outcome: Option<String>,
    label: String,
    effect: String,
    attempt: usize,
    needs_items: bool,
    not_before: Option<Instant>,
}

impl Guide {
    pub fn needs_force_until(&self, outcome: &str) -> Option<Instant> {
        self.decisions.iter().find(|decision| decision.outcome.as_deref() == Some(outcome))?.not_before
    }

    pub fn print(&self, out: &mut Out, id: &str) -> Result<()> {
        section(out, "why", &self.why)?;
        // Nobody has to look for a write that is beyond doubt, or was never sent.
        if self.decisions.iter().any(|decision| decision.outcome.is_some()) {
            section(out, "what the guard has read", &self.read)?;
            section(out, "where to look", &self.look.text)?;
            print_table(out, "  ", self.look.facts())?;
        }
        section(out, "what you can decide", &self.decisions.iter().flat_map(|it| it.lines(id)).collect::<Vec<_>>())
    }
}

fn section(out: &mut Out, heading: &str, lines: &[String]) -> Result<()> {
    if !lines.is_empty() {
        out.trusted(&format!("\n{heading}"))?;
    }
    lines.iter().try_for_each(|line| out.line(format!("  {line}")))
}

impl Look {
    fn facts(&self) -> Vec<[String; 2]> {
        let args = self.args.as_deref().map(shorten_json).unwrap_or_default();
        let facts = [
            ("read", self.tool.as_ref().map(|tool| format!("{tool} {args}"))),
            ("marker", self.marker.clone()),
            ("key", self.key.clone()),
            ("from", self.from.map(|instant| instant.to_string())),
            ("until", self.until.map(|instant| instant.to_string())),
        ];
        facts.into_iter().filter_map(|(name, fact)| Some([name.to_owned(), fact?])).collect()
    }
}

impl Decision {
    fn lines(&self, id: &str) -> [String; 2] {
        let Self { command, label, effect, attempt, .. } = self;
        let outcome = self.outcome.as_ref().map(|it| format!(" {it} --attempt {attempt}")).unwrap_or_default();
        let items = if self.needs_items { " --items N,N" } else { "" };
        let early = self.not_before.map(|instant| format!(" Until {instant} it needs `--force`.")).unwrap_or_default();
        [format!("{label}: `onceguard {command} {id}{outcome}{items}`"), format!("  {effect}{early}")]
    }
}
