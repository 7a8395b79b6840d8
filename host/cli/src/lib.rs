//! The `onceguard` command, as a library so that other packages can ship it.

mod chronology;
mod commands;
mod component;
mod diagnostics;
mod exit;
mod guide;
mod listener;
mod logs;
mod lookup;
mod operations;
mod options;
mod origin;
mod registry;
mod repeat;
mod review;
mod server;
mod stderr;
mod terminal;
mod usage;
mod write;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

use crate::exit::Exit;

const EXIT_CODES: &str = "Exit codes: 0 done, 1 refused or the answer is no, 2 wrong usage, 3 failed.";

/// Makes an agent's writes happen once, even when the answer is lost.
#[derive(Parser)]
#[command(name = "onceguard", bin_name = "onceguard", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Runs a command line, whose first item is the program, and gives the exit code: 0 if it was done, 1 if it was
/// refused or the answer is no, 2 for wrong usage, 3 if it failed.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    #[cfg(unix)]
    outlive_the_file_size_limit();
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let exit = match Cli::try_parse_from(&args) {
        Ok(cli) => {
            let program = args.into_iter().next().unwrap_or_default();
            cli.command.run(&program).unwrap_or_else(|error| exit::report(&error))
        }
        // Clap quotes what was typed, which may have been pasted from anywhere.
        Err(error) if error.use_stderr() => match usage::explain(&error, &Cli::command(), &args) {
            Some(problem) => exit::report(&problem.into()),
            None => {
                error.to_string().lines().for_each(terminal::note);
                Exit::Usage
            }
        },
        Err(help) => {
            _ = help.print();
            Exit::Done
        }
    };
    stderr::flush();
    exit as u8
}

/// A write past `ulimit -f` kills the process unless its signal is caught, and then it fails as on a full disk. Ignoring
/// the signal would do too, but the servers that we start would inherit that.
#[cfg(unix)]
fn outlive_the_file_size_limit() {
    extern "C" fn go_on(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGXFSZ, go_on as *const () as libc::sighandler_t) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
