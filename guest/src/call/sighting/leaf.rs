//! The values in a record or in a call's arguments, each with its path.

use serde_json::Value;

use crate::base::json;
use crate::expr::source;
use crate::policy::defaults::CandidateWords;
use crate::policy::words;

const MAX_DEPTH: usize = 3;
const MAX_LEAVES: usize = 200;

/// A longer name, id or author is not put into an expression.
pub const MAX_NAME_BYTES: usize = 128;

/// A value that is no object, with the names that lead to it.
pub struct Leaf<'v> {
    pub path: Vec<&'v str>,
    pub value: &'v Value,
}

impl Leaf<'_> {
    pub fn name(&self) -> &str {
        self.path.last().copied().unwrap_or_default()
    }

    pub fn words(&self) -> Vec<String> {
        self.path.iter().flat_map(|name| words::of_name(name)).map(|word| words::singular(&word)).collect()
    }

    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| json::text(self.value), str::to_owned)
    }

    pub fn is_short(&self) -> bool {
        (self.value.is_string() || self.value.is_number()) && (1..=MAX_NAME_BYTES).contains(&self.text().len())
    }

    pub fn is_id(&self) -> bool {
        self.path.len() == 1 && self.is_short() && CandidateWords::get().record_ids.has(&self.name().to_lowercase())
    }

    pub fn is_list_of_objects(&self) -> bool {
        self.value.as_array().is_some_and(|all| all.iter().any(Value::is_object))
    }

    pub fn in_record(&self) -> String {
        source::optional("r", &self.path)
    }
}

pub fn leaves(value: &Value) -> Vec<Leaf<'_>> {
    let (mut found, mut level) = (Vec::new(), vec![Leaf { path: Vec::new(), value }]);
    for _ in 0..MAX_DEPTH {
        let members = level.iter().flat_map(|outer| {
            let members =
                outer.value.as_object().into_iter().flatten().filter(|(name, _)| name.len() <= MAX_NAME_BYTES);
            members.map(|(name, value)| Leaf { path: [outer.path.as_slice(), &[name]].concat(), value })
        });
        let (objects, others): (Vec<_>, Vec<_>) = members.take(MAX_LEAVES).partition(|leaf| leaf.value.is_object());
        found.extend(others);
        level = objects;
    }
    found
}
