//! Parses TOML or JSON into one kind of tree, in which each value has its place in the file, for diagnostics.

use std::ops::Range;
use std::rc::Rc;

use toml::de::{DeTable, DeValue};

use crate::base::diagnostic::{Diagnostic, Location, Source, typography_help};
use crate::base::order::Order;

pub struct Item {
    pub at: Location,
    pub value: Raw,
}

pub enum Raw {
    Text(String),
    /// In decimal.
    Number(String),
    Flag(bool),
    Datetime(String),
    List(Vec<Item>),
    Table(Vec<Member>),
}

pub struct Member {
    pub name: String,
    pub at: Location,
    pub item: Item,
}

impl Item {
    /// Gives what could be read, and one error for each line that could not.
    pub fn from_toml(source: &Rc<Source>) -> (Self, Vec<Diagnostic>) {
        const MAX_ERRORS: usize = 200;
        let (table, errors) = DeTable::parse_recoverable(&source.text);
        let mut found: Vec<Diagnostic> = Vec::new();
        for error in errors.iter().take(MAX_ERRORS) {
            let diagnostic = syntax_error(source, error);
            if !found.iter().any(|earlier| earlier.line() == diagnostic.line()) {
                found.push(diagnostic);
            }
        }
        let first_line = source.at(0..source.text.find('\n').unwrap_or(source.text.len()));
        (Self { at: first_line, value: members(source, table.into_inner()) }, found)
    }

    /// A null member counts as absent.
    pub fn from_json(json: &serde_json::Value, nesting: usize) -> Self {
        use serde_json::Value as Json;
        let value = match (json, nesting.checked_sub(1)) {
            (Json::String(text), _) => Raw::Text(text.clone()),
            (Json::Number(number), _) => Raw::Number(number.to_string()),
            (Json::Bool(flag), _) => Raw::Flag(*flag),
            (Json::Array(items), Some(nesting)) => {
                Raw::List(items.iter().map(|json| Self::from_json(json, nesting)).collect())
            }
            (Json::Object(object), Some(nesting)) => {
                let present = object.iter().filter(|(_, json)| !json.is_null());
                let member = |(name, json): (&String, _)| Member {
                    name: name.clone(),
                    at: Location::default(),
                    item: Self::from_json(json, nesting),
                };
                Raw::Table(present.map(member).collect())
            }
            _ => Raw::List(Vec::new()),
        };
        Self { at: Location::default(), value }
    }

    pub fn kind(&self) -> &'static str {
        match self.value {
            Raw::Text(_) => "a string",
            Raw::Number(_) => "a number",
            Raw::Flag(_) => "a boolean",
            Raw::Datetime(_) => "a date",
            Raw::List(_) => "a list",
            Raw::Table(_) => "a table",
        }
    }

    /// The place in the file of a range of this string's value, allowing for quotes and escapes.
    pub fn inside(&self, bytes: &Range<usize>) -> Location {
        let written = self.at.text();
        self.at.part(written_offset(written, bytes.start)..written_offset(written, bytes.end))
    }
}

fn members(source: &Rc<Source>, table: DeTable) -> Raw {
    let mut all: Vec<_> = table.into_iter().collect();
    all.order_by_key(|(name, _)| name.span().start);
    let all = all.into_iter().map(|(name, value)| Member {
        at: source.at(name.span()),
        name: name.into_inner().into_owned(),
        item: item(source, value),
    });
    Raw::Table(all.collect())
}

fn item(source: &Rc<Source>, value: toml::Spanned<DeValue>) -> Item {
    let at = source.at(value.span());
    let value = match value.into_inner() {
        DeValue::String(text) => Raw::Text(text.into_owned()),
        DeValue::Integer(whole) => Raw::Number(
            i128::from_str_radix(whole.as_str(), whole.radix())
                .map_or_else(|_| whole.to_string(), |whole| whole.to_string()),
        ),
        DeValue::Float(number) => Raw::Number(number.as_str().to_owned()),
        DeValue::Boolean(flag) => Raw::Flag(flag),
        DeValue::Datetime(datetime) => Raw::Datetime(datetime.to_string()),
        DeValue::Array(items) => Raw::List(items.into_iter().map(|value| item(source, value)).collect()),
        DeValue::Table(table) => members(source, table),
    };
    Item { at, value }
}

fn syntax_error(source: &Rc<Source>, error: &toml::de::Error) -> Diagnostic {
    let span = error.span().unwrap_or(0..0);
    // The error is about something missing, which cannot be underlined. So the text before it on its line is.
    let line_start = source.text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let at = source.at(if span.is_empty() { line_start..span.end } else { span });
    let line = at.place().map(|place| place.source).unwrap_or_default();
    let said = error.message().lines().next().unwrap_or_default();
    let help = line.chars().find_map(typography_help).unwrap_or(if line.contains('\0') {
        "save the file as UTF-8; it looks like UTF-16"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the text"
    } else if said.contains("duplicate") && line.trim_start().starts_with('[') {
        "a table that repeats has double brackets, as in `[[tool]]`; any other stands once"
    } else if said.contains("duplicate") {
        "keep one of the two, or start a new entry between them"
    } else if said.contains("escape") {
        "put text with backslashes between ''' and ''', where they stand for themselves"
    } else if line.trim_start().starts_with('[') {
        "a header stands alone on its line, as in `[defaults]` or `[[tool]]`"
    } else if line.matches('"').count() > 2 && !line.contains(['[', '{']) {
        "inside a string in double quotes, use single quotes"
    } else {
        "a line is `key = value`, with text and durations in quotes, as in `timeout = \"30s\"`; a comment starts with `#`"
    });
    at.diagnostic(format!("invalid TOML: {said}"), help)
}

/// The offset in a TOML string, as written, of the byte at `wanted` in its value.
fn written_offset(written: &str, wanted: usize) -> usize {
    let mut rest = match written.strip_prefix("\"\"\"").or_else(|| written.strip_prefix("'''")) {
        Some(rest) => rest.strip_prefix('\n').unwrap_or(rest),
        None => written.get(1..).unwrap_or_default(),
    };
    let mut decoded = 0;
    while let Some(next) = rest.chars().next() {
        let (skip, length) = match rest.strip_prefix('\\').filter(|_| written.starts_with('"')) {
            Some(escape) => escape_lengths(escape),
            None => (next.len_utf8(), next.len_utf8()),
        };
        if decoded + length > wanted {
            break;
        }
        decoded += length;
        rest = rest.get(skip..).unwrap_or_default();
    }
    written.len() - rest.len()
}

/// How many bytes an escape takes as written, its backslash included, and as a value.
fn escape_lengths(escape: &str) -> (usize, usize) {
    let digits = match escape.chars().next() {
        Some('x') => 2,
        Some('u') => 4,
        Some('U') => 8,
        Some(' ' | '\t' | '\n') => return (1 + escape.len() - escape.trim_ascii_start().len(), 0),
        _ => return (2, 1),
    };
    let code = escape.get(1..=digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
    (2 + digits, code.and_then(char::from_u32).map_or(1, char::len_utf8))
}
