//! Finds the `id` of a message that is too large to keep or too broken to parse, so that it can still be
//! answered. The TypeScript SDK writes the id last, so the whole message has to go by.

const LONGEST_MEMBER_BYTES: usize = 1024;

/// Reads a message piece by piece, in constant memory.
#[derive(Debug, Default)]
pub(crate) struct Skim {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The top-level member being read, as far as it is short.
    member: Vec<u8>,
    id: Option<String>,
    has_method: bool,
    has_outcome: bool,
}

impl Skim {
    pub fn of(bytes: &[u8]) -> Self {
        let mut skim = Self::default();
        skim.feed(bytes);
        skim
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else {
                match (byte, self.depth) {
                    (b'{' | b'[', 0) => {
                        self.depth = 1;
                        continue;
                    }
                    (b',' | b'}' | b']', 1) => {
                        self.end_member();
                        self.depth = usize::from(byte == b',');
                        continue;
                    }
                    (b'{' | b'[', _) => self.depth += 1,
                    (b'}' | b']', _) => self.depth = self.depth.saturating_sub(1),
                    (b'"', _) => self.in_string = true,
                    _ => {}
                }
            }
            if self.depth > 0 && self.member.len() < LONGEST_MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        if self.member.len() < LONGEST_MEMBER_BYTES {
            let text = format!("{{{}}}", String::from_utf8_lossy(&self.member));
            let member = crate::wire::json::Object::of(Some(&text));
            self.id = member.get("id").map(str::to_owned).or(self.id.take());
        }
        // Only the name is read, since the value may be cut short or broken.
        let name = serde_json::Deserializer::from_slice(&self.member).into_iter::<String>().next();
        let name = name.and_then(Result::ok).unwrap_or_default();
        self.has_method |= name.eq_ignore_ascii_case("method");
        self.has_outcome |= name == "result" || name == "error";
        self.member.clear();
    }

    pub fn id(&self) -> Option<crate::wire::message::Id> {
        crate::wire::message::Id::parse(self.id.as_deref()?)
    }

    pub fn is_response(&self) -> bool {
        self.has_outcome && !self.has_method
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_outer_id_wherever_the_pieces_are_cut() {
        let text = br#"{"method":"tools/call","params":{"id":1,"a":["\\","\",\"id\":2}",NaN]}, "id" : "a,}" }"#;
        for cut in 0..text.len() {
            let mut skim = Skim::of(&text[..cut]);
            skim.feed(&text[cut..]);
            assert_eq!(skim.id().unwrap().json(), r#""a,}""#);
            assert!(!skim.is_response());
        }
    }

    #[test]
    fn a_batch_has_no_id() {
        assert!(Skim::of(br#"[{"id":1},{"id":2}]"#).id().is_none());
    }
}
