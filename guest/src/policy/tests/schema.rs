//! Generates policies/schema.json from the loader's table of keys, and keeps it and the reference in step.

use serde_json::Map;

use super::*;
use crate::policy::keys::{Key, Keys, POLICY, Shape, VERSION};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/schema.json");
const DURATION: &str = r"^\s*([0-9.]+\s*[A-Za-zµ]+[\s,]*(and\s+)?)+$";

/// Each key is defined once, under the name of its table, and referred to wherever it may stand.
#[derive(Default)]
struct Schema {
    definitions: Map<String, Json>,
}

impl Schema {
    fn table(&mut self, keys: Keys, owner: &str, partial: bool) -> Json {
        let properties: Json = keys::each(keys).map(|key| (key.name, self.reference(key, owner, partial))).collect();
        let mut table = json!({"type": "object", "properties": properties, "additionalProperties": false});
        let required: Vec<_> = keys::each(keys).filter(|key| key.required && !partial).map(|key| key.name).collect();
        if !required.is_empty() {
            table["required"] = json!(required);
        }
        table
    }

    fn reference(&mut self, key: &Key, owner: &str, partial: bool) -> Json {
        let owner = if ["defaults", "amend", "marked"].contains(&owner) { "tool" } else { owner };
        let variant = if partial && matches!(key.shape, Shape::Table(_)) { ".changes" } else { "" };
        let name = format!("{owner}.{}{variant}", key.name);
        let mut definition = self.value(key, partial);
        definition["description"] = key.about.into();
        self.definitions.insert(name.clone(), definition);
        json!({"$ref": format!("#/definitions/{name}")})
    }

    fn value(&mut self, key: &Key, partial: bool) -> Json {
        let text = json!({"type": "string", "minLength": 1});
        let one_or_more = |one: Json| json!({"anyOf": [one, {"type": "array", "items": one}]});
        let by_name = |each: Json| json!({"type": "object", "additionalProperties": each});
        match key.shape {
            Shape::Version => json!({"const": VERSION}),
            Shape::Text | Shape::Path | Shape::Header | Shape::Moment => text,
            Shape::MarkerText => json!({"type": "string", "pattern": r"\{marker\}"}),
            Shape::Expr(_) => json!({"type": ["string", "boolean"]}),
            Shape::Flag => json!({"type": "boolean"}),
            Shape::OneOf(words) => json!({"enum": words}),
            Shape::Count { min } => json!({"type": "integer", "minimum": min}),
            Shape::Bytes => json!({"type": ["integer", "string"]}),
            Shape::Duration { .. } => json!({"type": "string", "pattern": DURATION}),
            Shape::Paths | Shape::Names | Shape::Globs | Shape::Selector => one_or_more(text),
            Shape::Table(keys) => self.table(keys, key.name, partial),
            Shape::Changes(keys) => self.table(keys, key.name, true),
            Shape::Tables(keys) => json!({"type": "array", "items": self.table(keys, key.name, false)}),
            Shape::Uses(keys) => one_or_more(json!({"anyOf": [text, self.table(keys, key.name, false)]})),
            Shape::Amendments(keys) => by_name(by_name(self.table(keys, key.name, true))),
        }
    }
}

#[test]
fn the_schema_is_current() {
    let mut schema = Schema::default();
    let mut root = schema.table(POLICY, "policy", false);
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "onceguard policy".into();
    root["definitions"] = schema.definitions.into();
    let generated = format!("{root:#}\n");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(PATH, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(PATH).unwrap();
    assert!(committed == generated, "policies/schema.json is stale; run `UPDATE_SCHEMA=1 cargo test schema` in guest/");
}

/// A policy that loads today must load in every later release, so a line may be added to this list and never taken out.
#[test]
fn the_public_keys_and_their_words_are_pinned() {
    let mut schema = Schema::default();
    schema.table(POLICY, "policy", false);
    let mut found = String::new();
    for (name, definition) in schema.definitions.iter().filter(|(name, _)| !name.ends_with(".changes")) {
        let words = definition["enum"].as_array().into_iter().flatten().filter_map(Json::as_str);
        found.extend([format!("{name}\n")].into_iter().chain(words.map(|word| format!("{name} = {word}\n"))));
    }
    assert_eq!(found, include_str!("../../../../tests/contract/public-names/policy.txt"));
}

fn all_keys(keys: Keys) -> Vec<&'static Key> {
    keys::each(keys).flat_map(|key| [vec![key], all_keys(key.inner())].concat()).collect()
}

const PAGES: [&str; 3] = [
    include_str!("../../../../docs/reference/policy.md"),
    include_str!("../../../../docs/reference/packs.md"),
    include_str!("../../../../policies/packs/README.md"),
];

#[test]
fn the_reference_names_every_key() {
    for key in all_keys(POLICY) {
        let spellings = [format!("`{}`", key.name), format!("[{}]", key.name), format!(".{}]", key.name)];
        assert!(PAGES.iter().any(|page| spellings.iter().any(|spelling| page.contains(spelling))), "{}", key.name);
    }
}

#[test]
fn every_example_in_the_reference_loads_without_a_warning() {
    for page in PAGES {
        let examples: Vec<_> = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty());
        for example in examples {
            assert_eq!(load(&[&example.replace("version = 1\n", "")]).warnings(), []);
        }
    }
}

#[test]
fn every_example_in_a_help_line_is_right() {
    for key in all_keys(POLICY) {
        let mut report = Report::default();
        let alone = Vec::leak(vec![std::slice::from_ref(key)]);
        reader::read_toml(
            &Source::new("", &format!("{} = {}", key.name, key.example)),
            alone,
            reader::Origin::User,
            &mut report,
        );
        assert_eq!(report.into_sorted(), []);
    }
}
