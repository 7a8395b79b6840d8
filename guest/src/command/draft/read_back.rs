//! Drafts a read-back from a candidate read and its `outputSchema`. A person may make it live unread, so where a guess is
//! wrong it must find nothing rather than another write's record. It has no `lag`, and so never proves absence.

use serde::Serialize;
use serde_json::Value;

use super::schema::{Member, Schema};
use crate::base::order::Order;
use crate::call::resemblance::{holds_wording, is_incidental, names_a_party};
use crate::expr::source;
use crate::policy::candidates::{Candidate, Fill};
use crate::policy::defaults::{CandidateWords, names_a_secret};
use crate::policy::{Definition, words};

const MAX_OPTIONAL_COMPARED: usize = 6;

/// The records of an answer whose shape is not known: the answer itself, or the lists among its members.
const ANY_LIST: &str =
    "(type(result.json) == list ? result.json : result.json.values().filter(v, type(v) == list).flatten())";

/// An argument that is limited to fewer characters may have no room left for a marker.
const ROOM_FOR_MARKER: u64 = 200;

#[derive(Serialize)]
pub struct Drafted {
    tool: String,
    args: String,
    matches: String,
    made_at: Option<String>,
    /// Where a record shows its author. Only a person knows whom to expect there.
    author: Option<String>,
    before: bool,
    /// The argument that takes the marker for which `matches` looks.
    marker: Option<String>,
    /// No schema says what the read's records hold.
    is_guessed: bool,
}

impl Drafted {
    /// Whether the read's own schema shows that its records hold the write's arguments.
    pub fn is_borne_out(&self) -> bool {
        !self.is_guessed && self.marker.is_none()
    }
}

/// A list in the read's answer.
struct Records<'s> {
    source: String,
    /// Empty where the schema does not say.
    members: Vec<Member<'s>>,
}

/// One of the write's arguments, and where it shows.
struct Argument<'s> {
    member: Member<'s>,
    /// The name of the record's member that holds it.
    shown_as: Option<&'s str>,
    /// The read is told to look only there, so every record has it.
    is_place: bool,
}

pub fn draft(write: &Value, key_arg: Option<&str>, candidate: &Candidate, read: &Value) -> Option<Drafted> {
    let inputs = Schema::of(write.get("inputSchema")).members();
    let tool_words: Vec<_> = words::of_name(Definition::of(write)?.name).iter().map(|it| words::singular(it)).collect();
    lists_in(Schema::of(read.get("outputSchema"))).iter().find_map(|records| {
        let (keys, arguments): (Vec<_>, Vec<_>) = arguments(&inputs, candidate, records)
            .into_iter()
            .partition(|it| Some(it.member.dotted().as_str()) == key_arg);
        let is_guessed = records.members.is_empty();
        let drafted = |tests: Vec<String>| Drafted {
            tool: candidate.tool.clone(),
            args: read_args(candidate, &inputs),
            matches: format!("{}.filter(r, {})", records.source, tests.join(" && ")),
            made_at: None,
            author: None,
            before: false,
            marker: None,
            is_guessed,
        };
        let by_key = || {
            let shown_as = keys.first()?.shown_as.filter(|_| !is_guessed)?;
            Some(drafted(vec![format!("{} == optional.of(key)", source::optional("r", [shown_as]))]))
        };
        let by_content = || {
            let mut tests = equalities(&arguments, is_guessed)?;
            let time = creation_time(records, &arguments);
            tests.extend(time.iter().map(|time| format!("{} >= sent_at", instant("r", time))));
            let (made_at, author) = (time.map(|it| instant("match", it)), author(records));
            Some(Drafted { made_at, author, before: time.is_none(), ..drafted(tests) })
        };
        let by_marker = || {
            let aside = arguments.iter().find(|it| is_aside(it, &tool_words))?;
            let test = format!("{}.orValue('').contains(marker)", source::optional("r", [aside.shown_as?]));
            Some(Drafted { marker: Some(aside.member.dotted()), ..drafted(vec![test]) })
        };
        // People see a marker, so it comes last. But where every member is a guess, it needs only one to be right.
        by_key().or_else(|| if is_guessed { by_marker().or_else(by_content) } else { by_content().or_else(by_marker) })
    })
}

