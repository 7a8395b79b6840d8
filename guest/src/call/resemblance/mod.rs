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
use crate::base::order::Gather;
use names::Kind;
pub use names::{holds_wording, is_incidental, names_a_party};

/// Past this many steps, what has not been compared is taken to be alike. A value is a step, and so is each
/// `BYTES_PER_STEP` of its text, since an element of a list may be looked at once for each element of the other.
const MAX_STEPS: usize = 5000;
const BYTES_PER_STEP: usize = 256;

/// How deep JSON inside a string may be for it to be compared as JSON.
const MAX_INNER_DEPTH: usize = 8;

/// How alike two calls are, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// They are different writes.
    Other,
    /// No fact differs, but the wording has little in common.
    SameFacts,
    /// No fact differs, and the wording is similar.
    Reworded,
    /// No fact differs, and one call says all that the other does.
    Restated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resemblance {
    pub likeness: Likeness,
    /// It overlooks something that may well make another write, such as a shorter list or another order number. That
    /// is enough to ask about, but not to take one write for the other.
    pub is_loose: bool,
}

impl Resemblance {
    pub const NONE: Resemblance = Resemblance::loose(Likeness::Other);

    pub const fn loose(likeness: Likeness) -> Resemblance {
        Resemblance { likeness, is_loose: true }
    }
}

/// One of the two calls.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub args: &'a Value,
    /// When it was made, by which a fresh timestamp is told from a date that matters.
    pub made_at: u64,
}

/// `is_lenient` is for a tool that is not known to do harm when it runs twice.
pub fn of_calls(tool: &str, earlier: Side, later: Side, is_lenient: bool) -> Resemblance {
    let mut found = Comparison::new(Some(tool), [earlier.made_at, later.made_at]);
    if !found.are_alike("", earlier.args, later.args) {
        return Resemblance::NONE;
    }
    let ([first, second], [command, other_command]) = (&found.prose, &found.commands);
    let of_wording = match () {
        _ if !command.is_empty() => wording::of_commands(command, other_command),
        _ if found.shared_facts == 0 && is_lenient => wording::of_commands(first, second),
        _ => wording::of_prose(first, second),
    };
    let has_same_facts = command.is_empty() && found.shared_facts > 0 && !found.has_doubtful_id;
    Resemblance {
        likeness: if has_same_facts { of_wording.max(Likeness::SameFacts) } else { of_wording },
        is_loose: found.is_loose || found.has_doubtful_id || (!command.is_empty() && of_wording != Likeness::Restated),
    }
}

/// For values that a contract has picked as the target, so that each of them counts: only their form may differ.
pub fn are_same_target(earlier: &Value, later: &Value) -> bool {
    Comparison::new(None, [0, 0]).are_alike("", earlier, later)
}

/// For two lists with the facts of each command in a script. A retry may add or drop options, and leave out the commands
/// that it takes for done, so it is enough that one command has all the facts of another.
pub fn share_a_command(earlier: &Value, later: &Value) -> bool {
    let is_within =
        |few: &Value, many: &Value| !is_absent(few) && list(few).iter().all(|fact| list(many).contains(fact));
    list(earlier).iter().any(|one| list(later).iter().any(|other| is_within(one, other) || is_within(other, one)))
}

