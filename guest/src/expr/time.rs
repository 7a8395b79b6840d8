//! Instants and durations as text. Both are counted in nanoseconds.

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub const MILLISECOND: i128 = 1_000_000;
pub const SECOND: i128 = 1000 * MILLISECOND;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;

/// The longest duration. It is short enough that adding a few to an instant cannot overflow, in milliseconds either.
const LONGEST: i128 = 10_000 * 366 * DAY;

const UNITS: &[(i128, &[&str])] = &[
    (1, &["ns"]),
    (1000, &["us", "µs"]),
    (MILLISECOND, &["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (DAY, &["d", "day", "days"]),
    (7 * DAY, &["w", "wk", "wks", "week", "weeks"]),
];

/// RFC 3339, and also an offset without its colon, as Jira writes it.
pub fn parse_instant(text: &str) -> Option<i128> {
    let text = text.trim();
    let parse = |text: &str| OffsetDateTime::parse(text, &Rfc3339).ok();
    let with_colon = || {
        let (head, minutes) = text.split_at_checked(text.len().checked_sub(2)?)?;
        parse(&format!("{head}:{minutes}"))
    };
    parse(text).or_else(with_colon).map(OffsetDateTime::unix_timestamp_nanos)
}

pub fn civil(nanos: i128) -> Result<OffsetDateTime, String> {
    let instant = OffsetDateTime::from_unix_timestamp_nanos(nanos).ok().filter(|instant| instant.year() >= 1);
    instant.ok_or_else(|| "the timestamp is out of range".into())
}

pub fn instant_text(nanos: i128) -> Result<String, String> {
    civil(nanos)?.format(&Rfc3339).map_err(|error| error.to_string())
}

pub fn checked_duration(nanos: Option<i128>) -> Result<i128, String> {
    nanos.filter(|nanos| (-LONGEST..=LONGEST).contains(nanos)).ok_or_else(|| "the duration is out of range".into())
}

/// "90s", "2 min", "1h30m", "1.5 hours", "1 hour, 30 minutes".
pub fn parse_duration(text: &str) -> Option<i128> {
    let text = text.trim().to_lowercase();
    let (sign, mut rest) = text.strip_prefix('-').map_or((1, text.as_str()), |rest| (-1, rest));
    let mut total: i128 = 0;
    // Each unit must be smaller than the one before, since "1m 500m" and "1h 1h" are surely typing mistakes.
    let mut last_unit = i128::MAX;
    loop {
        let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (word, after) = split_while(after.trim_start(), char::is_alphabetic);
        let (unit, _) = UNITS.iter().find(|(unit, words)| *unit < last_unit && words.contains(&word))?;
        total = total.checked_add(scale(amount, *unit)?)?;
        last_unit = *unit;
        if after.is_empty() {
            return checked_duration(Some(sign * total)).ok();
        }
        rest = after.trim_start_matches(',').trim_start();
        rest = rest.strip_prefix("and ").unwrap_or(rest);
    }
}

/// A decimal `amount` times `unit`, cut to a whole number.
pub fn scale(amount: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let units: i128 = format!("{whole}{fraction}").parse().ok()?;
    Some(units.checked_mul(unit)? / 10_i128.checked_pow(fraction.len().try_into().ok()?)?)
}

pub fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// As CEL prints a duration: "90s", "0.25s".
pub fn seconds_text(nanos: i128) -> String {
    let digits = format!("{}.{:09}", nanos.abs() / SECOND, nanos.abs() % SECOND);
    format!("{}{}s", if nanos < 0 { "-" } else { "" }, digits.trim_end_matches('0').trim_end_matches('.'))
}

/// As a policy would say it: "1h30m".
pub fn duration_text(milliseconds: u64) -> String {
    let mut rest = i128::from(milliseconds) * MILLISECOND;
    let mut text = String::new();
    for (unit, name) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (MILLISECOND, "ms")] {
        if rest >= unit {
            text.push_str(&format!("{}{name}", rest / unit));
            rest %= unit;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}
