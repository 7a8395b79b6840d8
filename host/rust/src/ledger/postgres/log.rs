//! The audit log. Its numbers are drawn before their commits, which may land in another order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join;
use tokio_postgres::types::Type;

use super::clock::Moment;
use super::fault::Fault;
use super::pool::{Lease, Pool};
use super::{flush, schema};
use crate::LogEntry;

const PAGE: &str = "SELECT seq, event FROM onceguard.log WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT $3";
const TRIM: &str = "
    DELETE FROM onceguard.log WHERE seq = ANY (ARRAY(
        SELECT seq FROM onceguard.log WHERE seq <= $1 AND seq < (SELECT max(seq) FROM onceguard.log)
        ORDER BY seq LIMIT 5000))";
const REWRITE: &str = "
    UPDATE onceguard.log SET event = new.event FROM unnest($1, $2) AS new (seq, event) WHERE log.seq = new.seq";
/// An insert takes this lock before it draws a number, and holds it until its rows can be seen.
const WRITERS: &str = "
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'onceguard.log'::regclass AND mode = 'RowExclusiveLock' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Flushes what it gives. A crash would otherwise take those entries back, and give their numbers to others, which a
/// reader that has passed them would miss.
pub(super) fn read(pool: &Arc<Pool>, after: u64, limit: u32) -> Result<Vec<LogEntry>, Fault> {
    let mut lease = pool.lend()?;
    let entries = settled_page(pool, &mut lease, after, limit)?;
    if !entries.is_empty() {
        flush::all(pool, &mut lease)?;
    }
    Ok(entries)
}

/// Never passes a number that may yet appear, and holds up no writer to make sure of that.
fn settled_page(pool: &Pool, lease: &mut Lease, after: u64, limit: u32) -> Result<Vec<LogEntry>, Fault> {
    let entries = page(pool, lease, after, u64::MAX, limit)?;
    let Some(last) = entries.last().map(|entry| entry.seq).filter(|last| last - after != entries.len() as u64) else {
        return Ok(entries);
    };
    // A gap is a commit that failed, was trimmed or is still under way.
    let deadline = Instant::now() + pool.address.timeout;
    let mut awaited = writers(lease)?;
    while !awaited.is_empty() {
        if Instant::now() > deadline {
            return Err(Fault::Failed("a commit to its log stays unfinished".to_owned()));
        }
        std::thread::sleep(Duration::from_millis(2));
        let still = writers(lease)?;
        awaited.retain(|writer| still.contains(writer));
    }
    page(pool, lease, after, last, limit)
}

/// In small steps, each of which ends well within the timeout.
pub(super) fn trim(pool: &Arc<Pool>, through: u64) -> Result<(), Fault> {
    let (mut lease, through) = (checked_lease(pool)?, signed(through));
    while lease.transact(async |client| client.execute_typed(TRIM, &[(&through, Type::INT8)]).await)? > 0 {}
    Ok(())
}

pub(super) fn rewrite(pool: &Arc<Pool>, entries: &[LogEntry]) -> Result<(), Fault> {
    let mut lease = checked_lease(pool)?;
    let (seqs, events): (Vec<_>, Vec<_>) = entries.iter().map(|entry| (signed(entry.seq), &entry.event)).unzip();
    lease.transact(async |client| {
        client.execute_typed(REWRITE, &[(&seqs, Type::INT8_ARRAY), (&events, Type::TEXT_ARRAY)]).await
    })?;
    flush::all(pool, &mut lease)
}

/// A connection to a ledger that is still the same one, in the same format.
fn checked_lease(pool: &Arc<Pool>) -> Result<Lease, Fault> {
    let (mut lease, asked) = (pool.lend()?, Moment::now());
    let greeting = lease.transact(async |client| client.query_typed_one(schema::GREET, &[]).await)?;
    schema::check_greeting(&greeting, asked, pool)?;
    Ok(lease)
}

fn signed(seq: u64) -> i64 {
    seq.try_into().unwrap_or(i64::MAX)
}

fn page(pool: &Pool, lease: &mut Lease, after: u64, through: u64, limit: u32) -> Result<Vec<LogEntry>, Fault> {
    let (after, through, limit) = (signed(after), signed(through), i64::from(limit));
    let bounds = [&after, &through, &limit].map(|bound| (bound as _, Type::INT8));
    let asked = Moment::now();
    let (rows, greeting) = lease.transact(async |client| {
        try_join(client.query_typed(PAGE, &bounds), client.query_typed_one(schema::GREET, &[])).await
    })?;
    schema::check_greeting(&greeting, asked, pool)?;
    rows.iter().map(|row| Ok(LogEntry::new(row.try_get::<_, i64>(0)?.unsigned_abs(), row.try_get(1)?))).collect()
}

fn writers(lease: &mut Lease) -> Result<Vec<String>, Fault> {
    lease.transact(async |client| client.query_typed(WRITERS, &[]).await?.iter().map(|row| row.try_get(0)).collect())
}
