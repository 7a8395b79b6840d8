//! The stdio transport on both sides: the proxy stands where the server stood, and the server is its child.

#[cfg(test)]
mod framing_tests;
pub(crate) mod lines;
pub(crate) mod process;

use std::ffi::OsString;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::maybe_done;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::lines::{LineReader, write_lines};
use self::process::ServerProcess;
use crate::Proxy;
use crate::session::{Carriage, Inbox, Session, Shared};
use crate::wire::link::{Link, Queue};
pub(crate) use platform::own_pipes;
pub use platform::stop_signal;

/// The official clients kill a server two seconds after they have asked it to end, so all that follows a signal must
/// take less than that.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_millis(1100);
const GRACE_AFTER_TERMINATE: Duration = Duration::from_millis(400);
const GRACE_TO_RECORD: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// The two directions of one connection.
pub struct Pipes {
    pub from: Box<dyn AsyncRead + Unpin + Send>,
    pub to: Box<dyn AsyncWrite + Unpin + Send>,
}

/// Which side ended the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Client,
    Server,
}

/// Starts the server, and relays between it and this process's stdin and stdout until either side ends or a signal
/// comes. Gives the server's status if it was the server that ended. No process of the server's is left behind.
pub async fn serve(proxy: Arc<Proxy>, command: &[OsString]) -> Result<Option<ExitStatus>> {
    let signal = stop_signal()?;
    let (mut process, stdin, stdout) = ServerProcess::start(command)?;
    let server = Pipes { from: Box::new(stdout), to: Box::new(stdin) };
    let (stop, mut stopped) = watch::channel(false);
    let stopping = async move { drop(stopped.changed().await) };
    let mut session = pin!(maybe_done(relay(proxy.clone(), own_pipes(), server, stopping)));
    let ended = async {
        tokio::select! {
            () = &mut session => {
                let status = timeout(GRACE_AFTER_TERMINATE, process.exited()).await.ok().flatten();
                status.filter(|_| session.as_mut().output_mut().copied() == Some(Ending::Server))
            }
            // What the server started may hold its stdout open.
            status = process.exited() => {
                process.kill();
                let _ = timeout(proxy.options.grace * 3, &mut session).await;
                status
            }
        }
    };
    let status = tokio::select! {
        // A service manager signals the server too, whose end is then no failure.
        biased;
        () = signal => {
            proxy.stop();
            let drain = proxy.options.drain_or(GRACE_AFTER_SIGNAL);
            proxy.give_up_after(drain + GRACE_AFTER_TERMINATE + GRACE_TO_RECORD * 2);
            stop.send_replace(true);
            tracing::info!("stopping on a signal");
            let _ = timeout(drain, &mut session).await;
            None
        }
        status = ended => status,
    };
    let recorded_by = Instant::now() + GRACE_AFTER_TERMINATE + GRACE_TO_RECORD;
    process.terminate(GRACE_AFTER_TERMINATE).await;
    // A server may answer as it ends.
    let _ = timeout_at(recorded_by, session).await;
    Ok(status)
}

/// Relays until a side closes or `stop` completes. Then it takes the answers that are still to come, for a short time.
pub async fn relay(proxy: Arc<Proxy>, client: Pipes, server: Pipes, stop: impl Future<Output = ()>) -> Ending {
    let attach = |queue, session| (write_lines(server.to, queue), read_server(server.from, session));
    relay_client(proxy, client, Carriage::default(), attach, stop).await
}

