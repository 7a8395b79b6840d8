//! For each fingerprint, the writes whose records a read-back by content could take for one another's.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::base::ids::WriteId;
use crate::base::order::Gather;
use crate::call::fingerprint::{fingerprints, fingerprints_of_read};
use crate::ledger::row_kind::{RowKind, id_in};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, writes};
use crate::record::contract::{Class, Contract, ReadBack};
use crate::record::loaded::LoadedWrite;

/// Past this many writes with the same content, no count can tell them apart.
pub const MAX_RIVALS: u32 = 1000;

/// Takes the place of a write id in the one row that counts for all the pruned writes of a fingerprint.
const PRUNED: &str = "pruned";

/// How many records the writes of one fingerprint have made.
pub struct Copies {
    pub copies: BTreeMap<WriteId, usize>,
    /// Those of all the writes that have been pruned.
    pub pruned: usize,
}

/// How many records the write makes, by fingerprint. It is empty unless the write is read back by its content.
pub fn of_write(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<BTreeMap<String, usize>, Fault> {
    under(tx, loaded, &loaded.contract.clone())
}

/// The same, as if the write had been sent under `contract`.
fn under(tx: &mut Tx, loaded: &mut LoadedWrite, contract: &Contract) -> Result<BTreeMap<String, usize>, Fault> {
    let mut copies = BTreeMap::new();
    if let Some(read_back) = contract.read_back.as_ref().filter(|_| contract.reads_back_by_content()) {
        let args = writes::args(tx, loaded)?;
        for fingerprint in [fingerprints, fingerprints_of_read].iter().flat_map(|of| of(loaded, read_back, &args)) {
            *copies.entry(fingerprint).or_default() += 1;
        }
    }
    Ok(copies)
}

pub fn add(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<(), Fault> {
    for (fingerprint, copies) in of_write(tx, loaded)? {
        tx.store.put(RowKind::Fingerprint, &format!("{fingerprint}/{}", loaded.write.id), &copies);
    }
    Ok(())
}

/// Takes a pruned write out of the index. Its record is still at the service, where a read-back that cannot tell old
/// records from new could take it for a later write's. So it is added to the `PRUNED` count for each such read-back
/// that its tool has had, or has in `today`, the contract that the present policy gives it.
pub fn remove(tx: &mut Tx, loaded: &mut LoadedWrite, today: Rc<Contract>) -> Result<(), Fault> {
    // Its rows cannot be named without its arguments. They stay, and count as those of any pruned write do.
    if loaded.write.is_erased() {
        return Ok(());
    }
    for fingerprint in of_write(tx, loaded)?.into_keys() {
        tx.store.delete(RowKind::Fingerprint, &format!("{fingerprint}/{}", loaded.write.id));
    }
    if !loaded.write.state().may_have_happened() {
        return Ok(());
    }
    let mut contracts = vec![loaded.contract.clone(), today];
    for digest in contracts::of_tool(tx, &loaded.write.server, &loaded.write.tool)? {
        contracts.push(contracts::load(tx, &digest)?);
    }
    let tells_old_from_new = |read: &ReadBack| read.uses("sent_at") || (read.before && read.lag_ms.is_some());
    contracts.retain(|it| it.class == Class::Write && !it.read_back.as_ref().is_some_and(tells_old_from_new));
    let mut lasting = BTreeMap::new();
    for contract in contracts {
        lasting.append(&mut under(tx, loaded, &contract)?);
    }
    for (fingerprint, copies) in lasting {
        let name = format!("{fingerprint}/{PRUNED}");
        let earlier = tx.store.get::<usize>(RowKind::Fingerprint, &name)?.unwrap_or(0);
        tx.store.put(RowKind::Fingerprint, &name, &(earlier + copies + loaded.write.anomalies.duplicates));
    }
    Ok(())
}

pub fn writes_with(tx: &mut Tx, fingerprint: &str) -> Result<Vec<WriteId>, Fault> {
    Ok(copies_with(tx, fingerprint)?.copies.into_keys().collect())
}

pub fn copies_with(tx: &mut Tx, fingerprint: &str) -> Result<Copies, Fault> {
    let filed = tx.store.page::<usize>(RowKind::Fingerprint, &format!("{fingerprint}/"), None, MAX_RIVALS)?;
    let mut copies: BTreeMap<_, _> = filed.into_iter().map(|(name, copies)| (id_in(&name), copies)).gather();
    Ok(Copies { pruned: copies.remove(PRUNED).unwrap_or(0), copies })
}
