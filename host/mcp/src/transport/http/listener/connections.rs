//! Takes connections, and serves HTTP on each.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::socket::{Peer, Socket};
use crate::log;

const MAX_CONNECTIONS: usize = 4096;
/// Longer than the idle time of common load balancers, so that it is they who close a connection.
const HEAD_PATIENCE: Duration = Duration::from_secs(75);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `stop` completes. Gives the connections that are left, each of which ends after its current request.
pub(in crate::transport::http) async fn serve<F, B>(
    socket: TcpListener,
    answer: impl Fn(Request<Incoming>, Peer) -> F + Clone + Send + 'static,
    stop: impl Future<Output = ()>,
) -> JoinSet<()>
where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let (open, mut connections) = (watch::Sender::new(()), JoinSet::new());
    let (mut stop, mut has_complained) = (pin!(stop), false);
    loop {
        let accepted = tokio::select! {
            () = &mut stop => return connections,
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut has_complained, true) {
                    log(format_args!("cannot accept a connection: {error}"));
                }
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        has_complained = false;
        let ((socket, flushes), answer, mut open) = (Socket::new(stream), answer.clone(), open.subscribe());
        let peer = Peer { address: address.ip(), flushes };
        let service = service_fn(move |request| {
            let response = answer(request, peer.clone());
            async move { Ok::<_, Infallible>(response.await) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
        let connection = http.serve_connection(TokioIo::new(socket), service).with_upgrades();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                _ = open.changed() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
}
