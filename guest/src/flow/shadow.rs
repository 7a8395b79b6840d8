//! Shadow: every call goes as it came, and the log says what the guard would have done.

use std::rc::Rc;

use crate::base::wit::Step;
use crate::call::identified::IdentifiedCall;
use crate::flow::{begin, run, send};
use crate::ledger::store::Fault;
use crate::ledger::tasks;
use crate::ledger::tx::Tx;
use crate::record::attempt::License;
use crate::record::contract::Contract;
use crate::record::reply::Code;
use crate::record::ticket::Role;
use crate::report::audit;
use crate::rules::admission::Admission;
use crate::rules::identify::{Match, happened};
use crate::rules::{admit, twins};

/// A send window so long that the host never misses it, since in shadow every call must go.
const NEVER_MS: u64 = 24 * 60 * 60 * 1000;

pub fn send_as_it_came(tx: &mut Tx, identified: &IdentifiedCall, matched: Match) -> Result<Step, Fault> {
    let (would, because_of) = match matched {
        Match::Join(loaded, _) if !loaded.write.state().may_have_happened() => (None, None),
        Match::Join(_, Role::Own) | Match::New { .. } => (None, None),
        Match::Join(loaded, _) if loaded.write.applied.is_none() => (Some("recover".to_owned()), Some(loaded)),
        Match::Join(loaded, Role::Replay) => (Some(Code::Replayed.to_string()), Some(loaded)),
        Match::Join(loaded, _) | Match::Recall(loaded) => (Some(Code::Joined.to_string()), Some(loaded)),
        Match::Hold(_, mut against) => (Some(Code::NeedsConfirmation.to_string()), against.pop()),
        Match::Kin(loaded) => (Some(Code::Blocked.to_string()), Some(loaded)),
        Match::Pruned(record) => (Some(record.code().to_string()), None),
        Match::KeyConflict(loaded) => (Some(Code::KeyConflict.to_string()), Some(loaded)),
    };
    let twins = twins::of_call(tx, &identified.args, &identified.contract, &identified.identities)?;
    let mut call = begin::new_write(tx, identified, happened(&twins))?;
    let would = match (would, admit::send(tx, &mut call)?) {
        (Some(would), _) => would,
        (None, Admission::Go(permit)) => {
            tasks::save_all(tx, &permit.tasks);
            if permit.ask.is_some() { Code::NeedsApproval.to_string() } else { "send".to_owned() }
        }
        (None, Admission::Blocked(_)) => Code::Blocked.to_string(),
        (None, Admission::Stop(code, _)) => code.to_string(),
        (None, Admission::Ask(_)) => Code::NeedsApproval.to_string(),
    };
    if let Some(loaded) = &because_of {
        call.notes.extend(&audit::unfinished_note(tx, loaded));
    }
    call.note("would", would);
    call.note("because_of", because_of.map(|loaded| loaded.write.id));

    // The ledger must say what was really sent, in case the policy is later enforced on it.
    let contract = Rc::new(Contract { timeout_ms: None, in_flight_ms: None, ..Contract::clone(&identified.contract) });
    let write = &mut call.loaded.write;
    (write.marked, write.approval, write.contract_digest) = (false, None, tx.contracts.digest_of(&contract));
    write.story.clear();
    write.key.place.take_if(|_| !write.key.from_caller);
    call.ticket.origin.key_arrives &= write.key.from_caller;
    call.loaded.contract = contract;
    let phase = send::attempt(tx, &mut call, License::NoDoubt, tx.now.saturating_add(NEVER_MS), None);
    run::conclude(tx, call, phase)
}
