//! Server-sent events, as the HTML standard frames them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

/// Reads a stream piece by piece. An event that the stream's end cuts short is never given.
#[derive(Default)]
pub(super) struct Parser {
    /// The id of the last whole event, to resume after.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
    ready: VecDeque<Vec<u8>>,
    line: Vec<u8>,
    data: Vec<u8>,
    id: Option<Vec<u8>>,
    is_of_another_type: bool,
    after_carriage_return: bool,
}

impl Parser {
    /// For the next connection of the same stream.
    pub fn resumed(self) -> Self {
        Self { last_id: self.last_id, retry: self.retry, ..Self::default() }
    }

    pub fn feed(&mut self, piece: &[u8]) {
        for part in piece.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let is_half_a_break = std::mem::replace(&mut self.after_carriage_return, part.ends_with(b"\r"));
            match part.split_last() {
                Some((b'\n', [])) if is_half_a_break => {}
                Some((b'\r' | b'\n', text)) => {
                    self.line.extend_from_slice(text);
                    self.end_line();
                }
                _ => self.line.extend_from_slice(part),
            }
        }
    }

    /// The data of the next `message` event that has any.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        self.ready.pop_front()
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.is_empty() {
            return self.end_event();
        }
        let mut halves = line.splitn(2, |byte| *byte == b':');
        let (field, value) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_of_another_type = !matches!(value, b"" | b"message"),
            b"id" => self.id = Some(value.to_vec()),
            b"retry" => {
                let milliseconds = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                self.retry = milliseconds.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
    }

    fn end_event(&mut self) {
        if let Some(id) = self.id.take() {
            self.last_id = Some(id).filter(|id| !id.is_empty());
        }
        let mut data = std::mem::take(&mut self.data);
        data.pop();
        if !std::mem::take(&mut self.is_of_another_type) && !data.trim_ascii().is_empty() {
            self.ready.push_back(data);
        }
    }
}

/// One message as an event. In JSON a bare line break is only white space, and here it would end the field.
pub(super) fn frame(id: Option<&str>, message: &[u8]) -> Bytes {
    let mut event = id.map(|id| format!("id: {id}\n")).unwrap_or_default().into_bytes();
    event.extend(b"event: message\ndata: ");
    event.extend(message.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
    event.extend(b"\n\n");
    event.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_same_events_wherever_the_pieces_are_cut() {
        let stream = "\u{feff}id: 1\r\nretry: 70\r\ndata:\r\n\r\n: alive\n\nevent: other\ndata: no\n\ndata: {\r\ndata:}\r\r\
                      id: 2\nevent: message\ndata:  b\n\nid: 3\ndata: cut short\n";
        for cut in 0..stream.len() {
            let mut parser = Parser::default();
            parser.feed(&stream.as_bytes()[..cut]);
            parser.feed(&stream.as_bytes()[cut..]);
            assert_eq!(parser.ready, [&b"{\n}"[..], b" b"], "{cut}");
            assert_eq!((parser.last_id, parser.retry), (Some(b"2".to_vec()), Some(Duration::from_millis(70))));
        }
    }

    #[test]
    fn a_line_break_in_a_message_starts_no_event() {
        let mut parser = Parser::default();
        parser.feed(&frame(Some("7"), b"{\n\nid: 9\r}"));
        assert_eq!((parser.ready, parser.last_id), ([b"{  id: 9 }".to_vec()].into(), Some(b"7".to_vec())));
    }
}
