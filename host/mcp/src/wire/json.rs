//! JSON objects whose members stay the text that they came as, so that an edit to one never changes another.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in their order, duplicates included. Parsing one does not recurse, so any depth is safe.
#[derive(Clone, Debug, Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Like `parse`, with anything that is not an object read as an empty one.
    pub fn of(text: Option<&'a str>) -> Self {
        text.and_then(Self::parse).unwrap_or_default()
    }

    /// The JSON text of a member. The last of several wins, as it does in the official SDKs.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    /// Like `raw`, with `null` read as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| *value != "null")
    }

    pub fn string(&self, name: &str) -> Option<String> {
        unquote(self.raw(name)?)
    }

    pub fn object(&self, name: &str) -> Object<'_> {
        Object::of(self.raw(name))
    }

    pub fn set(&mut self, name: &str, json: impl Into<Cow<'a, str>>) {
        match self.0.iter_mut().rev().find(|(key, _)| key == name) {
            Some((_, value)) => *value = json.into(),
            None => self.0.push((name.to_owned().into(), json.into())),
        }
    }

    pub fn with(mut self, name: &str, json: impl Into<Cow<'a, str>>) -> Self {
        self.set(name, json);
        self
    }

    /// Sets a member if there is a value for it.
    pub fn extend(&mut self, name: &str, json: Option<impl Into<Cow<'a, str>>>) {
        if let Some(json) = json {
            self.set(name, json);
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| key != name);
    }

    /// Lays the members of `other` over these.
    pub fn merge(&mut self, other: Object<'a>) {
        for (name, value) in other.0 {
            self.set(&name, value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first of `names` that parsers would read differently: it stands twice, or in another case, which Go's
    /// standard decoder accepts.
    pub fn ambiguous(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| {
            let mut spellings = self.0.iter().map(|(key, _)| key).filter(|key| same_when_folded(key, name));
            spellings.next().is_some_and(|first| first != name || spellings.next().is_some())
        })
    }
}

fn same_when_folded(key: &str, name: &str) -> bool {
    if key.is_ascii() {
        return key.eq_ignore_ascii_case(name);
    }
    // The long s and the Kelvin sign fold to ASCII letters.
    key.to_lowercase().to_uppercase() == name.to_uppercase()
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("{")?;
        for (index, (name, value)) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            if is_plain(name) {
                [comma, "\"", name, "\":", value].into_iter().try_for_each(|piece| out.write_str(piece))?;
            } else {
                write!(out, "{comma}{}:{value}", quote(name))?;
            }
        }
        out.write_str("}")
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some((Name(name), value)) = map.next_entry::<Name, &RawValue>()? {
                    members.push((name, value.get().into()));
                }
                Ok(Object(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// The JSON text of each element of an array.
pub(crate) fn elements(text: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

pub(crate) fn array<S: AsRef<str>>(elements: impl IntoIterator<Item = S>) -> String {
    let mut text = String::from("[");
    for element in elements {
        if text.len() > 1 {
            text.push(',');
        }
        text.push_str(element.as_ref());
    }
    text + "]"
}

pub(crate) fn quote(text: &str) -> String {
    if is_plain(text) { ["\"", text, "\""].concat() } else { serde_json::Value::from(text).to_string() }
}

pub(crate) fn unquote(json: &str) -> Option<String> {
    let plain = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|text| is_plain(text));
    plain.map(str::to_owned).or_else(|| serde_json::from_str(json).ok())
}

/// Whether the text stands in a JSON string as it is. Nearly every name does, and is spared the general way.
fn is_plain(text: &str) -> bool {
    !text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..0x20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_other_members_as_they_came() {
        let text = r#"{"z":123456789012345678901234567890,"a":1.10,"s":"\ud800"}"#;
        let edited = Object::parse(text).unwrap().with("a", "2").with("new", "[]").to_string();
        assert_eq!(edited, r#"{"z":123456789012345678901234567890,"a":2,"s":"\ud800","new":[]}"#);
    }

    #[test]
    fn any_depth_parses() {
        let text = format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        assert_eq!(Object::parse(&text).unwrap().raw("a").unwrap().len(), 200_000);
    }

    #[test]
    fn a_name_is_ambiguous_when_repeated_escaped_or_in_another_case() {
        let ambiguous = |text| Object::parse(text).unwrap().ambiguous(&["params"]);
        assert_eq!(ambiguous(r#"{"params":1,"other":1,"other":2}"#), None);
        for text in [r#"{"params":1,"p\u0061rams":2}"#, r#"{"Params":1}"#, r#"{"params":1,"paramſ":2}"#] {
            assert_eq!(ambiguous(text), Some("params"), "{text}");
        }
    }
}