/// `relay`, for any server. `attach` gives a task that writes to it, and one that reads until it has ended.
pub(crate) async fn relay_client<W, R>(
    proxy: Arc<Proxy>,
    client: Pipes,
    carriage: Carriage,
    attach: impl FnOnce(Queue, Arc<Session>) -> (W, R),
    stop: impl Future<Output = ()>,
) -> Ending
where
    W: Future<Output = ()> + Send + 'static,
    R: Future<Output = ()> + Send + 'static,
{
    let ((to_client, client_queue), (to_server, server_queue)) = (Link::new(), Link::new());
    let shared = Shared::default();
    let session = Session::new(proxy.clone(), shared.clone(), to_client.clone(), to_server.clone(), carriage);
    let session = Arc::new(session);
    let (server_writer, server_reader) = attach(server_queue, session.clone());
    let (inbox, intake) = Inbox::open(session.clone());
    let limit = if proxy.options.shadow { usize::MAX } else { proxy.options.max_message_bytes };
    let mut client_writer = tokio::spawn(write_lines(client.to, client_queue));
    let server_writer = tokio::spawn(server_writer);
    let mut client_reader = tokio::spawn(read_client(client.from, limit, inbox, session.clone()));
    let mut server_reader = tokio::spawn(server_reader);

    let ending = tokio::select! {
        biased;
        _ = &mut client_reader => Ending::Client,
        _ = &mut client_writer => Ending::Client,
        () = stop => Ending::Client,
        _ = &mut server_reader => Ending::Server,
    };
    client_reader.abort();
    shared.stop_reading_aside();
    let grace = proxy.options.grace;
    let replied = || intake.is_finished() && !session.owes_replies();
    if ending == Ending::Client {
        session.client_closed();
        // The server's stdin stays open meanwhile, since some servers drop their work when it closes.
        wait_until(grace, replied).await;
        shared.heard_out().await;
        wait_until(grace / 3, || !session.awaits_results()).await;
        let _ = timeout(grace / 3, async { tokio::join!(to_server.close(), &mut server_reader) }).await;
    } else {
        // The guard may first wait for evidence, and then says what it knows.
        wait_until(grace * 2, || replied() && !shared.is_hearing_out()).await;
    }
    intake.abort();
    server_writer.abort();
    server_reader.abort();
    proxy.give_up_after(grace);
    session.end();
    let _ = timeout(grace, async { tokio::join!(proxy.idle(), to_client.close()) }).await;
    client_writer.abort();
    ending
}

async fn read_client(from: impl AsyncRead + Unpin, limit: usize, inbox: Inbox, session: Arc<Session>) {
    let mut lines = LineReader::new(from);
    while let Some(line) = lines.next_within(limit).await {
        inbox.receive(line).await;
    }
    session.client_closed();
}

async fn read_server(from: impl AsyncRead + Unpin, session: Arc<Session>) {
    let mut lines = LineReader::new(from);
    while let Some(line) = lines.next().await {
        session.receive_from_server(line).await;
    }
    session.server_closed();
}

async fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let met = async {
        while !condition() {
            sleep(CHECK_INTERVAL).await;
        }
    };
    let _ = timeout(patience, met).await;
}

#[cfg(unix)]
mod platform {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::os::unix::fs::FileTypeExt;

    use tokio::net::UnixStream;
    use tokio::net::unix::pipe;
    use tokio::signal::unix::{SignalKind, signal};

    use super::Pipes;

    /// Completes when this process is asked to end.
    pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        Ok(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, _ = hangup.recv() => {} }
        })
    }

    /// Tokio's own stdin and stdout pass every line through another thread. A pipe or a socket, which is what clients
    /// give, can be polled instead.
    pub fn own_pipes() -> Pipes {
        let (stdin, stdout) = (io::stdin(), io::stdout());
        let mut pipes = super::threaded_pipes();
        if let Some(socket) = socket(stdin.as_fd()) {
            pipes.from = Box::new(socket);
        } else if let Some(pipe) = unshared(stdin.as_fd()).and_then(|file| pipe::Receiver::from_file(file).ok()) {
            pipes.from = Box::new(pipe);
        }
        if let Some(socket) = socket(stdout.as_fd()) {
            pipes.to = Box::new(socket);
        } else if let Some(pipe) = unshared(stdout.as_fd()).and_then(|file| pipe::Sender::from_file(file).ok()) {
            pipes.to = Box::new(pipe);
        }
        pipes
    }

    /// Nothing if stderr is the same file: the server inherits that, and would find it non-blocking.
    fn unshared(fd: BorrowedFd) -> Option<File> {
        use std::os::unix::fs::MetadataExt;
        let open = |fd: BorrowedFd| fd.try_clone_to_owned().ok().map(File::from);
        let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        open(fd).filter(|file| identity(file) != open(io::stderr().as_fd()).as_ref().and_then(identity))
    }

    fn socket(fd: BorrowedFd) -> Option<UnixStream> {
        let file = unshared(fd).filter(|file| file.metadata().is_ok_and(|it| it.file_type().is_socket()))?;
        let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
        socket.set_nonblocking(true).ok()?;
        UnixStream::from_std(socket).ok()
    }
}

#[cfg(windows)]
mod platform {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

    pub fn own_pipes() -> super::Pipes {
        super::threaded_pipes()
    }

    pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
        let (mut interrupt, mut pause, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
        Ok(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = pause.recv() => {}, _ = close.recv() => {} }
        })
    }
}

fn threaded_pipes() -> Pipes {
    Pipes { from: Box::new(tokio::io::stdin()), to: Box::new(tokio::io::stdout()) }
}
