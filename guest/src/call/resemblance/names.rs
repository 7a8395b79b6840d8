//! What an argument's name says of its value.

use crate::base::json;
use crate::policy::defaults::LookAlikeWords;
use crate::policy::{WELL_KNOWN_KEY_ARGS, words};

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It changes from try to try: a timeout, a key, an id that the caller made up.
    Incidental,
    /// The caller most likely makes it up, as a timestamp or the id of what it creates, but it may be a fact.
    MadeUp,
    /// To whom, or how much.
    Party,
    /// An id that the caller may have made up, if it is a UUID.
    Id,
    /// It may be a person's name, or a title.
    Name,
    /// A command or a statement to run, which looks alike only if it is nearly equal.
    Command,
    /// Its name, such as `body`, says that it holds wording.
    Text,
    Plain,
}

pub fn kind(name: &str, tool: &str) -> Kind {
    let lists = LookAlikeWords::get();
    let own = words::of_name(json::clip(name, MAX_NAME_BYTES));
    match own.as_slice() {
        _ if lists.incidental.occurs_in(&own) || WELL_KNOWN_KEY_ARGS.contains(&name) => Kind::Incidental,
        _ if lists.clocks.occurs_in(&own) => Kind::MadeUp,
        [thing, last] if lists.ids.has(last) && creates(tool, thing) => Kind::MadeUp,
        [.., party, last] if lists.parties.has(party) && (last == "id" || last == "name") => Kind::Party,
        [first, last] if lists.id_makers.has(first) && lists.ids.has(last) => Kind::Incidental,
        [first, .., last] if lists.id_makers.has(first) && lists.ids.has(last) => Kind::MadeUp,
        [only] if lists.ids.has(only) => Kind::Id,
        [thing, last] if lists.ids.has(last) && lists.own_things.has(thing) => Kind::Id,
        [.., last] if last == "name" => Kind::Name,
        [.., last] if lists.parties.has(&words::singular(last)) => Kind::Party,
        [.., last] if lists.commands.has(last) => Kind::Command,
        [.., last] if lists.texts.has(&words::singular(last)) => Kind::Text,
        _ => Kind::Plain,
    }
}

/// Whether an argument says to whom, or how much.
pub fn names_a_party(name: &str) -> bool {
    kind(name, "") == Kind::Party
}

/// Whether an argument changes from try to try, and says nothing of what is written.
pub fn is_incidental(name: &str) -> bool {
    kind(name, "") == Kind::Incidental
}

/// Whether an argument's name, such as `body`, says that it holds wording.
pub fn holds_wording(name: &str) -> bool {
    kind(name, "") == Kind::Text
}

/// Whether the tool makes this thing. To `create_charge`, a `charge_id` can only be one that the caller made up.
fn creates(tool: &str, thing: &str) -> bool {
    matches!(words::of_name(tool).as_slice(), [.., verb, made] if made == thing && LookAlikeWords::get().creating.has(verb))
}
