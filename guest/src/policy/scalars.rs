//! Single values as people type them: durations, sizes, words and names.

use super::document::{Item, Raw};
use super::keys::{Key, Shape, VERSION};
use super::reader::example;
use super::settings::Setting;
use crate::base::diagnostic::{choose_from, excerpt, typography_help};
use crate::expr::time::{self, MILLISECOND};

/// A message and its help.
pub type Refusal = (String, String);

const MAX_NAME_BYTES: usize = 256;
const MIN_BYTES: u64 = 1024;

pub fn setting(key: &Key, item: &Item) -> Result<Setting, Refusal> {
    let name = key.name;
    match (&key.shape, &item.value) {
        (Shape::Version, Raw::Number(number)) if number.parse() == Ok(VERSION) => Ok(Setting::Number(VERSION)),
        (Shape::Version, _) => {
            Err((format!("`version` must be the number {VERSION}"), format!("write `version = {VERSION}`")))
        }
        (Shape::Flag, Raw::Flag(flag)) => Ok(Setting::Flag(*flag)),
        (Shape::Text, Raw::Text(text)) if text.trim().is_empty() => Err((format!("`{name}` is empty"), example(key))),
        (Shape::Text, Raw::Text(text)) => Ok(Setting::Text(text.clone())),
        (Shape::Path | Shape::Header, _) => self::name(key, item).map(Setting::Text),
        (Shape::MarkerText, Raw::Text(text)) if text.contains("{marker}") => Ok(Setting::Text(text.clone())),
        (Shape::MarkerText, Raw::Text(_)) => Err(("a marker's `text` must hold `{marker}`".into(), example(key))),
        (Shape::OneOf(words), Raw::Text(word)) if words.contains(&word.as_str()) => Ok(Setting::Text(word.clone())),
        (Shape::OneOf(words), Raw::Text(word)) => {
            Err((format!("`{name}` cannot be `{}`", excerpt(word)), choose_from(word, words)))
        }
        (Shape::Count { min }, Raw::Number(number)) => match number.strip_suffix(".0").unwrap_or(number).parse() {
            Ok(count) if count >= *min => Ok(Setting::Number(count)),
            _ => Err((format!("`{name}` must be a whole number, at least {min}"), example(key))),
        },
        (Shape::Bytes, Raw::Number(text) | Raw::Text(text)) => match bytes(text) {
            Some(bytes) if bytes >= MIN_BYTES => Ok(Setting::Number(bytes)),
            _ => Err((format!("`{name}` must be a size of at least 1 KiB"), example(key))),
        },
        (Shape::Duration { min_ms }, Raw::Number(text) | Raw::Text(text)) => {
            duration(name, text, *min_ms).map(Setting::Number)
        }
        (Shape::Moment, Raw::Datetime(text)) => instant(name, text),
        (Shape::Moment, Raw::Text(text)) if text.trim().get(1..).is_some_and(|rest| rest.contains(['-', ':', '/'])) => {
            instant(name, text)
        }
        (Shape::Moment, Raw::Number(text) | Raw::Text(text)) => duration(name, text, 1).map(Setting::Number),
        _ => Err(wrong_kind(key, item)),
    }
}

pub fn wrong_kind(key: &Key, item: &Item) -> Refusal {
    let help = match (&key.shape, &item.value) {
        (Shape::Table(_) | Shape::Changes(_), Raw::List(_)) => {
            "it stands once, so write its header with single brackets".into()
        }
        _ => example(key),
    };
    (format!("`{}` cannot be {}", key.name, item.kind()), help)
}

/// A path, a header, or the name of a tool or a server.
pub fn name(key: &Key, item: &Item) -> Result<String, Refusal> {
    let Raw::Text(text) = &item.value else { return Err(wrong_kind(key, item)) };
    let refuse = |what: &str, help: &str| Err((format!("`{}` {what}", excerpt(text)), help.to_owned()));
    if text.is_empty() || text.len() > MAX_NAME_BYTES {
        return Err((format!("a name in `{}` must have 1 to {MAX_NAME_BYTES} bytes", key.name), example(key)));
    }
    if text.trim() != text || text.contains(char::is_control) {
        return refuse("has white space at an end, or a control character", "remove it");
    }
    if let Some(help) = text.chars().find_map(typography_help) {
        return refuse("holds a typographic character", help);
    }
    match key.shape {
        Shape::Globs if text.contains(['?', '[', '|', ',']) => {
            refuse("is not a name or a glob", "only `*` is special in a name; write several as a list: [\"a\", \"b\"]")
        }
        Shape::Header if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) => {
            refuse("is not the name of a header", &example(key))
        }
        Shape::Path | Shape::Paths | Shape::Selector
            if text.split('.').any(str::is_empty) || text.contains(['[', '*', ',']) =>
        {
            refuse("is not a dotted path", "name one argument, such as \"customer\" or \"card.number\"")
        }
        _ => Ok(text.clone()),
    }
}

pub fn duration(name: &str, text: &str, min_ms: u64) -> Result<u64, Refusal> {
    let shown = excerpt(text.trim());
    if text.trim().parse::<f64>().is_ok_and(f64::is_finite) {
        return Err((
            format!("`{name}` needs a unit"),
            format!("write \"{shown}s\" for seconds, or use ms, m, h or d"),
        ));
    }
    let Some(nanos) = time::parse_duration(text) else {
        let help = if time::parse_duration(&text.replace(',', ".")).is_some() {
            "write a fraction with a point, and a large number with no separator"
        } else {
            "write it as \"90s\", \"2 min\" or \"1h30m\"; the units are ms, s, m, h, d and w"
        };
        return Err((format!("`{shown}` is not a duration"), help.into()));
    };
    match u64::try_from(nanos / MILLISECOND) {
        Ok(milliseconds) if milliseconds >= min_ms && nanos >= 0 => Ok(milliseconds),
        _ => Err((
            format!("`{name}` must be at least {}", time::duration_text(min_ms)),
            "give a longer time, or leave it out".into(),
        )),
    }
}

fn instant(name: &str, text: &str) -> Result<Setting, Refusal> {
    let milliseconds = time::parse_instant(text).and_then(|nanos| u64::try_from(nanos / MILLISECOND).ok());
    milliseconds.map(Setting::Instant).ok_or_else(|| {
        let help = "write a date, a time and an offset, as in \"2026-01-31T17:00:00Z\", or a duration such as \"2h\"";
        (format!("`{name}` is not an instant: `{}`", excerpt(text)), help.into())
    })
}

fn bytes(text: &str) -> Option<u64> {
    let (amount, unit) = time::split_while(text.trim(), |c| c.is_ascii_digit() || c == '.');
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "b" | "bytes" => 1,
        "kb" => 1000,
        "kib" => 1 << 10,
        "mb" => 1_000_000,
        "mib" => 1 << 20,
        "gb" => 1_000_000_000,
        "gib" => 1 << 30,
        _ => return None,
    };
    time::scale(amount, unit)?.try_into().ok()
}
