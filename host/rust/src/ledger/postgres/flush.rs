//! Flushes that store nothing, and what is done once the server has failed to finish a flush.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio_postgres::types::Type;

use super::fault::Fault;
use super::pool::{GLANCE, Lease, Pool};
use super::schema;
use crate::lock;

/// After this a flush gets its whole time again, so that a standby which is only slow is not shunned for good.
const STALL: Duration = Duration::from_secs(30);

const FLUSH: &str = "
    SELECT onceguard.commit_hook($1, $2::uuid, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', true)
    WHERE has_table_privilege('onceguard.kv', 'INSERT') AND has_table_privilege('onceguard.kv', 'UPDATE')
        AND has_table_privilege('onceguard.kv', 'DELETE')";

/// Makes every commit so far durable, unless the role may only read. No transaction may be open.
pub(super) fn all(pool: &Pool, lease: &mut Lease) -> Result<(), Fault> {
    let id = pool.ledger_id.get();
    let flushed = lease.transact(async |client| {
        client.query_typed(FLUSH, &[(&schema::VERSION, Type::INT4), (&id, Type::TEXT)]).await.map(drop)
    });
    flushed.map_err(|fault| if matches!(fault, Fault::Silent) { Fault::Stalled } else { fault })
}

/// When a flush last went unanswered. Each one that does costs the whole timeout and leaves its write in doubt, so
/// for a while an empty one goes ahead of the next.
#[derive(Default)]
pub(super) struct Stall(Mutex<Option<Times>>);

#[derive(Clone, Copy)]
struct Times {
    began: Instant,
    last_probed: Option<Instant>,
}

impl Stall {
    pub(super) fn begin(&self) {
        *lock(&self.0) = Some(Times { began: Instant::now(), last_probed: None });
    }

    pub(super) fn is_on(&self) -> bool {
        lock(&self.0).is_some_and(|times| times.began.elapsed() < STALL)
    }

    /// Ends the stall if a flush is quick. A call that is refused runs further hooks, which are not made to wait too.
    pub(super) fn probe(&self, pool: &Pool, lease: &mut Lease) -> Result<(), Fault> {
        if lock(&self.0).and_then(|times| times.last_probed).is_some_and(|at| at.elapsed() < GLANCE) {
            return Err(Fault::Stalled);
        }
        lease.set_patience(GLANCE);
        if let Err(fault) = all(pool, lease) {
            if let Some(times) = lock(&self.0).as_mut() {
                times.last_probed = Some(Instant::now());
            }
            return Err(fault);
        }
        lease.set_patience(pool.address.timeout);
        *lock(&self.0) = None;
        Ok(())
    }
}
