//! Every kind of row in the ledger. A new kind takes a new letter, which an earlier release ignores.

use crate::base::ids::WriteId;

/// A row's key is its kind's letter, a slash and a name. Names are made of digests and ids, so keys are short and
/// printable. Each comment below gives the parts of the name, and after the colon what the row holds or stands for.
///
/// A write's id starts with a prefix of its scope's digest, so rows that are named by write id can be scanned by scope.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum RowKind {
    /// time and write id: the arguments as they came
    Args = b'a',
    /// digest of a call's id and identity: the write that it met. A call that began a write usually needs no row until
    /// that write is pruned, since the write's id is this same name.
    Call = b'c',
    /// scope, tenant and server, time counted backwards, write id: a write that somebody may be retrying in other words
    Retried = b'd',
    /// scope and read: the writes that wait for the agent to make that read
    AwaitedRead = b'e',
    /// write id: writes that a certificate names although they may be closed
    Flagged = b'f',
    /// scope: its task
    Task = b'g',
    /// hold id: a call that waits for confirmation
    Hold = b'h',
    /// identity: the recent writes that have it
    Twins = b'i',
    /// scope, write id: another scope's write that a call of this scope has met
    LinkedWrite = b'b',
    /// `Write::kin`, write id: an open write that a call of another tenant or conversation may repeat
    Kin = b'j',
    /// a caller's key: its write
    CallerKey = b'k',
    /// write id, scope: the reverse of `LinkedWrite`, by which pruning finds the scopes that have met a write
    LinkedScope = b'l',
    /// fingerprint, write id: how many records with that fingerprint the write makes
    Fingerprint = b'm',
    /// scope, tool: how many writes are in each settled state
    Counts = b'n',
    /// scope, target, write id: writes that may be open
    Open = b'o',
    /// digest: a contract
    Contract = b'p',
    /// server and tool: the contracts that its writes have had
    ContractsOfTool = b'q',
    /// time and write id: the result that a replay gets
    Result = b'r',
    /// server and tenant, time, write id: the tool with which the background is to read the write back at that time
    Due = b's',
    /// ticket: where a call stands
    Ticket = b't',
    /// Named by a digest of a tenant, a server, a tool and its definitions. It holds what was learned.
    Lesson = b'u',
    /// digest of a key or a marker, write id: a write that the service may name by it
    Token = b'v',
    /// write id: the write
    Write = b'w',
    /// scope, or nothing for all: the halt switch
    Halt = b'x',
}

impl RowKind {
    pub fn key(self, name: &str) -> String {
        let mut key = String::with_capacity(name.len() + 2);
        key.push(char::from(self as u8));
        key.push('/');
        key + name
    }
}

/// The write id that ends the name of an index row.
pub fn id_in(name: &str) -> WriteId {
    WriteId::from(name.rsplit('/').next().unwrap_or(name))
}
