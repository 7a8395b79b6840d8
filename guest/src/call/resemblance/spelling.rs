//! One value in several spellings: numbers, letter case and dates.

use crate::base::digest;
use crate::base::order::Order;
use crate::expr::time::{self, MILLISECOND, SECOND};
use crate::policy::defaults::LookAlikeWords;

/// A timestamp this close to its call's own time was read from a clock. A model's idea of the time is rough.
const FRESH_MS: i128 = 2 * 60 * 1000;

const FARTHEST_ZONE_MS: i128 = 14 * 60 * 60 * 1000;

const MAX_DATE_BYTES: usize = 48;

/// Equal for `1200`, `"1200.0"` and `"1,200"`, for "Done" and "done!", and for "#ops" and "ops".
pub fn plain(text: &str) -> String {
    let text = text.trim().trim_start_matches(['#', '@']).trim_end_matches(['.', '!', '。', '！']);
    let has_thousands = text.split(',').skip(1).all(|group| group.split('.').next().is_some_and(|it| it.len() == 3));
    match serde_json::from_str::<serde_json::Number>(&text.replace(',', "")) {
        Ok(number) if has_thousands => digest::canonical_number(number.as_str()),
        _ => text.to_lowercase(),
    }
}

/// With or without its dashes, or a prefix.
pub fn is_uuid(text: &str) -> bool {
    text.chars().filter(char::is_ascii_hexdigit).count() >= 32
}

/// Whether both times were read from a clock as their calls were made. A time with no zone may be hours off, so for
/// those it counts that the two are as far apart as the calls.
pub fn are_fresh(dates: [Date; 2], made_at_ms: [u64; 2]) -> bool {
    let offset = |date: &Date, at_ms: u64| Some(date.instant.or(date.as_if_utc())? / MILLISECOND - i128::from(at_ms));
    let Some((first, second)) = offset(&dates[0], made_at_ms[0]).zip(offset(&dates[1], made_at_ms[1])) else {
        return false;
    };
    let zone_ms = if dates.iter().all(|date| date.instant.is_some()) { 0 } else { FARTHEST_ZONE_MS };
    first.abs().max(second.abs()) <= FRESH_MS + zone_ms && (first - second).abs() <= FRESH_MS
}

pub struct Date {
    /// In nanoseconds, if the text says exactly when.
    instant: Option<i128>,
    /// The year, month and day in the order of the text, and then the time without its last zeros.
    numbers: Vec<u64>,
    starts_with_year: bool,
}

impl Date {
    pub fn of(text: &str) -> Option<Date> {
        if text.len() > MAX_DATE_BYTES {
            return None;
        }
        if let Some(instant) = since_epoch(text) {
            return Some(Date { instant: Some(instant), numbers: Vec::new(), starts_with_year: false });
        }
        let compact = text.parse::<u64>().ok().filter(|_| text.len() == 8);
        let mut numbers = compact.map(|it| vec![it / 10_000, it / 100 % 100, it % 100]).or_else(|| numbers(text))?;
        // What follows the seconds is their fraction, or the zone.
        numbers.truncate(6);
        let year = numbers.iter().take(3).position(|number| (1900..2200).contains(number))?;
        while numbers.len() > 3 && numbers.last() == Some(&0) {
            numbers.pop();
        }
        let is_date =
            numbers.len() >= 3 && numbers.iter().take(3).filter(|number| (1..=31).contains(*number)).count() == 2;
        is_date.then(|| Date { instant: time::parse_instant(text), numbers, starts_with_year: year == 0 })
    }

    /// Whether the day comes before the month differs by country, so their order counts only where the year is first.
    pub fn is_same(&self, other: &Date) -> bool {
        let in_any_order = |date: &Date| {
            let mut numbers = date.numbers.clone();
            numbers.get_mut(..3).unwrap_or_default().order_by(Ord::cmp);
            numbers
        };
        match self.instant.zip(other.instant) {
            Some((own, other)) => own / SECOND == other / SECOND,
            None if self.starts_with_year && other.starts_with_year => self.numbers == other.numbers,
            None => in_any_order(self) == in_any_order(other),
        }
    }

    /// Only for a time that gives its seconds, as a clock does and an appointment does not.
    fn as_if_utc(&self) -> Option<i128> {
        let [first, month, third, hour, minute, second] = *self.numbers.first_chunk()?;
        let (year, day) = if self.starts_with_year { (first, third) } else { (third, first) };
        time::parse_instant(&format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z"))
    }
}

/// Seconds or milliseconds since 1970, which have ten or thirteen digits in this century.
fn since_epoch(text: &str) -> Option<i128> {
    let whole = text.split('.').next()?;
    let unit = [(10, SECOND), (13, MILLISECOND)].into_iter().find(|(digits, _)| *digits == whole.len())?.1;
    time::scale(text, unit)
}

/// The numbers in a date, with a month's name as its number: "4 Mar 2027" gives 4, 3 and 2027. Gives nothing if the
/// text has a word that no date has.
fn numbers(text: &str) -> Option<Vec<u64>> {
    let lists = LookAlikeWords::get();
    let (lower, mut numbers) = (text.to_lowercase(), Vec::new());
    let mut rest = lower.as_str();
    while let Some(start) = rest.find(char::is_alphanumeric) {
        let here = rest.get(start..)?;
        let is_number = here.starts_with(|first: char| first.is_ascii_digit());
        let (word, after) = time::split_while(here, |c| c.is_alphanumeric() && c.is_ascii_digit() == is_number);
        let stem: String = word.chars().take(3).collect();
        let month = lists.months.entries().find_map(|entry| entry.strip_prefix(&stem)?.strip_prefix(' '));
        match (word, numbers.get_mut(3)) {
            _ if is_number || month.is_some() => numbers.push(month.unwrap_or(word).parse().ok()?),
            ("pm", Some(hour)) => *hour = *hour % 12 + 12,
            _ if lists.date_words.has(&stem) => {}
            _ => return None,
        }
        rest = after;
    }
    Some(numbers)
}
