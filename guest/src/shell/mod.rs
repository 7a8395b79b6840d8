//! What a shell script runs, and what each of its commands does. Expressions get this from `commands()`.
//!
//! It tells an honest agent's writes from its builds. It is no sandbox: a script can always hide what it runs.

mod split;
mod table;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use serde_json::{Value, json};

use crate::base::json::clip;
use crate::base::memo::Memo;
use split::Simple;
use table::{Effect, Meaning};

/// Past any of these, the rest of a script is one unknown command.
const MAX_COMMANDS: usize = 256;
const MAX_DEPTH: usize = 16;
const MAX_SEARCHED_BYTES: usize = 32 << 10;

/// Options and subcommands are short, so only the start of a word is searched.
const WORD_BYTES: usize = 64;

/// One object for each command, in the order in which they start. docs/reference/expressions.md has each member.
pub fn commands(script: &str) -> Rc<Value> {
    thread_local! {
        static READ: Memo<Rc<Value>> = const { Memo::new() };
    }
    let read = || {
        let mut listing = Listing::default();
        listing.add_script(script, &Simple::default(), 0);
        Rc::new(Value::Array(listing.commands))
    };
    READ.with(|known| known.get(script, read))
}

/// The script that runs these words as one command.
pub fn quoted(words: &[&str]) -> String {
    words.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect()
}

#[derive(Default)]
struct Listing {
    commands: Vec<Value>,
    searched_bytes: usize,
    is_full: bool,
}

impl Listing {
    /// `outer` is the command that runs the script, such as `bash -c`.
    fn add_script(&mut self, script: &str, outer: &Simple, depth: usize) {
        for simple in split::commands(script) {
            let (repeats, writes_file) = (simple.repeats || outer.repeats, simple.writes_file || outer.writes_file);
            self.add(&Simple { repeats, writes_file, is_fed: simple.is_fed || outer.is_fed, ..simple }, depth);
        }
    }

    fn add(&mut self, simple: &Simple, depth: usize) {
        let mut words = simple.words.iter().skip_while(|word| is_assignment(word));
        let program = match words.next() {
            Some(path) => program_at(path),
            // `>file` alone empties the file, and an assignment alone does nothing worth listing.
            None if simple.writes_file => ":",
            None => return,
        };
        let words: Vec<_> = words.map(String::as_str).collect();
        let searched: String =
            words.iter().flat_map(|word| [without_spaces(clip(word, WORD_BYTES)), " ".into()]).collect();
        self.searched_bytes += searched.len();
        if self.is_full {
            return;
        }
        self.is_full =
            self.commands.len() >= MAX_COMMANDS || self.searched_bytes > MAX_SEARCHED_BYTES || depth > MAX_DEPTH;
        let rest = |own: usize| words.iter().skip(own).map(|word| (*word).to_owned());
        let meaning = (!self.is_full).then(|| table::meaning(program, &searched, simple.is_fed)).flatten();
        let effect = match meaning.unwrap_or(Meaning::Is(Effect::Unknown)) {
            Meaning::Is(Effect::Reads | Effect::Fetches) if simple.writes_file => Effect::Builds,
            Meaning::Is(effect) => effect,
            Meaning::Wraps { own, repeats } => {
                // `xargs` keeps its input for itself.
                let is_fed = simple.is_fed && !repeats;
                let inner =
                    Simple { words: rest(own).collect(), repeats: repeats || simple.repeats, is_fed, ..*simple };
                return self.add(&inner, depth + 1);
            }
            Meaning::Interprets { own } => {
                return self.add_script(&rest(own).next().unwrap_or_default(), simple, depth + 1);
            }
        };
        self.commands.push(json!({
            "program": program,
            "args": searched,
            "effect": effect,
            "facts": if effect == Effect::Adds { table::facts(program, &words) } else { Vec::new() },
            "chained": simple.is_chained,
            "repeats": simple.repeats,
        }));
    }
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// A program in a `bin` folder is the well-known one of its name. A project's own `./test` may do anything.
fn program_at(path: &str) -> &str {
    let in_bin = path.rsplit_once('/').filter(|(folder, _)| folder.ends_with("bin"));
    clip(in_bin.map_or(path, |(_, name)| name), WORD_BYTES)
}

fn without_spaces(word: &str) -> String {
    word.replace(char::is_whitespace, "_")
}
