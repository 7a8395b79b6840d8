//! Reads JSON within bounds, and edits it as text, so that what is not edited reaches the tool byte for byte.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::folded;

/// It reports no error, so use it only for the guard's own types and for parsed JSON.
pub fn text<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Whether `found` is true of a byte that is outside every string.
fn any_outside_strings(text: &str, mut found: impl FnMut(u8) -> bool) -> bool {
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            _ if !in_string && found(byte) => return true,
            _ => {}
        }
    }
    false
}

/// The opening brackets in a text, including those inside strings.
pub fn count_brackets(text: &str) -> usize {
    text.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count()
}

pub fn is_deeper_than(text: &str, max_depth: usize) -> bool {
    let mut depth = 0_usize;
    // Text with few opening brackets cannot be deep, and counting them is several times quicker than tracking strings.
    count_brackets(text) > max_depth
        && any_outside_strings(text, |byte| {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth > max_depth
        })
}

/// Whether some object in the text has two members of one name. Parsing keeps only one, so the counts then differ.
pub fn repeats_a_member(text: &str, parsed: &Value) -> bool {
    fn members(value: &Value) -> usize {
        match value {
            Value::Object(object) => object.len() + object.values().map(members).sum::<usize>(),
            Value::Array(elements) => folded::elements(elements).map(|element| members(&element)).sum(),
            _ => 0,
        }
    }
    let (kept, mut written) = (members(parsed), 0);
    any_outside_strings(text, |byte| {
        written += usize::from(byte == b':');
        written > kept
    })
}

pub fn parse(text: &str, max_depth: usize) -> Result<Value, String> {
    if is_deeper_than(text, max_depth) {
        return Err(format!("nested deeper than the limit of {max_depth}"));
    }
    parse_checked(text)
}

/// Parses with no limit on depth, so use it only for text whose depth was checked when it came in.
pub fn parse_checked(text: &str) -> Result<Value, String> {
    parse_with(text, &parse_whole)
}

pub(super) fn parse_whole(text: &str) -> Result<Value, serde_json::Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    Value::deserialize(&mut reader).and_then(|value| reader.end().map(|()| value))
}

pub(super) fn parse_with(text: &str, read: &dyn Fn(&str) -> Result<Value, serde_json::Error>) -> Result<Value, String> {
    read(text).or_else(|_| read(&spell_out_lone_surrogates(text))).map_err(|error| format!("not JSON ({error})"))
}

/// JavaScript can cut a string in the middle of an emoji, and then sends half of a surrogate pair, such as `\ud83d`. A
/// Rust string cannot hold that, so the guard reads it as U+FFFD followed by the four digits.
fn spell_out_lone_surrogates(text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut spelled = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        spelled.push_str(plain);
        let (length, lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, None),
            (Some(half @ 0xD800..=0xDFFF), _) => (6, Some(half)),
            _ => (if escape.starts_with("\\\\") { 2 } else { 1 }, None),
        };
        let (taken, after) = escape.split_at(length);
        spelled.push_str(&lone.map_or_else(|| taken.to_owned(), |half| format!("\u{FFFD}{half:04x}")));
        rest = after;
    }
    spelled + rest
}

/// The value at a dotted path. A number in the path also picks from a list, as in `items.0.id`.
pub fn at<'v>(value: &'v Value, path: &str) -> Option<&'v Value> {
    path.split('.').filter(|name| !name.is_empty()).try_fold(value, |value, name| match value {
        Value::Array(elements) => elements.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    })
}

/// The rest of each path that starts with the member `name`: for `a`, the paths `a.b` and `c.d` give only `b`.
pub fn paths_below<'p>(paths: &[&'p str], name: &str) -> Vec<&'p str> {
    paths.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix('.')).collect()
}

/// Calls `see` with the name and the JSON text of each member. Gives false if `object` is not a JSON object.
fn each_member<'t>(object: &'t str, see: &mut dyn FnMut(Cow<'t, str>, &'t str)) -> bool {
    struct Walker<'s, 't>(&'s mut dyn FnMut(Cow<'t, str>, &'t str));

    impl<'t> Visitor<'t> for Walker<'_, 't> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'t>>(self, mut members: M) -> Result<(), M::Error> {
            while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
                let name = match name.get().get(1..name.get().len().saturating_sub(1)) {
                    Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
                    _ => Cow::Owned(serde_json::from_str(name.get()).unwrap_or_else(|_| name.get().to_owned())),
                };
                self.0(name, value.get());
            }
            Ok(())
        }
    }

    serde_json::Deserializer::from_str(object).deserialize_map(Walker(see)).is_ok()
}

