//! What the proxy counts, as Prometheus reads it. Every label's values are listed here, so no peer can add a series.

mod endpoint;
mod survey;

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Registry, Unit};

pub use endpoint::serve_metrics;
use survey::Findings;

/// Stands for a value that a later or a custom guard has made up.
const OTHER: &str = "other";

/// The host's own codes, then those of `reply` in the WIT.
#[rustfmt::skip]
const CODES: &[&str] = &[
    "pass", "cancelled", "guard-error",
    "ok", "recovered", "not-applied", "failed", "pending", "suspended", "replayed", "joined", "undone",
    "needs-person", "needs-release", "needs-read", "ask-later", "unknown",
    "needs-confirmation", "needs-approval", "blocked",
    "denied", "rejected", "halted", "expired", "over-budget", "key-conflict", "invalid", "not-found", "refused",
    "ledger-error",
];
const PURPOSES: &[&str] = &["write", "resend", "continue", "read-back", "undo"];
#[rustfmt::skip]
const STATES: &[&str] = &[
    "waiting", "rejected", "in-flight", "suspended", "unknown", "partial", "applied", "not-applied", "failed", "undone",
];

type Label = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    pub calls: Tally,
    pub requests: Tally,
    pub reloads: Tally,
    pub background_reads: Counter,
    pub ledger_errors: Counter,
}

/// A counter for each value of one label. All are there from the start, or `increase` would miss each first event.
pub(crate) struct Tally {
    family: Family<Label, Counter>,
    label: &'static str,
    values: &'static [&'static str],
}

impl Tally {
    fn new(label: &'static str, values: &'static [&'static str]) -> Self {
        let family = Family::default();
        values.iter().for_each(|value| drop(family.get_or_create(&[(label, *value)])));
        Self { family, label, values }
    }

    pub fn count(&self, value: &str) {
        self.family.get_or_create(&[(self.label, among(self.values, value))]).inc();
    }
}

fn among(values: &[&'static str], value: &str) -> &'static str {
    values.iter().copied().find(|known| *known == value).unwrap_or(OTHER)
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Tally::new("code", CODES),
            requests: Tally::new("purpose", PURPOSES),
            reloads: Tally::new("result", &["ok", "failed"]),
            background_reads: Counter::default(),
            ledger_errors: Counter::default(),
        }
    }
}

impl Metrics {
    /// In the OpenMetrics text format. What is not known of the ledger is left out, since zero would read as good news.
    fn page(&self, findings: &Findings, now_ms: u64) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("onceguard");
        registry.register("calls", "Tool calls, by the code of the guard's reply", self.calls.family.clone());
        registry.register("requests", "Requests that the guard had sent, by purpose", self.requests.family.clone());
        registry.register("background_reads", "Read-backs that no call asked for", self.background_reads.clone());
        registry.register("policy_reloads", "Changes of the policy or component", self.reloads.family.clone());
        registry.register("ledger_errors", "Calls and records that the ledger failed", self.ledger_errors.clone());
        registry.register("ledger_up", "Whether the ledger could be read", gauge(f64::from(findings.is_up)));
        if let Some(census) = &findings.census {
            let open = Family::<Label, Gauge>::default();
            for state in STATES.iter().chain(census.open.keys()) {
                open.get_or_create(&[("state", *state)]).set(census.open.get(state).copied().unwrap_or(0));
            }
            registry.register("open_writes", "Open writes in the whole ledger, by state", open);
            let oldest = census.oldest_unknown_at.unwrap_or(now_ms);
            for (name, help, since) in [
                ("oldest_unknown_write_age", "Age of the oldest write whose outcome is unknown, or 0", oldest),
                ("open_writes_age", "Time since the count of open writes began", census.began_at),
            ] {
                let seconds = now_ms.saturating_sub(since) as f64 / 1000.0;
                registry.register_with_unit(name, help, Unit::Seconds, gauge(seconds));
            }
        }
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry).map(|()| page)
    }
}

fn gauge(value: f64) -> Gauge<f64, AtomicU64> {
    let gauge = Gauge::default();
    gauge.set(value);
    gauge
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_purpose_and_state_of_the_interface_has_a_series() {
        let wit = include_str!("../../../../../wit/guard.wit");
        for (from, to, quote, listed) in [
            ("- Sent: ", "- `late`", '`', CODES),
            ("- `purpose`: ", "\n", '"', PURPOSES),
            ("Its state is ", ".", '`', STATES),
        ] {
            let text = wit.split_once(from).unwrap().1.split_once(to).unwrap().0;
            let words: Vec<_> = text.split(quote).skip(1).step_by(2).collect();
            assert!(words.len() >= 5 && words.iter().all(|word| listed.contains(word)), "{words:?}");
        }
    }

    #[test]
    fn values_that_are_not_listed_share_one_series() {
        let metrics = Metrics::default();
        ["made-up", "x\"} 1\nforged{a=\""].iter().for_each(|code| metrics.calls.count(code));
        let page = metrics.page(&Findings::default(), 0).unwrap();
        assert!(page.contains("onceguard_calls_total{code=\"other\"} 2\n") && !page.contains("forged"), "{page}");
    }
}
