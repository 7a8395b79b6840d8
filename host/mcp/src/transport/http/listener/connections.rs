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
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::socket::{Peer, Socket};
use crate::log;

const MAX_CONNECTIONS: usize = 4096;
/// Connections past the limit that are being told so.
const MAX_REFUSALS: usize = 32;
const REFUSAL_PATIENCE: Duration = Duration::from_millis(100);
const REFUSAL: &str = "onceguard has too many connections, and sent nothing; try again later\n";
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
    let (most, mut refusals) = (make_room(), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            () = &mut stop => return connections,
            Some(_) = connections.join_next() => continue,
            Some(_) = refusals.join_next() => continue,
            accepted = socket.accept(), if refusals.len() < MAX_REFUSALS => accepted,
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
        if connections.len() >= most {
            if !std::mem::replace(&mut has_complained, true) {
                let help = if most < MAX_CONNECTIONS { "; raise `ulimit -n` to allow more" } else { "" };
                log(format_args!("refusing connections, since {most} are open{help}"));
            }
            refusals.spawn(timeout(REFUSAL_PATIENCE, refuse(stream)));
            continue;
        }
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

/// Raises the soft limit on open files as far as is needed and allowed. Gives how many connections fit under it.
#[cfg(unix)]
fn make_room() -> usize {
    // A connection may need a second one to the server. The rest is for the ledger, the refusals and the log.
    const SPARE: libc::rlim_t = 128;
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: each call is given a whole struct. If one fails, the limit stays as it was.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        let needed = limit.rlim_max.min(2 * MAX_CONNECTIONS as libc::rlim_t + SPARE);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_cur.max(needed), ..limit });
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
    }
    (limit.rlim_cur.saturating_sub(SPARE) / 2).clamp(8, MAX_CONNECTIONS as libc::rlim_t) as usize
}

#[cfg(not(unix))]
fn make_room() -> usize {
    MAX_CONNECTIONS
}

async fn refuse(mut stream: TcpStream) -> std::io::Result<u64> {
    let head = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\nContent-Type: text/plain";
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{REFUSAL}", REFUSAL.len()).as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and the client might lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
