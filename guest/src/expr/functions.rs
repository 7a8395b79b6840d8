//! The functions that an expression can call. `a.f(b)` and `f(a, b)` are the same call.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::number::{Arithmetic, Number};
use super::pattern::Pattern;
use super::value::{Budget, Evaluated, Value};
use super::{csv, operators, time};
use crate::base::diagnostic::{choose_from, excerpt};
use crate::shell;

const STATES: &[&str] = &[
    "waiting",
    "rejected",
    "in-flight",
    "suspended",
    "unknown",
    "partial",
    "applied",
    "not-applied",
    "failed",
    "undone",
];

const COMMAND_STEPS: usize = 500;

type Body = for<'a> fn(&Operands<'_, 'a>, &mut Budget) -> Evaluated<'a>;

pub struct Function {
    pub name: &'static str,
    pub usage: &'static str,
    /// How many operands it takes. The receiver counts, so `a.f(b)` has two.
    pub operands: RangeInclusive<usize>,
    body: Body,
}

const fn function(name: &'static str, usage: &'static str, operands: RangeInclusive<usize>, body: Body) -> Function {
    Function { name, usage, operands, body }
}

pub static NOT: Function = function("!", "!bool", 1..=1, |x, _| Ok(Value::Bool(!x.at(0)?.as_bool()?)));
pub static NEGATE: Function = function("-", "-number", 1..=1, |x, _| match x.at(0)? {
    Value::Duration(nanos) => Ok(Value::Duration(-nanos)),
    other => operators::calculate(Arithmetic::Subtract, &Value::whole(0), other),
});
/// Takes the place of a call that cannot be compiled, so that the rest of the expression can still be checked. If it is
/// evaluated, it fails with its operand as the message.
pub static FAIL: Function = function("call", "", 1..=1, |x, _| Err(x.text(0)?.to_owned()));

