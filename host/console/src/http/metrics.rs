//! The inbox as Prometheus reads it. Every label's values are fixed, so no text of a caller's appears.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Registry, Unit};

use super::reply::{self, Refusal, Reply};
use crate::inbox::CONCERNS;
use crate::{Console, lock};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn page(console: &Console) -> Result<Reply, Refusal> {
    let (mut registry, health) = (Registry::with_prefix("onceguard_console"), console.inbox.health());
    registry.register("ledger_up", "Whether the ledger could be read", gauge(health.failure.is_none().into()));
    // What is not known is left out, since zero would read as good news.
    if health.is_whole && health.failure.is_none() {
        let (entries, now) = (console.inbox.entries(), console.guard.now());
        let writes = Family::<[(&str, &str); 1], Gauge>::default();
        CONCERNS.iter().for_each(|concern| drop(writes.get_or_create(&[("concern", *concern)])));
        for entry in &entries {
            let concern = CONCERNS.into_iter().find(|known| *known == entry.concern()).unwrap_or("other");
            writes.get_or_create(&[("concern", concern)]).inc();
        }
        registry.register("inbox_writes", "Writes in the inbox, by concern", writes);
        let oldest = entries.iter().filter_map(|entry| entry.write.needs_person_since).min().unwrap_or(now);
        let (help, seconds) = ("The longest that a write has needed a person, or 0", now.saturating_sub(oldest) / 1000);
        registry.register_with_unit("longest_wait", help, Unit::Seconds, gauge(seconds.cast_signed()));
    }
    if let Some(deliveries) = &console.deliveries {
        let is_up = lock(&deliveries.failure).is_none();
        registry.register("notifications_up", "Whether people can be told", gauge(is_up.into()));
        registry.register("notifications_sent", "Messages that the receiver took", deliveries.sent.clone());
        registry.register("notifications_failed", "Tries at a message that failed", deliveries.failed.clone());
    }
    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, &registry).map_err(Refusal::failed)?;
    Ok(reply::typed(OPEN_METRICS, page))
}

fn gauge(value: i64) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value);
    gauge
}
