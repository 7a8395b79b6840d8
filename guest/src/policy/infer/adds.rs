//! Whether a write adds: by its name's verb, else by its description's, else by its arguments.

use super::Inferred;
use super::tool::{Phrase, Role, Tool, Word};
use crate::policy::defaults::{AddWords, ReadWords};
use crate::policy::definition::members;
use crate::policy::words::{self, singular};

pub fn infer(tool: &Tool) -> Option<Inferred> {
    let name = &tool.name;
    let verb = verb_of_name(tool);
    if has_adding_phrase(name, verb) {
        return Some(Inferred::LikelyAdds);
    }
    if let Some(verb) = verb {
        let joined = (verb + 1..name.0.len()).filter(|at| matches!(name.text(at - 1), "and" | "then"));
        let adds = [verb].into_iter().chain(joined).find_map(|at| by_verb(name, at));
        // In `order_status` the verb is a noun after all.
        let is_noun = verb < name.last() && name.ends_in_what_is_read() && name.role(verb) != Some(Role::SureAdd);
        if !is_noun && (adds.is_some() || settles_it(name, verb)) {
            return adds;
        }
    }
    let adds = match tool.sentence.0.first() {
        Some(_) => by_verb(&tool.sentence, 0).is_some(),
        None => verb.is_none() && arguments_add(tool),
    };
    (adds && !tool.takes_a_program()).then_some(Inferred::LikelyAdds)
}

/// What the verb at this place says, given what it acts on.
pub fn by_verb(phrase: &Phrase, verb: usize) -> Option<Inferred> {
    let (lists, object, after) = (AddWords::get(), phrase.object(verb), phrase.after(verb));
    match phrase.role(verb)? {
        _ if lists.exceptions.has_pair(phrase.text(verb), &object) => None,
        // `create_or_update` is just where a hint that it is idempotent may be true.
        Role::SureAdd if phrase.text(verb + 1) == "or" => Some(Inferred::LikelyAdds),
        Role::SureAdd | Role::Add => Some(Inferred::Adds),
        Role::LikelyAdd => Some(Inferred::LikelyAdds),
        Role::Open if !ReadWords::get().programs.occurs_in(after) && !lists.protocols.occurs_in(after) => {
            let is_made = lists.things.has(&object) || after.iter().any(|word| word.text == "new");
            is_made.then_some(Inferred::LikelyAdds)
        }
        _ => None,
    }
}

/// Does a name that does not add rule it out, whatever the description says? `edit_file` and `run_command` do.
fn settles_it(name: &Phrase, verb: usize) -> bool {
    let object = name.object(verb);
    !matches!(name.role(verb), Some(Role::Open | Role::Change | Role::Read | Role::LikelyRead))
        || AddWords::get().exceptions.has_pair(name.text(verb), &object)
        || ReadWords::get().programs.has(&object)
}

/// As `set_reminder` has, but not `cancel_top_up`.
fn has_adding_phrase(name: &Phrase, verb: Option<usize>) -> bool {
    let starts_one = |at: usize| AddWords::get().phrases.has_pair(name.text(at), &singular(name.text(at + 1)));
    (0..name.last()).any(|at| starts_one(at) && verb.is_none_or(|verb| verb == at || verb == at + 1))
}

/// Where the likeliest verb stands. A namespace mostly names a subject, so it is looked at last.
fn verb_of_name(tool: &Tool) -> Option<usize> {
    let name = &tool.name;
    let likeliest_first: [fn(&Word) -> bool; 5] = [
        |word| matches!(word.role, Some(Role::SureRead | Role::SureAdd | Role::SureChange)),
        Word::reads,
        |word| word.is(Role::Change) && word.likely_writes(),
        |word| word.is(Role::Add) || word.is(Role::LikelyAdd),
        |word| word.role.is_some(),
    ];
    let from = |start: usize| {
        // `build` is a noun in `trigger_build`, and `check` in `book_check_up`. But `order_close` may end in its verb.
        let is_noun = |at: usize, word: &Word| {
            let follows = |role| (start..at).any(|before| name.role(before) == Some(role));
            let is_acted_on = follows(Role::LikelyAdd) || (follows(Role::Add) && at < name.last());
            is_acted_on && !word.surely_writes() && !word.is(Role::SureRead)
        };
        let words = || name.0.iter().enumerate().skip(start).filter(|(at, word)| !is_noun(*at, word));
        likeliest_first.iter().find_map(|is_verb| Some(words().find(|(_, word)| is_verb(word))?.0))
    };
    from(tool.own)
        .filter(|at| name.0.get(*at).is_some_and(|word| word.reads() || word.surely_writes()))
        .or_else(|| from(0))
}

fn arguments_add(tool: &Tool) -> bool {
    let names = members(tool.definition.schema).flat_map(|(name, _)| words::of_name(name));
    let words: Vec<_> = names.map(|word| singular(&word)).collect();
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    AddWords::get().arguments.entries().any(|all| all.split(' ').all(has))
}
