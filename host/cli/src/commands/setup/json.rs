//! Edits JSON, with or without comments, and leaves the rest of its text as its author wrote it.

use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use regex::{Captures, Regex};
use serde_json::Value;

use super::difference::{differing, rename_members};
use super::entry::Fields;
use super::file::split_mark;

/// What VS Code takes. The parser would by default take more than any client does, such as a missing comma.
const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// JavaScript writes half of an emoji as an escape, which the parser refuses. While the text is edited, this
/// character, which Unicode keeps for such inner use, stands for that escape's backslash.
const STAND_IN: &str = "\u{fdd0}";
static HALF_EMOJI: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i-u)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|\\(ud[89a-f]\w\w)").ok());

pub struct Document {
    mark: &'static str,
    root: CstRootNode,
    has_stand_ins: bool,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self> {
        let (mark, text) = split_mark(text);
        let stand_in = |found: &Captures| match found.get(1) {
            Some(half) => format!("{STAND_IN}{}", half.as_str()),
            None => found.get_match().as_str().to_owned(),
        };
        let pattern = HALF_EMOJI.as_ref().filter(|_| !text.contains(STAND_IN));
        let whole = pattern.map_or(text.into(), |pattern| pattern.replace_all(text, stand_in));
        let root = CstRootNode::parse(&whole, &JSONC).context("it is not JSON")?;
        Ok(Self { mark, root, has_stand_ins: pattern.is_some() })
    }

    /// A text of nothing but white space and comments becomes an empty object.
    pub fn object(&self) -> Result<CstObject> {
        self.root.object_value_or_create().context("it is not a JSON object")
    }

    pub fn change(&self, keys: &[String], old: &Fields, new: &Fields) -> Result<()> {
        let found = keys.iter().try_fold(self.object()?, |object, key| member(&object, key)?.object_value());
        change_object(&found.context("a server's entry is gone")?, old, new);
        Ok(())
    }
}

impl fmt::Display for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = self.root.to_string();
        write!(formatter, "{}{}", self.mark, if self.has_stand_ins { text.replace(STAND_IN, "\\") } else { text })
    }
}

pub fn read(text: &str) -> Result<Value> {
    Ok(Document::parse(text)?.object()?.to_serde_value().unwrap_or_default())
}

/// Of two with one name it is the last, as in JavaScript.
pub fn member(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|member| member.decoded_name().as_deref() == Some(name))
}

fn change_object(object: &CstObject, old: &Fields, new: &Fields) {
    let old = rename_members(old, new, |from, to| {
        let names = object.properties().into_iter().filter(|it| it.decoded_name().as_deref() == Some(from));
        names.filter_map(|it| it.name()?.as_string_lit()).for_each(|it| it.set_raw_value(Value::from(to).to_string()));
    });
    // Backwards, so that a new `command` comes before a new `args`.
    for (name, value) in new.iter().rev().filter(|(name, value)| old.get(*name) != Some(value)) {
        let Some(member) = member(object, name) else {
            object.append(name, input(value));
            continue;
        };
        match (old.get(name), value, member.object_value(), member.array_value()) {
            (Some(Value::Object(old)), Value::Object(new), Some(object), _) => change_object(&object, old, new),
            (Some(Value::Array(old)), Value::Array(new), _, Some(list)) => change_list(&list, old, new),
            _ => member.set_value(input(value)),
        }
    }
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        while let Some(member) = member(object, name) {
            member.remove();
        }
    }
}

/// The library's own ways to add and remove an element would shift the spaces and the comments of the next one.
fn change_list(list: &CstArray, old: &[Value], new: &[Value]) {
    let (gone, added) = differing(old, new);
    let (elements, added) = (list.elements(), new.get(added).unwrap_or_default());
    let gone_elements = elements.iter().take(gone.end).skip(gone.start);
    let Some(next) = elements.get(gone.end).and_then(CstNode::as_string_lit) else {
        gone_elements.for_each(|element| element.clone().remove());
        return added.iter().zip(gone.start..).for_each(|(value, index)| drop(list.insert(index, input(value))));
    };
    let is_space = |node: &CstNode| node.is_whitespace() || node.is_newline();
    let mut margin: Vec<_> = next.previous_siblings().take_while(is_space).map(|node| node.to_string()).collect();
    margin.reverse();
    for element in gone_elements {
        let after: Vec<_> = element.next_siblings().take_while(|node| node.is_trivia() || node.is_comma()).collect();
        let (spaces, commas) =
            (after.iter().take_while(|it| !it.is_comment()), after.iter().filter(|it| it.is_comma()));
        spaces.filter(|node| !node.is_comma()).chain(commas).for_each(|node| node.clone().remove());
        element.as_string_lit().inspect(|text| text.set_raw_value(String::new()));
    }
    if !added.is_empty() {
        // In a list of several lines, ours share one.
        let space = Some(margin.concat()).filter(|margin| margin.contains('\n')).unwrap_or(" ".into());
        let words: Vec<_> = added.iter().map(Value::to_string).collect();
        next.set_raw_value(format!("{},{space}{}", words.join(", "), next.raw_value()));
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(truth) => CstInputValue::Bool(*truth),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Array(list) => CstInputValue::Array(list.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
    }
}
