//! Reaching a PostgreSQL ledger: logins, TLS, and what is found there.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use onceguard::{Guard, Ledger, LedgerError, LedgerErrorKind, PostgresLedger};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::ledgers::increment;
use crate::support::postgres::{Database, PASSWORD, Server};
use crate::support::service::Fault;
use crate::support::{BARE, World, charge, get, put};

fn assert_fails<T>(result: Result<T, LedgerError>, kind: LedgerErrorKind, reason: &str) {
    let error = result.err().unwrap_or_else(|| panic!("it should have failed with `{reason}`"));
    assert!(error.kind() == kind && error.to_string().contains(reason), "{error:?} is not `{reason}`");
    assert!(!format!("{error:?}").contains(PASSWORD), "{error:?}");
}

fn contents(database: &Database) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    database.server.order(&format!("dump {} {}", database.name, file.path().display()));
    // Each dump has a random key on these lines.
    fs::read_to_string(&file).unwrap().lines().filter(|line| !line.contains("restrict ")).map(Into::into).collect()
}

#[test]
fn many_hosts_create_and_share_one_ledger() {
    let database = Server::shared().new_database();
    let start = std::sync::Barrier::new(16);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                increment(&database.open());
            });
        }
    });
    assert_eq!(get(&database.open(), "count").as_deref(), Some("16"));
}

#[test]
fn opening_an_existing_ledger_creates_nothing() {
    let database = Server::shared().new_database();
    let before = contents(&database);
    assert_fails(PostgresLedger::open_existing(&database.url()), LedgerErrorKind::Missing, "there is no ledger at");
    assert_eq!(contents(&database), before);
    let elsewhere = format!("{}&dbname=absent", database.url());
    assert_fails(PostgresLedger::open(&elsewhere), LedgerErrorKind::Missing, "a database that does not exist");
}

#[test]
fn a_newer_foreign_or_damaged_ledger_is_refused_untouched() {
    let database = Server::shared().new_database();
    for (change, reason) in [
        ("UPDATE onceguard.format SET version = 2; DROP TABLE onceguard.kv", "has format 2, newer than"),
        ("DROP TABLE onceguard.format", "is not a ledger"),
        ("ALTER TABLE onceguard.format ALTER version TYPE text", "is not a ledger"),
        ("UPDATE onceguard.format SET application = 'another'", "is not a ledger"),
        ("DROP TABLE onceguard.kv", "is damaged"),
        ("DROP TABLE onceguard.log", "is damaged"),
    ] {
        put(&database.open(), "key", "value");
        database.sql(change);
        let before = contents(&database);
        assert_fails(PostgresLedger::open(&database.url()), LedgerErrorKind::Refused, reason);
        assert_eq!(contents(&database), before);
        database.sql("SET client_min_messages = warning; DROP SCHEMA onceguard CASCADE");
    }
}

#[test]
fn a_ledger_that_is_upgraded_or_dropped_while_open_takes_no_more_writes() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    let mut under_way = ledger.begin().unwrap();
    under_way.get("key").and_then(|_| under_way.put("key", Some("value"))).unwrap();
    database.sql("UPDATE onceguard.format SET version = 2");
    assert_fails(under_way.commit(true), LedgerErrorKind::Unavailable, "its format has changed");
    assert_fails(ledger.begin().unwrap().commit(true), LedgerErrorKind::Refused, "has format 2");
    assert_eq!(database.sql("SELECT count(*) FROM onceguard.kv"), "0");
    database.sql("SET client_min_messages = warning; DROP SCHEMA onceguard CASCADE");
    assert_fails(ledger.begin().unwrap().commit(true), LedgerErrorKind::Missing, "there is no ledger at");
}

#[test]
fn a_ledger_that_is_dropped_and_made_again_is_refused_by_the_hosts_that_knew_the_first() {
    let database = Server::shared().new_database();
    let (pooled, redialling) = (database.open(), database.open_as("redialling"));
    database.sql("SET client_min_messages = warning; DROP SCHEMA onceguard CASCADE");
    let newcomer = database.open();
    database.sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'redialling'");
    for ledger in [pooled, redialling] {
        assert_fails(ledger.begin().unwrap().get("key"), LedgerErrorKind::Refused, "was replaced");
        assert_fails(ledger.begin().unwrap().commit(true), LedgerErrorKind::Refused, "was replaced");
        assert_fails(ledger.read_log(0, 1), LedgerErrorKind::Refused, "was replaced");
        assert_fails(ledger.trim_log(1), LedgerErrorKind::Refused, "was replaced");
    }
    let mut under_way = newcomer.begin().unwrap();
    under_way.get("key").and_then(|_| under_way.put("key", Some("value"))).unwrap();
    database.sql("UPDATE onceguard.format SET id = gen_random_uuid()");
    assert_fails(under_way.commit(true), LedgerErrorKind::Unavailable, "was replaced");
    assert_eq!(database.sql("SELECT count(*) FROM onceguard.kv"), "0");
}