pub static ALL: &[Function] = &[
    function("size", "size(value)", 1..=1, size),
    function("type", "type(value)", 1..=1, |x, _| Ok(Value::Type(x.at(0)?.type_name()))),
    function("dyn", "dyn(value)", 1..=1, |x, _| x.at(0).cloned()),
    function("string", "string(value)", 1..=1, |x, _| Ok(Value::text(&x.at(0)?.to_text()?))),
    function("int", "int(value)", 1..=1, |x, _| x.number(0)?.truncated().map(Value::Number)),
    function("double", "double(value)", 1..=1, |x, _| Ok(Value::Number(x.number(0)?.to_double()))),
    function("bool", "bool(value)", 1..=1, |x, _| {
        x.at(0)?.to_text()?.to_ascii_lowercase().parse().map(Value::Bool).map_err(|_| "expected true or false".into())
    }),
    function("parseJson", "parseJson(text)", 1..=1, |x, budget| {
        budget.spend(x.text(0)?.len())?;
        Value::copy_of(&serde_json::from_str(x.text(0)?).map_err(|_| "the text is not JSON")?)
    }),
    function("toJson", "toJson(value)", 1..=1, |x, budget| Ok(Value::text(&x.at(0)?.to_json(budget)?.to_string()))),
    function("csv", "csv(text)", 1..=1, |x, budget| csv::parse(x.text(0)?, budget)),
    function("commands", "commands(script)", 1..=1, commands),
    // Strings
    function("contains", "text.contains(part)", 2..=2, |x, budget| match x.at(0)? {
        Value::Text(text) => Ok(Value::Bool(text.contains(x.text(1)?))),
        list @ Value::List(_) => operators::contains(list, x.at(1)?, budget).map(Value::Bool),
        other => Err(other.expected("a string or a list")),
    }),
    function("startsWith", "text.startsWith(part)", 2..=2, |x, _| Ok(Value::Bool(x.text(0)?.starts_with(x.text(1)?)))),
    function("endsWith", "text.endsWith(part)", 2..=2, |x, _| Ok(Value::Bool(x.text(0)?.ends_with(x.text(1)?)))),
    function("indexOf", "text.indexOf(part)", 2..=2, |x, _| Ok(position(x.text(0)?, x.text(0)?.find(x.text(1)?)))),
    function("lastIndexOf", "text.lastIndexOf(part)", 2..=2, |x, _| {
        Ok(position(x.text(0)?, x.text(0)?.rfind(x.text(1)?)))
    }),
    function("lowerAscii", "text.lowerAscii()", 1..=1, |x, _| Ok(Value::text(&x.text(0)?.to_ascii_lowercase()))),
    function("upperAscii", "text.upperAscii()", 1..=1, |x, _| Ok(Value::text(&x.text(0)?.to_ascii_uppercase()))),
    function("trim", "text.trim()", 1..=1, |x, _| Ok(Value::text(x.text(0)?.trim()))),
    function("replace", "text.replace(old, new)", 3..=3, replace),
    function("split", "text.split(separator)", 2..=2, |x, budget| match (x.text(0)?, x.text(1)?) {
        (text, "") => texts(text.split_inclusive(|_| true), budget),
        (text, separator) => texts(text.split(separator), budget),
    }),
    function("lines", "text.lines()", 1..=1, |x, budget| texts(x.text(0)?.lines(), budget)),
    function("substring", "text.substring(start, end)", 2..=3, slice),
    // Regular expressions
    function("matches", "text.matches(pattern)", 2..=2, |x, budget| {
        Ok(Value::Bool(x.pattern(budget)?.is_match(x.text(0)?)))
    }),
    function("extract", "text.extract(pattern)", 2..=2, |x, budget| Ok(x.pattern(budget)?.first(x.text(0)?))),
    function("extractAll", "text.extractAll(pattern)", 2..=2, |x, budget| x.pattern(budget)?.all(x.text(0)?, budget)),
    function("capture", "text.capture(pattern)", 2..=2, |x, budget| Ok(x.pattern(budget)?.named_groups(x.text(0)?))),
    function("replaceMatches", "text.replaceMatches(pattern, new)", 3..=3, |x, budget| {
        x.pattern(budget)?.replace(x.text(0)?, x.text(2)?, budget)
    }),
    // Lists and maps
    function("slice", "list.slice(start, end)", 2..=3, slice),
    function("take", "list.take(count)", 2..=2, |x, budget| {
        let taken = part(x.at(0)?, 0, x.at(1)?.as_index()?)?;
        budget.spend(taken.weight()).map(|()| taken)
    }),
    function("takeLast", "list.takeLast(count)", 2..=2, |x, _| {
        part(x.at(0)?, length(x.at(0)?)?.saturating_sub(x.at(1)?.as_index()?), usize::MAX)
    }),
    function("first", "list.first()", 1..=1, |x, _| Ok(Value::optional(x.at(0)?.as_list()?.get(0)))),
    function("last", "list.last()", 1..=1, |x, _| Ok(Value::optional(x.at(0)?.as_list()?.iter().next_back()))),
    function("reverse", "list.reverse()", 1..=1, |x, _| Ok(Value::list(x.at(0)?.as_list()?.iter().rev().collect()))),
    function("join", "list.join(separator)", 1..=2, join),
    function("flatten", "list.flatten()", 1..=1, flatten),
    function("distinct", "list.distinct()", 1..=1, distinct),
    function("sort", "list.sort()", 1..=1, sort),
    function("min", "list.min()", 1..=1, |x, budget| extreme(x, Ordering::Less, budget)),
    function("max", "list.max()", 1..=1, |x, budget| extreme(x, Ordering::Greater, budget)),
    function("sum", "list.sum()", 1..=1, |x, budget| {
        let add = operators::Operator::Arithmetic(Arithmetic::Add);
        x.at(0)?.as_list()?.iter().try_fold(Value::whole(0), |sum, item| add.apply(&sum, &item, budget))
    }),
    function("keys", "map.keys()", 1..=1, |x, budget| {
        Ok(Value::list(x.at(0)?.as_map()?.members(budget)?.into_iter().map(|(key, _)| Value::Text(key)).collect()))
    }),
    function("values", "map.values()", 1..=1, |x, budget| {
        Ok(Value::list(x.at(0)?.as_map()?.members(budget)?.into_iter().map(|(_, value)| value).collect()))
    }),
    // Optionals
    function("optional.of", "optional.of(value)", 1..=1, |x, _| Ok(Value::optional(Some(x.at(0)?.clone())))),
    function("optional.none", "optional.none()", 0..=0, |_, _| Ok(Value::Optional(None))),
    function("hasValue", "optional.hasValue()", 1..=1, |x, _| Ok(Value::Bool(x.at(0)?.as_optional()?.is_some()))),
    function("value", "optional.value()", 1..=1, |x, _| {
        x.at(0)?.as_optional()?.ok_or_else(|| "the optional is empty".into())
    }),
    // Time
    function("timestamp", "timestamp('2026-01-31T12:00:00Z')", 1..=1, timestamp),
    function("duration", "duration('90s')", 1..=1, |x, _| match x.at(0)? {
        Value::Duration(nanos) => Ok(Value::Duration(*nanos)),
        text => time::parse_duration(text.as_text()?)
            .map(Value::Duration)
            .ok_or_else(|| "the text is not a duration".into()),
    }),
    function("getFullYear", "timestamp.getFullYear()", 1..=1, |x, _| x.calendar(|at| at.year())),
    function("getMonth", "timestamp.getMonth()", 1..=1, |x, _| x.calendar(|at| i32::from(u8::from(at.month())) - 1)),
    function("getDate", "timestamp.getDate()", 1..=1, |x, _| x.calendar(|at| at.day().into())),
    function("getDayOfWeek", "timestamp.getDayOfWeek()", 1..=1, |x, _| {
        x.calendar(|at| at.weekday().number_days_from_sunday().into())
    }),
    function("getHours", "timestamp.getHours()", 1..=1, |x, _| x.clock(3600 * time::SECOND, 24)),
    function("getMinutes", "timestamp.getMinutes()", 1..=1, |x, _| x.clock(60 * time::SECOND, 60)),
    function("getSeconds", "timestamp.getSeconds()", 1..=1, |x, _| x.clock(time::SECOND, 60)),
    function("getMilliseconds", "timestamp.getMilliseconds()", 1..=1, |x, _| x.clock(time::MILLISECOND, 1000)),
];

