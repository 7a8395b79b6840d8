//! What holds with no policy, read from policies/defaults on first use.

use std::sync::OnceLock;

use super::keys::{Keys, Shape, VERSION_KEY, key};
use super::reader::{Origin, read_toml};
use super::settings::Table;
use super::words::{self, WordList};
use crate::base::diagnostic::{Report, Source};
use crate::base::memo::Memo;
use crate::base::phrase::Phrases;

pub struct File {
    text: &'static str,
    keys: Keys,
}

/// A file of lists, and a struct with one member for each, of the type named before it. The file's comments say what
/// the lists mean.
macro_rules! word_lists {
    ($file:ident, $path:literal, $name:ident { $($type:ident: $($list:ident),+;)+ }) => {
        pub const $file: File = File {
            text: include_str!(concat!("../../../policies/defaults/", $path)),
            keys: &[&[VERSION_KEY, $($(key(stringify!($list), Shape::Names, "[]", "").required(),)+)+]],
        };

        pub struct $name {
            $($(pub $list: $type,)+)+
        }

        impl $name {
            pub fn get() -> &'static Self {
                static LISTS: OnceLock<$name> = OnceLock::new();
                LISTS.get_or_init(|| {
                    let table = $file.table();
                    Self { $($($list: $type::new(table.names(stringify!($list))),)+)+ }
                })
            }
        }
    };
}

word_lists! { READS, "reads.toml", ReadWords {
    WordList: verbs, verbs_or_nouns, likely_verbs, nouns, opening_verbs, fillers, articles, running_verbs, read_only,
        stores, programs, switches, taking, joiners, write_verbs, write_verbs_or_nouns, subjects;
} }
word_lists! { ADDS, "adds.toml", AddWords {
    WordList: verbs, verbs_or_nouns, likely_verbs, open_verbs, protocols, things, phrases, exceptions, prepositions,
        arguments;
} }
word_lists! { CANDIDATES, "candidates.toml", CandidateWords {
    WordList: listing, whole, empty, shown_by, identifiers, places, queries, titles, orders, newest_first, oldest_first,
        page_sizes, constants, creation_times, times, other_times, authors, author_names, record_ids, keys, asides,
        totals, states;
} }
word_lists! { LOOK_ALIKES, "look-alikes.toml", LookAlikeWords {
    WordList: parties, incidental, clocks, id_makers, ids, own_things, creating, texts, commands, months, date_words, fillers;
} }
word_lists! { SECRETS, "secrets.toml", SecretWords {
    WordList: anywhere, last_word, except_after, key_after, plain_keys, in_query, pair_names, pair_values, schemes, prefixes;
} }
word_lists! { FAILURES, "unflagged-failures.toml", FailureWords {
    WordList: wrappers, flags, errors, error_codes, error_lists, messages, envelope, http_statuses, statuses, types,
        record_ids, creation_times;
    Phrases: succeeded, timed_out, unknown, failed, no_error, openings, likely_openings, done, undone, other_openings;
} }

pub const ERROR_KINDS: File = File {
    text: include_str!("../../../policies/defaults/error-kinds.toml"),
    keys: &[&[
        VERSION_KEY,
        key("ignored", Shape::Names, "[]", ""),
        key("filler", Shape::Names, "[]", ""),
        key("replaced", Shape::Names, "[]", ""),
        key("replaced_types", Shape::Names, "[]", ""),
        key("kind", Shape::Tables(KIND), "[]", ""),
    ]],
};
const KIND: Keys = &[&[
    key("name", Shape::Text, "", "").required(),
    key("is", Shape::OneOf(SIGNS), "", "").required(),
    key("phrases", Shape::Names, "[]", "").required(),
    key("except", Shape::Names, "[]", ""),
]];
const SIGNS: &[&str] =
    &["unrun", "refused", "later", "unconnected", "command", "unavailable", "lost", "silent", "unclear"];

impl File {
    pub fn read(&self, origin: Origin, report: &mut Report) -> Table {
        read_toml(&Source::new("defaults", self.text), self.keys, origin, report)
    }

    pub fn table(&self) -> Table {
        self.read(Origin::BuiltIn, &mut Report::default())
    }
}

pub fn names_a_secret(argument: &str) -> bool {
    thread_local! {
        static JUDGED: Memo<bool> = const { Memo::new() };
    }
    JUDGED.with(|judged| judged.get(argument, || is_secret(argument)))
}

fn is_secret(name: &str) -> bool {
    let (lists, words) = (SecretWords::get(), words::of_name(name));
    let joined = words.concat();
    lists.anywhere.entries().any(|part| joined.contains(part))
        || match words.as_slice() {
            [.., before, _] if lists.except_after.has(before) => false,
            [.., before, last] if last == "key" => {
                let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
                lists.key_after.has(before) || (is_variable && !lists.plain_keys.has(before))
            }
            [.., last] => lists.last_word.has(last),
            [] => false,
        }
}
