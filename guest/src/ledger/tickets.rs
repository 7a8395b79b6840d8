//! The rows of tickets.

use crate::base::digest;
use crate::ledger::row_kind::RowKind;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::record::ticket::Ticket;

/// A host's tickets usually count up, which keeps recent rows together; any other text is hashed.
fn row_name(ticket: &str) -> String {
    let is_plain = ticket.len() <= 64 && ticket.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_plain { ticket.to_owned() } else { format!("#{}", digest::of(&[ticket])) }
}

/// The ticket that this hook was called for, if it is stored.
pub fn own(tx: &mut Tx) -> Result<Option<Ticket>, Fault> {
    named(tx, tx.ticket_id)
}

pub fn named(tx: &mut Tx, ticket: &str) -> Result<Option<Ticket>, Fault> {
    tx.store.get(RowKind::Ticket, &row_name(ticket))
}

pub fn save(tx: &mut Tx, ticket: &Ticket) {
    tx.store.put(RowKind::Ticket, &row_name(tx.ticket_id), ticket);
}

pub fn remove(tx: &mut Tx) {
    tx.store.delete(RowKind::Ticket, &row_name(tx.ticket_id));
}
