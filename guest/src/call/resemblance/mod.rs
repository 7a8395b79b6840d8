//! Do two calls differ only in what a retry changes? The answer may make the guard ask. It never decides anything.
//!
//! An argument is a *fact*, such as a recipient or an amount, or it is *wording*. One differing fact makes another
//! write. policies/defaults/look-alikes.toml has the words that tell which is which.

mod names;
mod spelling;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::base::json;
use names::Kind;

/// Past this many values, what has not been compared is taken to be alike.
const MAX_STEPS: usize = 5000;

/// How alike two calls are, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// They are different writes.
    Other,
    /// No fact differs, but the wording has little in common.
    SameFacts,
    /// No fact differs, and the wording is similar.
    Reworded,
}

/// One of the two calls.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub args: &'a Value,
    /// When it was made, by which a fresh timestamp is told from a date that matters.
    pub made_at: u64,
}

/// Compares two calls of one tool. `is_lenient` is for a tool that is not known to do harm when it runs twice: if such
/// calls share no fact, their wording must be nearly equal, and not merely similar.
pub fn of_calls(tool: &str, earlier: Side, later: Side, is_lenient: bool) -> Likeness {
    let mut found = Comparison::new(Some(tool), [earlier.made_at, later.made_at]);
    if !found.are_alike("", earlier.args, later.args) {
        return Likeness::Other;
    }
    let ([first, second], [command, other_command]) = (&found.prose, &found.commands);
    let is_reworded = match () {
        _ if !command.is_empty() => wording::is_near_equal(command, other_command),
        _ if found.shared_facts == 0 && is_lenient => wording::is_near_equal(first, second),
        _ => wording::is_similar(first, second),
    };
    match () {
        _ if is_reworded => Likeness::Reworded,
        _ if command.is_empty() && found.shared_facts > 0 && !found.has_doubtful_id => Likeness::SameFacts,
        _ => Likeness::Other,
    }
}

/// For values that a contract has picked as the target, so that each of them counts: only their form may differ.
pub fn are_same_target(earlier: &Value, later: &Value) -> bool {
    Comparison::new(None, [0, 0]).are_alike("", earlier, later)
}

/// Compares calls of two different tools. Their arguments may have different names, so only the values count.
pub fn have_equal_values(earlier: &Value, later: &Value) -> bool {
    fn collect(name: &str, value: &Value, values: &mut BTreeSet<String>) {
        match value {
            _ if is_absent(value) || values.len() > MAX_STEPS || names::kind(name, "") == Kind::Incidental => {}
            Value::Object(members) => members.iter().for_each(|(name, member)| collect(name, member, values)),
            Value::Array(elements) => elements.iter().for_each(|element| collect(name, element, values)),
            scalar => values.extend([spelling::plain(&text_of(scalar))]),
        }
    }
    let [earlier, later] = [earlier, later].map(|args| {
        let mut values = BTreeSet::new();
        collect("", args, &mut values);
        values
    });
    !earlier.is_empty() && earlier == later
}

struct Comparison<'t> {
    /// The tool, whose name helps to tell what an argument is. It is `None` for a stated target, where every value is a
    /// fact.
    tool: Option<&'t str>,
    made_at: [u64; 2],
    steps: usize,
    shared_facts: usize,
    /// The ids differ, and may be the caller's own or those of two things.
    has_doubtful_id: bool,
    /// All the wording of each call, and all its commands.
    prose: [String; 2],
    commands: [String; 2],
}

impl<'t> Comparison<'t> {
    fn new(tool: Option<&'t str>, made_at: [u64; 2]) -> Self {
        let (prose, commands) = Default::default();
        Comparison { tool, made_at, steps: 0, shared_facts: 0, has_doubtful_id: false, prose, commands }
    }

    fn kind(&self, name: &str) -> Kind {
        self.tool.map_or(Kind::Plain, |tool| names::kind(name, tool))
    }

