//! A client's connection, which knows when a reply has really been written.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use crate::lock;
use crate::wire::link::{Outgoing, Sent};

/// A client that reads nothing for this long has hung up, and must not hold up a server that others share.
const STALL_PATIENCE: Duration = Duration::from_secs(30);

/// The messages that hyper has been given. It flushes the socket only when it has written all that it holds.
#[derive(Clone, Default)]
pub(super) struct Flushes(Arc<Mutex<Vec<Outgoing>>>);

impl Flushes {
    pub fn report_when_written(&self, message: Option<Outgoing>) {
        lock(&self.0).extend(message);
    }
}

/// Where a request came from.
#[derive(Clone)]
pub(in crate::transport::http) struct Peer {
    pub address: IpAddr,
    pub(super) flushes: Flushes,
}

pub(super) struct Socket {
    stream: TcpStream,
    flushes: Flushes,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> (Self, Flushes) {
        let _ = stream.set_nodelay(true);
        let flushes = Flushes::default();
        (Self { stream, flushes: flushes.clone(), stall: None }, flushes)
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, pieces) {
            self.stall = None;
            return Poll::Ready(written);
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_PATIENCE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.flushes.0).drain(..).for_each(|message| message.report(Sent::Whole));
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
