//! How one record fits a write: which member holds each argument, and which hold its time, author and id.

use serde_json::Value;

use super::Sample;
use super::leaf::{Leaf, MAX_NAME_BYTES, leaves};
use super::stamp::{self, Time};
use crate::base::digest;
use crate::base::order::Order;
use crate::call::resemblance::{is_incidental, names_a_party};
use crate::expr::{source, time};
use crate::policy::defaults::{CandidateWords, names_a_secret};
use crate::policy::words;

const MAX_FIELDS: usize = 8;

/// A value of at least this length is unlikely to be in a record by chance, whatever its member is called.
const DISTINCT_BYTES: usize = 4;

/// What a record is to show: the call's arguments, or the first element of its one list of objects.
pub struct Subject<'v> {
    /// The name of that list.
    list: Option<&'v str>,
    arguments: Vec<Leaf<'v>>,
}

impl<'v> Subject<'v> {
    pub fn choices(sample: &Sample<'v>) -> Vec<Subject<'v>> {
        let subject = |list, value: &'v Value| {
            let says_something = |leaf: &Leaf| {
                let is_empty = leaf.value.is_null() || leaf.text().is_empty() || leaf.text() == "[]";
                !is_empty && !is_incidental(leaf.name()) && !names_a_secret(leaf.name())
            };
            Subject { list, arguments: leaves(value).into_iter().filter(says_something).collect() }
        };
        let first_object =
            |(name, list): (&'v String, &'v Value)| Some((name, list.get(0).filter(|it| it.is_object())?));
        let lists: Vec<_> = sample.args.as_object().into_iter().flatten().filter_map(first_object).collect();
        let of_list =
            if let [(name, first)] = lists.as_slice() { Some(subject(Some(name.as_str()), first)) } else { None };
        [subject(None, sample.args)].into_iter().chain(of_list).collect()
    }

    fn root(&self) -> &'static str {
        if self.list.is_some() { "e" } else { "args" }
    }

    fn is_passed(&self, sample: &Sample, argument: &Leaf) -> bool {
        self.list.is_none() && sample.read.passed.contains(&argument.path.join("."))
    }
}

/// One argument and the member that holds it, each as an expression that gives an optional.
#[derive(Clone)]
pub struct Field {
    pub argument: String,
    pub member: String,
    /// The function that both go through first, as when a CSV file has a number as text, or a service respells a time.
    pub conversion: Option<&'static str>,
    pub is_prose: bool,
    /// Both are lists of objects, such as an order's lines, to which the service may add members.
    pub has_lines: bool,
    /// The member was null, so it may turn out to hold a whole record for an argument that only names one.
    pub is_form_unknown: bool,
}

#[derive(Clone)]
pub struct Fit {
    /// The list whose elements are each a record, if the arguments have one.
    pub list: Option<String>,
    /// The most telling comes first. It is one that the read was not given.
    pub fields: Vec<Field>,
    /// How many arguments it shows that the read was not given.
    pub own_arguments: usize,
    pub time: Option<Time>,
    /// Each is a member, and the literal that it equals.
    pub author: Option<(String, String)>,
    pub own_id: Option<(String, String)>,
    /// The write's own result has this record's id.
    pub is_named_by_result: bool,
}

impl Fit {
    pub fn of(sample: &Sample, subject: &Subject, record: &Value, is_in_list: bool) -> Option<Fit> {
        // A list in a lone record is more likely all that there is than what this one write made.
        let members: Vec<_> = leaves(record).into_iter().filter(|it| is_in_list || !it.is_list_of_objects()).collect();
        let is_passed = |argument: &Leaf| subject.is_passed(sample, argument);
        let shown: Vec<_> = subject.arguments.iter().map(|it| (it, holder(it, &members, is_passed(it)))).collect();
        let own: Vec<_> = shown.iter().filter(|(argument, _)| !is_passed(argument)).collect();
        // Without its recipient, its amount or its lines, a record could be another write's.
        let is_missed = |(argument, member): &&(&Leaf, Option<&Leaf>)| {
            member.is_none()
                && (names_a_party(argument.name())
                    || argument.is_list_of_objects()
                    || is_contradicted(argument, &members))
        };
        let is_telling = |argument: &Leaf| {
            !argument.value.is_boolean() && (!argument.value.is_array() || argument.is_list_of_objects())
        };
        let rank = |argument: &Leaf| {
            let is_title = argument.words().last().is_some_and(|word| CandidateWords::get().titles.has(word));
            (
                !argument.value.is_array(),
                sample.offer.required.iter().any(|it| it == argument.name()),
                is_title,
                argument.text().len(),
            )
        };
        let held = own.iter().filter_map(|(argument, member)| Some((*argument, (*member)?)));
        let anchor =
            held.clone().filter(|(argument, _)| is_telling(argument)).max_by_key(|(argument, _)| rank(argument))?;
        let own_arguments = held.count();
        let shows_enough =
            2 * own_arguments >= own.len() || anchor.0.value.as_str().is_some_and(|text| text.contains(' '));
        // A lone record is the write's own only if it was asked for by something that the write chose.
        let is_placed = is_in_list || shown.iter().any(|(argument, member)| member.is_some() && is_passed(argument));
        if own.iter().any(is_missed) || has_another_text(anchor.0, &members) || !shows_enough || !is_placed {
            return None;
        }

        let mut pairs: Vec<_> = shown.iter().filter_map(|(argument, member)| Some((*argument, (*member)?))).collect();
        pairs.order_by_key(|(argument, _)| {
            (argument.path != anchor.0.path, !names_a_party(argument.name()) && !argument.is_list_of_objects())
        });
        let rest: Vec<_> = members.iter().filter(|it| pairs.iter().all(|(_, member)| member.path != it.path)).collect();
        let id = rest.iter().find(|it| it.is_id());
        let in_result = leaves(sample.write_result.get("json").unwrap_or(&Value::Null));
        let is_named_by_result =
            id.is_some_and(|id| in_result.iter().any(|it| it.name() == id.name() && it.value == id.value));
        let literal = |leaf: &Leaf| (leaf.in_record(), source::value(leaf.value));
        let mut fields: Vec<_> =
            pairs.iter().map(|(argument, member)| field(subject.root(), argument, member)).collect();
        fields.extend(not_yet_given(sample, subject, &rest));
        fields.truncate(MAX_FIELDS);
        Some(Fit {
            list: subject.list.map(str::to_owned),
            fields,
            own_arguments,
            time: stamp::of_record(sample, record, &rest, is_in_list).ok()?,
            author: author(&rest).map(literal),
            own_id: id.map(|id| literal(id)),
            is_named_by_result,
        })
    }
}

