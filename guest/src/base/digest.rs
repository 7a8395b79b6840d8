//! Digests of text and of canonical JSON. Keys and ids derive from them, so they can never change.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::base::folded;
use crate::base::memo::Memo;

/// A write's id starts with this many digits of its scope's digest, so that one scan finds a scope's writes.
const SCOPE_DIGITS: usize = 6;
const OWN_DIGITS: usize = 14;

pub fn bytes(parts: &[&str]) -> [u8; 16] {
    let mut hasher = Sha256::new();
    for part in parts {
        feed_text(&mut hasher, b's', part);
    }
    finish(hasher)
}

pub fn of(parts: &[&str]) -> String {
    hex(&bytes(parts))
}

pub fn short(parts: &[&str], digits: usize) -> String {
    let mut digest = of(parts);
    digest.truncate(digits);
    digest
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| if nibble < 10 { b'0' + nibble } else { b'a' + nibble - 10 };
    let mut digits = vec![0; bytes.len() * 2];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
    String::from_utf8(digits).unwrap_or_default()
}

/// The same as `of(&[first, second])`, but cached, since every hook hashes the same scope, server and tool again.
pub fn of_names(first: &str, second: &str) -> String {
    thread_local! {
        static KNOWN: Memo<String> = const { Memo::new() };
    }
    let length = char::from_u32(first.len() as u32);
    match length.map(|length| [length.encode_utf8(&mut [0; 4]), first, second].concat()) {
        Some(both) => KNOWN.with(|known| known.get(&both, || of(&[first, second]))),
        None => of(&[first, second]),
    }
}

/// How the ids of a scope's writes start. Two scopes may share a prefix, so a scan by it must check each row's scope.
pub fn scope_prefix(scope: &str) -> String {
    let mut name = scope_name(scope);
    name.truncate(SCOPE_DIGITS);
    name
}

/// Names a row that belongs to a whole scope.
pub fn scope_name(scope: &str) -> String {
    of_names("scope", scope)
}

pub fn id_in_scope(scope: &str, parts: &[&str]) -> String {
    scope_prefix(scope) + &short(&[&[scope], parts].concat(), OWN_DIGITS)
}

pub fn scope_prefix_of(id: &str) -> &str {
    id.get(..SCOPE_DIGITS).unwrap_or(id)
}

pub fn is_id(text: &str) -> bool {
    text.len() == SCOPE_DIGITS + OWN_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Equal for values that differ only in the order of members, in escapes, or in how a number is spelled.
pub fn of_json(value: &Value) -> String {
    of_json_without(value, &[])
}

/// The same, leaving out the members at some dotted paths.
pub fn of_json_without(value: &Value, paths: &[&str]) -> String {
    let mut hasher = Sha256::new();
    feed(&mut hasher, value, paths);
    hex(&finish(hasher))
}

fn finish(hasher: Sha256) -> [u8; 16] {
    hasher.finalize().first_chunk().copied().unwrap_or_default()
}

fn feed_text(hasher: &mut Sha256, tag: u8, text: &str) {
    hasher.update([tag]);
    hasher.update((text.len() as u32).to_le_bytes());
    hasher.update(text);
}

fn feed(hasher: &mut Sha256, value: &Value, without: &[&str]) {
    match value {
        Value::Null => hasher.update("0"),
        Value::Bool(flag) => hasher.update(if *flag { "t" } else { "f" }),
        Value::Number(number) => feed_text(hasher, b'n', &canonical_number(number.as_str())),
        Value::String(text) => feed_text(hasher, b's', text),
        Value::Array(elements) => {
            hasher.update("[");
            for element in folded::elements(elements) {
                feed(hasher, &element, &[]);
            }
            hasher.update("]");
        }
        Value::Object(members) => {
            hasher.update("{");
            for (name, member) in members.iter().filter(|(name, _)| !without.contains(&name.as_str())) {
                feed_text(hasher, b'k', name);
                feed(hasher, member, &crate::base::json::paths_below(without, name));
            }
            hasher.update("}");
        }
    }
}

/// One spelling for equal numbers, since Python writes `1.0` where JavaScript writes `1`. It works on the digits,
/// because two big integers can round to the same double.
pub fn canonical_number(number: &str) -> String {
    let (sign, unsigned) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return number.to_owned() };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    let exponent = i64::from(exponent) - fraction.len() as i64 + (digits.len() - significant.len()) as i64;
    match significant.trim_start_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{exponent}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(text: &str) -> String {
        of_json(&serde_json::from_str(text).unwrap())
    }

    #[test]
    fn spelling_does_not_change_a_value() {
        for (one, other) in [
            ("1", "1.0"),
            ("1500", "1.5e3"),
            ("0.050", "5E-2"),
            ("0", "-0.0"),
            (r#"{"a":1,"b":"é"}"#, r#"{ "b": "\u00e9", "a": 1 }"#),
        ] {
            assert_eq!(digest(one), digest(other), "{one} and {other}");
        }
    }

    #[test]
    fn near_values_differ() {
        for (one, other) in [
            ("9007199254740992", "9007199254740993"),
            ("0.1", "0.10000000000000000001"),
            ("1", "-1"),
            ("1", "10"),
            ("1", r#""1""#),
            (r#"["ab","c"]"#, r#"["a","bc"]"#),
            ("[[1],2]", "[[1,2]]"),
        ] {
            assert_ne!(digest(one), digest(other), "{one} and {other}");
        }
    }

    #[test]
    fn a_path_leaves_out_only_its_own_member() {
        let value = serde_json::json!({"request": {"key": "a", "amount": 1}, "key": "b"});
        assert_eq!(of_json_without(&value, &["request.key"]), digest(r#"{"request":{"amount":1},"key":"b"}"#));
    }
}
