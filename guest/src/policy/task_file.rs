//! Reads what a task must do, from a TOML file or from JSON.

use std::collections::BTreeMap;

use super::document::Item;
use super::keys::{Key, Keys, Shape, VERSION_KEY, key};
use super::reader::{Origin, read, read_toml};
use super::settings::{Setting, Table};
use crate::base::diagnostic::{Diagnostic, Report, Source, choose_from, excerpt};
use crate::expr::{Gives, Signature};
use crate::record::task::{Moment, Obligation, TaskSpec};

const MAX_BYTES: usize = 1 << 20;
static MATCH: Signature = Signature { names: &["server", "tool", "args"], gives: Gives::Bool };

#[rustfmt::skip]
const TASK: &[Key] = &[
    key("deadline", Shape::Moment, "\"30m\"", "When the task must end."),
    key("reserve", Shape::Duration { min_ms: 0 }, "\"2m\"", "The time before the deadline in which no new write starts."),
    key("authorized_until", Shape::Moment, "\"1h\"", "When the authorization to write expires."),
    key("max_writes", Shape::Count { min: 0 }, "10", "How many writes may start."),
    key("max_attempts", Shape::Count { min: 0 }, "20", "How many sends there may be, resends included."),
    key("obligation", Shape::Tables(OBLIGATION), "[{ name = \"welcome\", tool = \"send_mail\" }]", "Writes that must happen."),
];

#[rustfmt::skip]
const OBLIGATION: Keys = &[&[
    key("name", Shape::Text, "\"welcome\"", "Names it in `after` and in the certificate.").required(),
    key("tool", Shape::Text, "\"send_mail\"", "The tool that meets it.").required(),
    key("server", Shape::Text, "\"mail\"", "Only on this server."),
    key("match", Shape::Expr(&MATCH), "\"args.to == 'ada@example.com'\"", "Only calls of which this is true."),
    key("count", Shape::Count { min: 1 }, "1", "How many such writes there must be."),
    key("after", Shape::Names, "[\"activate\"]", "Obligations that must be met first."),
]];

const FILE: Keys = &[&[VERSION_KEY.required()], TASK];
/// The keys of a task that is given as JSON. It may leave out `version`, since it is not a file that outlives a
/// release.
const OBJECT: Keys = &[&[VERSION_KEY], TASK];

impl TaskSpec {
    pub fn from_toml(name: &str, text: &str) -> Result<Self, Vec<Diagnostic>> {
        if text.len() > MAX_BYTES {
            let message = format!("the task spec has {} bytes, more than the limit of {MAX_BYTES}", text.len());
            return Err(vec![Source::new(name, "").at(0..0).diagnostic(message, "split the task")]);
        }
        let mut report = Report::default();
        Self::from_table(&read_toml(&Source::new(name, text), FILE, Origin::User, &mut report), report)
    }

    /// Has the same keys as the TOML.
    pub fn from_json(spec: &serde_json::Value) -> Result<Self, Vec<Diagnostic>> {
        const MAX_NESTING: usize = 8;
        let mut report = Report::default();
        Self::from_table(&read(&Item::from_json(spec, MAX_NESTING), OBJECT, Origin::User, &mut report), report)
    }

    fn from_table(table: &Table, mut report: Report) -> Result<Self, Vec<Diagnostic>> {
        let spec = Self {
            deadline: moment(table, "deadline"),
            reserve_ms: table.number("reserve").unwrap_or(0),
            authorized_until: moment(table, "authorized_until"),
            max_writes: table.number("max_writes"),
            max_attempts: table.number("max_attempts"),
            obligations: table.tables("obligation").iter().filter_map(obligation).collect(),
        };
        match spec.deadline {
            None if spec.reserve_ms > 0 && report.is_empty() => {
                report.add(table.place_of("reserve"), "`reserve` needs a `deadline`", "add one, or remove `reserve`");
            }
            Some(Moment::AfterMs(deadline_ms)) if spec.reserve_ms >= deadline_ms => {
                report.add(
                    table.place_of("reserve"),
                    "`reserve` leaves no time for any write",
                    "make it shorter than `deadline`",
                );
            }
            _ => {}
        }
        check_order(table.tables("obligation"), &mut report);
        report.or_ok(spec)
    }
}

fn moment(table: &Table, name: &str) -> Option<Moment> {
    match table.get(name)? {
        Setting::Instant(epoch_ms) => Some(Moment::At(*epoch_ms)),
        _ => table.number(name).map(Moment::AfterMs),
    }
}

fn obligation(table: &Table) -> Option<Obligation> {
    Some(Obligation {
        name: table.text("name")?.to_owned(),
        server: table.text("server").map(str::to_owned),
        tool: table.text("tool")?.to_owned(),
        matches: table.expr("match").cloned(),
        count: table.number("count").unwrap_or(1),
        after: table.names("after").to_vec(),
    })
}

/// Names are unique, and `after` names other obligations without going round in a circle.
fn check_order(obligations: &[Table], report: &mut Report) {
    let names: Vec<_> = obligations.iter().filter_map(|table| table.text("name")).collect();
    let mut waiting = BTreeMap::new();
    for table in obligations {
        let Some(name) = table.text("name") else { continue };
        if let Some(first) = waiting.insert(name, table) {
            let twice = table
                .place_of("name")
                .diagnostic(format!("two obligations are named `{}`", excerpt(name)), "rename one, or use `count`");
            report.push(twice.related(first.place_of("name")));
        }
    }
    for table in obligations {
        for unknown in table.names("after").iter().filter(|name| !waiting.contains_key(name.as_str())) {
            if !report.is_full() {
                report.add(
                    table.place_of("after"),
                    format!("no obligation is named `{}`", excerpt(unknown)),
                    choose_from(unknown, &names),
                );
            }
        }
    }
    // A depth-first walk, without recursion. An obligation leaves `waiting` once all those in its `after` have left.
    while let Some((name, table)) = waiting.first_key_value() {
        let mut path = vec![(*name, *table, table.names("after").iter())];
        while let Some((name, table, earlier)) = path.last_mut() {
            let (name, table) = (*name, *table);
            let Some((next, next_table)) = earlier.find_map(|next| waiting.get_key_value(next.as_str())) else {
                waiting.remove(name);
                path.pop();
                continue;
            };
            if let Some(start) = path.iter().position(|(name, ..)| name == next) {
                let circle: Vec<_> = path.iter().skip(start).map(|(name, ..)| *name).chain([*next]).collect();
                let message = format!("obligations wait for each other: {}", excerpt(&circle.join(" after ")));
                return report.add(table.place_of("after"), message, "remove one of these from `after`");
            }
            path.push((*next, *next_table, next_table.names("after").iter()));
        }
    }
}
