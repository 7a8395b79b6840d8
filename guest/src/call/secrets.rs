//! Finds secrets in text by their shape, in one pass. policies/defaults/secrets.toml has the words.

use std::borrow::Cow;
use std::ops::Range;

use crate::base::json;
use crate::policy::{SecretWords, names_a_secret};

pub const REDACTED: &str = "[redacted]";

/// How far past a word the search looks before it knows that it has a secret. This keeps the work linear.
const LOOK_AHEAD_BYTES: usize = 512;

const MAX_NAME_BYTES: usize = 64;

const SHORTEST_TOKEN_BYTES: usize = 12;

/// The start of a text, without its secrets. They are hidden before the cut, which could leave half of one.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    json::clip(&hide(json::clip(text, max_bytes + LOOK_AHEAD_BYTES)), max_bytes).to_owned()
}

pub fn hide(text: &str) -> Cow<'_, str> {
    let (bytes, mut shown, mut copied, mut at) = (text.as_bytes(), String::new(), 0, 0);
    while at < bytes.len() {
        let start = skip(bytes, at, |byte| !is_in_word(byte));
        at = skip(bytes, start, is_in_word);
        // Most words are short, and have a space and another word after them.
        let is_plain = at - start < SHORTEST_TOKEN_BYTES
            && matches!(bytes.get(at..at + 2), Some([b' ', b'a'..=b'z']))
            && !matches!(bytes.get(start), Some(b'-' | b'B' | b'b'));
        if !is_plain && let Some(secret) = secret_near(text, start..at) {
            shown.extend([text.get(copied..secret.start).unwrap_or_default(), REDACTED]);
            (copied, at) = (secret.end, secret.end);
        }
    }
    if copied == 0 { text.into() } else { (shown + text.get(copied..).unwrap_or_default()).into() }
}

/// Only a secret that has begun within `LOOK_AHEAD_BYTES` is followed to its end.
fn secret_near(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let near = json::clip(text, word.end + LOOK_AHEAD_BYTES);
    let secret = secret_at(near, word.clone()).filter(|secret| !secret.is_empty())?;
    if secret.end < near.len() { Some(secret) } else { secret_at(text, word).filter(|secret| !secret.is_empty()) }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

fn is_in_value(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !b"&;,\"'\\<>)}".contains(&byte)
}

fn skip(bytes: &[u8], mut at: usize, fits: impl Fn(u8) -> bool) -> usize {
    while bytes.get(at).is_some_and(|byte| fits(*byte)) {
        at += 1;
    }
    at
}

/// No word of a language has a digit, or a capital after its first letter as well as a small one.
fn is_random(text: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| text.as_bytes().iter().skip(1).any(kind);
    has(u8::is_ascii_digit) || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase))
}

fn is_scheme(word: &str) -> bool {
    SecretWords::get().schemes.entries().any(|scheme| scheme.eq_ignore_ascii_case(word))
}

