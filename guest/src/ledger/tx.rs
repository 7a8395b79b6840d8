//! The transaction that one hook runs in.

use crate::ledger::contracts::ContractCache;
use crate::ledger::store::Store;
use crate::policy::Policy;
use crate::policy::options::Options;

/// All that one run of one hook works with.
pub struct Tx<'a> {
    pub policy: &'a Policy,
    pub options: &'a Options,
    pub contracts: &'a ContractCache,
    pub store: Store<'a>,
    pub ticket_id: &'a str,
    pub now: u64,
}
