//! What a tool's name, description and schema suggest that it does. The words are in reads.toml and adds.toml.

mod adds;
mod reads;
mod tool;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use tool::Tool;
pub use tool::is_verb;

use super::definition::Definition;

/// The audit log has these words, so that a replay can do without the definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inferred {
    ReadByName,
    ReadByDescription,
    /// Its name says so plainly enough to beat a hint that it is idempotent.
    Adds,
    LikelyAdds,
    Nothing,
}

pub fn infer(definition: Definition) -> Inferred {
    let tool = Tool::new(definition);
    tool.and_then(|tool| reads::infer(&tool).or_else(|| adds::infer(&tool))).unwrap_or(Inferred::Nothing)
}

pub fn from_name(name: &str) -> Inferred {
    infer(Definition { name, description: "", schema: &Json::Null })
}

pub fn names_a_read(name: &str) -> bool {
    from_name(name) == Inferred::ReadByName
}

/// Whether a verb that surely writes comes before any that reads: `chat_delete`, but not `get_update_status`.
pub fn names_a_write(name: &str) -> bool {
    let mut words = super::words::of_name(name).into_iter().map(tool::Word::new);
    let verb = words.find(|word| word.reads() || word.surely_writes());
    // In `notifyGetList`, the first word names a part of the API.
    verb.is_some_and(|verb| verb.surely_writes()) && words.next().is_none_or(|next| next.text != "get")
}
