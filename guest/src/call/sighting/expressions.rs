//! Writes what was learned as an ordinary read-back, so that it can be printed as a policy and reviewed.

use super::Sample;
use super::absence;
use super::fields::{Field, Fit};
use super::places::Place;
use super::stamp::Time;
use crate::expr::{Expr, source};
use crate::record::contract::ReadBack;

/// A read for one record says with an error that there is none.
const IS_NOT_FOUND: &str =
    "result.error && result.text.take(300).matches('(?i)not found|no such|does not exist|unknown|404')";

pub fn read_back(sample: &Sample, place: &Place, fit: &Fit) -> ReadBack {
    ReadBack {
        tool: sample.read.tool.clone(),
        args: Some(sample.read.args.clone()),
        matches: matches(sample, place, fit),
        complete: Some(Expr::new(if sample.lags {
            "false".to_owned()
        } else {
            over_records(place, &absence::complete(sample, place, fit))
        })),
        next: None,
        returns: Some(Expr::new("match")),
        // With no `lag`, it can never prove that a write is missing.
        lag_ms: None,
        horizon_ms: None,
        before: fit.time.is_none(),
        after: false,
        fences: false,
        made_at: None,
        is_ours: None,
        account_tool: None,
    }
}

fn over_records(place: &Place, body: &str) -> String {
    let records = if place.is_list { place.source.clone() } else { format!("{IS_NOT_FOUND} ? [] : {}", place.source) };
    format!("cel.bind(records, {records}, {body})")
}

pub fn matches(sample: &Sample, place: &Place, fit: &Fit) -> Expr {
    let is_it = is_the_write(sample, fit);
    let found = format!("records.filter(r, {is_it})");
    Expr::new(over_records(
        place,
        &match fit.list.as_ref().map(|list| source::member("args", [list])) {
            // The write is there only if every element is. Then the first element's records stand for it.
            Some(list) => format!("{list}.all(e, records.exists(r, {is_it})) ? cel.bind(e, {list}[0], {found}) : []"),
            None => found,
        },
    ))
}

/// Whether the record `r` is this write.
pub fn is_the_write(sample: &Sample, fit: &Fit) -> String {
    let mut tests: Vec<_> = fit.fields.iter().enumerate().map(|(rank, field)| is_equal(field, rank == 0)).collect();
    tests.extend(fit.author.iter().map(|(member, name)| format!("{member} == optional.of({name})")));
    if let Some(time) = &fit.time {
        tests.extend(is_not_the_sample(fit));
        // `sent_at` allows for the whole clock skew, and the sighting has shown how much of that is needed.
        let earliest = match sample.clock_skew_ms.checked_sub(time.early_ms) {
            Some(spare_ms) => format!("sent_at + duration('{spare_ms}ms')"),
            None => format!("sent_at - duration('{}ms')", time.early_ms - sample.clock_skew_ms),
        };
        tests.push(format!("{} >= {earliest}", time.source));
        tests.push(format!("{} <= last_sent_at + duration('{}ms')", time.source, sample.lands_within_ms));
    }
    tests.join(" && ")
}

/// No index counts the write that was learned from, so an equal one in the same second could take its record. Its id
/// alone does not name that record: every repository has an issue number 1.
pub fn is_not_the_sample(fit: &Fit) -> Option<String> {
    let ((member, id), Time { source, own, .. }) = fit.own_id.as_ref().zip(fit.time.as_ref())?;
    Some(format!("({member} != optional.of({id}) || {source} != timestamp({own}))"))
}

/// A call that lacks the most telling argument makes the expression fail, and then the read shows nothing.
fn is_equal(field: &Field, is_needed: bool) -> String {
    let Field { argument, member, conversion, is_prose, has_lines, is_form_unknown } = field;
    let form = |optional: &str| conversion.map_or(optional.to_owned(), |to| format!("{optional}.optMap(v, {to}(v))"));
    match () {
        _ if *has_lines => format!(
            "size({argument}.orValue([])) == size({member}.orValue([])) && {argument}.orValue([]).all(line, \
             {member}.value().exists(m, line.exists(k, k in m) && line.all(k, !(k in m) || m[k] == line[k])))"
        ),
        _ if is_needed => format!("{} == optional.of({}.value())", form(member), form(argument)),
        // A record with a text is not a write that had none. Any other argument may have a default.
        _ if *is_prose => format!("{member}.orValue('') == {argument}.orValue('')"),
        _ => {
            let is_record = is_form_unknown.then(|| format!(" || type({member}.orValue('')) in [list, map]"));
            format!(
                "(!{argument}.hasValue(){} || {} == {})",
                is_record.unwrap_or_default(),
                form(member),
                form(argument)
            )
        }
    }
}
