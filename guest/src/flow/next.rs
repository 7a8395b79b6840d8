//! What a call can do next.

use crate::record::attempt::License;
use crate::record::reply::StoredReply;
use crate::record::scan::ReadPurpose;
use crate::record::ticket::Phase;

/// What one part of the flow hands back to the loop in `run::advance`.
pub enum Next {
    /// Look at the write as it now stands, and choose.
    Decide,
    /// Send a write of which nothing is in doubt, unless a twin has taken its place.
    Start,
    /// Send the write, if it is admitted. With `NoDoubt`, any attempt that is still in doubt is presumed lost.
    Send(License),
    Read(ReadPurpose),
    Wait(u64),
    /// Leave the loop, with the ticket in this phase.
    Enter(Phase),
}

impl From<StoredReply> for Next {
    fn from(reply: StoredReply) -> Next {
        Next::Enter(Phase::Replied(Box::new(reply)))
    }
}