/// The JSON text of an object's member. If the name is repeated it gives the last, as most parsers do.
pub fn member<'t>(object: &'t str, wanted: &str) -> Option<&'t str> {
    let mut found = None;
    let is_object = each_member(object, &mut |name, value| found = (name == wanted).then_some(value).or(found));
    found.filter(|_| is_object)
}

/// The names and the texts of an object's first members.
pub fn members(object: &str, at_most: usize) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let mut first = Vec::new();
    let mut keep = |name, value| first.extend((first.len() < at_most).then_some((name, value)));
    (object.trim_start().starts_with('{') && each_member(object, &mut keep)).then_some(first)
}

pub fn elements(list: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(list).ok()?.into_iter().map(RawValue::get).collect())
}

/// Replaces the value at a dotted path with what `change` makes of its text, adding members that are missing.
/// Gives nothing if the path runs through a value that has no members, or if `change` gives nothing.
pub fn edit(json: &str, path: &str, change: &dyn Fn(Option<&str>) -> Option<String>) -> Option<String> {
    if path.is_empty() {
        return change(Some(json));
    }
    let (name, below) = path.split_once('.').unwrap_or((path, ""));
    let is_object = json.trim_start().starts_with('{');
    let old = if is_object { member(json, name) } else { Some(*elements(json)?.get(name.parse::<usize>().ok()?)?) };
    let new = match below {
        "" => change(old)?,
        _ => edit(old.filter(|old| *old != "null").unwrap_or("{}"), below, change)?,
    };
    if let Some(old) = old {
        let start = old.as_ptr().addr() - json.as_ptr().addr();
        return Some([json.get(..start)?, &new, json.get(start + old.len()..)?].concat());
    }
    let open = json.trim_end().strip_suffix('}')?;
    let comma = if open.trim() == "{" { "" } else { "," };
    Some([open, comma, &text(name), ":", &new, "}"].concat())
}

pub fn set(json: &str, path: &str, value: &str) -> Option<String> {
    edit(json, path, &|_| Some(value.to_owned()))
}

/// The object without its members of this name. Every other value stays as it was written.
pub fn without(object: &str, unwanted: &str) -> String {
    let mut kept = Vec::new();
    each_member(object, &mut |name, value| kept.extend((name != unwanted).then(|| text(&*name) + ":" + value)));
    format!("{{{}}}", kept.join(","))
}

/// The start of a text, cut between characters.
pub fn clip(text: &str, max_bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(max_bytes)).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_every_other_byte() {
        let args = r#"{ "n": 123456789012345678901234567890, "\ud83d": "\ud83d", "d": 1.10, "key" : null }"#;
        assert_eq!(set(args, "key", "\"k\"").unwrap(), args.replace("null", "\"k\""));
        assert_eq!(set("{ }", "a.b", "1").unwrap(), r#"{ "a":{"b":1}}"#);
        assert_eq!(set(r#"{"a":[{},{"b":0}]}"#, "a.1.b", "1").unwrap(), r#"{"a":[{},{"b":1}]}"#);
        assert_eq!(set(r#"{"a":5}"#, "a.b", "1"), None);
    }

    #[test]
    fn half_an_emoji_is_read_and_told_from_another() {
        assert_eq!(parse(r#""\ud83d \ud83d\ude00 \\ud83d""#, 8).unwrap(), "\u{FFFD}d83d 😀 \\ud83d");
        assert_ne!(parse(r#""\ud83d""#, 8), parse(r#""\ud83e""#, 8));
    }

    #[test]
    fn depth_counts_brackets_outside_strings_only() {
        assert!(parse(r#"[["[[[\"[["]]"#, 2).is_ok());
        assert_eq!(parse("[[[]]]", 2).unwrap_err(), "nested deeper than the limit of 2");
    }
}
