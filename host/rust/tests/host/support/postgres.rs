//! A real PostgreSQL, run by tests/support/postgres-server. It ends when this process does.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use onceguard::PostgresLedger;

pub const PASSWORD: &str = "hunter2";

pub struct Server {
    pub port: u16,
    /// Holds its socket and its certificates.
    pub folder: PathBuf,
    script: Mutex<(Child, Lines<BufReader<ChildStdout>>)>,
    databases: AtomicU32,
}

impl Server {
    /// For tests that leave the server itself alone.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Server>> = LazyLock::new(Server::start);
        SHARED.clone()
    }

    pub fn start() -> Arc<Self> {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/support/postgres-server"));
        // These tests crash the server and never the machine, so what is written need not reach the disk.
        command.args(["-c", "fsync=off"]);
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let greeting = lines.next().expect("PostgreSQL did not start").unwrap();
        let (port, folder) = greeting.split_once(' ').unwrap();
        let (script, databases) = (Mutex::new((script, lines)), 0.into());
        Arc::new(Self { port: port.parse().unwrap(), folder: folder.into(), script, databases })
    }

    /// One of the script's commands. Gives what it printed.
    pub fn order(&self, command: &str) -> String {
        let (script, lines) = &mut *self.script.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(script.stdin.as_mut().unwrap(), "{}", command.replace('\n', " ")).unwrap();
        let mut printed = Vec::new();
        loop {
            match lines.next().unwrap().unwrap() {
                line if line == "ok" => return printed.join("\n"),
                line if line == "failed" => panic!("`{command}` failed"),
                line => printed.push(line),
            }
        }
    }

    pub fn new_database(self: &Arc<Self>) -> Database {
        self.new_database_with("")
    }

    pub fn new_database_with(self: &Arc<Self>, options: &str) -> Database {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.order(&format!("sql postgres CREATE DATABASE {name} {options}"));
        Database { server: self.clone(), name }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.script.get_mut().unwrap_or_else(PoisonError::into_inner).0.wait();
    }
}

pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
}

impl Database {
    /// Its timeout is one that a busy machine does not reach. More parameters may follow an `&`.
    pub fn url(&self) -> String {
        self.url_at(&format!("127.0.0.1:{}", self.server.port))
    }

    pub fn url_at(&self, hosts: &str) -> String {
        format!("postgres://ledger:{PASSWORD}@{hosts}/{}?connect_timeout=60", self.name)
    }

    pub fn open(&self) -> PostgresLedger {
        PostgresLedger::open(&self.url()).unwrap()
    }

    /// Its sessions have this `application_name`.
    pub fn open_as(&self, name: &str) -> PostgresLedger {
        PostgresLedger::open(&format!("{}&application_name={name}", self.url())).unwrap()
    }

    pub fn sql(&self, text: &str) -> String {
        self.server.order(&format!("sql {} {text}", self.name))
    }

    /// Waits until one of this database's sessions is waiting for this, as `pg_stat_activity` names it.
    pub fn wait_for(&self, event: &str) {
        let query =
            format!("SELECT 1 FROM pg_stat_activity WHERE datname = '{}' AND wait_event = '{event}'", self.name);
        eventually(|| !self.sql(&query).is_empty());
    }
}

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