#[test]
fn another_row_in_the_format_table_does_no_harm() {
    let database = Server::shared().new_database();
    let ledger = database.open();
    database.sql("INSERT INTO onceguard.format VALUES ('another', 7, gen_random_uuid())");
    put(&ledger, "key", "value");
    assert_eq!(get(&database.open(), "key").as_deref(), Some("value"));
}

#[test]
fn a_database_that_cannot_hold_all_text_is_refused() {
    let database = Server::shared().new_database_with("TEMPLATE template0 ENCODING LATIN1");
    assert_fails(PostgresLedger::open(&database.url()), LedgerErrorKind::Refused, "UTF8, not LATIN1");
}

#[test]
fn a_role_needs_only_the_documented_rights_and_its_own_defaults_do_no_harm() {
    let database = Server::shared().new_database();
    let open_as = |role| PostgresLedger::open(&format!("{}&user={role}", database.url()));
    database.sql(&format!(
        "CREATE ROLE maker LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE worker LOGIN PASSWORD '{PASSWORD}';
         ALTER ROLE worker SET default_transaction_isolation = serializable"
    ));
    assert_fails(open_as("maker"), LedgerErrorKind::Unavailable, "permission denied for database");
    database.sql("CREATE SCHEMA onceguard AUTHORIZATION maker");
    increment(&open_as("maker").unwrap());
    database.sql(
        "GRANT USAGE ON SCHEMA onceguard TO worker; GRANT SELECT ON onceguard.format TO worker;
         GRANT SELECT, INSERT, UPDATE, DELETE ON onceguard.kv, onceguard.log TO worker",
    );
    let world = World::with(Guard::builder(open_as("worker").unwrap()), "version = 1");
    assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), ("ok", 1));
    database.sql("REVOKE INSERT, UPDATE, DELETE ON onceguard.kv, onceguard.log FROM worker");
    assert_eq!(open_as("worker").unwrap().read_log(0, 1).unwrap().len(), 1);
}

#[test]
fn the_password_is_checked_and_never_shown() {
    let database = Server::shared().new_database();
    let wrong = database.url().replace(PASSWORD, &format!("{PASSWORD}-wrong"));
    assert_fails(PostgresLedger::open(&wrong), LedgerErrorKind::Unavailable, "password authentication failed");
    let ledger = database.open();
    let world = World::with(Guard::builder(ledger.clone()), BARE);
    world.service.cue(Fault::AnswerLost);
    let answer = world.call(charge());
    assert!(answer.notice.as_ref().unwrap().contains(&ledger.location().unwrap()), "{answer:?}");
    let shown =
        format!("{answer:?} {ledger:?} {:?} {:?} {:?}", world.guard, world.guard.to_builder(), contents(&database));
    assert!(!shown.contains(PASSWORD));
}

#[test]
fn a_password_file_is_used_only_if_it_is_private() {
    let database = Server::shared().new_database();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("127.0.0.1:*:{}:ledger:{PASSWORD}\n", database.name)).unwrap();
    let url = format!("{}&passfile={}", database.url().replace(PASSWORD, ""), file.path().display());
    increment(&PostgresLedger::open(&url).unwrap());
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_fails(PostgresLedger::open(&url), LedgerErrorKind::Unavailable, "password missing");
}

/// Whether the server says that the connection is encrypted.
fn encrypts(database: &Database, host: &str, parameters: &str) -> Result<bool, LedgerError> {
    let parameters = parameters.replace("FOLDER", database.server.folder.to_str().unwrap());
    let name = uuid::Uuid::now_v7();
    let url = database.url_at(&format!("{host}:{}", database.server.port));
    let ledger = PostgresLedger::open(&format!("{url}&application_name={name}&{parameters}"))?;
    increment(&ledger);
    Ok(database.sql(&format!(
        "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'"
    )) == "t")
}