pub fn named(name: &str) -> Option<&'static Function> {
    ALL.iter().find(|function| function.name == name)
}

impl Function {
    pub fn call<'a>(&self, operands: &[Value<'a>], budget: &mut Budget) -> Evaluated<'a> {
        // Operands are charged by their size. But these functions do not read all of their first one, so it is free:
        // otherwise calling them in a loop on a large value would use up the budget.
        let skips_first = match operands.first() {
            Some(Value::Text(_)) => matches!(self.name, "startsWith" | "endsWith" | "take" | "type"),
            _ => matches!(self.name, "size" | "first" | "last" | "take" | "type"),
        };
        operands.iter().skip(skips_first.into()).try_for_each(|operand| budget.spend(1 + operand.weight()))?;
        (self.body)(&Operands(operands), budget).map_err(|why| format!("{}: {why}", self.name))
    }
}

/// A kind of string that a function takes, such as a pattern. A literal one is checked when the policy is loaded.
#[derive(Clone, Copy)]
pub enum Literal {
    Pattern,
    Instant,
    Duration,
    State,
}

impl Literal {
    /// Which operand of this function is such a string.
    pub fn taken_by(function: &str) -> Option<(usize, Self)> {
        match function {
            "matches" | "extract" | "extractAll" | "capture" | "replaceMatches" => Some((1, Self::Pattern)),
            "timestamp" => Some((0, Self::Instant)),
            "duration" => Some((0, Self::Duration)),
            _ => None,
        }
    }

