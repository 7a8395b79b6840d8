//! What holds of any bytes that a peer sends, checked against `serde_json` on seeded, mangled messages.

use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::lines::{LineReader, write_lines};
use crate::wire::link::{Incoming, Link};
use crate::wire::message::{Id, Message, error_response};
use crate::wire::skim::Skim;

/// However the bytes arrive, the lines are the same, and one is skimmed only if it is past the limit.
pub(crate) fn check_stream(bytes: &[u8], cut: usize, limit: usize) {
    let (first, second) = bytes.split_at(cut.min(bytes.len()));
    let mut reader = LineReader::new(first.chain(second));
    for line in bytes.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line)) {
        match reader.next_within(limit).now_or_never().unwrap().unwrap() {
            Incoming::Whole(whole) => assert!(whole == line && line.len() <= limit),
            Incoming::Oversized(skim) => assert!(line.len() > limit && skim.id() == Skim::of(line).id()),
        }
    }
    assert!(reader.next_within(limit).now_or_never().unwrap().is_none());
}

/// The proxy reads a message as a server would, and what it passes on means the same. Gives whether it was one.
pub(crate) fn check_message(bytes: &[u8]) -> bool {
    let skim = Skim::of(bytes);
    let refusal = Message::parse(error_response(skim.id().as_ref(), 1, "no")).unwrap();
    assert_eq!(refusal.id, skim.id());

    let Ok(whole @ Value::Object(_)) = serde_json::from_slice(bytes) else { return false };
    let message = Message::parse(String::from_utf8(bytes.to_vec()).unwrap()).unwrap();
    let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(message.method.as_deref(), whole["method"].as_str());
    assert_eq!(message.id.is_some(), whole["id"].is_string() || whole["id"].is_number());
    message.id.iter().for_each(|id| assert_eq!(value(id.json()), whole["id"]));
    for (name, text) in [("params", message.raw_params()), ("result", message.result()), ("error", message.error())] {
        assert_eq!(text.map(value).unwrap_or_default(), whole[name]);
    }
    if message.ambiguous.is_none() && bytes.len() < 1024 {
        assert_eq!(skim.id(), message.id);
        let is_response = message.result().or(message.error()).is_some();
        assert!(!(skim.is_response() && message.method.is_some()), "a request was taken for a response");
        assert!(skim.is_response() || !is_response || whole.as_object().unwrap().keys().any(|it| is_method(it)));
    }

    let sent = as_sent(bytes);
    let line = sent.strip_suffix(b"\r\n").or(sent.strip_suffix(b"\n")).unwrap();
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    assert_eq!(serde_json::from_slice::<Value>(line).unwrap(), whole);

    let mut renamed = whole;
    renamed["id"] = "another".into();
    assert_eq!(value(&message.into_text_under(&Id::text("another".to_owned()))), renamed);
    true
}

fn is_method(name: &str) -> bool {
    name.eq_ignore_ascii_case("method")
}

fn as_sent(bytes: &[u8]) -> Vec<u8> {
    let ((link, queue), mut sent) = (Link::new(), Vec::new());
    link.post(bytes).now_or_never().unwrap();
    drop(link);
    write_lines(&mut sent, queue).now_or_never().unwrap();
    sent
}

#[cfg(test)]
#[test]
fn mangled_messages_are_framed_and_read_as_a_server_would() {
    let messages = [
        r#"{"method":"tools/call","params":{"name":"a","arguments":{"id":1,"s":"\\\",}"}},"jsonrpc":"2.0","id":7}"#,
        r#"{ "id" : "a\u0062" , "result" : { "content" : [ { "method" : null } ] } }"#,
        r#"{"error":{"code":-1.50,"message":"é"},"id":1e2}"#,
        r#"{"\u0069d":3,"m\u0065thod":"ping","error":0}"#,
        r#"{"id":4,"r\u0065sult":[]}"#,
    ];
    let pieces = ["\"", "\\", "{", "}", "[", "]", ",", " ", "\r", "\n", "\0", "", "\"id\":2,", "\"Method\":\"x\","];
    let (mut random, mut read) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..5000 {
        let mut bytes = random.choice(messages).unwrap().as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            bytes.splice(at..at + random.usize(..2), random.choice(pieces).unwrap().bytes());
        }
        read += usize::from(check_message(&bytes));
        check_stream(&bytes, random.usize(..bytes.len()), random.usize(..bytes.len() + 2));
    }
    assert!((1000..4000).contains(&read), "{read}");
}
