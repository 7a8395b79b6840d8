//! Marking a tool's result as outside content.

use serde::Deserialize;
use serde_json::json;

use crate::{Error, Guard};

/// What goes around one result, to tell a model where it came from. It informs the model, and enforces nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Label {
    pub open: String,
    pub close: String,
    /// What stands for each character with which the result could imitate a label.
    pub escapes: Vec<(char, String)>,
}

impl Label {
    /// The text between `open` and `close`, with the escapes made.
    pub fn around(&self, text: &str) -> String {
        let escaped = self.escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(*from, to));
        format!("{}\n{escaped}\n{}", self.open, self.close)
    }
}

impl Guard {
    /// A new label for one result, or `None` unless a policy has `label_sources = true`. It never waits for the ledger.
    pub fn label(&self, server: &str, tool: &str, call_id: &str) -> Result<Option<Label>, Error> {
        let command = || json!({ "command": "label", "server": server, "tool": tool, "call_id": call_id });
        self.settings().label_sources.then(|| self.ask_without_ledger(&command().to_string())).transpose()
    }
}
