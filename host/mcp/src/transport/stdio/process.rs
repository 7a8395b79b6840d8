//! A server as a child process, and its end.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use self::platform::Family;

/// Launchers such as `npx` run the server as a grandchild, so dropping this kills all that the command started.
pub(crate) struct ServerProcess(Family);

impl ServerProcess {
    /// The server inherits the environment, the folder and stderr.
    pub fn start(command: &[OsString]) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (program, arguments) = command.split_first().context("no server command was given")?;
        let mut command = platform::command(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let started =
            Family::start(command).with_context(|| format!("cannot start the server `{}`", program.display()));
        let (family, stdin, stdout) = started?;
        Ok((Self(family), stdin.context("the server has no stdin")?, stdout.context("the server has no stdout")?))
    }

    pub async fn exited(&mut self) -> Option<ExitStatus> {
        self.0.wait_for_first().await.ok()
    }

    pub fn kill(&mut self) {
        self.0.kill();
    }

    /// Asks the server to end, and gives it `patience` to do so.
    pub async fn terminate(mut self, patience: Duration) {
        #[cfg(unix)]
        self.0.signal(libc::SIGTERM);
        let _ = timeout(patience, self.exited()).await;
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(unix)]
mod platform {
    use std::ffi::OsStr;
    use std::io;
    use std::process::ExitStatus;

    use tokio::process::{Child, ChildStdin, ChildStdout, Command};

    pub fn command(program: &OsStr) -> Command {
        Command::new(program)
    }

    /// A process group.
    pub struct Family {
        first: Child,
        group: Option<u32>,
    }

    impl Family {
        pub fn start(mut command: Command) -> io::Result<(Self, Option<ChildStdin>, Option<ChildStdout>)> {
            let mut first = command.process_group(0).spawn()?;
            let (stdin, stdout) = (first.stdin.take(), first.stdout.take());
            Ok((Self { group: first.id(), first }, stdin, stdout))
        }

        pub async fn wait_for_first(&mut self) -> io::Result<ExitStatus> {
            self.first.wait().await
        }

        pub fn kill(&mut self) {
            self.signal(libc::SIGKILL);
            self.group = None;
        }

        pub fn signal(&self, number: libc::c_int) {
            let Some(group) = self.group.and_then(|id| libc::pid_t::try_from(id).ok()) else { return };
            // SAFETY: `killpg` takes no pointer. The group is the one that `start` made.
            unsafe { libc::killpg(group, number) };
        }
    }
}

/// Windows has no signal that asks a process to end. All that a server sees is that its stdin closes.
#[cfg(windows)]
mod platform {
    use std::ffi::OsStr;
    use std::io;
    use std::process::ExitStatus;

    use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
    use tokio::process::{ChildStdin, ChildStdout, Command};

    /// Rust looks only for an `.exe`, whereas `npx` is `npx.cmd`. Given a batch file's whole name, it escapes the
    /// arguments for `cmd.exe`, and refuses one that cannot be escaped.
    pub fn command(program: &OsStr) -> Command {
        Command::new(which::which(program).unwrap_or_else(|_| program.into()))
    }

    /// A job object. Windows also ends its processes if the proxy is killed, which is how clients stop it there.
    pub struct Family(Box<dyn ChildWrapper>);

    impl Family {
        pub fn start(command: Command) -> io::Result<(Self, Option<ChildStdin>, Option<ChildStdout>)> {
            let mut job = CommandWrap::from(command).wrap(KillOnDrop).wrap(JobObject).spawn()?;
            let (stdin, stdout) = (job.stdin().take(), job.stdout().take());
            Ok((Self(job), stdin, stdout))
        }

        /// The job's own `wait` lasts until all of its processes have ended.
        pub async fn wait_for_first(&mut self) -> io::Result<ExitStatus> {
            self.0.inner_mut().wait().await
        }

        pub fn kill(&mut self) {
            let _ = self.0.start_kill();
        }
    }
}
