//! Keeps the far end of a very long list as text, in a call's arguments or a result. Parsed, `{"a":1}` takes fifty times
//! its size.
//!
//! A *folded* element is a string: `MARK`, and then the element's JSON. Whatever goes through all of such a value must
//! take each list's elements from `elements`, `get` or `map`, and write it with `text`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Error, Value};

use crate::base::json;

const MARK: &str = "\0";

/// The only way to spell `MARK` in JSON.
const ESCAPED_MARK: &str = "\\u0000";

/// A text with no more objects and lists than this is parsed whole.
const MAX_WHOLE: usize = 200_000;

/// So many elements of a list are never folded. That covers the items of a batch, and any path that a policy spells.
pub const ALWAYS_PARSED: usize = 10_000;

/// A larger element is parsed, since unfolding it for each use would cost too much.
const MAX_FOLDED_BYTES: usize = 1024;

/// Each level reads its text once more, so long lists are looked for only this deep.
const MAX_LEVELS: usize = 8;

/// Like `json::parse_checked`.
pub fn parse_checked(text: &str) -> Result<Value, String> {
    let levels = match () {
        _ if text.len() <= 2 * ALWAYS_PARSED => 0,
        // A string that only looks folded must be folded, wherever it is.
        _ if text.contains(&["\"", ESCAPED_MARK].concat()) => usize::MAX,
        _ if json::count_brackets(text) > MAX_WHOLE => MAX_LEVELS,
        _ => 0,
    };
    json::parse_with(text, &|text| parse_levels(text, levels))
}

/// Like `json::parse`.
pub fn parse(text: &str, max_depth: usize) -> Option<Value> {
    (!json::is_deeper_than(text, max_depth)).then(|| parse_checked(text).ok())?
}

fn parse_levels(text: &str, levels: usize) -> Result<Value, Error> {
    let inner = |raw: &RawValue| parse_levels(raw.get(), levels - 1);
    match text.trim_start().bytes().next().filter(|_| levels > 0 && text.len() > 2 * ALWAYS_PARSED) {
        Some(b'{') => {
            let mut members = serde_json::Map::new();
            for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
                members.insert(name, inner(member)?);
            }
            Ok(Value::Object(members))
        }
        Some(b'[') => {
            let texts: Vec<&RawValue> = serde_json::from_str(text)?;
            let mut elements = Vec::with_capacity(texts.len());
            for raw in texts {
                let is_small = raw.get().len() <= MAX_FOLDED_BYTES && raw.get().starts_with(['{', '[']);
                let looks_folded = raw.get().strip_prefix('"').is_some_and(|text| text.starts_with(ESCAPED_MARK));
                let folds = (is_small || looks_folded) && elements.len() >= ALWAYS_PARSED;
                elements.push(if folds { fold(raw.get()) } else { inner(raw)? });
            }
            Ok(Value::Array(elements))
        }
        _ => json::parse_whole(text),
    }
}

fn fold(text: &str) -> Value {
    Value::String([MARK, text].concat())
}

pub fn get(list: &[Value], index: usize) -> Option<Cow<'_, Value>> {
    let element = list.get(index)?;
    let folded = element.as_str().filter(|_| index >= ALWAYS_PARSED).and_then(|text| text.strip_prefix(MARK));
    Some(folded.and_then(|text| json::parse_checked(text).ok()).map_or(Cow::Borrowed(element), Cow::Owned))
}

pub fn elements(list: &[Value]) -> impl Iterator<Item = Cow<'_, Value>> {
    (0..list.len()).filter_map(|index| get(list, index))
}

/// A list of what `change` makes of the first elements, without those for which it gives nothing.
pub fn map(list: &[Value], at_most: usize, change: &mut dyn FnMut(usize, &Value) -> Option<Value>) -> Value {
    let mut changed = Vec::with_capacity(list.len().min(at_most));
    for (index, element) in elements(list).enumerate().take(at_most) {
        let folds = matches!(element, Cow::Owned(_)) && changed.len() >= ALWAYS_PARSED;
        changed.extend(change(index, &element).map(|it| if folds { fold(&json::text(&it)) } else { it }));
    }
    Value::Array(changed)
}

/// The value's JSON, with nothing folded.
pub fn text(value: &Value) -> String {
    struct Unfolded<'v>(Cow<'v, Value>);

    impl Serialize for Unfolded<'_> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            match &*self.0 {
                Value::Array(list) => out.collect_seq(elements(list).map(Unfolded)),
                Value::Object(all) => out.collect_map(all.iter().map(|(name, it)| (name, Unfolded(Cow::Borrowed(it))))),
                scalar => scalar.serialize(out),
            }
        }
    }

    json::text(&Unfolded(Cow::Borrowed(value)))
}