/// An argument that a call may leave out is left out of the read too, unless the schema gives its default.
fn read_args(candidate: &Candidate, inputs: &[Member]) -> String {
    let all: Vec<_> = inputs.iter().cloned().chain(inputs.iter().flat_map(Member::inner)).collect();
    let entry = |(name, fill): (&String, &Fill)| {
        let name = source::text(name);
        let path = match fill {
            Fill::Constant(value) => return format!("{name}: {}", source::value(value)),
            Fill::Argument(path) => path,
        };
        let (given, optional) = (all.iter().find(|it| it.dotted() == *path), source::optional("args", path.split('.')));
        match given.and_then(|it| it.schema.get("default")).filter(|it| it.is_string() || it.is_number()) {
            Some(default) => format!("{name}: {optional}.orValue({})", source::value(default)),
            None if given.is_some_and(|it| it.is_required) => {
                format!("{name}: {}", source::member("args", path.split('.')))
            }
            None => format!("?{name}: {optional}"),
        }
    };
    format!("{{{}}}", candidate.args.iter().map(entry).collect::<Vec<_>>().join(", "))
}

/// The lists of records in an answer, the one with the fullest records first.
fn lists_in(output: Schema) -> Vec<Records> {
    let outer = output.members();
    if outer.is_empty() && output.items().is_none() {
        let may_hold_lists = output.kind().is_none_or(|kind| matches!(kind, "object" | "array"));
        return may_hold_lists
            .then(|| Records { source: ANY_LIST.to_owned(), members: Vec::new() })
            .into_iter()
            .collect();
    }
    // A list inside one record, such as an issue's labels, is not where new records appear.
    let is_record = |members: &[Member]| members.iter().any(|it| CandidateWords::get().record_ids.has(it.name()));
    let wrapped = outer.iter().map(Member::inner).filter(|inner| !is_record(inner)).flatten();
    let members = outer.iter().cloned().chain(wrapped).filter(|_| !is_record(&outer));
    let mut lists: Vec<_> =
        list_at(&[], output).into_iter().chain(members.filter_map(|it| list_at(&it.path, it.schema))).collect();
    lists.order_by_key(|records| std::cmp::Reverse(records.members.len()));
    lists
}

fn list_at<'s>(path: &[&str], schema: Schema<'s>) -> Option<Records<'s>> {
    let record = schema.items().filter(|it| it.kind().is_none_or(|kind| kind == "object"))?;
    Some(Records { source: source::member("result.json", path), members: record.members() })
}

fn arguments<'s>(inputs: &[Member<'s>], candidate: &Candidate, records: &Records<'s>) -> Vec<Argument<'s>> {
    let by_words: Vec<_> = records.members.iter().map(|member| (member.words(), member)).collect();
    let shown_as = |argument: &Member<'s>| {
        let words = argument.words();
        let (_, member) = by_words.iter().find(|(own, _)| *own == words)?;
        member.schema.kind().zip(argument.schema.kind()).is_none_or(|(a, b)| a == b).then(|| member.name())
    };
    // An object that only wraps the arguments, as `body` often does, stands for its members.
    let unwrapped = inputs.iter().flat_map(|outer| match outer.inner() {
        inner if inner.is_empty() || shown_as(outer).is_some() => vec![outer.clone()],
        inner => inner,
    });
    let is_query = |name: &str| CandidateWords::get().queries.has(&words::of_name(name).join(" "));
    let argument = |member: Member<'s>| Argument {
        shown_as: if by_words.is_empty() { Some(member.name()) } else { shown_as(&member) },
        is_place: candidate.args.iter().any(|(name, fill)| *fill == Fill::Argument(member.dotted()) && !is_query(name)),
        member,
    };
    unwrapped.map(argument).collect()
}

/// Tests that a record holds what the call said. Nothing, unless they tell this write from others in the same place.
fn equalities(arguments: &[Argument], is_guessed: bool) -> Option<Vec<String>> {
    let is_title = |it: &Argument| it.member.words().last().is_some_and(|word| CandidateWords::get().titles.has(word));
    let is_wording = |it: &Argument| is_title(it) || holds_wording(it.member.name());
    // A service may store a list or an object in another form.
    let is_plain = |it: &Argument| !matches!(it.member.schema.kind(), Some("array" | "object"));
    let says_something = |it: &&Argument| {
        let (name, is_flag) = (it.member.name(), it.member.schema.kind() == Some("boolean"));
        !is_flag && !is_incidental(name) && !names_a_secret(name) && (!it.is_place || is_title(it))
    };
    let (shown, unshown): (Vec<_>, Vec<_>) =
        arguments.iter().filter(says_something).partition(|it| it.shown_as.is_some());
    let is_telling = |it: &&&Argument| {
        let is_open = it.member.schema.get("enum").is_none() && it.member.schema.kind().is_none_or(|it| it == "string");
        (names_a_party(it.member.name()) && (it.member.is_required || is_plain(it)))
            || (is_open && (it.member.is_required || is_wording(it)))
    };
    let anchor =
        shown.iter().filter(is_telling).min_by_key(|it| (!it.member.is_required, !is_title(it), !is_wording(it)))?;
    let could_differ = |it: &&Argument| {
        let matters = is_wording(it) || names_a_party(it.member.name());
        !it.is_place && (it.member.is_required || (matters && !is_title(anchor)))
    };
    if unshown.iter().any(could_differ) {
        return None;
    }

    let (mut needed, mut optional): (Vec<&Argument>, Vec<_>) =
        shown.iter().partition(|it| it.member.is_required || it.member.path == anchor.member.path);
    needed.order_by_key(|it| it.member.path != anchor.member.path);
    let rank = |it: &Argument| (!names_a_party(it.member.name()), !is_wording(it));
    // Where the members are guesses, a lesser argument may not be shown at all.
    optional.retain(|it| is_plain(it) && (!is_guessed || rank(it) != (true, true)));
    optional.order_by_key(|it| rank(it));
    optional.truncate(MAX_OPTIONAL_COMPARED);

    let needed = needed.into_iter().map(|it| equality(it, true));
    Some(needed.chain(optional.into_iter().map(|it| equality(it, false))).collect())
}