/// The secret that this word is, or that it announces.
fn secret_at(text: &str, Range { start, end }: Range<usize>) -> Option<Range<usize>> {
    let (bytes, word, rest) = (text.as_bytes(), text.get(start..end)?, text.get(end..)?);
    let is_token =
        |prefix| word.strip_prefix(prefix).is_some_and(|it| it.len() >= SHORTEST_TOKEN_BYTES && is_random(it));
    if word.len() > SHORTEST_TOKEN_BYTES && SecretWords::get().prefixes.entries().any(is_token) {
        return Some(start..start + word.trim_end_matches('.').len());
    }
    if let Some(address) = rest.strip_prefix("://") {
        let authority = address.split(['/', ' ', '\n', '"', '?']).next()?;
        let (user, _) = authority.rsplit_once('@')?;
        return Some(end + 4 + user.find(':')?..end + 3 + user.len());
    }
    if word == "-----BEGIN" && json::clip(rest, 40).contains("PRIVATE KEY") {
        return Some(start..rest.find("-----END").map_or(text.len(), |at| end + at));
    }
    if word.len() > MAX_NAME_BYTES {
        return None;
    }
    let after_quote = skip(bytes, end, |byte| matches!(byte, b'"' | b'\'' | b'\\' | b']'));
    let sign_at = skip(bytes, after_quote, |byte| byte == b' ');
    let sign = bytes.get(sign_at).copied()?;
    if !matches!(sign, b'=' | b':') {
        let is_flag = word.starts_with("--") && sign != b'-' && names_a_secret(word);
        let value = (rest.starts_with(' ') && (is_flag || is_scheme(word))).then(|| value_at(text, sign_at))??;
        return (is_flag || (value.len() >= 8 && is_random(text.get(value.clone())?))).then_some(value);
    }
    let before = start.checked_sub(1).and_then(|before| bytes.get(before));
    let is_in_query =
        matches!(before, Some(b'?' | b'&')) && SecretWords::get().in_query.has(&word.to_ascii_lowercase());
    if matches!(bytes.get(sign_at + 1), Some(b'=' | b':')) || !(is_in_query || names_a_secret(word)) {
        return None;
    }
    let is_tight = sign == b'=' && sign_at == end;
    let from = if is_tight { sign_at + 1 } else { skip(bytes, sign_at + 1, |byte| byte == b' ') };
    let value = value_at(text, from)?;
    let found = text.get(value.clone())?;
    if is_scheme(found) {
        return value_at(text, skip(bytes, value.end, |byte| byte == b' '));
    }
    // "The secret: be kind" is prose, and "Password: swordfish" on a line of its own is not.
    let is_a_line = matches!(before, None | Some(b'\n')) && matches!(bytes.get(value.end), None | Some(b'\n' | b'\r'));
    let is_quoted = value.start > from || after_quote > end;
    (is_tight || is_quoted || is_a_line || is_random(found)).then_some(value)
}

/// A value in quotes, which may be escaped ones, or else one that runs to the next separator.
fn value_at(text: &str, from: usize) -> Option<Range<usize>> {
    let (bytes, rest) = (text.as_bytes(), text.get(from..)?);
    let quote_at = skip(bytes, from, |byte| byte == b'\\');
    if !matches!(bytes.get(quote_at), Some(b'"' | b'\'')) {
        // The members of an object or a list are judged one by one.
        return (!rest.starts_with(['{', '['])).then(|| from..skip(bytes, from, is_in_value));
    }
    let (quote, start) = (text.get(from..=quote_at)?, quote_at + 1);
    let inside = text.get(start..)?;
    let end = inside.match_indices(quote).map(|(at, _)| start + at).find(|at| bytes.get(at - 1) != Some(&b'\\'));
    Some(start..end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_and_its_surroundings_stay() {
        for (text, secret) in [
            ("postgres://ann:§@db.example/shop", "p@ss"),
            ("https://x.example/a?user=ann&password=§&page=2", "swordfish"),
            ("https://x.example/a?key=§", "abc"),
            ("user[password]=§&remember=1", "é%20b"),
            ("STRIPE_KEY=§ ./deploy", "abc"),
            ("mysql --password § shop", "swordfish"),
            ("curl -H 'Authorization: Bearer §' x", "abc"),
            ("sent bearer § twice", "a1b2c3d4e5"),
            (r#"400: {"api_key": "§", "n": 1}"#, r#"a \" b"#),
            (r#"{"body":"{\"password\":\"§\"}"}"#, "a b"),
            ("user: ann\nPassword: §\n", "swordfish"),
            ("Invalid key §.", concat!("sk_", "test_", "0000aaaa1111bbbb")),
            ("§-----END", concat!("-----BEGIN RSA ", "PRIVATE KEY-----\nabc\n")),
        ] {
            let hidden = text.replace('§', REDACTED);
            assert_eq!(hide(&text.replace('§', secret)), hidden);
            assert_eq!(hide(&hidden), hidden);
        }
    }

    #[test]
    fn ordinary_text_stays() {
        for text in [
            "The secret: be kind. Reset your password by Friday.",
            "the bearer of bad news has basic understanding",
            "https://ann@x.example:8080/a?page_token=p2&q=key",
            "if token == other { auth::check() }",
            "sk-learn-is-a-library ISSUE_KEY=OPS-1 max_tokens=5",
            "invalid token: expired",
        ] {
            assert_eq!(hide(text), text);
        }
    }

    #[test]
    fn any_text_can_be_cut_and_hidden() {
        let pieces = ["password", "=", ":", "\"", "\\", " ", "é", "://", "@", "Bearer", "--token", "a1", "'", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(excerpt(&text, 20).len() <= 20, "{text}");
        }
    }
}
