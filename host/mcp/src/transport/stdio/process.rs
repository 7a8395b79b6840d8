//! A server as a child process, and its end.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// The server leads a process group of its own, since launchers such as `npx` run it as a grandchild. Dropping this
/// kills that group.
pub(crate) struct ServerProcess {
    child: Child,
    group: Option<u32>,
}

impl ServerProcess {
    /// The server inherits the environment, the folder and stderr.
    pub fn start(command: &[OsString]) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (program, arguments) = command.split_first().context("no server command was given")?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot start the server `{}`", program.display()))?;
        let stdin = child.stdin.take().context("the server has no stdin")?;
        let stdout = child.stdout.take().context("the server has no stdout")?;
        Ok((Self { group: child.id(), child }, stdin, stdout))
    }

    pub async fn exited(&mut self) -> Option<ExitStatus> {
        self.child.wait().await.ok()
    }

    pub fn kill(&mut self) {
        self.signal(Signal::Kill);
        self.group = None;
    }

    /// Asks the server to end, and gives it `patience` to do so.
    pub async fn terminate(mut self, patience: Duration) {
        self.signal(Signal::Terminate);
        let _ = timeout(patience, self.exited()).await;
    }

    #[cfg(unix)]
    fn signal(&self, signal: Signal) {
        let Some(group) = self.group.and_then(|id| libc::pid_t::try_from(id).ok()) else { return };
        let number = match signal {
            Signal::Terminate => libc::SIGTERM,
            Signal::Kill => libc::SIGKILL,
        };
        // SAFETY: `killpg` takes no pointer. The group is the one that `start` made.
        unsafe { libc::killpg(group, number) };
    }

    #[cfg(not(unix))]
    fn signal(&self, _: Signal) {}
}

enum Signal {
    Terminate,
    Kill,
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
