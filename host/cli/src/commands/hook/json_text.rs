//! Edits JSON as text, so that every byte outside the edit stays as its author left it.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, bail};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde::ser::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::value::RawValue;

/// Where a value stands in the text. An edit spoils the spans after it.
pub type Span = Range<usize>;

const WHITE_SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub struct JsonText {
    text: String,
    newline: &'static str,
    indent: String,
}

impl JsonText {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<&RawValue>(text)?;
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let indent = text.trim().lines().skip(1).map(indent_of).find(|indent| !indent.is_empty()).unwrap_or("  ");
        Ok(Self { text: text.to_owned(), newline, indent: indent.to_owned() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn root(&self) -> Span {
        self.span_of(self.text.trim_matches(WHITE_SPACE))
    }

    /// An object's member. Of two with one name it is the last, as in JavaScript.
    pub fn member(&self, object: &Span, name: &str) -> Option<Span> {
        let Members(members) = serde_json::from_str(self.at(object)).ok()?;
        members.iter().rfind(|(key, _)| key == name).map(|(_, value)| self.span_of(value.get()))
    }

    /// Empty if the value is no array.
    pub fn elements(&self, array: &Span) -> Vec<Span> {
        let elements: Vec<&RawValue> = serde_json::from_str(self.at(array)).unwrap_or_default();
        elements.iter().map(|element| self.span_of(element.get())).collect()
    }

    pub fn string(&self, object: &Span, name: &str) -> Option<String> {
        serde_json::from_str(self.at(&self.member(object, name)?)).ok()
    }

    pub fn at(&self, span: &Span) -> &str {
        self.text.get(span.clone()).unwrap_or_default()
    }

    pub fn set(&mut self, object: &Span, name: &str, value: &impl Serialize) -> Result<()> {
        let Some(old) = self.member(object, name) else {
            return self.append(object, &format!("{}: ", serde_json::to_string(name)?), value);
        };
        let new = self.render(value, self.margin_at(old.start))?;
        self.text.replace_range(old, &new);
        Ok(())
    }

    /// Takes out one of an object's several members.
    pub fn unset(&mut self, object: &Span, name: &str) -> Result<()> {
        let Some(value) = self.member(object, name) else { return Ok(()) };
        let Members(members) = serde_json::from_str(self.at(object))?;
        let previous_end = members.iter().map(|(_, it)| self.span_of(it.get()).end).rfind(|end| *end < value.end);
        match (previous_end, self.at(&(value.end..object.end)).find(',')) {
            (Some(end), _) => self.text.replace_range(end..value.end, ""),
            (None, Some(comma)) => self.text.replace_range(object.start + 1..=value.end + comma, ""),
            (None, None) => bail!("cannot take out an object's only member"),
        }
        Ok(())
    }

    pub fn push(&mut self, array: &Span, value: &impl Serialize) -> Result<()> {
        self.append(array, "", value)
    }

    /// Takes out one of an array's several elements.
    pub fn remove(&mut self, array: &Span, element: &Span) -> Result<()> {
        let elements = self.elements(array);
        let next = elements.iter().find(|other| other.start > element.start);
        let previous = elements.iter().rfind(|other| other.start < element.start);
        match (previous, next) {
            (_, Some(next)) => self.text.replace_range(element.start..next.start, ""),
            (Some(previous), None) => self.text.replace_range(previous.end..element.end, ""),
            (None, None) => bail!("cannot take out an array's only element"),
        }
        Ok(())
    }

    fn append(&mut self, container: &Span, label: &str, value: &impl Serialize) -> Result<()> {
        let (inside, close) = (container.start + 1, container.end - 1);
        let last_end = inside + self.at(&(inside..close)).trim_end_matches(WHITE_SPACE).len();
        let (newline, outer) = (self.newline, self.margin_at(container.start));
        let inner = format!("{outer}{}", self.indent);
        let comma = if last_end == inside { "" } else { "," };
        let mut added = format!("{comma}{newline}{inner}{label}{}", self.render(value, &inner)?);
        match self.at(&(last_end..close)) {
            tail if tail.contains('\n') => added.push_str(tail),
            _ => added.extend([newline, outer]),
        }
        self.text.replace_range(last_end..close, &added);
        Ok(())
    }

    fn render(&self, value: &impl Serialize, margin: &str) -> Result<String> {
        let mut bytes = Vec::new();
        let formatter = PrettyFormatter::with_indent(self.indent.as_bytes());
        value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))?;
        Ok(String::from_utf8(bytes)?.replace('\n', &format!("{}{margin}", self.newline)))
    }

    /// The indentation of the line that holds this offset.
    fn margin_at(&self, offset: usize) -> &str {
        indent_of(self.at(&(0..offset)).rsplit('\n').next().unwrap_or_default())
    }

    /// `part` is a slice of the text: serde_json lends raw values without copying them.
    fn span_of(&self, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }
}

fn indent_of(line: &str) -> &str {
    line.strip_suffix(line.trim_start_matches([' ', '\t'])).unwrap_or_default()
}

/// An object's members in their order, repeated names too.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