    /// Fails with a message and its help.
    pub fn check(self, text: &str) -> Result<(), (String, String)> {
        let (kind, help) = match self {
            Self::Pattern => {
                let help = "patterns have no look-around, back-references or \\p classes; escape a bracket as r'\\('";
                return Pattern::compile(text).map(drop).map_err(|why| (why, help.into()));
            }
            Self::Instant if time::parse_instant(text).is_none() => {
                ("timestamp", "write it as '2026-01-31T12:00:00Z'".into())
            }
            Self::Duration if time::parse_duration(text).is_none() => {
                ("duration", "write it as '90s' or '1h30m'".into())
            }
            Self::State if !STATES.contains(&text) => ("state of a write", choose_from(text, STATES)),
            _ => return Ok(()),
        };
        Err((format!("`{}` is not a {kind}", excerpt(text)), help))
    }
}

struct Operands<'o, 'a>(&'o [Value<'a>]);

impl<'a> Operands<'_, 'a> {
    fn at(&self, index: usize) -> Result<&Value<'a>, String> {
        self.0.get(index).ok_or_else(|| "an argument is missing".into())
    }

    fn text(&self, index: usize) -> Result<&str, String> {
        self.at(index)?.as_text()
    }

    fn number(&self, index: usize) -> Result<Number<'a>, String> {
        match self.at(index)? {
            Value::Number(number) => Ok(number.clone()),
            Value::Text(text) => Number::parse(text.trim()),
            Value::Time(nanos) => Ok(Number::whole(nanos.div_euclid(time::SECOND))),
            other => Err(other.expected("a number, a string or a timestamp")),
        }
    }

    fn pattern(&self, budget: &mut Budget) -> Result<std::rc::Rc<Pattern>, String> {
        Pattern::for_search(self.at(1)?, self.text(0)?, budget)
    }

    fn calendar(&self, part: fn(::time::OffsetDateTime) -> i32) -> Evaluated<'a> {
        match self.at(0)? {
            Value::Time(nanos) => Ok(Value::whole(part(time::civil(*nanos)?).into())),
            other => Err(other.expected("a timestamp")),
        }
    }

    /// For `getMinutes` and its like. Of a timestamp it gives one field, such as the minute of the hour, where `turn`
    /// is 60. Of a duration it gives the whole length in that `unit`, so 2 hours give 120 minutes.
    fn clock(&self, unit: i128, turn: i128) -> Evaluated<'a> {
        match self.at(0)? {
            Value::Time(nanos) => Ok(Value::whole(nanos.div_euclid(unit).rem_euclid(turn))),
            Value::Duration(nanos) => Ok(Value::whole(nanos / unit)),
            other => Err(other.expected("a timestamp or a duration")),
        }
    }
}

fn length(value: &Value) -> Result<usize, String> {
    match value {
        Value::Text(text) => Ok(text.chars().count()),
        Value::List(items) => Ok(items.len()),
        Value::Map(members) => Ok(members.len()),
        other => Err(other.expected("a string, a list or a map")),
    }
}

fn size<'a>(x: &Operands<'_, 'a>, _: &mut Budget) -> Evaluated<'a> {
    Ok(Value::whole(length(x.at(0)?)? as i128))
}

/// Some tools take a command as a list of its words.
fn commands<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let listed = match x.at(0)? {
        Value::List(list) => {
            let words: Vec<_> = list.iter().collect();
            budget.spend(words.iter().map(Value::weight).sum())?;
            shell::commands(&shell::quoted(&words.iter().map(Value::as_text).collect::<Result<Vec<_>, _>>()?))
        }
        script => shell::commands(script.as_text()?),
    };
    // Matching commands against their table is dear, but its own limits bound it.
    budget.spend(COMMAND_STEPS * listed.as_array().map_or(0, Vec::len))?;
    Value::copy_of(&listed)
}

fn position<'a>(text: &str, byte: Option<usize>) -> Value<'a> {
    Value::whole(byte.and_then(|byte| text.get(..byte)).map_or(-1, |before| before.chars().count() as i128))
}

fn texts<'t, 'a>(parts: impl Iterator<Item = &'t str>, budget: &mut Budget) -> Evaluated<'a> {
    parts.map(|part| budget.spend(2).map(|()| Value::text(part))).collect::<Result<_, _>>().map(Value::list)
}

fn replace<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let (text, old, new) = (x.text(0)?, x.text(1)?, x.text(2)?);
    text.matches(old).try_for_each(|_| budget.spend(1 + new.len() / 16))?;
    Ok(Value::text(&text.replace(old, new)))
}

