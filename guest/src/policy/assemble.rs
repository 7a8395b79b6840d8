//! Builds a contract from settings, filling in what they leave out.

use super::keys::{
    DEFAULT_CLOCK_SKEW_MS, DEFAULT_MAX_WAIT_MS, DEFAULT_PRESUME_LOST_AFTER_MS, DEFAULT_REPEAT_WINDOW_MS,
};
use super::settings::{Setting, Table};
use super::{
    Class, Contract, KeyFormat, KeyPlace, KeySpec, MarkerSpec, OutcomeRule, ReadBack, Release, Repeat, Selector, Undo,
    Verdict,
};

const DEFAULT_MARKER_TEXT: &str = " [{marker}]";

pub fn class_in(settings: &Table) -> Option<Class> {
    word(settings, "effect")
}

/// What a contract rests on besides its settings.
pub struct Grounds {
    pub class: Class,
    pub declared: bool,
    pub source: String,
    /// Whether the tool's definition suggests that it adds something. The setting `adds` overrides this.
    pub seems_to_add: bool,
    /// The host's option `repeat = "auto"`. It applies to undeclared writes for which no policy sets `repeat`.
    pub repeats_auto: bool,
}

impl Grounds {
    /// For an entry that is looked at by itself, with no call.
    pub fn declared(class: Class) -> Self {
        Self { class, declared: true, source: String::new(), seems_to_add: false, repeats_auto: false }
    }
}

pub fn contract(settings: &Table, grounds: Grounds) -> Contract {
    let Grounds { class, declared, source, seems_to_add, repeats_auto } = grounds;
    let vouched = declared && class == Class::Write;
    let adds = class == Class::Write && settings.flag("adds").unwrap_or(seems_to_add);
    // "auto" is turned into "confirm" or "allow" here. The contract is stored, and an earlier release that shares the
    // ledger could not read a third word.
    let confirms = match settings.text("repeat") {
        Some("auto") => adds,
        _ => vouched || (repeats_auto && adds),
    };
    Contract {
        class,
        declared,
        source,
        identity: selector(settings, "identity"),
        target: selector(settings, "target"),
        across_scopes: settings.text("across") == Some("scopes"),
        items: settings.text("items").map(str::to_owned),
        atomic: settings.flag("atomic").unwrap_or(!settings.has("items")),
        conditional: settings.is_on("conditional"),
        repeat: word(settings, "repeat").unwrap_or(if confirms { Repeat::Confirm } else { Repeat::Allow }),
        release: word(settings, "release").unwrap_or(if vouched { Release::Person } else { Release::Agent }),
        repeat_window_ms: settings.number("repeat_window").unwrap_or(DEFAULT_REPEAT_WINDOW_MS),
        retention_ms: settings.number("retention"),
        max_wait_ms: settings.number("max_wait").unwrap_or(DEFAULT_MAX_WAIT_MS),
        clock_skew_ms: settings.number("clock_skew").unwrap_or(DEFAULT_CLOCK_SKEW_MS),
        timeout_ms: settings.number("timeout"),
        in_flight_ms: settings.number("in_flight"),
        key: settings.table("key").map(key),
        marker: settings.table("marker").and_then(marker),
        outcomes: outcomes(settings),
        read_back: settings.table("read_back").and_then(read_back),
        undo: settings
            .table("undo")
            .and_then(|undo| Some(Undo { tool: undo.text("tool")?.to_owned(), args: undo.expr("args")?.clone() })),
        redact: settings.names("redact").to_vec(),
        adds,
        trusts_refusals: vouched && settings.text("refusals") == Some("trust"),
        presume_lost_after_ms: settings
            .number("presume_lost_after")
            .or((adds && !declared).then_some(DEFAULT_PRESUME_LOST_AFTER_MS))
            .filter(|_| class == Class::Write),
        prefix: String::new(),
    }
}

fn outcomes(settings: &Table) -> Vec<OutcomeRule> {
    let rule = |table: &Table| {
        Some(OutcomeRule {
            when: table.expr("when")?.clone(),
            is: word::<Verdict>(table, "is")?,
            silent: table.is_on("silent"),
        })
    };
    settings.tables("outcome").iter().filter_map(rule).collect()
}

/// Reads a setting as an enum of the contract. That works because a policy spells its words as serde does.
pub fn word<T: serde::de::DeserializeOwned>(table: &Table, name: &str) -> Option<T> {
    T::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(table.text(name)?)).ok()
}

fn selector(settings: &Table, name: &str) -> Option<Selector> {
    match settings.get(name)? {
        Setting::Expr(expr) => Some(Selector::Expr(expr.clone())),
        _ => Some(Selector::Paths(settings.names(name).to_vec())),
    }
}

fn key(table: &Table) -> KeySpec {
    let place = |name, place: fn(String) -> KeyPlace| table.text(name).map(|text| place(text.to_owned()));
    KeySpec {
        place: place("arg", KeyPlace::Arg).or(place("header", KeyPlace::Header)).or(place("meta", KeyPlace::Meta)),
        format: word(table, "format").unwrap_or(KeyFormat::Uuid),
        max_length: table.number("max_length").map(|length| length.min(u32::MAX.into()) as usize),
        ttl_ms: table.number("ttl"),
        caches_errors: table.is_on("caches_errors"),
        resumes: table.is_on("resumes"),
    }
}

fn marker(table: &Table) -> Option<MarkerSpec> {
    Some(MarkerSpec {
        arg: table.text("arg")?.to_owned(),
        text: table.text("text").unwrap_or(DEFAULT_MARKER_TEXT).to_owned(),
    })
}

fn read_back(table: &Table) -> Option<ReadBack> {
    Some(ReadBack {
        tool: table.text("tool")?.to_owned(),
        args: table.expr("args").cloned(),
        matches: table.expr("matches")?.clone(),
        complete: table.expr("complete").cloned(),
        next: table.expr("next").cloned(),
        returns: table.expr("returns").cloned(),
        lag_ms: table.number("lag"),
        horizon_ms: table.number("horizon"),
        before: table.is_on("before"),
        after: table.is_on("after"),
        made_at: table.expr("made_at").cloned(),
        is_ours: table.expr("is_ours").cloned(),
        account_tool: table.text("account_tool").map(str::to_owned),
        // A read that does not name the key cannot close it.
        fences: table.is_on("fences") && table.expr("args").is_some_and(|args| args.uses("key")),
    })
}
