//! What a program does with these arguments, by policies/defaults/commands.toml.

use std::cell::OnceCell;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::without_spaces;
use crate::base::json::{self, clip};
use crate::base::order::Order;

const TEXT: &str = include_str!("../../../policies/defaults/commands.toml");

const ANY_WORDS: &str = r"(?:\S* )*?";
/// The options that may stand before a subcommand, each perhaps with a value unless it has one after `=`.
const LEADING_OPTIONS: &str = r"(?:[-+]\S+ |-[^\s=]+ \S+ )*";
const MAX_FACTS: usize = 32;
const FACT_BYTES: usize = 4096;
const MAX_PAYLOAD_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Reads,
    Fetches,
    Builds,
    Sets,
    Adds,
    Unknown,
}

/// `own` counts the arguments that are the outer program's.
pub enum Meaning {
    Is(Effect),
    /// The other arguments are a command.
    Wraps {
        own: usize,
        repeats: bool,
    },
    /// The next argument is a script.
    Interprets {
        own: usize,
    },
}

/// The file's comments say what these members mean.
#[derive(Default, Deserialize)]
struct Table {
    incidental: Vec<String>,
    naming: Vec<String>,
    command: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    programs: Vec<String>,
    #[serde(default)]
    skips: String,
    #[serde(default)]
    verbs: Vec<String>,
    #[serde(default)]
    has: Vec<String>,
    #[serde(default)]
    fed: bool,
    is: Kind,
    /// Compiled when one of its programs first runs, since a hook starts anew for each call.
    #[serde(skip)]
    regex: OnceCell<Option<Regex>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Wraps,
    Repeats,
    Interprets,
    #[serde(untagged)]
    Plain(Effect),
}

thread_local! {
    static TABLE: Table = toml::from_str(TEXT).unwrap_or_default();
}

impl Rule {
    fn regex(&self) -> Option<&Regex> {
        let any_of = |before: &str, choices: &[String]| match choices {
            [] => String::new(),
            _ => format!("{before}(?:{}) ", choices.join("|")),
        };
        let pattern =
            || format!("^(?:{}){}{}", self.skips, any_of(LEADING_OPTIONS, &self.verbs), any_of(ANY_WORDS, &self.has));
        self.regex.get_or_init(|| Regex::new(&pattern()).ok()).as_ref()
    }

    fn meaning(&self, args: &str) -> Option<Meaning> {
        let own = self.regex()?.find(args)?.as_str().matches(' ').count();
        Some(match self.is {
            Kind::Wraps | Kind::Repeats => Meaning::Wraps { own, repeats: self.is == Kind::Repeats },
            Kind::Interprets => Meaning::Interprets { own },
            Kind::Plain(effect) => Meaning::Is(effect),
        })
    }
}

/// `args` has a space after each argument, and none within one.
pub fn meaning(program: &str, args: &str, is_fed: bool) -> Option<Meaning> {
    let is_for_it = |rule: &&Rule| (is_fed || !rule.fed) && rule.programs.iter().any(|known| known == program);
    TABLE.with(|table| table.command.iter().filter(is_for_it).find_map(|rule| rule.meaning(args)))
}

/// The words that say what a command acts on, sorted. A retry may change its options and reword its prose, but another
/// issue, address or amount makes it another write.
pub fn facts(program: &str, words: &[&str]) -> Vec<String> {
    let (mut facts, mut option) = (vec![program.to_owned()], "");
    for word in words {
        let (of, value) = match word.split_once('=') {
            Some((name, value)) if word.starts_with("--") => (name, value),
            _ if word.starts_with('-') => (*word, ""),
            _ => (option, *word),
        };
        option = if value.is_empty() { of } else { "" };
        let payload = value.starts_with(['{', '[']).then(|| json::parse(value, MAX_PAYLOAD_DEPTH).ok()).flatten();
        let field = value.split_once('=').filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        match (payload, field) {
            (Some(payload), _) => add_fields("", &payload, &mut facts),
            (_, Some((name, text))) => add_fields(name, &text.into(), &mut facts),
            _ if says_which(of, value) => facts.push(without_spaces(clip(value, FACT_BYTES))),
            _ => {}
        }
    }
    facts.truncate(MAX_FACTS);
    facts.order_by(Ord::cmp);
    facts
}

/// A payload's field is judged as the option of its name would be.
fn add_fields(name: &str, value: &Value, facts: &mut Vec<String>) {
    match value {
        _ if facts.len() >= MAX_FACTS => {}
        Value::Object(members) => members.iter().for_each(|(name, member)| add_fields(name, member, facts)),
        Value::Array(elements) => elements.iter().for_each(|element| add_fields(name, element, facts)),
        Value::Null => {}
        scalar => {
            let text = scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned);
            if says_which(&format!("--{name}"), &text) {
                facts.push(without_spaces(clip(&format!("{name}={text}"), FACT_BYTES)));
            }
        }
    }
}

fn says_which(option: &str, value: &str) -> bool {
    let is_among = |options: &[String]| options.iter().any(|known| known == option);
    let is_prose = value.contains(char::is_whitespace);
    !value.is_empty() && TABLE.with(|table| is_among(&table.naming) || !(is_prose || is_among(&table.incidental)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_loads_and_every_pattern_compiles() {
        for rule in toml::from_str::<Table>(TEXT).unwrap().command {
            assert!(rule.regex().is_some(), "{:?}", rule.programs);
        }
    }
}