/// Compares calls of two different tools. Their arguments may have different names, so only the values count.
pub fn have_equal_values(earlier: &Value, later: &Value) -> bool {
    fn collect(name: &str, value: &Value, values: &mut BTreeSet<String>) {
        match value {
            _ if is_absent(value)
                || values.len() > MAX_STEPS
                || matches!(names::kind(name, ""), Kind::Incidental | Kind::MadeUp) => {}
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
    is_loose: bool,
    /// All the wording of each call, and all its commands.
    prose: [String; 2],
    commands: [String; 2],
}

impl<'t> Comparison<'t> {
    fn new(tool: Option<&'t str>, made_at: [u64; 2]) -> Self {
        let (prose, commands) = Default::default();
        Comparison {
            tool,
            made_at,
            steps: 0,
            shared_facts: 0,
            has_doubtful_id: false,
            is_loose: false,
            prose,
            commands,
        }
    }

    fn kind(&self, name: &str) -> Kind {
        self.tool.map_or(Kind::Plain, |tool| names::kind(name, tool))
    }

    fn are_alike(&mut self, name: &str, earlier: &Value, later: &Value) -> bool {
        self.steps += 1 + size(earlier) + size(later);
        if self.steps > MAX_STEPS {
            self.is_loose = true;
            return true;
        }
        let kind = self.kind(name);
        match (earlier, later) {
            _ if is_absent(earlier) || is_absent(later) => {
                self.tool.is_some() || is_absent(earlier) == is_absent(later)
            }
            _ if kind == Kind::Incidental => true,
            (Value::Object(earlier), Value::Object(later)) => self.members_are_alike(earlier, later),
            _ if kind == Kind::Command && [earlier, later].into_iter().any(is_program) => {
                let texts = [text_of(earlier), text_of(later)];
                self.steps += (texts[0].len() + texts[1].len()) / BYTES_PER_STEP;
                append(&mut self.commands, [&texts[0], &texts[1]]);
                true
            }
            _ if let Some((earlier, later)) = inner_json(earlier).zip(inner_json(later)) => {
                self.are_alike(name, &earlier, &later)
            }
            (Value::Array(_), _) | (_, Value::Array(_)) => self.lists_are_alike(name, list(earlier), list(later)),
            (Value::Object(_), _) | (_, Value::Object(_)) => false,
            _ => self.scalars_are_alike(kind, earlier.is_boolean(), [&text_of(earlier), &text_of(later)]),
        }
    }

    fn members_are_alike(&mut self, earlier: &Map<String, Value>, later: &Map<String, Value>) -> bool {
        let names: BTreeSet<_> = earlier.keys().chain(later.keys()).gather();
        // What only one call has, and the first party among that.
        let (mut has_its_own, mut own_party, mut shares_a_party) = ([false; 2], [None; 2], false);
        for name in names {
            let [first, second] = [earlier, later].map(|members| members.get(name).unwrap_or(&Value::Null));
            if !self.are_alike(name, first, second) {
                return false;
            }
            let (kind, [lacks_first, lacks_second]) = (self.kind(name), [first, second].map(is_absent));
            let party = |value| (kind == Kind::Party).then_some(value);
            match (lacks_first, lacks_second) {
                _ if kind == Kind::Incidental => {}
                (false, true) => (has_its_own[0], own_party[0]) = (true, own_party[0].or(party(first))),
                (true, false) => (has_its_own[1], own_party[1]) = (true, own_party[1].or(party(second))),
                (false, false) => shares_a_party |= kind == Kind::Party,
                (true, true) => {}
            }
        }
        self.is_loose |= has_its_own == [true; 2] || own_party.iter().any(Option::is_some);
        match own_party {
            // One optional party more is a retry's doing. A channel in the place of a user is not.
            [Some(first), Some(second)] if !shares_a_party => self.are_alike("to", first, second),
            _ => true,
        }
    }

    /// The order does not count, and a retry may leave out the elements that it takes for done.
    fn lists_are_alike(&mut self, name: &str, earlier: &[Value], later: &[Value]) -> bool {
        if self.tool.is_none() && earlier.len() != later.len() {
            return false;
        }
        let is_swapped = later.len() < earlier.len();
        let (shorter, longer) = if is_swapped { (later, earlier) } else { (earlier, later) };
        self.is_loose |= earlier.len() != later.len();
        // Once these texts have used up the steps, every element passes for alike, so the rest need not be written.
        let mut bytes = 0;
        let [texts, others] = [shorter, longer].map(|elements| {
            let texts = elements.iter().map(|element| json::text(element).into_boxed_str());
            let mut has_steps = |text: &str| {
                bytes += text.len();
                bytes / BYTES_PER_STEP <= MAX_STEPS
            };
            texts.take_while(|text| has_steps(text)).collect::<Vec<_>>()
        });
        self.steps += bytes / BYTES_PER_STEP;
        self.is_loose |= self.steps > MAX_STEPS;
        let others: BTreeSet<_> = others.into_iter().gather();
        shorter.iter().zip(&texts).all(|(element, text)| {
            if others.contains(text) {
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
            self.is_loose |= trial.is_loose;
            append(&mut self.prose, trial.prose.each_ref().map(String::as_str));
            append(&mut self.commands, trial.commands.each_ref().map(String::as_str));
        }
        are_alike
    }

    fn scalars_are_alike(&mut self, kind: Kind, is_flag: bool, texts @ [first, second]: [&str; 2]) -> bool {
        let dates = spelling::Date::of(first).zip(spelling::Date::of(second));
        let is_prose = |text| wording::is_prose(text, kind == Kind::Text);
        if self.tool.is_some() && kind != Kind::Party && dates.is_none() && texts.into_iter().any(is_prose) {
            self.is_loose |= kind == Kind::Name && !wording::names_one_party(first, second);
            append(&mut self.prose, texts);
            return true;
        }
        self.is_loose |= first.len().max(second.len()) + 4 > wording::MAX_BYTES;
        let is_same = spelling::plain(first) == spelling::plain(second)
            || dates.as_ref().is_some_and(|(first, second)| first.is_same(second))
            || (kind == Kind::Party && wording::names_one_party(first, second));
        let are_fresh = dates.is_some_and(|(first, second)| spelling::are_fresh([first, second], self.made_at));
        match kind {
            // Two calls share a flag by chance half the time, so it does not show that they are about one thing.
            _ if is_same => self.shared_facts += usize::from(!is_flag),
            _ if are_fresh && kind != Kind::Party && self.tool.is_some() => {}
            Kind::Id if texts.into_iter().all(spelling::is_uuid) => self.has_doubtful_id = true,
            Kind::MadeUp => self.is_loose = true,
            _ => return false,
        }
        true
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
    value.is_array() || (value.is_string() && text_of(value).contains(char::is_whitespace))
}

/// The steps that it takes to look at a value, without those of the values in it. Only so much of a text is compared.
fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len().min(wording::MAX_BYTES) / BYTES_PER_STEP,
        Value::Object(members) => members.len() / 2,
        _ => 0,
    }
}

/// Some tools take an object or a list as a string.
fn inner_json(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.starts_with(['{', '[']) && text.len() <= wording::MAX_BYTES)?;
    json::parse(text, MAX_INNER_DEPTH).ok()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Of a long text, only the start.
fn text_of(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| json::text(value).into(), |text| json::clip(text, wording::MAX_BYTES).into())
}

fn append(all: &mut [String; 2], texts: [&str; 2]) {
    for (all, text) in all.iter_mut().zip(texts).filter(|(_, text)| !text.is_empty()) {
        all.extend([json::clip(text, wording::MAX_BYTES.saturating_sub(all.len())), " "]);
    }
}
