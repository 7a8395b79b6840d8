//! Fills a read's arguments from a write's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::outline::{Argument, Outline, required, words_of};
use super::{Fill, Write};
use crate::policy::defaults::{CandidateWords, ReadWords};
use crate::policy::definition::{MAX_NAME_BYTES, choices};
use crate::policy::words;

/// What a read is asked for if it must be told how many records to give.
const PAGE_SIZE: u64 = 50;

/// How to fill each of the read's arguments. Gives nothing if a required one cannot be filled, as when it is an id that
/// only the write's result would give.
pub(super) fn fills(read: &Outline, write: &Write) -> Option<BTreeMap<String, Fill>> {
    let mut args = BTreeMap::new();
    for wanted in &read.arguments {
        let fill = if wanted.is_required { needed(wanted, read, write) } else { helpful(wanted, write) };
        match fill {
            Some(fill) => _ = args.insert(wanted.path.clone(), fill),
            None if wanted.is_required => return None,
            None => {}
        }
    }
    required(read.definition.schema).all(|name| args.contains_key(name)).then_some(args)
}

fn needed(wanted: &Argument, read: &Outline, write: &Write) -> Option<Fill> {
    let (lists, name) = (CandidateWords::get(), wanted.words.join(" "));
    let copy = |fits: &dyn Fn(&Argument) -> bool| copy_of(wanted, write, fits);
    if let Some(choice) = best_choice(wanted, write) {
        return copy(&|given| given.words == wanted.words && choices(given.schema).eq(choices(wanted.schema)))
            .or(Some(Fill::Constant(choice.into())));
    }
    if ReadWords::get().switches.has(&name) {
        return None;
    }
    copy(&|given| given.words == wanted.words)
        .or_else(|| copy(&|given| is_same_place(wanted, &read.name, given, write)))
        .or_else(|| ["const", "default"].iter().find_map(|key| scalar(wanted.schema.get(key)?)))
        .or_else(|| lists.page_sizes.has(&name).then(|| page_size(wanted.schema)).flatten())
        .or_else(|| {
            let mut values = lists.constants.entries().filter_map(|entry| entry.split_once(": "));
            let number: i64 = values.find(|(known, _)| *known == name)?.1.parse().ok()?;
            matches!(kind(wanted.schema), Some("number")).then(|| Fill::Constant(number.into()))
        })
        .or_else(|| {
            copy(&|given| lists.queries.has(&name) && given.words.last().is_some_and(|it| lists.titles.has(it)))
        })
}

/// An optional argument is filled only to look in the right place, or at the newest records first.
fn helpful(wanted: &Argument, write: &Write) -> Option<Fill> {
    let lists = CandidateWords::get();
    let last = wanted.words.last()?;
    if lists.orders.has(last) || lists.orders.has(wanted.words.first()?) {
        let is_newest = |choice: &&str| {
            let words = words::of_name(choice);
            lists.newest_first.occurs_in(&words) && !lists.oldest_first.occurs_in(&words)
        };
        return choices(wanted.schema).find(is_newest).map(|choice| Fill::Constant(choice.into()));
    }
    let is_place = lists.identifiers.has(last) || lists.places.has(last);
    let copy = |fits: &dyn Fn(&Argument) -> bool| copy_of(wanted, write, fits).filter(|_| is_place);
    copy(&|given| given.words == wanted.words)
        .or_else(|| copy(&|given| !subject(given).is_empty() && subject(given) == subject(wanted)))
}

/// The write's argument that fits and has the right type. A required one is surer to be there.
fn copy_of(wanted: &Argument, write: &Write, fits: &dyn Fn(&Argument) -> bool) -> Option<Fill> {
    let has_type = |given: &Argument| kind(wanted.schema).zip(kind(given.schema)).is_none_or(|(a, b)| a == b);
    let fitting = write.outline.arguments.iter().filter(|given| fits(given) && has_type(given));
    fitting.min_by_key(|given| !given.is_required).map(|given| Fill::Argument(given.path.clone()))
}

/// What an argument identifies: `channel` for both `channel` and `channel_id`, and nothing for a bare `id`.
fn subject<'w>(argument: &'w Argument) -> &'w [String] {
    let identifiers = &CandidateWords::get().identifiers;
    let end = argument.words.iter().rposition(|word| !identifiers.has(word)).map_or(0, |last| last + 1);
    argument.words.get(..end).unwrap_or_default()
}

/// Do two arguments with different names mean the same? A bare `id` or `name` belongs to what its tool is named for.
fn is_same_place(wanted: &Argument, read_name: &[String], given: &Argument, write: &Write) -> bool {
    // `channel_name` is no `channel_id`, though `channel` may be either.
    let is_plain = |argument: &Argument| subject(argument).len() == argument.words.len();
    let is_same_kind = is_plain(wanted) || is_plain(given) || wanted.words.iter().rev().take(1).eq(given.words.last());
    is_same_kind
        && match (subject(wanted), subject(given)) {
            ([], []) => false,
            ([], named) => named.iter().all(|word| read_name.contains(word)),
            (named, []) => named.iter().all(|word| write.nouns.contains(word)),
            ([place], [_, last]) | ([_, last], [place]) => place == last && CandidateWords::get().places.has(place),
            (left, right) => left == right,
        }
}

/// Of an `enum`, the choice that names what the write makes, or else one that lists.
fn best_choice<'s>(wanted: &Argument<'s>, write: &Write) -> Option<&'s str> {
    let lists = CandidateWords::get();
    let merit = |choice: &&str| {
        let words = words_of(choice);
        let is_made = write.made.as_ref().is_some_and(|made| words.contains(made));
        Reverse((is_made, lists.listing.occurs_in(&words), Reverse(words.len())))
    };
    choices(wanted.schema).min_by_key(merit)
}

fn kind(schema: &Json) -> Option<&str> {
    schema.get("type")?.as_str().map(|kind| if kind == "integer" { "number" } else { kind })
}

fn scalar(value: &Json) -> Option<Fill> {
    let is_short = value.as_str().is_some_and(|text| text.len() <= MAX_NAME_BYTES);
    (is_short || value.is_number() || value.is_boolean()).then(|| Fill::Constant(value.clone()))
}

fn page_size(schema: &Json) -> Option<Fill> {
    let most = schema.get("maximum").and_then(Json::as_u64).unwrap_or(PAGE_SIZE);
    (kind(schema) == Some("number")).then(|| Fill::Constant(most.min(PAGE_SIZE).into()))
}
