//! What one hook says to the server: it reads from a snapshot, and then commits in one statement if nothing that it read
//! has changed. PostgreSQL's own SERIALIZABLE watches whole index pages, so hooks that share no row would abort each other.
//!
//! A transaction is open from the first message to the last, so a pooler keeps all of them on one server connection.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join4, try_join, try_join3};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error};

use super::clock::Moment;
use super::fault::Fault;
use super::pool::{Lease, Pool};
use super::schema::{self, GREET};

const READ: &str = "
    SELECT at, key, value, version FROM unnest($1, $2, $3) WITH ORDINALITY AS span (low, high, most, at), LATERAL (
        SELECT key, value, xmin::text AS version FROM onceguard.kv WHERE key >= low AND key < high ORDER BY key LIMIT most
    ) AS found";

const COMMIT: &str = "SELECT onceguard.commit_hook($1, $2::uuid, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

/// A turn is held across round trips, perhaps by a host that hangs, so it gets a quarter of the wait for other locks.
/// It is the session's, since it must outlast the snapshot, which can only be taken once the turn has come.
const TAKE_TURN: &str = "
    SELECT pg_advisory_lock(hashtextextended('onceguard queue ' || $1, 0))
    FROM set_config('lock_timeout', (extract(epoch FROM current_setting('lock_timeout')::interval) * 250)::int::text, true)";

/// Hands the turn from the session to the transaction, with which it then ends, however that ends.
const END_TURN: &str = "
    SELECT CASE WHEN pg_try_advisory_xact_lock(id) THEN pg_advisory_unlock(id) END
    FROM hashtextextended('onceguard queue ' || $1, 0) AS id";

thread_local! {
    /// The key over which this thread's last commit lost. Those who lost over one key take turns at their next try,
    /// or a busy scope could starve one of them. The queue is only for fairness: commits are checked all the same.
    static LOST_OVER: Cell<Option<String>> = const { Cell::new(None) };
}

/// The first `limit` rows whose keys are from `low` up to, but not including, `high`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub(super) low: String,
    pub(super) high: String,
    pub(super) limit: usize,
}

pub(super) struct Row {
    pub(super) value: String,
    pub(super) version: String,
}

/// What was read, as `commit_hook` takes it.
#[derive(Default)]
pub(super) struct Reads {
    pub(super) gets: Vec<String>,
    pub(super) scans: Vec<String>,
    pub(super) lows: Vec<String>,
    pub(super) highs: Vec<String>,
    pub(super) versions: Vec<String>,
}

pub(super) struct Snapshot {
    pool: Arc<Pool>,
    /// From the first read until the snapshot is ended.
    lease: Option<Lease>,
    /// The key for which it has asked for a turn.
    turn: Option<String>,
}

async fn end_turn(client: &Client, turn: Option<&String>) -> Result<(), Error> {
    let ending = turn.map(async |key| client.execute_typed(END_TURN, &[(key, Type::TEXT)]).await);
    OptionFuture::from(ending).await.transpose().map(drop)
}

async fn end(client: &Client, turn: Option<&String>) -> Result<(), Error> {
    try_join(end_turn(client, turn), client.batch_execute("ROLLBACK")).await.map(drop)
}