/// A call that lacks a needed argument makes the expression fail, and then the read shows nothing.
fn equality(Argument { member, shown_as, .. }: &Argument, is_needed: bool) -> String {
    let (held, optional) = (source::optional("r", shown_as), source::optional("args", &member.path));
    let given = if member.is_required { source::member("args", &member.path) } else { format!("{optional}.value()") };
    let test = match (member.schema.kind(), member.schema.text("format")) {
        // A service may add members of its own, and spell a time in its own zone.
        (Some("object"), _) => format!("{given}.all(k, {held}[?k] == {given}[?k])"),
        (_, Some("date-time")) => format!("{held}.optMap(t, timestamp(t)) == optional.of(timestamp({given}))"),
        _ if is_needed => format!("{held} == optional.of({given})"),
        _ => format!("{held} == {optional}"),
    };
    if is_needed { test } else { format!("(!{optional}.hasValue() || {test})") }
}

/// The member that says when a record was made, if the service sets it.
fn creation_time<'r, 's>(records: &'r Records<'s>, arguments: &[Argument]) -> Option<&'r Member<'s>> {
    let lists = CandidateWords::get();
    let is_time = |member: &&Member| {
        let (words, schema) = (member.words(), member.schema);
        // In `created_by`, the last word shows that it is none.
        let ends_well =
            words.last().is_some_and(|it| lists.times.has(it) || lists.creation_times.has(it) || it == "on");
        let is_named = lists.creation_times.occurs_in(&words) && ends_well && !lists.other_times.occurs_in(&words);
        let is_instant = matches!(schema.kind(), Some("string" | "number")) && schema.text("format") != Some("date");
        is_named && is_instant && arguments.iter().all(|it| it.shown_as != Some(member.name()))
    };
    // `created_at` is surer than `sent_at`, which an old draft gets when it is sent.
    records.members.iter().filter(is_time).min_by_key(|it| !it.name().to_lowercase().contains("creat"))
}

/// The member that says who made a record, such as `created_by`, `author_id` or `user.login`.
fn author(records: &Records) -> Option<String> {
    let lists = CandidateWords::get();
    let is_author = |member: &&Member| match member.words().as_slice() {
        [subject @ .., last] if lists.author_names.has(last) && lists.authors.has(&subject.join(" ")) => true,
        words => lists.authors.has(&words.join(" ")),
    };
    let outer = records.members.iter().filter(is_author).find(|it| it.schema.kind() != Some("boolean"))?;
    let inner = outer.inner().into_iter().find(|it| lists.author_names.has(&it.words().join(" ")));
    Some(source::member("match", &inner.as_ref().unwrap_or(outer).path))
}

/// No schema says whether a number counts seconds or milliseconds, but its size does.
fn instant(record: &str, time: &Member) -> String {
    let value = source::member(record, &time.path);
    match time.schema.kind() {
        Some("number") => format!("timestamp({value} > 100000000000 ? {value} / 1000.0 : {value})"),
        _ => format!("timestamp({value})"),
    }
}

/// Whether it is a remark about what the tool makes. The thing itself, such as a file's content, must stay as it is.
fn is_aside(argument: &Argument, tool_words: &[String]) -> bool {
    let Argument { member, shown_as, is_place } = argument;
    let name = words::singular(&member.words().join(" "));
    let has_room = member.schema.get("maxLength").and_then(Value::as_u64).is_none_or(|most| most >= ROOM_FOR_MARKER);
    let is_nameable = member.path.iter().all(|name| !name.contains('.'));
    let takes_text = member.schema.is_free_text() && has_room && is_nameable;
    CandidateWords::get().asides.has(&name)
        && !tool_words.contains(&name)
        && takes_text
        && shown_as.is_some()
        && !is_place
}
