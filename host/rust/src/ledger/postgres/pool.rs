//! Connections, lent in the order in which they were asked for, and not waited for while the server is silent.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio_postgres::{Client, Error};

use super::address::{Address, Host};
use super::begin::Begin;
use super::clock::{Clock, Moment};
use super::connection::Connection;
use super::fault::Fault;
use super::flush::Stall;
use super::recent::Recent;
use super::schema;
use crate::{LedgerError, lock};

/// A firewall may have forgotten an older connection, and finding that out would cost a write.
const MAX_IDLE_US: i64 = 60_000_000;
/// How long a caller waits to hear whether a silent server is back. The attempt goes on without it.
pub(super) const GLANCE: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    pub(super) address: Address,
    pub(super) begin: Begin,
    pub(super) recent: Recent,
    pub(super) clock: Clock,
    /// That of the first ledger seen. One that vanishes later must not be replaced by an empty one unnoticed.
    pub(super) ledger_id: OnceLock<String>,
    pub(super) stall: Stall,
    creates: bool,
    /// Which of the hosts was last found to be the primary.
    primary: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    process: u32,
    idle: Vec<(Connection, Moment)>,
    lent: usize,
    waiting: VecDeque<Sender<()>>,
    dialling: usize,
    is_silent: bool,
}

impl Pool {
    pub(super) fn new(address: Address, creates: bool) -> Arc<Self> {
        let (recent, clock, ledger_id, stall, primary, state) = Default::default();
        Arc::new(Self {
            begin: Begin::new(address.timeout),
            address,
            recent,
            clock,
            ledger_id,
            stall,
            creates,
            primary,
            state,
        })
    }

    pub(super) fn may_create(&self) -> bool {
        self.creates && self.ledger_id.get().is_none()
    }

    pub(super) fn describe(&self, fault: Fault) -> LedgerError {
        fault.at(&self.address.location)
    }

    /// After a fork, the connections and the threads that this counts are the parent's.
    fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, process) = (lock(&self.state), std::process::id());
        if state.process != process {
            *state = State { process, ..State::default() };
        }
        state
    }

    pub(super) fn lend(self: &Arc<Self>) -> Result<Lease, Fault> {
        self.wait_for_place()?;
        let mut lease = Lease { pool: self.clone(), connection: None, is_reused: true };
        let now = Moment::now();
        let mut state = self.state();
        let stale: Vec<_> = state.idle.extract_if(.., |(_, since)| now.us_since(*since) > MAX_IDLE_US).collect();
        lease.connection = state.idle.pop().map(|(connection, _)| connection);
        drop(state);
        stale.into_iter().for_each(|(connection, _)| connection.close());
        if lease.connection.is_none() {
            lease.redial()?;
        }
        Ok(lease)
    }

    fn wait_for_place(&self) -> Result<(), Fault> {
        let mut state = self.state();
        if state.lent < self.address.pool_size {
            state.lent += 1;
            return Ok(());
        }
        let (sender, receiver) = mpsc::channel();
        state.waiting.push_back(sender);
        drop(state);
        receiver.recv_timeout(self.address.timeout + GLANCE).or_else(|_| {
            // Places are handed over under this lock, so none can be sent between the last look and the drop.
            let _state = self.state();
            let last_look = receiver.try_recv();
            drop(receiver);
            last_look.map_err(|_| Fault::Busy)
        })
    }

    /// Connects on a thread of its own, since looking up a name has no timeout.
    fn dial(self: &Arc<Self>) -> Result<Connection, Fault> {
        let (sender, receiver) = mpsc::channel();
        let mut state = self.state();
        let patience = match state.is_silent {
            true if state.dialling > 0 => return Err(Fault::Silent),
            true => GLANCE,
            false => self.address.timeout * self.address.hosts.len() as u32,
        };
        let pool = self.clone();
        std::thread::Builder::new().name("onceguard-dial".to_owned()).spawn(move || {
            let found = pool.find_primary();
            let mut state = pool.state();
            state.dialling -= 1;
            state.is_silent = matches!(found, Err(Fault::Silent));
            if let Err(mpsc::SendError(Ok(connection))) = sender.send(found) {
                state.idle.push((connection, Moment::now()));
            }
        })?;
        state.dialling += 1;
        drop(state);
        receiver.recv_timeout(patience).unwrap_or_else(|_| {
            let mut state = self.state();
            let last_look = receiver.try_recv();
            drop(receiver);
            state.is_silent |= last_look.is_err();
            last_look.unwrap_or(Err(Fault::Silent))
        })
    }

    fn find_primary(&self) -> Result<Connection, Fault> {
        let hosts = &self.address.hosts;
        let mut faults = Vec::new();
        for (at, host) in hosts.iter().enumerate().cycle().skip(self.primary.load(Ordering::Relaxed)).take(hosts.len())
        {
            match self.connect(host) {
                Ok(connection) => {
                    self.primary.store(at, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(fault @ (Fault::Unreachable(_) | Fault::Silent)) => faults.push(fault),
                Err(fault) => return Err(fault),
            }
        }
        Err(faults.into_iter().max_by_key(|fault| matches!(fault, Fault::Silent)).unwrap_or(Fault::Silent))
    }

    fn connect(&self, host: &Host) -> Result<Connection, Fault> {
        let mut connection = Connection::open(&self.address, host)?;
        schema::prepare(&mut connection, self)?;
        Ok(connection)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.state().idle.drain(..).for_each(|(connection, _)| connection.close());
    }
}

/// A place in the pool. Its connection goes back on drop, so it must be left with no transaction open.
pub(super) struct Lease {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    /// It has lain idle and has not been heard from since, so the server may have restarted.
    is_reused: bool,
}

impl Lease {
    fn redial(&mut self) -> Result<(), Fault> {
        (self.connection, self.is_reused) = (Some(self.pool.dial()?), false);
        Ok(())
    }

    pub(super) fn discard(&mut self) {
        self.connection = None;
    }

    /// Sets how long the server may be silent, for as long as this connection lasts.
    pub(super) fn set_patience(&self, patience: Duration) {
        if let Some(connection) = &self.connection {
            connection.set_patience(patience);
        }
    }

    /// One round trip. The first of a lease may be made twice. After a failure the connection is not used again.
    pub(super) fn run<T>(&mut self, exchange: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T, Fault> {
        let answer = self.connection.as_mut().ok_or(Fault::Conflict)?.run(async |client| exchange(client).await);
        let was_reused = std::mem::take(&mut self.is_reused);
        let Err(fault) = answer else { return answer };
        self.discard();
        if matches!(fault, Fault::Unreachable(_) | Fault::Silent) {
            let mut state = self.pool.state();
            state.idle.clear();
            state.is_silent |= matches!(fault, Fault::Silent);
        }
        if was_reused && matches!(fault, Fault::Unreachable(_)) {
            self.redial()?;
            return self.run(exchange);
        }
        Err(fault)
    }

    /// The same, as a transaction of its own.
    pub(super) fn transact<T>(&mut self, exchange: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T, Fault> {
        let pool = self.pool.clone();
        self.run(async |client| pool.begin.around(client, exchange(client)).await)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        if let Some(connection) = self.connection.take() {
            state.is_silent = false;
            state.idle.push((connection, Moment::now()));
        }
        while let Some(next) = state.waiting.pop_front() {
            if next.send(()).is_ok() {
                return;
            }
        }
        state.lent = state.lent.saturating_sub(1);
    }
}
