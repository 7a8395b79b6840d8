//! What people put between an agent and its tools when they have no guard.

use serde_json::{Value, json};

use crate::catalog::{self, IN_FLIGHT_MS, KEY_ARG, Kind, SECOND, Write, with};
use crate::names::named;
use crate::services::Answer;
use crate::wire::Wire;

named! {
    /// What stands between the agent and the services.
    Condition, "condition" {
        None = "none",
        /// Sends the same request again after a timeout, a 5xx or a 429.
        TransparentRetry = "transparent-retry",
        /// Reads after a doubtful answer, and reports success if the write is there. Never resends.
        VerifyOnly = "verify-only",
        /// Reads after a doubtful answer, and resends what is not there.
        VerifyBeforeRetry = "verify-before-retry",
        /// The same, after waiting two minutes and the read's lag.
        WaitThenVerify = "wait-then-verify",
        /// The guard as the README sets it up: no policy, no task, and `--repeat auto`.
        GuardNoPolicy = "guard-no-policy",
        /// The same, on a ledger that has seen the task done once with no fault.
        GuardLearned = "guard-learned",
        /// The guard with a policy that is true of the services.
        Guard = "guard",
    }
}

impl Condition {
    pub(crate) fn is_guarded(self) -> bool {
        matches!(self, Self::Guard | Self::GuardNoPolicy | Self::GuardLearned)
    }
}

const RETRIES: u32 = 3;

pub async fn call(condition: Condition, wire: &Wire, tool: &str, args: &Value) -> Answer {
    match (condition, catalog::write(tool)) {
        (Condition::TransparentRetry, _) => retry(wire, tool, args).await,
        (Condition::VerifyOnly | Condition::VerifyBeforeRetry | Condition::WaitThenVerify, Some(write)) => {
            verify(condition, wire, write, args).await
        }
        _ => wire.send(tool, args).await,
    }
}

async fn retry(wire: &Wire, tool: &str, args: &Value) -> Answer {
    for retry in 0..RETRIES {
        let pause_s = match wire.send(tool, args).await {
            Answer::Error { retry_after_s: Some(seconds), .. } => seconds,
            Answer::TimedOut | Answer::Error { status: 500.., .. } => 1 << retry,
            answer => return answer,
        };
        wire.clock.sleep(pause_s * SECOND).await;
    }
    wire.send(tool, args).await
}

async fn verify(condition: Condition, wire: &Wire, write: &Write, args: &Value) -> Answer {
    let first_sent_at = wire.clock.now();
    let mut rest = args.clone();
    let mut resends = 0;
    loop {
        let sent_at = wire.clock.now();
        let answer = wire.send(write.tool, &rest).await;
        let Some(read) = write.read.as_ref().filter(|_| answer.leaves_doubt()) else { return answer };
        if condition == Condition::WaitThenVerify {
            wire.clock.sleep_until(sent_at + IN_FLIGHT_MS + read.lag_ms).await;
        }
        // A read that fails, or has a shape that was not expected, is not taken for an empty one.
        let Some(found) = find(wire, write, args, first_sent_at).await else { return answer };
        if found.iter().all(Option::is_some) {
            let batch = json!({"items": found});
            return Answer::Ok(if write.kind == Kind::Batch {
                batch
            } else {
                found.into_iter().flatten().next().into()
            });
        }
        if condition == Condition::VerifyOnly || resends == RETRIES {
            return answer;
        }
        resends += 1;
        if let Some(rows) = args["rows"].as_array().filter(|_| found.iter().any(Option::is_some)) {
            let missing: Vec<_> =
                rows.iter().zip(&found).filter(|(_, it)| it.is_none()).map(|(row, _)| row.clone()).collect();
            rest = match args[KEY_ARG].as_str() {
                Some(key) => with(args, KEY_ARG, format!("{key}-last-{}", missing.len())),
                None => args.clone(),
            };
            rest = with(&rest, "rows", missing);
        }
    }
}

/// For each record that the call asks for, the equal one that was made since.
async fn find(wire: &Wire, write: &Write, args: &Value, since: u64) -> Option<Vec<Option<Value>>> {
    let mut query = json!({write.subject.0: args[write.subject.0]});
    let mut recent = Vec::new();
    loop {
        let Answer::Ok(page) = wire.send(write.read.as_ref()?.tool, &query).await else { return None };
        if let Kind::Set { state, .. } = write.kind {
            return Some(vec![(page.get("state")? == state).then_some(page)]);
        }
        recent.extend(
            page.get("items")?.as_array()?.iter().filter(|it| it["created_at"].as_u64() >= Some(since)).cloned(),
        );
        let Some(next) = page.get("next")?.as_str() else { break };
        query = with(&query, "after", next);
    }
    let equal = |asked: serde_json::Map<String, Value>| {
        recent.iter().find(|record| asked.iter().all(|(name, value)| record.get(name) == Some(value))).cloned()
    };
    Some(catalog::records_of(args).into_iter().map(equal).collect())
}
