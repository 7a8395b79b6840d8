//! Reads a JSON Schema through its references and alternatives.

use serde_json::Value;

use crate::call::key::forms;
use crate::policy::words;

const MAX_MEMBERS: usize = 256;

/// A longer name is not put into an expression.
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Schema<'s> {
    root: &'s Value,
    node: &'s Value,
}

#[derive(Clone)]
pub struct Member<'s> {
    /// The names that lead to it.
    pub path: Vec<&'s str>,
    pub schema: Schema<'s>,
    pub is_required: bool,
}

impl<'s> Schema<'s> {
    pub fn of(root: Option<&'s Value>) -> Self {
        let root = root.unwrap_or(&Value::Null);
        Self { root, node: root }
    }

    fn each(self, keyword: &str) -> impl Iterator<Item = &'s Value> {
        forms(self.root, self.node, 0).into_iter().filter_map(move |form| form.get(keyword))
    }

    pub fn get(self, keyword: &str) -> Option<&'s Value> {
        self.each(keyword).next()
    }

    pub fn text(self, keyword: &str) -> Option<&'s str> {
        self.get(keyword)?.as_str()
    }

    /// Its type when it is not null. An integer is a number.
    pub fn kind(self) -> Option<&'s str> {
        let listed = |kinds: &'s Value| kinds.as_array().map_or(std::slice::from_ref(kinds), Vec::as_slice);
        let kind = self.each("type").flat_map(listed).filter_map(Value::as_str).find(|kind| *kind != "null");
        kind.map(|kind| if kind == "integer" { "number" } else { kind })
    }

    /// Whether any text will do.
    pub fn is_free_text(self) -> bool {
        self.kind() == Some("string") && ["enum", "const", "format"].iter().all(|keyword| self.get(keyword).is_none())
    }

    pub fn items(self) -> Option<Self> {
        self.get("items").map(|node| Self { node, ..self })
    }

    pub fn members(self) -> Vec<Member<'s>> {
        let lists: Vec<_> = self.each("properties").filter_map(Value::as_object).collect();
        // What one alternative requires, a call that takes another may leave out.
        let required = if lists.len() > 1 { self.node.get("required") } else { self.get("required") };
        let is_required =
            |name: &str| required.and_then(Value::as_array).is_some_and(|all| all.iter().any(|it| it == name));
        let mut members: Vec<Member> = Vec::new();
        for (name, node) in lists.into_iter().flatten().take(MAX_MEMBERS) {
            if name.len() <= MAX_NAME_BYTES && members.iter().all(|known| known.name() != name) {
                members.push(Member {
                    path: vec![name],
                    schema: Self { node, ..self },
                    is_required: is_required(name),
                });
            }
        }
        members
    }
}

impl<'s> Member<'s> {
    pub fn name(&self) -> &'s str {
        self.path.last().copied().unwrap_or_default()
    }

    pub fn words(&self) -> Vec<String> {
        words::of_name(self.name())
    }

    pub fn dotted(&self) -> String {
        self.path.join(".")
    }

    pub fn inner(&self) -> Vec<Member<'s>> {
        let below = |inner: Member<'s>| Member {
            path: [self.path.as_slice(), &inner.path].concat(),
            is_required: self.is_required && inner.is_required,
            ..inner
        };
        self.schema.members().into_iter().map(below).collect()
    }
}
