//! A JSON object that is written as it is built, which costs less than building a tree of values first.

use serde::Serialize;

#[derive(Default)]
pub struct Members {
    /// Each member as `"name":value,`.
    text: Vec<u8>,
    /// Their names and lengths, in that order.
    members: Vec<(&'static str, usize)>,
}

impl Members {
    pub fn with_room(members: usize, bytes: usize) -> Members {
        Members { text: Vec::with_capacity(bytes), members: Vec::with_capacity(members) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.iter().any(|(known, _)| *known == name)
    }

    /// Replaces any member of that name. The name is written as it is, so it must need no escapes.
    pub fn set(&mut self, name: &'static str, value: impl Serialize) {
        self.write_value(name, value);
    }

    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Members {
        self.set(name, value);
        self
    }

    /// Leaves out what is null, false or empty, since most lines of the log would only repeat it.
    pub fn with_if_set(mut self, name: &'static str, value: impl Serialize) -> Members {
        let start = self.write_value(name, value);
        if matches!(self.text.get(start..), Some(b"null," | b"false," | b"[]," | b"\"\",")) {
            self.remove_last();
        }
        self
    }

    pub fn with_object(mut self, name: &'static str, object: &Members) -> Members {
        self.write(name, |text| object.write_to(text));
        self
    }

    pub fn with_objects(mut self, name: &'static str, objects: impl Iterator<Item = Members>) -> Members {
        self.write(name, |text| {
            text.push(b'[');
            for (index, object) in objects.enumerate() {
                text.extend((index > 0).then_some(b','));
                object.write_to(text);
            }
            text.push(b']');
        });
        self
    }

    /// Like `set`, but null leaves no member of that name.
    pub fn set_unless_null(&mut self, name: &'static str, value: impl Serialize) {
        let start = self.write_value(name, value);
        if self.text.get(start..) == Some(b"null,") {
            self.remove_last();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn extend(&mut self, more: &Members) {
        more.members.iter().for_each(|(name, _)| self.remove(name));
        self.text.extend_from_slice(&more.text);
        self.members.extend(&more.members);
    }

    pub fn text(&self) -> String {
        let mut text = Vec::with_capacity(self.text.len() + 2);
        self.write_to(&mut text);
        String::from_utf8(text).unwrap_or_default()
    }

    fn remove_last(&mut self) {
        self.text.truncate(self.text.len() - self.members.pop().map_or(0, |(_, length)| length));
    }

    fn remove(&mut self, name: &str) {
        if let Some(place) = self.members.iter().position(|(known, _)| *known == name) {
            let start: usize = self.members.iter().take(place).map(|(_, length)| length).sum();
            self.text.drain(start..start + self.members.remove(place).1);
        }
    }

    /// Writing to memory cannot fail, and neither can the guard's own types.
    fn write_value(&mut self, name: &'static str, value: impl Serialize) -> usize {
        self.write(name, |text| drop(serde_json::to_writer(text, &value)))
    }

    /// Appends a member, and gives the offset in `text` at which its value starts.
    fn write(&mut self, name: &'static str, value: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.remove(name);
        let start = self.text.len();
        self.text.push(b'"');
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_slice(b"\":");
        let value_start = self.text.len();
        value(&mut self.text);
        self.text.push(b',');
        self.members.push((name, self.text.len() - start));
        value_start
    }

    fn write_to(&self, text: &mut Vec<u8>) {
        text.push(b'{');
        text.extend_from_slice(self.text.strip_suffix(b",").unwrap_or_default());
        text.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_member_replaces_an_earlier_one_and_text_stays_text() {
        let inner = Members::default().with_if_set("no", false).with_if_set("zero", 0);
        let mut members = Members::default().with("a", 1).with("b", "\"}\n").with_object("empty", &Members::default());
        members.extend(&Members::default().with_object("a", &inner));
        assert_eq!(members.text(), r#"{"b":"\"}\n","empty":{},"a":{"zero":0}}"#);
    }
}
