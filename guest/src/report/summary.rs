//! A write as people and programs see it.

use serde_json::{Value, json};

use crate::base::json;
use crate::base::members::Members;
use crate::call::secrets;
use crate::ledger::tx::Tx;
use crate::record::attempt::Evidence;
use crate::record::concern::{self, Concern};
use crate::record::loaded::LoadedWrite;
use crate::record::write::State;
use crate::report::guide;

pub fn of(tx: &Tx, loaded: &LoadedWrite) -> Value {
    json::parse_checked(&members(tx, loaded).text()).unwrap_or_default()
}

/// With what an inbox needs, which an agent has no use for.
pub fn for_people(tx: &Tx, loaded: &LoadedWrite) -> Members {
    let write = &loaded.write;
    members(tx, loaded)
        .with("acknowledged", write.anomalies.acknowledged)
        .with("concern", Concern::of(loaded, tx.now))
        .with("erased", write.is_erased())
        .with("headline", guide::headline(loaded, tx.now))
        .with("needs_person_since", concern::needs_person_since(loaded, tx.now))
        .with("settled", write.state().is_settled())
        .with("sweep_at", write.schedule.due_at)
        .with("tenant", &write.tenant)
}

pub fn members(tx: &Tx, loaded: &LoadedWrite) -> Members {
    let LoadedWrite { write, contract, .. } = loaded;
    let approval = write.approval.as_ref().filter(|_| !write.is_erased()).map(|approval| {
        let answer = approval.answer.as_ref();
        let granted = answer.filter(|answer| answer.approved);
        json!({
            "rules": approval.rules,
            "approved": answer.map(|answer| answer.approved),
            "by": answer.map(|answer| &answer.by),
            "expires_at": granted.map(|answer| answer.at.saturating_add(approval.lasts_ms)),
        })
    });
    let applied_items: Vec<_> = match write.state() {
        State::Applied => (0..write.items.len()).collect(),
        _ => write.applied_items.iter().copied().collect(),
    };
    let items = (!write.items.is_empty()).then(|| json!({ "count": write.items.len(), "applied": applied_items }));
    Members::with_room(32, 1024)
        .with("approval", approval)
        .with("attempts", write.attempts.len())
        .with("call_id", &write.call_id)
        .with("contradicted", write.anomalies.contradicted)
        .with("created_at", write.created_at)
        .with("duplicates", write.anomalies.duplicates)
        .with("evidence", write.evidence().map(Evidence::shown))
        .with("id", &write.id)
        .with("items", items)
        .with("key", &write.key.value)
        .with("open", loaded.is_open(tx.now))
        .with("owed", write.is_owed())
        .with("presumed", write.is_presumed())
        .with("scope", &write.scope)
        .with("server", &write.server)
        .with("state", write.shown_state(contract, tx.now))
        // An earlier release hid secrets only by their names.
        .with("target", &*secrets::hide(&write.shown_target))
        .with("tool", &write.tool)
        .with("undoes", &write.undoes)
        .with("undone_by", &write.undone_by)
        .with("updated_at", write.contact_at)
        .with("verify_at", loaded.verifiable_at("").filter(|_| write.is_unverified()))
}
