//! Writes a learned read-back's `complete`: whether the read should have shown the write. A retry may be sent on that,
//! so any doubt makes it false.

use serde_json::Value;

use super::Sample;
use super::expressions::{is_not_the_sample, is_the_write};
use super::fields::Fit;
use super::leaf::{Leaf, leaves};
use super::places::Place;
use crate::expr::source;
use crate::policy::defaults::CandidateWords;
use crate::policy::words;

/// A member by which an answer says that its list goes on.
const SAYS_MORE: &str =
    r#"(?i)"((has|is)_?)?(more\w*|next\w*|truncated|cursor|continuation\w*)": ?(true|"[^"]|[1-9{])"#;

/// Services cut a list at a round number, and often do not say so.
const IS_NO_FULL_PAGE: &str =
    "(size(records) < 10 || size(records) % 5 != 0 && !(size(records) in [12, 16, 24, 32, 48, 64]))";

const WORDS: &str = "extractAll('[a-z0-9]+')";

/// The expression sees the answer's `records`.
pub fn complete(sample: &Sample, place: &Place, fit: &Fit) -> String {
    let reaches_it = place.is_list.then(|| reaches_the_write(sample, place, fit));
    is_filed_alike(sample).chain([none_is_near(sample, fit)]).chain(reaches_it).collect::<Vec<_>>().join(" && ")
}

/// A read may list only what is open or published. So it speaks only for writes that leave a record in the state in
/// which it showed one.
fn is_filed_alike<'s>(sample: &'s Sample) -> impl Iterator<Item = String> + 's {
    let files_it = |name: &&String| {
        CandidateWords::get().states.occurs_in(&words::of_name(name)) && !sample.read.passed.contains(name)
    };
    sample.offer.required.iter().chain(&sample.offer.optional).filter(files_it).map(|name| {
        let given = sample.args.get(name).filter(|it| !it.is_array() && !it.is_object()).unwrap_or(&Value::Null);
        format!("{}.orValue(null) == {}", source::optional("args", [name]), source::value(given))
    })
}

/// No new record nearly fits. The service may have escaped, trimmed or cut the text, or dropped its markup.
fn none_is_near(sample: &Sample, fit: &Fit) -> String {
    let plain = |optional: &str| format!("string({optional}.orValue('')).take(400).lowerAscii()");
    let is_new = fit.time.iter().map(|time| format!("{} >= sent_at - duration('2s')", time.source));
    let is_similar = fit.fields.first().filter(|it| !it.has_lines).map(|it| {
        let opening = format!("{}.replaceMatches('<[^>]*>', ' ').{WORDS}.take(6)", plain(&it.argument));
        format!("cel.bind(words, {}.{WORDS}, {opening}.all(w, w in words))", plain(&it.member))
    });
    let tests: Vec<_> = is_new.chain(is_not_the_sample(fit)).chain(is_similar).collect();
    let (is_near, is_it) =
        (if tests.is_empty() { "true".to_owned() } else { tests.join(" && ") }, is_the_write(sample, fit));
    match fit.list.as_ref().map(|list| source::member("args", [list])) {
        // Some elements without the others are a write that is half made.
        Some(list) => {
            format!("(!{list}.exists(e, records.exists(r, {is_near})) || {list}.all(e, records.exists(r, {is_it})))")
        }
        None => format!("!records.exists(r, {is_near} && !({is_it}))"),
    }
}

/// The list is whole, or it runs from the newest record back to before the send.
fn reaches_the_write(sample: &Sample, place: &Place, fit: &Fit) -> String {
    let counts_records = |leaf: &Leaf| {
        let is_total = CandidateWords::get().totals.has(&words::of_name(leaf.name()).join(" "));
        is_total && leaf.value.as_u64().is_some_and(|total| total >= place.records.len() as u64)
    };
    let total = leaves(sample.read_result.get("json").unwrap_or(&Value::Null)).into_iter().find(counts_records);
    // Some servers count only the page, so a total can show that the list goes on, but not that it ends.
    let has_all = total.map(|total| format!("{} <= size(records) && ", source::member("result.json", &total.path)));
    let says_more =
        format!("(result.text.take(1000) + result.text.takeLast(1000)).matches({})", source::text(SAYS_MORE));
    let runs_back = fit.time.as_ref().map(|time| {
        format!(
            " || cel.bind(times, records.map(r, {}), times == times.sort().reverse() && times[0] > times.min() && times.min() < sent_at)",
            time.source
        )
    });
    format!("({}{IS_NO_FULL_PAGE} && !{says_more}{})", has_all.unwrap_or_default(), runs_back.unwrap_or_default())
}