fn slice<'a>(x: &Operands<'_, 'a>, _: &mut Budget) -> Evaluated<'a> {
    let (whole, start) = (length(x.at(0)?)?, x.at(1)?.as_index()?);
    let end = x.0.get(2).map_or(Ok(whole), Value::as_index)?;
    if start > end || end > whole {
        return Err("the range is out of bounds".into());
    }
    part(x.at(0)?, start, end - start)
}

fn part<'a>(whole: &Value<'a>, skip: usize, take: usize) -> Evaluated<'a> {
    let Value::Text(text) = whole else {
        return Ok(Value::list(whole.as_list()?.iter().skip(skip).take(take).collect()));
    };
    let after = |text: &str, count: usize| {
        let mut rest = text.chars();
        count.checked_sub(1).map(|last| rest.nth(last));
        text.len() - rest.as_str().len()
    };
    let (_, rest) = text.split_at(after(text, skip));
    Ok(Value::text(rest.split_at(after(rest, take)).0))
}

fn join<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let separator = x.0.get(1).map_or(Ok(""), Value::as_text)?;
    let mut parts = Vec::new();
    for item in x.at(0)?.as_list()?.iter() {
        budget.spend(1 + item.weight() + separator.len() / 16)?;
        parts.push(item.to_text()?);
    }
    Ok(Value::text(&parts.join(separator)))
}

fn flatten<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let mut flat = Vec::new();
    for item in x.at(0)?.as_list()?.iter() {
        match &item {
            Value::List(inner) => budget.spend(inner.len()).map(|()| flat.extend(inner.iter()))?,
            _ => flat.push(item),
        }
    }
    Ok(Value::list(flat))
}

fn distinct<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let mut kept: Vec<Value> = Vec::new();
    'items: for item in x.at(0)?.as_list()?.iter() {
        for earlier in &kept {
            if earlier.equals(&item, budget)? {
                continue 'items;
            }
        }
        kept.push(item);
    }
    Ok(Value::list(kept))
}

/// An insertion sort. Comparing two values can fail, and the standard sort may panic if the order is not total.
fn sort<'a>(x: &Operands<'_, 'a>, budget: &mut Budget) -> Evaluated<'a> {
    let mut sorted: Vec<Value> = Vec::new();
    for item in x.at(0)?.as_list()?.iter() {
        budget.spend(sorted.len() / 16)?;
        let mut compared = Ok(());
        let index = sorted.partition_point(|earlier| {
            earlier.compare(&item, budget).map_err(|why| compared = Err(why)).is_ok_and(Ordering::is_le)
        });
        compared?;
        sorted.insert(index, item);
    }
    Ok(Value::list(sorted))
}

fn extreme<'a>(x: &Operands<'_, 'a>, wanted: Ordering, budget: &mut Budget) -> Evaluated<'a> {
    let mut items = x.at(0)?.as_list()?.iter();
    let first = items.next().ok_or("the list is empty")?;
    items.try_fold(first, |best, item| Ok(if item.compare(&best, budget)? == wanted { item } else { best }))
}

/// From RFC 3339 text, or from seconds since the epoch.
fn timestamp<'a>(x: &Operands<'_, 'a>, _: &mut Budget) -> Evaluated<'a> {
    let nanos = match x.at(0)? {
        Value::Time(nanos) => Some(*nanos),
        Value::Text(text) => time::parse_instant(text),
        Value::Number(seconds) => {
            let nanos = seconds.calculate(Arithmetic::Multiply, &Number::whole(time::SECOND))?;
            nanos.truncated()?.text()?.parse().ok()
        }
        other => return Err(other.expected("a string or a number")),
    };
    let nanos = nanos.ok_or("the value is not an RFC 3339 time with an offset")?;
    time::civil(nanos).map(|_| Value::Time(nanos))
}
