//! Could a record with a write's content have been made by that write? Somebody else can post the same words, so a
//! read-back also goes by who made the record, and when.

use crate::expr::Vars;
use crate::record::attempt::{Attempt, AttemptStatus};
use crate::record::contract::Contract;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::Account;

/// How late a record may be and still pass for a write, where the contract says nothing of that. It is also how far
/// past `in_flight` a record must be before it is ignored, so that a bound which is a little too short doubles nothing.
const LATENESS_MS: u64 = 5 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Own,
    /// It is not counted as the write, but while it is there the write is not absent either.
    Doubtful,
    /// It was made long after the write could have landed.
    Foreign,
    /// That depends on the write's account, which has not been read yet.
    NeedsAccount,
}

/// `vars` are those of `matches`, with the record as `match`.
pub fn of_record(loaded: &LoadedWrite, vars: &Vars, account: &Account, now: u64) -> Provenance {
    // A marker or a key says more than any time or author does.
    let Some(read_back) = loaded.contract.read_back.as_ref().filter(|it| !it.is_tied()) else { return Provenance::Own };
    if let Some((made_at, latest)) = read_back.made_at.as_ref().zip(latest_record_at(loaded, now)) {
        match made_at.instant_ms(vars) {
            Ok(at) if at <= latest => {}
            Ok(at) if loaded.contract.in_flight_ms.is_some() && at - latest > LATENESS_MS => {
                return Provenance::Foreign;
            }
            _ => return Provenance::Doubtful,
        }
    }
    let Some(is_ours) = &read_back.is_ours else { return Provenance::Own };
    let may_ask = *account == Account::Unread && read_back.account_tool.is_some();
    // While `account` is unset, the expression fails just if it needs it.
    let vars = if may_ask { vars.clone() } else { vars.clone().json("account", account.answer()) };
    match is_ours.test(&vars) {
        Ok(true) => Provenance::Own,
        Err(_) if may_ask => Provenance::NeedsAccount,
        // Another author proves no absence: the read may be made with other credentials than the write was.
        _ => Provenance::Doubtful,
    }
}

/// The latest time that the service can have stamped on a record of this write. Nothing if it has not been sent.
pub fn latest_record_at(LoadedWrite { write, contract, .. }: &LoadedWrite, now: u64) -> Option<u64> {
    let Contract { in_flight_ms, presume_lost_after_ms, clock_skew_ms, .. } = **contract;
    let flight_ms = in_flight_ms.unwrap_or(presume_lost_after_ms.unwrap_or(0).max(LATENESS_MS));
    let lands_by = |attempt: &Attempt| {
        let by_flight = attempt.left_at().saturating_add(flight_ms);
        match attempt.ended_at {
            _ if attempt.status == AttemptStatus::Pending => by_flight.max(now),
            // A tool that answers late may have been at work all that time.
            Some(ended_at) if attempt.answered && in_flight_ms.is_none() => ended_at.saturating_add(flight_ms),
            Some(ended_at) if attempt.status == AttemptStatus::Applied => by_flight.max(ended_at),
            _ => by_flight,
        }
    };
    write.attempts.iter().map(lands_by).max().map(|at| at.saturating_add(clock_skew_ms))
}
