//! When a hook's changes must be on disk before the host acts.
//!
//! Recording a success is not on the list, since its loss only reopens the write. So an ordinary write costs one flush.

use crate::ledger::tx::Tx;

/// Every reason for a flush, with what would go wrong if a power cut took the hook's changes away.
pub enum FlushCause {
    /// An attempt is about to leave. The ledger would not know of a write that the service may hold.
    Sending,
    /// A request is about to leave without the key that its attempt was said to carry. A resend would be licensed.
    KeyWithheld,
    /// The call goes on to a read or a wait. A host can outlive its database's crash, and its next hook would be
    /// given the last send again.
    StillGoing,
    /// A call was answered from an earlier write. Its replay would be sent as a new one.
    Joined,
    /// A call was held, or waits for approval. The id in its notice would lead nowhere.
    Held,
    /// A caller left without the outcome. The write might look closed, and a reworded retry like a parallel call.
    CallerLeft,
    /// A write that was sent did not happen, so the agent may now do it another way. A later equal call would finish
    /// this write too.
    DidNotHappen,
    /// An attempt that was taken for lost has answered. Those who were told "not applied" would never hear otherwise.
    Overturned,
    /// A duplicate was found, or a success that a read does not show. The certificate would hide it.
    Anomaly,
    /// A gate has said that a key will never be carried out. A late request under it would be.
    Fenced,
    /// Somebody released, confirmed, approved, halted, erased or began a task, and was told that it is done.
    Decided,
}

pub fn require(tx: &mut Tx, _: FlushCause) {
    tx.store.require_flush();
}
