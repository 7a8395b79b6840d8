//! The scripted service, where effects are counted. It can apply only what the guard let through.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

struct Received {
    tool: String,
    args: String,
    envelope: String,
}

#[derive(Default)]
pub struct Service {
    requests: HashMap<String, Received>,
    effects: HashMap<String, Vec<String>>,
    key_path: Option<String>,
    used_keys: HashSet<(String, usize)>,
}

pub fn find(json: &str, dotted_path: &str) -> Option<Value> {
    serde_json::from_str::<Value>(json).ok()?.pointer(&format!("/{}", dotted_path.replace('.', "/"))).cloned()
}

impl Service {
    pub fn receive(&mut self, name: String, tool: &str, args: &str, envelope: &str) {
        self.requests.insert(name, Received { tool: tool.into(), args: args.into(), envelope: envelope.into() });
    }

    pub fn honour(&mut self, key_path: &str) {
        self.key_path = Some(key_path.to_owned());
        self.used_keys.clear();
    }

    pub fn effects(&self, tool: &str) -> &[String] {
        self.effects.get(tool).map_or(&[], Vec::as_slice)
    }

    /// `batch` is empty, or a list argument's name and then the indexes of the elements to apply.
    pub fn apply(&mut self, name: &str, batch: &[&str]) -> Result<(), String> {
        let Received { tool, args, envelope } =
            self.requests.get(name).ok_or(format!("the guard never sent `{name}`"))?;
        let effects = match batch {
            [] => vec![(0, args.clone())],
            [list, picked @ ..] => {
                let Some(Value::Array(items)) = find(args, list) else { return Err(format!("`{list}` is no list")) };
                let is_picked = |index: &usize| picked.is_empty() || picked.contains(&index.to_string().as_str());
                items.iter().map(Value::to_string).enumerate().filter(|(index, _)| is_picked(index)).collect()
            }
        };
        let request = format!(r#"{{"args":{args},"envelope":{envelope}}}"#);
        let key = self.key_path.as_ref().and_then(|path| find(&request, path));
        for (index, effect) in effects {
            if key.as_ref().is_none_or(|key| self.used_keys.insert((key.to_string(), index))) {
                self.effects.entry(tool.clone()).or_default().push(effect);
            }
        }
        Ok(())
    }
}
