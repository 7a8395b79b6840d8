//! The values of an expression. No error quotes one, since errors reach the log and a value may be a secret.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use serde_json::Value as Json;

use super::number::Number;
use super::time;
use crate::base::folded;
use crate::base::order::Order;

pub type Evaluated<'a> = Result<Value<'a>, String>;

/// Twice the default nesting of a message, and far less than the stack holds.
const MAX_NESTING: usize = 256;

/// Bounds an evaluation's time and memory, so that it fails before the host has to stop the guard.
#[derive(Clone)]
pub struct Budget(usize);

impl Budget {
    pub const fn new() -> Self {
        Self(2_000_000)
    }

    pub const fn of(steps: usize) -> Self {
        Self(steps)
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        let left = self.0.checked_sub(steps);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| "the expression needs too many steps".into())
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.spend(bytes / 16)
    }
}

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number<'a>),
    Text(Text<'a>),
    List(List<'a>),
    Map(Map<'a>),
    /// Nanoseconds since the Unix epoch.
    Time(i128),
    /// Nanoseconds.
    Duration(i128),
    Optional(Option<Rc<Value<'a>>>),
    Type(&'static str),
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

#[derive(Clone)]
pub enum List<'a> {
    Borrowed(&'a [Json]),
    Shared(Rc<Vec<Value<'a>>>),
}

#[derive(Clone)]
pub enum Map<'a> {
    Borrowed(&'a serde_json::Map<String, Json>),
    Shared(Rc<BTreeMap<Rc<str>, Value<'a>>>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Borrowed(items) => items.len(),
            Self::Shared(items) => items.len(),
        }
    }

    pub fn get(&self, index: usize) -> Option<Value<'a>> {
        match self {
            Self::Borrowed(items) => Some(match folded::get(items, index)? {
                Cow::Borrowed(item) => Value::from_json(item),
                // Only a number that is not JSON's could fail to be copied.
                Cow::Owned(item) => Value::copy_of(&item).unwrap_or(Value::Null),
            }),
            Self::Shared(items) => items.get(index).cloned(),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Value<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Borrowed(members) => members.len(),
            Self::Shared(members) => members.len(),
        }
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        match self {
            Self::Borrowed(members) => members.get(key).map(Value::from_json),
            Self::Shared(members) => members.get(key).cloned(),
        }
    }

    /// In the order of their keys, however they were written.
    pub fn members(&self, budget: &mut Budget) -> Result<Vec<(Text<'a>, Value<'a>)>, String> {
        budget.spend(self.len())?;
        let mut members: Vec<_> = match self {
            Self::Borrowed(all) => {
                all.iter().map(|(key, json)| (Text::Borrowed(key), Value::from_json(json))).collect()
            }
            Self::Shared(all) => all.iter().map(|(key, value)| (Text::Shared(key.clone()), value.clone())).collect(),
        };
        budget.spend_bytes(members.iter().fold(0, |bytes, (key, _)| key.len().saturating_add(bytes)))?;
        members.order_by(|(left, _), (right, _)| str::cmp(left, right));
        Ok(members)
    }
}

impl<'a> Value<'a> {
    pub fn from_json(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => Self::Number(Number::from_json(number)),
            Json::String(text) => Self::Text(Text::Borrowed(text)),
            Json::Array(items) => Self::List(List::Borrowed(items)),
            Json::Object(members) => Self::Map(Map::Borrowed(members)),
        }
    }

    /// Copies recursively with no limit of its own, so the caller must have checked how deep `json` is.
    pub fn copy_of(json: &Json) -> Evaluated<'a> {
        Ok(match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => Self::Number(Number::parse(number.as_str())?),
            Json::String(text) => Self::text(text),
            Json::Array(items) => Self::list(items.iter().map(Self::copy_of).collect::<Result<_, _>>()?),
            Json::Object(members) => {
                let copies = members.iter().map(|(key, json)| Ok((key.as_str().into(), Self::copy_of(json)?)));
                Self::map(copies.collect::<Result<_, String>>()?)
            }
        })
    }

    pub fn text(text: &str) -> Self {
        Self::Text(Text::Shared(text.into()))
    }

    pub fn whole(value: i128) -> Self {
        Self::Number(Number::whole(value))
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(List::Shared(Rc::new(items)))
    }

    pub fn map(members: BTreeMap<Rc<str>, Self>) -> Self {
        Self::Map(Map::Shared(Rc::new(members)))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Number(number) if number.is_int() => "int",
            Self::Number(_) => "double",
            Self::Text(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Time(_) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
        }
    }

    /// What it costs, in steps of the budget, to read this value once without going into its members.
    pub fn weight(&self) -> usize {
        match self {
            Self::Number(number) => number.weight(),
            Self::Text(text) => text.len() / 16,
            Self::List(items) => items.len(),
            Self::Map(members) => members.len(),
            _ => 0,
        }
    }

    pub fn expected(&self, wanted: &str) -> String {
        format!("expected {wanted}, found {}", self.type_name().trim_end_matches("_type"))
    }

    pub fn as_bool(&self) -> Result<bool, String> {
        if let Self::Bool(flag) = self { Ok(*flag) } else { Err(self.expected("true or false")) }
    }

    pub fn as_text(&self) -> Result<&str, String> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.expected("a string")) }
    }

    pub fn as_list(&self) -> Result<&List<'a>, String> {
        if let Self::List(items) = self { Ok(items) } else { Err(self.expected("a list")) }
    }

    pub fn as_map(&self) -> Result<&Map<'a>, String> {
        if let Self::Map(members) = self { Ok(members) } else { Err(self.expected("a map")) }
    }

    pub fn as_optional(&self) -> Result<Option<Self>, String> {
        if let Self::Optional(inner) = self { Ok(inner.as_deref().cloned()) } else { Err(self.expected("an optional")) }
    }

    pub fn as_i64(&self) -> Result<i64, String> {
        let whole = if let Self::Number(number) = self { number.as_i64() } else { None };
        whole.ok_or_else(|| self.expected("a whole number"))
    }

    /// A number too large for `usize` gives the largest, so that the 32-bit component decides as a 64-bit build does.
    pub fn as_index(&self) -> Result<usize, String> {
        let index = u64::try_from(self.as_i64()?).map_err(|_| "an index cannot be negative")?;
        Ok(usize::try_from(index).unwrap_or(usize::MAX))
    }

    pub fn equals(&self, other: &Self, budget: &mut Budget) -> Result<bool, String> {
        self.equals_within(other, budget, MAX_NESTING)
    }

    fn equals_within(&self, other: &Self, budget: &mut Budget, nesting: usize) -> Result<bool, String> {
        let nesting = descend(nesting, budget)?;
        let pairs: Vec<_> = match (self, other) {
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => return Ok(true),
            (Self::Type(left), Self::Type(right)) => return Ok(left == right),
            (Self::Optional(Some(left)), Self::Optional(Some(right))) => {
                return left.equals_within(right, budget, nesting);
            }
            (Self::List(left), Self::List(right)) if left.len() == right.len() => {
                budget.spend(left.len())?;
                left.iter().map(Some).zip(right.iter()).collect()
            }
            (Self::Map(left), Self::Map(right)) if left.len() == right.len() => {
                right.members(budget)?.into_iter().map(|(key, value)| (left.get(&key), value)).collect()
            }
            _ => return Ok(self.order(other, budget)? == Some(Ordering::Equal)),
        };
        for (left, right) in pairs {
            if !left.map_or(Ok(false), |left| left.equals_within(&right, budget, nesting))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn compare(&self, other: &Self, budget: &mut Budget) -> Result<Ordering, String> {
        let order = self.order(other, budget)?;
        order.ok_or_else(|| format!("cannot compare {} with {}", self.type_name(), other.type_name()))
    }

    fn order(&self, other: &Self, budget: &mut Budget) -> Result<Option<Ordering>, String> {
        Ok(Some(match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Number(left), Self::Number(right)) => {
                budget.spend(self.weight() + other.weight())?;
                left.compare(right)?
            }
            (Self::Text(left), Self::Text(right)) => {
                budget.spend(self.weight().min(other.weight()))?;
                str::cmp(left, right)
            }
            (Self::Time(left), Self::Time(right)) | (Self::Duration(left), Self::Duration(right)) => left.cmp(right),
            _ => return Ok(None),
        }))
    }

    pub fn to_json(&self, budget: &mut Budget) -> Result<Json, String> {
        self.to_json_within(budget, MAX_NESTING)
    }

    fn to_json_within(&self, budget: &mut Budget, nesting: usize) -> Result<Json, String> {
        let nesting = descend(nesting, budget)?;
        budget.spend(self.weight())?;
        Ok(match self {
            Self::Null | Self::Optional(None) => Json::Null,
            Self::Optional(Some(inner)) => inner.to_json_within(budget, nesting)?,
            Self::Bool(flag) => Json::Bool(*flag),
            Self::Number(number) => Json::Number(number.text()?.parse().map_err(|_| "the number has no JSON form")?),
            Self::List(items) => {
                items.iter().map(|item| item.to_json_within(budget, nesting)).collect::<Result<_, _>>()?
            }
            Self::Map(members) => {
                let mut object = serde_json::Map::new();
                for (key, value) in members.members(budget)? {
                    object.insert(key.to_string(), value.to_json_within(budget, nesting)?);
                }
                Json::Object(object)
            }
            _ => Json::String(self.to_text()?),
        })
    }

    pub fn to_text(&self) -> Result<String, String> {
        match self {
            Self::Bool(flag) => Ok(flag.to_string()),
            Self::Number(number) => number.text(),
            Self::Text(text) => Ok(text.to_string()),
            Self::Time(nanos) => time::instant_text(*nanos),
            Self::Duration(nanos) => Ok(time::seconds_text(*nanos)),
            Self::Type(name) => Ok((*name).to_owned()),
            _ => Err(self.expected("a string, number, bool, timestamp or duration")),
        }
    }
}

fn descend(nesting: usize, budget: &mut Budget) -> Result<usize, String> {
    budget.spend(1)?;
    nesting.checked_sub(1).ok_or_else(|| "a value is nested too deeply".into())
}
