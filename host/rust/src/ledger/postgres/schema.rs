//! The database's format, and what a new connection checks before it is used.

use futures_util::future::{try_join, try_join5};
use tokio_postgres::{Client, Error, Row, Statement};

use super::clock::Moment;
use super::connection::Connection;
use super::fault::Fault;
use super::pool::Pool;

pub(super) const VERSION: i32 = 1;

/// Plans are kept for a connection's life, so one that is made for an empty table must suit a large one. The
/// timeouts end the sessions of a host that has vanished; `Pool` gives up an idle connection sooner.
const SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning;
    SET search_path = pg_catalog; SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0;
    SET idle_in_transaction_session_timeout = '60s'; SET idle_session_timeout = '120s';";

const SURVEY: &str = "
    SELECT current_setting('transaction_read_only') = 'on', current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'onceguard'),
        EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'onceguard'),
        (SELECT count(*) = 2 FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = 'onceguard' AND relname = 'format'
            AND (attname, atttypid) IN (('application', 'text'::regtype), ('version', 'integer'::regtype)))";

const GREET: &str = "
    SELECT (SELECT version FROM onceguard.format WHERE application = 'onceguard'),
        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        (SELECT id::text FROM onceguard.format WHERE application = 'onceguard')";

/// A turn is held across round trips, perhaps by a host that hangs, so it gets a quarter of the wait for other locks.
const QUEUE: &str = "
    SELECT pg_advisory_lock(hashtextextended('onceguard queue ' || $1, 0))
    FROM set_config('lock_timeout', (extract(epoch FROM current_setting('lock_timeout')::interval) * 250)::int::text, true)";

/// What every hook runs.
pub(super) struct Statements {
    /// Gives the row for [`check_greeting`].
    pub(super) greet: Statement,
    pub(super) read: Statement,
    pub(super) commit: Statement,
    pub(super) queue: Statement,
}

enum Found {
    Nothing { has_schema: bool },
    Ledger,
}

/// Only reads, unless the database has no ledger and the pool may create one.
pub(super) fn prepare(connection: &mut Connection, pool: &Pool) -> Result<Statements, Fault> {
    // The server gives up on a lock before we give up on the server.
    let settings = format!("{SETTINGS} SET lock_timeout = {}", pool.address.timeout.as_millis() * 2 / 3);
    match survey(connection, &settings)? {
        Found::Ledger => {}
        Found::Nothing { .. } if pool.may_create() => create(connection)?,
        Found::Nothing { .. } => return Err(Fault::NoLedger),
    }
    let asked = Moment::now();
    check_greeting(&connection.run(async |client| client.query_typed_one(GREET, &[]).await)?, asked, pool)?;
    connection.run(statements)
}

fn survey(connection: &mut Connection, first: &str) -> Result<Found, Fault> {
    let ((), row) = connection
        .run(async |client| try_join(client.batch_execute(first), client.query_typed_one(SURVEY, &[])).await)?;
    let (is_read_only, encoding): (bool, String) = (row.try_get(0)?, row.try_get(1)?);
    let (has_schema, has_tables, has_format) = (row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
    match (has_tables, has_format) {
        _ if is_read_only => Err(Fault::Unreachable("the server is a standby, or read-only".to_owned())),
        // SQL_ASCII keeps any bytes as they are.
        _ if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) => Err(Fault::Encoding(encoding)),
        (false, _) => Ok(Found::Nothing { has_schema }),
        (true, true) => Ok(Found::Ledger),
        (true, false) => Err(Fault::Foreign),
    }
}

/// Creates the ledger, unless another host just did.
fn create(connection: &mut Connection) -> Result<(), Fault> {
    let alone = "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('onceguard create', 0))";
    let script = match survey(connection, alone)? {
        Found::Ledger => "",
        // Even `IF NOT EXISTS` needs the right to create a schema, which the owner of a ready one may lack.
        Found::Nothing { has_schema: true } => include_str!("schema.sql"),
        Found::Nothing { has_schema: false } => concat!("CREATE SCHEMA onceguard;", include_str!("schema.sql")),
    };
    connection.run(async |client| client.batch_execute(&format!("{script} COMMIT")).await)
}

/// Checks the format's version and the ledger's id, either of which may change at any time, and sets the clock.
pub(super) fn check_greeting(row: &Row, asked: Moment, pool: &Pool) -> Result<(), Fault> {
    pool.clock.set(asked, row.try_get(1)?);
    match row.try_get(0)? {
        Some(VERSION) => {
            let id: &str = row.try_get(2)?;
            if pool.ledger_id.get_or_init(|| id.to_owned()) == id { Ok(()) } else { Err(Fault::Replaced) }
        }
        Some(version @ ..VERSION) => Err(Fault::Damaged(format!("there is no format {version}"))),
        Some(version) => Err(Fault::Newer(version)),
        None => Err(Fault::Foreign),
    }
}

async fn statements(client: &Client) -> Result<Statements, Error> {
    let (greet, read, commit, queue, _) = try_join5(
        client.prepare(GREET),
        client.prepare(
            "SELECT key, value, xmin::text FROM onceguard.kv WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3",
        ),
        client.prepare("SELECT onceguard.commit_hook($1, $2::text::uuid, $3, $4, $5, $6, $7, $8, $9, $10, $11)"),
        client.prepare(QUEUE),
        // Only so that a ledger which has lost its log is refused now.
        client.prepare("SELECT seq, event FROM onceguard.log"),
    )
    .await?;
    Ok(Statements { greet, read, commit, queue })
}
