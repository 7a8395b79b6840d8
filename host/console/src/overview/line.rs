//! What one line of the audit log counts for.

use onceguard::LogEntry;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Line {
    pub at: u64,
    pub write: Option<String>,
    #[serde(default)]
    pub server: String,
    #[serde(default)]
    pub tool: String,
    decision: String,
    state: Option<String>,
    before: Option<Before>,
    evidence: Option<Evidence>,
    /// A guard in shadow sends every call, so it stops nothing and asks nobody.
    would: Option<String>,
}

#[derive(Deserialize)]
struct Before {
    state: Option<String>,
}

#[derive(Deserialize)]
struct Evidence {
    kind: String,
}

impl Line {
    pub fn parse(entry: &LogEntry) -> Option<Self> {
        serde_json::from_str::<Self>(&entry.event).ok().filter(|line| line.would.is_none())
    }

    fn is(&self, state: &str) -> bool {
        self.state.as_deref() == Some(state)
    }

    fn was(&self, state: &str) -> bool {
        self.before.as_ref().is_some_and(|before| before.state.as_deref() == Some(state))
    }

    /// A call was answered from a write that had happened, and was not sent.
    pub fn stops_a_duplicate(&self) -> bool {
        self.is("applied") && ["replayed", "joined"].contains(&self.decision.as_str())
    }

    /// A write in doubt turned out to have happened, or was finished, on nobody's word.
    pub fn recovers(&self) -> bool {
        let kind = self.evidence.as_ref().map_or("", |evidence| &evidence.kind);
        let was_in_doubt = self.was("unknown") || self.decision == "recovered" || kind != "answer";
        self.is("applied") && !self.was("applied") && was_in_doubt && !["person", "agent"].contains(&kind)
    }

    /// The write was put to a person. A decision counts too, since a host that was killed asks nobody.
    pub fn involves_a_person(&self) -> bool {
        ["needs-person", "needs-approval", "resolve", "approve", "reject", "drop"].contains(&self.decision.as_str())
    }

    /// The guard could not tell, and had nothing more to try for this call.
    pub fn leaves_a_doubt(&self) -> bool {
        match self.decision.as_str() {
            "send" | "read-back" | "wait" => false,
            "resolve" | "release" => self.was("unknown") || self.was("in-flight"),
            _ => self.is("unknown"),
        }
    }
}