#[test]
fn each_sslmode_checks_what_libpq_checks() {
    let database = Server::shared().new_database();
    database.sql("CREATE ROLE certified LOGIN SUPERUSER");
    for (host, parameters, expected) in [
        ("127.0.0.1", "", Ok(true)),
        ("127.0.0.1", "sslmode=disable", Ok(false)),
        ("127.0.0.1", "sslmode=require&channel_binding=require", Ok(true)),
        ("127.0.0.1", "sslmode=require&sslrootcert=FOLDER/other.crt", Err("UnknownIssuer")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=FOLDER/ca.crt", Ok(true)),
        ("localhost", "sslmode=verify-ca&sslrootcert=FOLDER/other.crt", Err("UnknownIssuer")),
        ("localhost", "sslmode=verify-full&sslrootcert=FOLDER/ca.crt", Ok(true)),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=FOLDER/ca.crt", Err("not valid for name")),
        ("localhost", "sslmode=verify-full&sslrootcert=FOLDER/other.crt", Err("UnknownIssuer")),
        ("localhost", "sslrootcert=system", Err("UnknownIssuer")),
        ("localhost", "sslmode=verify-full&sslrootcert=FOLDER/absent.crt", Err("cannot read")),
        ("localhost", "sslmode=verify-full&sslrootcert=FOLDER/ca.key", Err("holds no PEM certificate")),
        ("localhost", "user=certified&sslcert=FOLDER/client.crt&sslkey=FOLDER/client.key", Ok(true)),
        ("localhost", "user=certified", Err("requires a valid client certificate")),
        ("localhost", "host=FOLDER&sslmode=require", Ok(false)),
    ] {
        match (encrypts(&database, host, parameters), expected) {
            (found, Ok(expected)) => assert_eq!(found.unwrap(), expected, "{parameters}"),
            (found, Err(reason)) => assert_fails(found, LedgerErrorKind::Unavailable, reason),
        }
    }
}

#[test]
fn a_self_signed_certificate_may_be_its_own_root_and_a_server_without_tls_is_not_settled_for() {
    let database = Server::start().new_database();
    let restart = |settings: &str| ["stop fast", &format!("start {settings}")].map(|it| database.server.order(it));
    restart("-c ssl_cert_file=../other.crt -c ssl_key_file=../other.key");
    let own_root = "sslmode=verify-full&sslrootcert=FOLDER/other.crt";
    assert!(encrypts(&database, "localhost", own_root).unwrap());
    assert_fails(encrypts(&database, "127.0.0.1", own_root), LedgerErrorKind::Unavailable, "not valid for name");
    restart("-c ssl=off");
    assert!(!encrypts(&database, "localhost", "sslmode=prefer").unwrap());
    assert_fails(
        encrypts(&database, "localhost", "sslmode=require"),
        LedgerErrorKind::Unavailable,
        "does not support TLS",
    );
}

#[test]
fn a_certificates_dates_and_version_and_the_least_protocol_are_heeded() {
    let database = Server::start().new_database();
    let serve = |name: &str, protocol: &str| {
        database.server.order("stop fast");
        database.server.order(&format!(
            "start -c ssl_cert_file=../{name}.crt -c ssl_key_file=../{name}.key -c ssl_max_protocol_version={protocol}"
        ));
    };
    let refuses = |parameters: &str, reason| {
        assert_fails(encrypts(&database, "localhost", parameters), LedgerErrorKind::Unavailable, reason);
    };
    for (name, reason) in [("expired", "Expired"), ("early", "NotValidYet"), ("v1", "issue it again")] {
        serve(name, "TLSv1.3");
        refuses(&format!("sslmode=verify-full&sslrootcert=FOLDER/{name}.crt"), reason);
        assert!(encrypts(&database, "localhost", "sslmode=require&ssl_min_protocol_version=TLSv1.3").unwrap());
    }
    serve("v1", "TLSv1.2");
    assert!(encrypts(&database, "localhost", "sslmode=prefer").unwrap());
    refuses("ssl_min_protocol_version=TLSv1.3", "ProtocolVersion");
}

#[test]
fn a_server_must_hold_the_key_of_its_version_1_certificate() {
    let folder = &Server::shared().folder;
    #[allow(deprecated, reason = "it is the provider that the ledger uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    for version in rustls::ALL_VERSIONS {
        let key = PrivateKeyDer::from_pem_file(folder.join("other.key")).unwrap();
        let chain = vec![CertificateDer::from_pem_file(folder.join("v1.crt")).unwrap()];
        let mismatched = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
        let config = rustls::ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let config = config.unwrap().with_no_client_auth();
        let config = config.with_cert_resolver(Arc::new(SingleCertAndKey::from(mismatched)));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("postgres://ann@{}/app?sslmode=require&connect_timeout=60", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0; 8]).and_then(|()| stream.write_all(b"S")).unwrap();
            let _ = rustls::ServerConnection::new(Arc::new(config)).unwrap().complete_io(&mut stream);
        });
        assert_fails(PostgresLedger::open_existing(&url), LedgerErrorKind::Unavailable, "BadSignature");
    }
}
