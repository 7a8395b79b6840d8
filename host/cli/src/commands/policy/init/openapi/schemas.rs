//! Follows a document's references, and copies as much of a schema as a draft needs. Schemas refer to each other in
//! circles, and a whole copy of each would be far larger than the document.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

const MAX_HOPS: usize = 16;

/// How many schemas are looked at for one copy.
const MAX_VISITS: usize = 2000;

const MAX_FORMS: usize = 32;

const MAX_DESCRIPTION_BYTES: usize = 400;

const MAX_CHOICES: usize = 16;

const OF_OUTPUT: [&str; 2] = ["type", "format"];
const OF_INPUT: [&str; 8] = ["type", "format", "enum", "const", "default", "maximum", "maxLength", "description"];

pub struct Schemas<'d> {
    document: &'d Value,
    unfollowed: RefCell<BTreeSet<&'d str>>,
    visits_left: Cell<usize>,
}

pub fn shortened(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(MAX_DESCRIPTION_BYTES)).0
}

impl<'d> Schemas<'d> {
    pub fn new(document: &'d Value) -> Self {
        Self { document, unfollowed: RefCell::default(), visits_left: Cell::new(0) }
    }

    /// One reference that leads to another file or to nothing, and how many do.
    pub fn unfollowed(&self) -> Option<(&'d str, usize)> {
        let all = self.unfollowed.borrow();
        all.first().map(|first| (*first, all.len()))
    }

    /// What a reference leads to. Any other value is given as it is. No other file or URL is ever opened.
    pub fn follow(&self, mut value: &'d Value) -> &'d Value {
        for _ in 0..MAX_HOPS {
            let Some(link) = value.get("$ref").and_then(Value::as_str) else { break };
            let pointer =
                link.strip_prefix('#').map(|it| it.replace("%7B", "{").replace("%7D", "}").replace("%20", " "));
            let Some(target) = pointer.and_then(|pointer| self.document.pointer(&pointer)) else {
                self.unfollowed.borrow_mut().insert(link);
                break;
            };
            value = target;
        }
        value
    }

    /// `levels` counts the objects, one inside another, whose members are copied.
    pub fn input(&self, schema: &'d Value, levels: usize) -> Value {
        self.visits_left.set(MAX_VISITS);
        self.copy(schema, levels, true)
    }

    pub fn output(&self, schema: &'d Value, levels: usize) -> Value {
        self.visits_left.set(MAX_VISITS);
        self.copy(schema, levels, false)
    }

    /// A parameter's schema, with the parameter's own description.
    pub fn described(&self, schema: &'d Value, parameter: &Value) -> Value {
        let mut copy = self.input(schema, 0);
        if let Some((members, text)) = copy.as_object_mut().zip(super::text(parameter, "description")) {
            members.insert("description".to_owned(), shortened(text).into());
        }
        copy
    }

    /// The schema with those that it is made of, each with whether it holds for every value or is one alternative.
    fn forms(&self, schema: &'d Value) -> Vec<(&'d Value, bool)> {
        let mut forms = vec![(schema, true)];
        let mut next = 0;
        while let Some(&(form, holds)) = forms.get(next).filter(|_| forms.len() < MAX_FORMS) {
            let target = Some(self.follow(form)).filter(|target| !std::ptr::eq(*target, form));
            forms.extend(target.map(|target| (target, holds)));
            for keyword in ["allOf", "anyOf", "oneOf"] {
                let parts = form.get(keyword).and_then(Value::as_array).into_iter().flatten();
                forms.extend(parts.take(MAX_FORMS).map(|part| (part, holds && keyword == "allOf")));
            }
            next += 1;
        }
        forms
    }

    fn copy(&self, schema: &'d Value, levels: usize, is_input: bool) -> Value {
        let Some(visits_left) = self.visits_left.get().checked_sub(1) else { return json!({}) };
        self.visits_left.set(visits_left);
        let forms = self.forms(schema);
        let each = |keyword| forms.iter().filter_map(move |(form, _)| form.get(keyword));
        let mut copy = Map::new();
        for keyword in if is_input { OF_INPUT.as_slice() } else { &OF_OUTPUT } {
            let value = match each(*keyword).find(|value| *value != "null") {
                Some(Value::String(text)) => shortened(text).into(),
                Some(Value::Array(all)) => all.iter().filter(|it| it.is_string()).take(MAX_CHOICES).cloned().collect(),
                Some(Value::Object(_)) | None => continue,
                Some(value) => value.clone(),
            };
            copy.insert((*keyword).to_owned(), value);
        }
        let Some(below) = levels.checked_sub(1) else { return copy.into() };
        if let Some(items) = each("items").next().filter(|_| !is_input) {
            // A list may be defined as a list of itself.
            let record = if self.is_list(items) { json!({}) } else { self.copy(items, 1, false) };
            copy.insert("items".to_owned(), record);
        }
        let mut members = Map::new();
        for (name, member) in each("properties").filter_map(Value::as_object).flatten() {
            let is_set_by_service =
                || self.follow(member).get("readOnly").or(member.get("readOnly")) == Some(&json!(true));
            let is_left_out = members.contains_key(name) || (is_input && is_set_by_service());
            if !is_left_out {
                members.insert(name.clone(), self.copy(member, below, is_input));
            }
        }
        if !members.is_empty() {
            let sure =
                forms.iter().filter(|(_, holds)| *holds).filter_map(|(form, _)| form.get("required")?.as_array());
            copy.extend([
                ("properties".to_owned(), members.into()),
                ("required".to_owned(), sure.flatten().cloned().collect()),
            ]);
            copy.entry("type").or_insert("object".into());
        }
        copy.into()
    }

    fn is_list(&self, schema: &'d Value) -> bool {
        self.forms(schema).iter().any(|(form, _)| form.get("items").is_some())
    }
}
