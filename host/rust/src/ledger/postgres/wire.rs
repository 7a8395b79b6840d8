//! Runs tokio-postgres on a blocking socket, on the caller's thread.
//!
//! A ledger is called from plain threads, from inside a tokio runtime, where no second one may be entered, and from
//! the children of a fork, which inherit no thread. With no runtime of its own it is safe in all three.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::address::Host;
use crate::lock;

trait Stream: Read + Write + Send {
    fn set_patience(&self, patience: Duration) -> io::Result<()>;

    fn local(&self) -> Option<SocketAddr> {
        None
    }
}

impl Stream for TcpStream {
    fn local(&self) -> Option<SocketAddr> {
        self.local_addr().ok()
    }

    fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(patience)).and(self.set_write_timeout(Some(patience)))
    }
}

#[cfg(unix)]
impl Stream for std::os::unix::net::UnixStream {
    fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(patience)).and(self.set_write_timeout(Some(patience)))
    }
}

/// Writes block. A read blocks only once nothing else can go on, so that a pipeline is sent whole first.
pub(super) struct Socket {
    stream: Box<dyn Stream>,
    executor: Arc<Executor>,
    /// The very server that was reached, of those that a name may stand for.
    pub(super) peer: Host,
    pub(super) local: Option<SocketAddr>,
}

#[derive(Default)]
pub(super) struct Executor {
    woken: AtomicBool,
    may_block: AtomicBool,
    new_patience: Mutex<Option<Duration>>,
}

impl Wake for Executor {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Relaxed);
    }
}

impl Executor {
    /// Replaces the socket's timeout, from its next read on.
    pub(super) fn set_patience(&self, patience: Duration) {
        *lock(&self.new_patience) = Some(patience);
    }

    /// The future must wait for nothing but this executor's socket.
    pub(super) fn block_on<T>(self: &Arc<Self>, future: impl Future<Output = T>) -> T {
        let (mut future, waker) = (pin!(future), Waker::from(self.clone()));
        self.may_block.store(false, Relaxed);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.may_block.store(!self.woken.swap(false, Relaxed), Relaxed);
        }
    }
}

/// No read or write of the socket waits for longer than `timeout`.
pub(super) fn connect(host: &Host, timeout: Duration) -> io::Result<(Socket, Arc<Executor>)> {
    let (stream, name) =
        if host.is_socket() { (connect_locally(host)?, host.name.clone()) } else { connect_by_tcp(host, timeout)? };
    stream.set_patience(timeout)?;
    let executor = Arc::<Executor>::default();
    Ok((
        Socket { local: stream.local(), stream, executor: executor.clone(), peer: Host { name, port: host.port } },
        executor,
    ))
}

fn connect_by_tcp(host: &Host, timeout: Duration) -> io::Result<(Box<dyn Stream>, String)> {
    let mut connected = Err(io::Error::other("its name has no address"));
    for address in (host.name.as_str(), host.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = connected?;
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr()?.ip().to_string();
    Ok((Box::new(stream), peer))
}

#[cfg(unix)]
fn connect_locally(host: &Host) -> io::Result<Box<dyn Stream>> {
    let stream = std::os::unix::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", host.name, host.port))?;
    Ok(Box::new(stream))
}

#[cfg(not(unix))]
fn connect_locally(_: &Host) -> io::Result<Box<dyn Stream>> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, "this system has no Unix sockets"))
}

fn blocking(mut transfer: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match transfer() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // This is how Unix reports a timeout, and rustls would take it for "try again".
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(io::ErrorKind::TimedOut.into()),
            ended => return ended,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.executor.may_block.swap(false, Relaxed) {
            return Poll::Pending;
        }
        if let Some(patience) = lock(&self.executor.new_patience).take() {
            self.stream.set_patience(patience)?;
        }
        // The room is zeroed first, which for all of a large buffer would take longer than the read.
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(64 << 10));
        Poll::Ready(blocking(|| self.stream.read(room)).map(|count| buffer.advance(count)))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(blocking(|| self.stream.write(bytes)))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
