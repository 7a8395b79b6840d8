//! Learns from one sighting. A write is known to have succeeded, and a read has answered. If one record of the answer
//! is that write, this works out a read-back that finds the next write in the same way.
//!
//! policies/defaults/candidates.toml has the names of the members that say when and by whom a record was made.

mod absence;
mod expressions;
mod fields;
mod leaf;
mod places;
mod stamp;

use serde_json::Value;

use crate::base::digest;
use crate::expr::{Expr, Vars};
use crate::record::contract::ReadBack;
use crate::record::lesson::{CandidateRead, Offer};
use fields::{Fit, Subject};
use places::Place;

/// Only so many records of a list are looked at: half from its start, and half from its end.
const MAX_RECORDS: usize = 200;

/// The ids are stored with a write.
const MAX_IDS: usize = 500;

/// A write that succeeded, and what a read then gave.
pub struct Sample<'a> {
    pub args: &'a Value,
    /// The write's own result and the read's, as expressions see them.
    pub write_result: &'a Value,
    pub read_result: &'a Value,
    pub offer: &'a Offer,
    pub read: &'a CandidateRead,
    pub sent_at: u64,
    pub answered_at: u64,
    pub clock_skew_ms: u64,
    /// How long after its send a write may still land.
    pub lands_within_ms: u64,
    pub adds: bool,
    /// The read showed the write only late, so its silence about another write will mean little.
    pub lags: bool,
}

/// Gives nothing unless one record is surely the write, and holds enough to tell it from other writes.
pub fn read_back(sample: &Sample) -> Option<ReadBack> {
    let places = places::in_result(sample.read_result);
    let (place, fit) = Subject::choices(sample).iter().find_map(|subject| best_record(sample, subject, &places))?;
    // With no time, only a read before each write could tell it from an older one. That is worth it only if it adds.
    if fit.time.is_none() && !sample.adds {
        return None;
    }
    let read_back = expressions::read_back(sample, place, &fit);
    finds_the_sample(sample, &expressions::matches(sample, place, &Fit { own_id: None, ..fit })).then_some(read_back)
}

/// A short digest of the id of each record in a read's answer.
pub fn ids_in(result: &Value) -> Vec<String> {
    let places = places::in_result(result);
    let has_list = places.iter().any(|place| place.is_list);
    let records = places.iter().filter(|place| place.is_list == has_list).flat_map(|place| &place.records);
    records.filter_map(id_of).take(MAX_IDS).collect()
}

pub fn id_of(record: &Value) -> Option<String> {
    leaf::leaves(record).iter().find(|it| it.is_id()).map(|id| digest::short(&[&id.text()], 8))
}

/// The record that fits best. If two fit equally but teach different things, neither is trusted.
fn best_record<'p>(sample: &Sample, subject: &Subject, places: &'p [Place]) -> Option<(&'p Place, Fit)> {
    let mut fits = Vec::new();
    for place in places {
        let (start, end) = place.records.split_at(place.records.len().min(MAX_RECORDS / 2));
        let records = start.iter().chain(end.iter().rev().take(MAX_RECORDS / 2));
        fits.extend(records.filter_map(|record| Some((place, Fit::of(sample, subject, record, place.is_list)?))));
    }
    // A record nested in another, or the whole answer, shows the same values by a longer path. The thing that the
    // read was asked for shows the read's own arguments too, which makes it no likelier.
    let merit = |(place, fit): &(&Place, Fit)| {
        (fit.own_arguments, fit.is_named_by_result, place.is_list, fit.fields.len(), fit.time.is_some())
    };
    let best = fits.iter().map(merit).max()?;
    fits.retain(|fit| merit(fit) == best);
    let (place, fit) = fits.pop()?;
    fits.iter().all(|(_, other)| other.author == fit.author).then_some((place, fit))
}

/// The expression is made from pieces, so it is run once on the answer that it was made from.
fn finds_the_sample(sample: &Sample, matches: &Expr) -> bool {
    let vars = Vars::default().json("args", sample.args).json("result", sample.read_result);
    let vars = vars.time("sent_at", sample.sent_at.saturating_sub(sample.clock_skew_ms));
    let found = matches.value(&vars.time("last_sent_at", sample.answered_at.saturating_add(sample.clock_skew_ms)));
    found.is_ok_and(|found| found.as_array().is_some_and(|records| !records.is_empty()))
}
