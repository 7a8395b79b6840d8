//! Rids the tables' files of rows that were deleted or replaced. A plain `VACUUM` only marks their space as free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::types::{FromSqlOwned, Type};

use super::fault::Fault;
use super::pool::{Lease, Pool};

/// The server says nothing while it rewrites a table.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);

const SIZE: &str = "SELECT pg_total_relation_size('onceguard.kv') + pg_total_relation_size('onceguard.log')";

/// Names one thing that may still see rows which were replaced before transaction `$1`. Our own snapshot stands for
/// the writing transactions of other databases. A session with no database is a standby's.
const OLDER_VIEW: &str = "
    SELECT min(name) FROM (
        SELECT CASE WHEN pid = pg_backend_pid() THEN 'an open transaction' ELSE 'the session with pid ' || pid END,
            backend_xmin
        FROM pg_stat_activity
        WHERE (datname = current_database() OR datid IS NULL) AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        UNION ALL SELECT 'the replication slot ' || slot_name, xmin FROM pg_replication_slots
    ) AS views (name, oldest)
    WHERE age(oldest) > age($1::xid8::xid)";

/// `ANALYZE` keeps whole values as samples, unless the column is exempt, as it is not in a ledger made by 0.1.0.
const IS_SAMPLED: &str = "
    SELECT EXISTS (SELECT FROM pg_stats WHERE schemaname = 'onceguard' AND attname IN ('value', 'event'))";

pub(super) fn size(pool: &Arc<Pool>) -> Result<u64, Fault> {
    Ok(ask::<i64>(&mut pool.lend()?, SIZE, &[])?.unsigned_abs())
}

pub(super) fn run(pool: &Arc<Pool>) -> Result<(), Fault> {
    let mut lease = pool.lend()?;
    // First, since a connection that has died while idle is replaced at its first use, and loses its patience.
    let is_sampled = ask(&mut lease, IS_SAMPLED, &[])?;
    lease.set_patience(PATIENCE);
    let scrubbed = rewrite_tables(pool, &mut lease, is_sampled);
    lease.set_patience(pool.address.timeout);
    scrubbed
}

fn rewrite_tables(pool: &Pool, lease: &mut Lease, is_sampled: bool) -> Result<(), Fault> {
    if is_sampled {
        lease.transact(async |client| client.batch_execute("ANALYZE onceguard.kv, onceguard.log").await)?;
    }
    outwait_older_views(pool, lease)?;
    for table in ["onceguard.kv", "onceguard.log"] {
        // `VACUUM` runs outside a transaction, and so with no timeout. Every hook would wait behind it for a table that
        // another session keeps locked, so we find that out first.
        lease.transact(async |client| client.batch_execute(&format!("LOCK TABLE {table}")).await)?;
        rewrite(lease, table)?;
    }
    if is_sampled { rewrite(lease, "pg_catalog.pg_statistic") } else { Ok(()) }
}

/// A rewrite copies every dead row that someone may still see, and does not say so.
fn outwait_older_views(pool: &Pool, lease: &mut Lease) -> Result<(), Fault> {
    let next: String = ask(lease, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text", &[])?;
    let deadline = Instant::now() + pool.address.timeout;
    while let Some(view) = ask::<Option<String>>(lease, OLDER_VIEW, &[&next])? {
        if Instant::now() > deadline {
            return Err(Fault::Unscrubbed(format!("{view} may still read them")));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// The server skips a table that the role may not rewrite, with only a warning.
fn rewrite(lease: &mut Lease, table: &str) -> Result<(), Fault> {
    let file = |lease: &mut Lease| ask::<u32>(lease, "SELECT pg_relation_filenode($1::regclass)", &[table]);
    let before = file(lease)?;
    lease.run(async |client| client.batch_execute(&format!("VACUUM FULL {table}")).await)?;
    if file(lease)? == before {
        return Err(Fault::Unscrubbed(format!("this role may not rewrite `{table}`, as the database's owner may")));
    }
    Ok(())
}

fn ask<T: FromSqlOwned>(lease: &mut Lease, query: &str, texts: &[&str]) -> Result<T, Fault> {
    let parameters: Vec<_> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
    lease.transact(async |client| client.query_typed_one(query, &parameters).await?.try_get(0))
}
