//! The database's format, and what a new connection checks before it is used.

use futures_util::future::try_join;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::clock::Moment;
use super::connection::Connection;
use super::fault::Fault;
use super::pool::Pool;

pub(super) const VERSION: i32 = 1;

const SURVEY: &str = "
    SELECT current_setting('transaction_read_only') = 'on', current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'onceguard'),
        EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'onceguard'),
        (SELECT count(*) = 2 FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = 'onceguard' AND relname = 'format'
            AND (attname, atttypid) IN (('application', 'text'::regtype), ('version', 'integer'::regtype)))";

/// Gives the row for [`check_greeting`].
pub(super) const GREET: &str = "
    SELECT (SELECT version FROM onceguard.format WHERE application = 'onceguard'),
        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        (SELECT id::text FROM onceguard.format WHERE application = 'onceguard')";

/// So that a ledger which has lost a part is refused at once.
const PARTS: &str = "SELECT 'onceguard.kv'::regclass, 'onceguard.log'::regclass, 'onceguard.commit_hook'::regproc";

/// The server ends the idle sessions of a host that is quiet or has vanished; `Pool` gives one up sooner. This outlasts
/// its transaction, so it is set only if the server's client is our own socket, and not a pooler's.
const END_WHEN_IDLE: &str = "
    SELECT set_config('idle_session_timeout', '120s', false)
    WHERE (inet_client_addr(), inet_client_port(), inet_server_port()) = ($1, $2, $3)";

enum Found {
    Nothing { has_schema: bool },
    Ledger,
}

/// Only reads, unless the database has no ledger and the pool may create one.
pub(super) fn prepare(connection: &mut Connection, pool: &Pool) -> Result<(), Fault> {
    let survey = connection.run(async |client| pool.begin.around(client, client.query_typed_one(SURVEY, &[])).await)?;
    match found_in(&survey)? {
        Found::Ledger => {}
        Found::Nothing { .. } if pool.may_create() => create(connection, pool)?,
        Found::Nothing { .. } => return Err(Fault::NoLedger),
    }
    let asked = Moment::now();
    let greeting =
        connection.run(async |client| pool.begin.around(client, client.query_typed_one(GREET, &[])).await)?;
    check_greeting(&greeting, asked, pool)?;
    let (local, server_port) = connection.ends();
    let (address, port) = local.map(|local| (local.ip(), i32::from(local.port()))).unzip();
    let server_port = i32::from(server_port);
    let ends = [(&address as _, Type::INET), (&port as _, Type::INT4), (&server_port as _, Type::INT4)];
    connection.run(async |client| {
        let both = try_join(client.batch_execute(PARTS), client.execute_typed(END_WHEN_IDLE, &ends));
        pool.begin.around(client, both).await.map(drop)
    })
}

fn found_in(row: &Row) -> Result<Found, Fault> {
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
fn create(connection: &mut Connection, pool: &Pool) -> Result<(), Fault> {
    let alone =
        format!("{}; SELECT pg_advisory_xact_lock(hashtextextended('onceguard create', 0))", pool.begin.writing);
    let ((), survey) = connection
        .run(async |client| try_join(client.batch_execute(&alone), client.query_typed_one(SURVEY, &[])).await)?;
    let script = match found_in(&survey)? {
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
