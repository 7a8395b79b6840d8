//! Whether a tool only reads. A write that is taken for a read goes unguarded, so any sign of a write denies it.

use super::tool::{Phrase, Role, Tool, Word};
use super::{Inferred, adds, names_a_read};
use crate::policy::defaults::ReadWords;
use crate::policy::definition::{choices, members};
use crate::policy::words;

pub fn infer(tool: &Tool) -> Option<Inferred> {
    // A name in another script may hold a writing verb that no list has.
    if !tool.definition.name.is_ascii() || has_another_effect(&tool.name) {
        None
    } else if name_reads(tool) {
        Some(Inferred::ReadByName)
    } else {
        (name_allows_a_read(&tool.name) && description_reads(tool)).then_some(Inferred::ReadByDescription)
    }
}

/// As in `get_next_job`, `find_or_create` and "Finds a slot and books it".
fn has_another_effect(phrase: &Phrase) -> bool {
    let lists = ReadWords::get();
    let is_second_verb = |(at, word): (usize, &Word)| match phrase.text(at.wrapping_sub(1)) {
        // Far from the first verb, "or" mostly joins nouns: "Shows a branch or commit".
        "or" if at > 2 => word.surely_writes(),
        before => lists.joiners.has(before) && word.likely_writes(),
    };
    lists.taking.occurs_in(&phrase.0) || phrase.0.iter().enumerate().any(is_second_verb)
}

fn name_reads(tool: &Tool) -> bool {
    let name = &tool.name;
    if name.has(|word| word.surely_writes() || ReadWords::get().joiners.has(&word.text)) {
        return false;
    }
    let is_first_verb = |at: usize| !name.0.iter().take(at).any(Word::likely_writes);
    let is_sure = |at: &usize| match name.role(*at) {
        Some(Role::Read) => *at == tool.own,
        role => role == Some(Role::SureRead),
    };
    if let Some(verb) = (tool.own..name.0.len()).find(is_sure) {
        return is_first_verb(verb);
    }
    let is_likely = match name.first(|word| word.is(Role::Read)) {
        Some(verb) => is_first_verb(verb) && !name.0.last().is_some_and(Word::likely_writes),
        None => {
            let by_verb = name.first(Word::reads).is_some_and(|verb| verb < name.last() && is_first_verb(verb));
            (by_verb || (name.ends_in_what_is_read() && !name.has(Word::may_write))) && !does_as_told(tool)
        }
    };
    is_likely && !description_may_write(tool)
}

fn description_may_write(tool: &Tool) -> bool {
    let sentence = &tool.sentence;
    let Some(verb) = sentence.0.first() else {
        let words = words::of_prose(tool.definition.first_sentence());
        return words.get(1).is_some_and(|second| ReadWords::get().articles.has(second));
    };
    // "Run a search" and "Generate a summary" say nothing against a read, but "Run a job" does.
    let writes = match verb.text.as_str() {
        "execute" | "generate" | "run" => adds::by_verb(sentence, 0).is_some(),
        _ => verb.may_write(),
    };
    writes || has_another_effect(sentence)
}

/// "Get a refund" does not make `refund` a read, but "Get an order's status" does that for `order_status`.
fn name_allows_a_read(name: &Phrase) -> bool {
    match name.first(|word| word.role.is_some()) {
        None => true,
        Some(verb) if name.0.get(verb).is_some_and(Word::reads) => true,
        Some(_) if name.has(Word::surely_writes) => false,
        Some(verb) => {
            let is_noun = verb > 0 || name.ends_in_what_is_read() || name.has(Word::reads);
            is_noun || (name.role(verb) == Some(Role::Open) && adds::by_verb(name, verb).is_none())
        }
    }
}

fn description_reads(tool: &Tool) -> bool {
    let (lists, sentence) = (ReadWords::get(), &tool.sentence);
    let Some(verb) = sentence.0.first().filter(|_| !has_another_effect(sentence)) else { return false };
    if !lists.running_verbs.has(&verb.text) {
        return (verb.reads() || lists.opening_verbs.has(&verb.text)) && !does_as_told(tool);
    }
    let whole = Phrase(words::of_prose(tool.definition.description_start()).into_iter().map(Word::new).collect());
    let may_run_anything = does_as_told(tool) || lists.programs.occurs_in(&whole.0) || lists.stores.occurs_in(&whole.0);
    let only_reads = lists.read_only.occurs_in(&sentence.0) || (verb.text == "query" && !may_run_anything);
    only_reads && !whole.0.iter().skip(1).any(Word::surely_writes)
}

fn does_as_told(tool: &Tool) -> bool {
    let only_reads = |schema| choices(schema).next().is_some() && choices(schema).all(names_a_read);
    let may_choose_a_write = |(name, schema)| ReadWords::get().switches.has(name) && !only_reads(schema);
    tool.takes_a_program() || members(tool.definition.schema).any(may_choose_a_write)
}
