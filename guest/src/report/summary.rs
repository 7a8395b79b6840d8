//! A write as people and programs see it.

use serde_json::{Value, json};

use crate::ledger::tx::Tx;
use crate::record::loaded::LoadedWrite;
use crate::record::write::State;

pub fn of(tx: &Tx, loaded: &LoadedWrite) -> Value {
    let LoadedWrite { write, contract, .. } = loaded;
    let approval = write.approval.as_ref().map(|approval| {
            let answer = approval.answer.as_ref();
            json!({
                "rules": approval.rules,
                "approved": answer.map(|answer| answer.approved),
                "by": answer.map(|answer| &answer.by),
                "expires_at": answer.filter(|answer| answer.approved).map(|answer| answer.at.saturating_add(approval.lasts_ms)),
            })
        });
    let applied_items: Vec<_> = match write.state() {
        State::Applied => (0..write.items.len()).collect(),
        _ => write.applied_items.iter().copied().collect(),
    };
    json!({
        "id": write.id,
        "scope": write.scope,
        "server": write.server,
        "tool": write.tool,
        "call_id": write.call_id,
        "target": write.shown_target,
        "state": write.shown_state(contract, tx.now),
        "open": loaded.is_open(tx.now),
        "owed": write.is_owed(),
        "presumed": write.is_presumed(),
        "key": write.key.value,
        "attempts": write.attempts.len(),
        "created_at": write.created_at,
        "updated_at": write.contact_at,
        "evidence": write.evidence(),
        "duplicates": write.anomalies.duplicates,
        "contradicted": write.anomalies.contradicted,
        "verify_at": loaded.verifiable_at("").filter(|_| write.is_unverified()),
        "approval": approval,
        "items": (!write.items.is_empty()).then(|| json!({ "count": write.items.len(), "applied": applied_items })),
        "undoes": write.undoes,
        "undone_by": write.undone_by,
    })
}
