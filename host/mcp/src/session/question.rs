//! What the guard asks of a person: to approve a write, or to say whether one happened.

use onceguard::{Answer, Guard};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::log;
use crate::ops::proxy::review;
use crate::wire::json::Object;

#[derive(Clone, Deserialize)]
pub(super) struct Question {
    write: String,
    text: String,
    #[serde(flatten)]
    release: Option<Release>,
}

#[derive(Clone, Deserialize)]
struct Release {
    attempt: u64,
    choices: Vec<Choice>,
}

#[derive(Clone, Deserialize)]
struct Choice {
    outcome: String,
    label: String,
}

impl Question {
    pub fn of(answer: &Answer) -> Option<Self> {
        let details = Object::of(Some(&answer.details));
        match details.get("question") {
            Some(question) => serde_json::from_str(question).ok().filter(|it: &Self| it.release.is_some()),
            None => Some(Self { text: details.string("ask")?, write: details.string("write")?, release: None }),
        }
    }

    /// The write and the attempt whose outcome is asked for. An approval has none.
    pub fn attempt(&self) -> Option<(String, u64)> {
        Some((self.write.clone(), self.release.as_ref()?.attempt))
    }

    /// The form has a field, since some clients accept an empty one without showing it. The labels are the values,
    /// since the revisions differ in how a value gets a label.
    pub fn form(&self) -> Value {
        let (name, field) = match &self.release {
            None => ("approve", json!({"type": "boolean", "title": "Approve"})),
            Some(Release { choices, .. }) => {
                let labels: Vec<_> = choices.iter().map(|choice| &choice.label).collect();
                ("outcome", json!({"type": "string", "title": "Did it happen?", "enum": labels}))
            }
        };
        let schema = json!({"type": "object", "properties": {name: field}, "required": [name]});
        json!({"message": self.text, "requestedSchema": schema})
    }

    /// Tells the guard what a person said. A dismissed or failed form decides nothing, so the write goes on waiting.
    pub async fn decide(&self, guard: &Guard, result: &Object<'_>, by: &str) {
        let Some(command) = self.command(result, by) else { return };
        if let Err(reason) = review(guard, command).await {
            log(format_args!("did not take the user's answer about {}: {reason}", self.write));
        }
    }

    fn command(&self, result: &Object, by: &str) -> Option<Value> {
        let (id, action, content) = (&self.write, result.string("action")?, result.object("content"));
        let Some(Release { attempt, choices }) = &self.release else {
            let command = match (&*action, content.get("approve")) {
                ("accept", Some("true")) => "approve",
                ("accept", Some("false")) | ("decline", _) => "reject",
                _ => return None,
            };
            return Some(json!({"command": command, "id": id, "by": by}));
        };
        let label = content.string("outcome").filter(|_| action == "accept")?;
        let outcome = &choices.iter().find(|choice| choice.label == label)?.outcome;
        // The form may have stood for hours, in which the write was sent again or somebody else settled it.
        Some(
            json!({"command": "resolve", "id": id, "outcome": outcome, "by": by, "attempt": attempt, "state": "unknown"}),
        )
    }
}