impl Snapshot {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), lease: None, turn: None }
    }

    /// The first exchange travels with the `BEGIN`.
    fn run<T>(&mut self, exchange: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T, Fault> {
        if let Some(lease) = &mut self.lease {
            return lease.run(exchange);
        }
        self.turn = LOST_OVER.take();
        let (pool, turn) = (&self.pool, &self.turn);
        let lease = self.lease.insert(pool.lend()?);
        let begin = [if turn.is_some() { "COMMIT;" } else { "" }, &pool.begin.reading].concat();
        let asked = Moment::now();
        let ((), greeting, answer) = lease.run(async |client| {
            let queue = turn.as_ref().map(async |key| {
                let key = [(key as _, Type::TEXT)];
                try_join(client.batch_execute(&pool.begin.writing), client.execute_typed(TAKE_TURN, &key)).await
            });
            let begun = try_join3(client.batch_execute(&begin), client.query_typed_one(GREET, &[]), exchange(client));
            // If the turn does not come in time, the hook goes ahead without it.
            join(OptionFuture::from(queue), begun).await.1
        })?;
        schema::check_greeting(&greeting, asked, pool)?;
        if pool.clock.misled_this_thread() { Err(Fault::Conflict) } else { Ok(answer) }
    }

    /// The rows of each span, in one round trip.
    pub(super) fn read(&mut self, spans: &[Span]) -> Result<Vec<BTreeMap<String, Row>>, Fault> {
        let (lows, highs, limits): (Vec<_>, Vec<_>, Vec<_>) =
            spans.iter().map(|span| (&span.low, &span.high, span.limit as i64)).collect();
        let parameters: [(&(dyn ToSql + Sync), _); 3] =
            [(&lows, Type::TEXT_ARRAY), (&highs, Type::TEXT_ARRAY), (&limits, Type::INT8_ARRAY)];
        let mut found: Vec<_> = spans.iter().map(|_| BTreeMap::new()).collect();
        for row in self.run(async |client| client.query_typed(READ, &parameters).await)? {
            if let Some(rows) = found.get_mut(row.try_get::<_, i64>(0)? as usize - 1) {
                rows.insert(row.try_get(1)?, Row { value: row.try_get(2)?, version: row.try_get(3)? });
            }
        }
        Ok(found)
    }

    pub(super) fn commit(
        &mut self,
        reads: &Reads,
        writes: &BTreeMap<String, Option<String>>,
        events: &[String],
        flush: bool,
    ) -> Result<(), Fault> {
        if self.lease.is_none() {
            // A connection that died while idle must be found out before a commit is at stake.
            self.run(async |_| Ok(()))?;
        }
        let (mut lease, pool) = (self.lease.take().ok_or(Fault::Conflict)?, &self.pool);
        let probes = flush && pool.stall.is_on();
        if probes {
            let turn = self.turn.take();
            lease.run(async |client| end(client, turn.as_ref()).await)?;
            pool.stall.probe(pool, &mut lease)?;
        }
        let (keys, values): (Vec<_>, Vec<_>) = writes.iter().unzip();
        let id = pool.ledger_id.get();
        let texts: [&(dyn ToSql + Sync); 8] =
            [&reads.gets, &reads.scans, &reads.lows, &reads.highs, &reads.versions, &keys, &values, &events];
        let mut parameters: Vec<(&(dyn ToSql + Sync), _)> = vec![(&schema::VERSION, Type::INT4), (&id, Type::TEXT)];
        parameters.extend(texts.map(|list| (list, Type::TEXT_ARRAY)));
        parameters.push((&flush, Type::BOOL));
        let begin = [if probes { "" } else { "ROLLBACK;" }, &pool.begin.writing].concat();
        let committed = lease.run(async |client| {
            let (begun, left, stored, ended) = join4(
                client.batch_execute(&begin),
                end_turn(client, self.turn.as_ref()),
                client.query_typed_one(COMMIT, &parameters),
                client.batch_execute("COMMIT"),
            )
            .await;
            // Only a failure of `commit_hook` itself proves that nothing was stored.
            match (begun.and(left), stored) {
                (Err(cause), Err(_)) | (Ok(()), Err(cause)) => Err(cause),
                (begun, Ok(row)) => Ok(begun.and(ended).and_then(|()| row.try_get::<_, Option<String>>(0))),
            }
        });
        if flush && matches!(committed, Err(Fault::Silent)) {
            pool.stall.begin();
        }
        match committed {
            Ok(Ok(None)) => Ok(()),
            Ok(Ok(changed)) => {
                LOST_OVER.set(changed);
                Err(Fault::Conflict)
            }
            Ok(Err(error)) => {
                lease.discard();
                Err(Fault::InDoubt(Box::new(error.into())))
            }
            Err(fault @ (Fault::Failed(_) | Fault::Damaged(_) | Fault::Conflict)) => Err(fault),
            Err(fault) => Err(Fault::InDoubt(Box::new(fault))),
        }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if let Some(mut lease) = self.lease.take() {
            // If this fails the connection is closed, which ends the snapshot too.
            let _ = lease.run(async |client| end(client, self.turn.as_ref()).await);
        }
    }
}
