//! Edits Codex's TOML, and leaves the rest of its text as its author wrote it.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, Key, TableLike};

use super::difference::{differing, rename_members};
use super::entry::Fields;
use super::file::split_mark;

pub struct Document<'a> {
    text: &'a str,
    root: DocumentMut,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        Ok(Self { text, root: split_mark(text).1.parse()? })
    }

    pub fn change(&mut self, keys: &[String], old: &Fields, new: &Fields) -> Result<()> {
        let found = keys.iter().try_fold(self.root.as_item_mut(), |item, key| item.get_mut(key));
        change_table(found.and_then(Item::as_table_like_mut).context("a server's entry is gone")?, old, new);
        Ok(())
    }
}

/// The editor ends every line with a line feed, the last too. Here each gets back the end that it had, and a new
/// one that of the line above.
impl fmt::Display for Document<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (mark, old) = split_mark(self.text);
        let usual = if old.split('\n').next().is_some_and(|first| first.ends_with('\r')) { "\r\n" } else { "\n" };
        let mut ends: HashMap<&str, VecDeque<&str>> = HashMap::new();
        for (line, whole) in old.lines().zip(old.split_inclusive('\n')) {
            ends.entry(line).or_default().extend(whole.strip_prefix(line).filter(|end| !end.is_empty()));
        }
        let (mut new, mut end) = (mark.to_owned(), "");
        for line in self.root.to_string().lines() {
            new.extend([end, line]);
            end = ends.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(if end.is_empty() { usual } else { end });
        }
        write!(formatter, "{new}{}", if old.ends_with('\n') { end } else { "" })
    }
}

pub fn read(text: &str) -> Result<Value> {
    let text = split_mark(text).1;
    // The parser's own message quotes the line, which may hold a secret.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("it is not TOML: {} on line {}", error.message(), 1 + before.matches('\n').count())
    })?;
    Ok(serde_json::to_value(table)?)
}

fn change_table(table: &mut dyn TableLike, old: &Fields, new: &Fields) {
    let old = rename_members(old, new, |from, to| {
        let comments = table.key(from).map(|key| key.leaf_decor().clone()).unwrap_or_default();
        let item = table.remove(from).unwrap_or_default();
        table.entry_format(&Key::new(to).with_leaf_decor(comments)).or_insert(item);
    });
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        table.remove(name);
    }
    // Backwards, so that a new `command` comes before a new `args`.
    for (name, value) in new.iter().rev().filter(|(name, value)| old.get(*name) != Some(value)) {
        match (old.get(name), value, table.get_mut(name)) {
            (Some(Value::Object(old)), Value::Object(new), Some(item)) => {
                item.as_table_like_mut().into_iter().for_each(|table| change_table(table, old, new));
            }
            (Some(Value::Array(old)), Value::Array(new), Some(item)) => {
                item.as_array_mut().into_iter().for_each(|list| change_list(list, old, new));
            }
            (_, _, Some(Item::Value(kept))) => {
                let comments = kept.decor().clone();
                *kept = input(value);
                *kept.decor_mut() = comments;
            }
            _ => drop(table.insert(name, Item::Value(input(value)))),
        }
    }
}

fn change_list(list: &mut Array, old: &[Value], new: &[Value]) {
    let (gone, added) = differing(old, new);
    let prefix = |value: &toml_edit::Value| Some(value.decor().prefix()?.as_str()?.to_owned());
    let margin = list.get(0).and_then(prefix).unwrap_or_default();
    gone.rev().for_each(|index| drop(list.remove(index)));
    // In a list of several lines, ours share one.
    let own_line = margin.rsplit_once('\n').map(|(_, indent)| format!("\n{indent}"));
    for (index, value) in new.iter().enumerate().take(added.end).skip(added.start) {
        let before = if index == 0 { own_line.as_deref().unwrap_or(&margin) } else { " " };
        list.insert_formatted(index, input(value).decorated(before, ""));
    }
    if let Some(next) = list.get_mut(added.end).filter(|_| own_line.is_none() && added.start == 0) {
        next.decor_mut().set_prefix(if added.end == 0 { &margin } else { " " });
    }
}

/// Only texts, and lists and tables of them, are ever written.
fn input(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(list) => list.iter().map(input).collect(),
        Value::Object(members) => members.iter().map(|(name, value)| (name, input(value))).collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}
