//! Takes in what a host has seen inside a tool. The facts are judged with the attempt's answer.

use serde::Deserialize;
use serde_json::json;

use crate::flow::answer;
use crate::ledger::flush::FlushCause;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{flush, tickets, writes};
use crate::record::reply::{Code, StoredReply};
use crate::record::wire::RequestEnd;

/// More than there are statuses.
const MAX_ENDS: usize = 1024;

const MAX_NAME_BYTES: usize = 64;

/// All that the host knows so far, so each report replaces the one before.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    number: u32,
    key_sent: bool,
    key_request: Option<String>,
    #[serde(default)]
    ends: Vec<RequestEnd>,
    key_end: Option<RequestEnd>,
}

pub fn take(tx: &mut Tx, report: Report) -> Result<StoredReply, Fault> {
    let Report { number, key_sent, key_request, ends, key_end } = report;
    let words =
        ends.iter().chain(&key_end).filter_map(|end| if let RequestEnd::Word(word) = end { Some(word) } else { None });
    if ends.len() > MAX_ENDS || words.chain(&key_request).any(|name| name.len() > MAX_NAME_BYTES) {
        let reason = format!("`witness` takes at most {MAX_ENDS} ends, and {MAX_NAME_BYTES} bytes for a word");
        return Ok(StoredReply::refusal(Code::Invalid, reason));
    }
    let found = tickets::own(tx)?.map(|ticket| answer::attempts_of(tx, &ticket, number)).transpose()?;
    let Some((mut loaded, index)) = found.and_then(|mut found| found.pop()) else {
        return Ok(StoredReply::refusal(Code::NotFound, format!("this ticket has sent no write as request {number}")));
    };
    if let Some(attempt) = loaded.write.attempts.get_mut(index).filter(|attempt| !attempt.answered) {
        if let Some(offered) = attempt.wire.offered_key {
            if attempt.key.is_some() && !key_sent {
                flush::require(tx, FlushCause::KeyWithheld);
            }
            attempt.key = key_sent.then_some(offered);
        }
        (attempt.wire.key_request, attempt.wire.ends, attempt.wire.key_end) = (key_request, ends, key_end);
        writes::save(tx, &mut loaded)?;
    }
    Ok(StoredReply::done(json!({})))
}
