//! One connection to the primary.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Host};
use super::fault::Fault;
use super::wire::{self, Executor, Socket};

/// How long a caller waits for a cancel request to leave, since its process may be about to end.
const CANCEL_WAIT: Duration = Duration::from_millis(200);

/// Moves a connection's bytes, and gives what the server says unasked.
type Pump = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<Result<AsyncMessage, Error>>> + Send>;

/// Dropping one only closes this process's descriptor, so a fork's child cannot disturb its parent's session.
pub(super) struct Connection {
    client: Client,
    pump: Pump,
    executor: Arc<Executor>,
    route: Route,
    local: Option<SocketAddr>,
}

/// How to reach the same server again.
#[derive(Clone)]
struct Route {
    connector: MakeRustlsConnect,
    name: String,
    peer: Host,
    timeout: Duration,
}

impl Connection {
    pub(super) fn open(address: &Address, host: &Host) -> Result<Self, Fault> {
        let mut connector = address.tls.connector().map_err(Fault::Rejected)?;
        let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &host.name);
        let (socket, executor) = wire::connect(host, address.timeout)?;
        let route = Route { connector, name: host.name.clone(), peer: socket.peer.clone(), timeout: address.timeout };
        let local = socket.local;
        let (client, mut link) = executor.block_on(address.login_at(host).connect_raw(socket, tls))?;
        Ok(Self { client, pump: Box::new(move |context| link.poll_message(context)), executor, route, local })
    }

    /// Our own address, unless this is a Unix socket, and the port that we dialled.
    pub(super) fn ends(&self) -> (Option<SocketAddr>, u16) {
        (self.local, self.route.peer.port)
    }

    pub(super) fn set_patience(&self, patience: Duration) {
        self.executor.set_patience(patience);
    }

    /// Requests that `exchange` awaits together are sent together, in the order in which they are first polled.
    /// After a failure the connection must be dropped.
    pub(super) fn run<T>(&mut self, exchange: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T, Fault> {
        let answer = self.wait_for(exchange);
        if matches!(answer, Err(Fault::Silent)) {
            self.cancel();
        }
        answer
    }

    /// A session that waits for a standby does not notice that its client has gone, and keeps its locks and its place
    /// on the server. What it answers to this is never read.
    fn cancel(&self) {
        let (token, Route { mut connector, name, peer, timeout }) = (self.client.cancel_token(), self.route.clone());
        let (sender, receiver) = mpsc::channel();
        let _ = std::thread::Builder::new().name("onceguard-cancel".to_owned()).spawn(move || {
            let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &name);
            if let Ok((socket, executor)) = wire::connect(&peer, timeout) {
                let _ = sender.send(executor.block_on(token.cancel_query_raw(socket, tls)));
            }
        });
        let _ = receiver.recv_timeout(CANCEL_WAIT);
    }

    fn wait_for<T>(&mut self, exchange: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T, Fault> {
        let Self { client, pump, executor, .. } = self;
        let mut exchange = pin!(exchange(client));
        executor.block_on(poll_fn(|context| {
            if let Poll::Ready(answer) = exchange.as_mut().poll(context) {
                return Poll::Ready(answer.map_err(Fault::from));
            }
            loop {
                return Poll::Ready(Err(match std::task::ready!(pump(context)) {
                    // A commit whose wait for a standby was cancelled ends with this warning, and then succeeds.
                    Some(Ok(AsyncMessage::Notice(notice))) if notice.routine() == Some("SyncRepWaitForLSN") => {
                        Fault::Unreachable(notice.message().to_owned())
                    }
                    Some(Ok(_)) => continue,
                    Some(Err(error)) => error.into(),
                    None => Fault::Unreachable("connection closed".to_owned()),
                }));
            }
        }))
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub(super) fn close(self) {
        let Self { client, mut pump, .. } = self;
        drop(client);
        let _ = pump(&mut Context::from_waker(Waker::noop()));
    }
}
