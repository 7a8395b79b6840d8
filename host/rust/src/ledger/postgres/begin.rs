//! How each of our transactions begins. Behind a pooler the server connection is another application's a moment later,
//! so every setting lasts for one transaction, and no statement is prepared under a name.

use std::time::Duration;

use futures_util::future::try_join3;
use tokio_postgres::{Client, Error};

/// The plans of `commit_hook` are kept for a connection's life, so one that is made for an empty table must suit a large
/// one.
const SETTINGS: &str = "
    SET LOCAL client_min_messages = warning; SET LOCAL search_path = pg_catalog;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;";

pub(super) struct Begin {
    /// For a hook's snapshot.
    pub(super) reading: String,
    /// For all else.
    pub(super) writing: String,
}

impl Begin {
    /// `timeout` is how long the server may be silent.
    pub(super) fn new(timeout: Duration) -> Self {
        let begin = |mode: &str, idle: Duration| {
            // The server gives up on a lock before we give up on the server.
            let (lock_ms, idle_ms) = (timeout.as_millis() * 2 / 3, idle.as_millis());
            format!(
                "BEGIN ISOLATION LEVEL {mode}; {SETTINGS}
                 SET LOCAL lock_timeout = {lock_ms}; SET LOCAL idle_in_transaction_session_timeout = {idle_ms}"
            )
        };
        // The server ends the transaction of a host that has vanished. A writer holds locks that others need, and has no
        // cause to pause, since it sends its `COMMIT` without waiting for an answer.
        Self {
            reading: begin("REPEATABLE READ READ ONLY", Duration::from_secs(60)),
            writing: begin("READ COMMITTED", timeout),
        }
    }

    /// Runs `exchange` as a transaction of its own, in one round trip. It must send all its requests when first polled.
    pub(super) async fn around<T>(
        &self,
        client: &Client,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        Ok(try_join3(client.batch_execute(&self.writing), exchange, client.batch_execute("COMMIT")).await?.1)
    }
}
