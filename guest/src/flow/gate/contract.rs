//! The contract under which a gate stores a write.

use std::rc::Rc;

use crate::expr::Expr;
use crate::ledger::tx::Tx;
use crate::policy::options::{GateOptions, Protocol};
use crate::record::contract::{Class, Contract, ReadBack, Release};

/// The host runs this itself, against the table in which tools record their keys.
const RECORD_TOOL: &str = "onceguard_record";

/// Keeps what the policy says of the service's answers and reads. A gate changes nothing in a request, so it has no
/// use for a key or a marker. `is_recorded` says that the tool records the key in the transaction of its effect.
pub fn of_write(tx: &Tx, gate: &GateOptions, stated: &Contract, is_recorded: bool) -> Rc<Contract> {
    let can_read = |read_back: &&ReadBack| {
        gate.protocol == Protocol::Mcp && !read_back.is_tied() && stated.items.is_none() && stated.marker.is_none()
    };
    let stated_read = stated.read_back.as_ref().filter(can_read).map(|it| ReadBack { after: false, ..it.clone() });
    let is_idempotent = stated.class == Class::Idempotent && !is_recorded;
    tx.contracts.shared(Contract {
        class: if is_idempotent { Class::Idempotent } else { Class::Write },
        // The row shows what happened, so no error need be believed.
        declared: stated.declared || is_recorded,
        trusts_refusals: stated.trusts_refusals && !is_recorded,
        read_back: if is_recorded { Some(read_of_record()) } else { stated_read },
        retention_ms: stated.retention_ms.max(Some(gate.memory_ms(tx.policy))),
        timeout_ms: stated.timeout_ms.or(Some(gate.timeout_ms)),
        release: Release::Person,
        presume_lost_after_ms: None,
        identity: None,
        items: None,
        key: None,
        marker: None,
        ..stated.clone()
    })
}

fn read_of_record() -> ReadBack {
    ReadBack {
        tool: RECORD_TOOL.to_owned(),
        args: Some(Expr::new("{'key': key}")),
        matches: Expr::new("[result.json].filter(row, row.state == 'applied')"),
        complete: Some(Expr::new("result.json.state in ['applied', 'fenced']")),
        next: None,
        returns: Some(Expr::new("match.?result")),
        lag_ms: None,
        horizon_ms: None,
        before: false,
        after: false,
        made_at: None,
        is_ours: None,
        account_tool: None,
        fences: true,
    }
}