/// The member that holds an argument as its whole value. A short value, or one that the read may echo, must be under a
/// like name too.
fn holder<'m>(argument: &Leaf, members: &'m [Leaf<'m>], is_passed: bool) -> Option<&'m Leaf<'m>> {
    let text = argument.text();
    let equal = members.iter().filter(|member| is_same_value(member, argument));
    let is_distinct = !is_passed && text.len() >= DISTINCT_BYTES && !argument.value.is_boolean();
    let shared_words = |member: &Leaf| member.words().iter().filter(|word| argument.words().contains(word)).count();
    let named = equal.filter(|member| is_distinct || shared_words(member) > 0);
    named.min_by_key(|member| (member.name() != argument.name(), shared_words(member) == 0, member.path.len()))
}

fn is_same_value(first: &Leaf, second: &Leaf) -> bool {
    match (first.value, second.value) {
        (Value::Number(_), Value::Number(_)) => digest::of_json(first.value) == digest::of_json(second.value),
        (Value::Null, _) => false,
        (Value::Array(shown), Value::Array(lines)) if second.is_list_of_objects() => {
            shown.len() == lines.len() && lines.iter().all(|line| shown.iter().any(|it| shows_line(it, line)))
        }
        _ => first.text() == second.text() || instant(first).is_some_and(|own| Some(own) == instant(second)),
    }
}

/// It has most of the line's members, its amount among them, and no other value for any.
fn shows_line(shown: &Value, line: &Value) -> bool {
    let members = || line.as_object().into_iter().flatten();
    let agrees = |(name, value): (&String, &Value)| {
        shown.get(name).map_or(!names_a_party(name), |it| digest::of_json(it) == digest::of_json(value))
    };
    members().all(agrees) && 2 * members().filter(|(name, _)| shown.get(name).is_some()).count() > members().count()
}

fn instant(leaf: &Leaf) -> Option<i128> {
    time::parse_instant(leaf.value.as_str().filter(|text| text.len() <= MAX_NAME_BYTES)?)
}

/// The record has another number under the argument's own name, so it is another write's.
fn is_contradicted(argument: &Leaf, members: &[Leaf]) -> bool {
    argument.value.is_number() && members.iter().any(|it| it.path == argument.path && it.value.is_number())
}

/// The record has another text under the argument's own name. An issue whose `title` is a comment's `body` is not that
/// comment. A text that holds the argument may only be its rendering.
fn has_another_text(argument: &Leaf, members: &[Leaf]) -> bool {
    let namesake = members.iter().find(|it| it.path == argument.path && !is_same_value(it, argument));
    let texts = namesake.and_then(|it| it.value.as_str()).zip(argument.value.as_str());
    texts.is_some_and(|(own, given)| !own.contains(given))
}

fn field(root: &str, argument: &Leaf, member: &Leaf) -> Field {
    Field {
        argument: source::optional(root, &argument.path),
        member: member.in_record(),
        conversion: match () {
            _ if argument.value.is_string() != member.value.is_string() => Some("string"),
            _ if instant(argument).is_some() => Some("timestamp"),
            _ => None,
        },
        is_prose: argument.value.as_str().is_some_and(|text| text.contains(' ')),
        has_lines: argument.is_list_of_objects(),
        is_form_unknown: member.value.is_null(),
    }
}

/// Optional arguments that this call left out, and that the record has under the same name. A later call may give one.
fn not_yet_given(sample: &Sample, subject: &Subject, members: &[&Leaf]) -> Vec<Field> {
    let is_left_out = |member: &&&Leaf| {
        let is_optional = sample.offer.optional.iter().any(|name| [name] == *member.path);
        let is_scalar = member.value.is_string() || member.value.is_number() || member.value.is_null();
        subject.list.is_none() && is_optional && is_scalar && sample.args.get(member.name()).is_none()
    };
    let as_field =
        |member: &&Leaf| Field { conversion: Some("string"), is_prose: false, ..field("args", member, member) };
    members.iter().filter(is_left_out).map(as_field).collect()
}

fn author<'m>(members: &[&'m Leaf<'m>]) -> Option<&'m Leaf<'m>> {
    let lists = CandidateWords::get();
    let is_one_of = |list: &words::WordList, name: &str| list.has(&words::of_name(name).join(" "));
    let names_the_author = |member: &&Leaf| match member.path.as_slice() {
        [name] => {
            let words = words::of_name(name);
            let subject = words.split_last().filter(|(last, _)| lists.author_names.has(last)).map(|(_, rest)| rest);
            is_one_of(&lists.authors, name) || subject.is_some_and(|subject| lists.authors.has(&subject.join(" ")))
        }
        [.., outer, name] => is_one_of(&lists.authors, outer) && is_one_of(&lists.author_names, name),
        _ => false,
    };
    members.iter().copied().filter(|member| member.is_short()).find(names_the_author)
}