    /// Whether no fact differs between two values of the argument `name`. Wording is only collected here, and
    /// `of_calls` compares it at the end.
    fn are_alike(&mut self, name: &str, earlier: &Value, later: &Value) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS || is_absent(earlier) || is_absent(later) {
            return self.tool.is_some() || is_absent(earlier) == is_absent(later);
        }
        let kind = self.kind(name);
        match (earlier, later) {
            _ if kind == Kind::Incidental => true,
            (Value::Object(earlier), Value::Object(later)) => self.members_are_alike(earlier, later),
            _ if kind == Kind::Command && [earlier, later].into_iter().any(is_program) => {
                append(&mut self.commands, [&text_of(earlier), &text_of(later)]);
                true
            }
            (Value::Array(_), _) | (_, Value::Array(_)) => self.lists_are_alike(name, list(earlier), list(later)),
            (Value::Object(_), _) | (_, Value::Object(_)) => false,
            _ => self.scalars_are_alike(kind, earlier.is_boolean(), [&text_of(earlier), &text_of(later)]),
        }
    }

    fn members_are_alike(&mut self, earlier: &Map<String, Value>, later: &Map<String, Value>) -> bool {
        let member = |members: &Map<_, _>, name: &str| members.get(name).cloned().filter(|value| !is_absent(value));
        let party_of_its_own = |own: &Map<String, Value>, other| {
            let is_party = |name: &&String| self.kind(name) == Kind::Party && member(other, name).is_none();
            own.keys().take(MAX_STEPS).filter(is_party).find_map(|name| member(own, name))
        };
        // A retry may add or drop an optional party, such as `cc`. But if each call names a party that the other lacks,
        // as with `channel` in one and `user` in the other, the two must be the same party.
        if let Some((first, second)) = party_of_its_own(earlier, later).zip(party_of_its_own(later, earlier))
            && !self.are_alike("to", &first, &second)
        {
            return false;
        }
        let names: BTreeSet<_> = earlier.keys().chain(later.keys()).collect();
        names.into_iter().all(|name| {
            let [first, second] = [earlier, later].map(|members| members.get(name).unwrap_or(&Value::Null));
            self.are_alike(name, first, second)
        })
    }

    /// The order does not count, and a retry may leave out the elements that it takes for done.
    fn lists_are_alike(&mut self, name: &str, earlier: &[Value], later: &[Value]) -> bool {
        if self.tool.is_none() && earlier.len() != later.len() {
            return false;
        }
        let is_swapped = later.len() < earlier.len();
        let (shorter, longer) = if is_swapped { (later, earlier) } else { (earlier, later) };
        let equal: BTreeSet<_> = longer.iter().take(MAX_STEPS).map(json::text).collect();
        shorter.iter().take(MAX_STEPS).all(|element| {
            if equal.contains(&json::text(element)) {
                return self.are_alike(name, element, element);
            }
            longer.iter().any(|other| {
                let [first, second] = if is_swapped { [other, element] } else { [element, other] };
                self.try_pair(name, first, second)
            })
        })
    }

    /// Compares two elements, and keeps what that shows only if they are alike.
    fn try_pair(&mut self, name: &str, earlier: &Value, later: &Value) -> bool {
        let mut trial = Comparison { steps: self.steps, ..Comparison::new(self.tool, self.made_at) };
        let are_alike = trial.are_alike(name, earlier, later);
        self.steps = trial.steps;
        if are_alike {
            self.shared_facts += trial.shared_facts;
            self.has_doubtful_id |= trial.has_doubtful_id;
            append(&mut self.prose, trial.prose.each_ref().map(String::as_str));
            append(&mut self.commands, trial.commands.each_ref().map(String::as_str));
        }
        are_alike
    }

    fn scalars_are_alike(&mut self, kind: Kind, is_flag: bool, texts @ [first, second]: [&str; 2]) -> bool {
        let dates = spelling::Date::of(first).zip(spelling::Date::of(second));
        let is_prose = |text| wording::is_prose(text, kind == Kind::Text);
        if self.tool.is_some() && kind != Kind::Party && dates.is_none() && texts.into_iter().any(is_prose) {
            append(&mut self.prose, texts);
            return true;
        }
        let is_same = spelling::plain(first) == spelling::plain(second)
            || dates.as_ref().is_some_and(|(first, second)| first.is_same(second))
            || (kind == Kind::Party && wording::names_one_party(first, second));
        // Two calls share a flag by chance half the time, so it does not show that they are about one thing.
        self.shared_facts += usize::from(is_same && !is_flag);
        let [earlier_at, later_at] = self.made_at;
        let are_fresh = dates.is_some_and(|(first, second)| first.is_near(earlier_at) && second.is_near(later_at));
        let are_made_up = !is_same && kind == Kind::Id && texts.into_iter().all(spelling::is_random);
        self.has_doubtful_id |= are_made_up;
        is_same || are_made_up || (are_fresh && kind != Kind::Party && self.tool.is_some())
    }
}

fn is_absent(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(elements) => elements.is_empty(),
        _ => false,
    }
}

/// Whether an argument that is named like a command really holds one. A `code` of one word, such as a voucher's, is a
/// fact instead.
fn is_program(value: &Value) -> bool {
    value.is_array() || value.as_str().is_some_and(|text| text.contains(char::is_whitespace))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn text_of(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| json::text(value).into(), Into::into)
}

fn append(all: &mut [String; 2], texts: [&str; 2]) {
    for (all, text) in all.iter_mut().zip(texts).filter(|(_, text)| !text.is_empty()) {
        all.extend([json::clip(text, wording::MAX_BYTES.saturating_sub(all.len())), " "]);
    }
}
