//! Contracts in the ledger. A write keeps the contract of its first attempt, whatever the policy becomes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::base::ids::ContractDigest;
use crate::base::{digest, json};
use crate::call::identity::same_scheme;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::contract::Contract;

const MAX_CACHED: usize = 1024;

/// Once a tool has had this many contracts, a new one displaces those that identify calls in the same way as it does.
const KEPT_PER_TOOL: usize = 8;

/// Contracts by the digest of their text, so that an expression is compiled once. A digest always names the same
/// contract, so no decision depends on what is cached.
#[derive(Default)]
pub struct ContractCache(RefCell<BTreeMap<ContractDigest, Rc<Contract>>>);

impl ContractCache {
    pub fn digest_of(&self, contract: &Rc<Contract>) -> ContractDigest {
        let known = self.0.borrow().iter().find(|(_, known)| Rc::ptr_eq(known, contract)).map(|(name, _)| name.clone());
        known.unwrap_or_else(|| {
            let digest = ContractDigest::from(digest::short(&[&json::text(contract)], 16));
            self.insert(&digest, contract);
            digest
        })
    }

    /// Gives the cached contract that equals this one, whose expressions are compiled already.
    pub fn shared(&self, contract: Contract) -> Rc<Contract> {
        let digest = ContractDigest::from(digest::short(&[&json::text(&contract)], 16));
        let known = self.0.borrow().get(&digest).cloned();
        known.unwrap_or_else(|| {
            let contract = Rc::new(contract);
            self.insert(&digest, &contract);
            contract
        })
    }

    fn insert(&self, digest: &ContractDigest, contract: &Rc<Contract>) {
        let mut cached = self.0.borrow_mut();
        if cached.len() >= MAX_CACHED {
            cached.clear();
        }
        cached.insert(digest.to_owned(), contract.clone());
    }
}

pub fn load(tx: &mut Tx, digest: &ContractDigest) -> Result<Rc<Contract>, Fault> {
    if let Some(contract) = tx.contracts.0.borrow().get(digest) {
        return Ok(contract.clone());
    }
    let contract = tx.store.require(RowKind::Contract, digest)?;
    tx.contracts.insert(digest, &contract);
    Ok(contract)
}

/// A *scheme* is the way in which a contract works out a call's identity. This gives `own` first, and then one contract
/// for each other scheme that the tool has had, so that a retry still finds its write after a change of policy.
pub fn schemes(tx: &mut Tx, server: &str, tool: &str, own: &Rc<Contract>) -> Result<Vec<Rc<Contract>>, Fault> {
    let mut schemes = vec![own.clone()];
    for digest in of_tool(tx, server, tool)? {
        let contract = load(tx, &digest)?;
        if !schemes.iter().any(|known| same_scheme(known, &contract)) {
            schemes.push(contract);
        }
    }
    Ok(schemes)
}

/// Stores the contract, and lists it among those that this tool has had.
pub fn keep(tx: &mut Tx, server: &str, tool: &str, contract: &Rc<Contract>) -> Result<(), Fault> {
    let digest = tx.contracts.digest_of(contract);
    let known = of_tool(tx, server, tool)?;
    if known.contains(&digest) {
        return Ok(());
    }
    let mut kept = Vec::new();
    for earlier in &known {
        if known.len() < KEPT_PER_TOOL || !same_scheme(&*load(tx, earlier)?, contract) {
            kept.push(earlier);
        }
    }
    kept.push(&digest);
    tx.store.put(RowKind::ContractsOfTool, &digest::of_names(server, tool), &kept);
    tx.store.put(RowKind::Contract, &digest, contract);
    Ok(())
}

pub fn of_tool(tx: &mut Tx, server: &str, tool: &str) -> Result<Vec<ContractDigest>, Fault> {
    Ok(tx.store.get(RowKind::ContractsOfTool, &digest::of_names(server, tool))?.unwrap_or_default())
}
