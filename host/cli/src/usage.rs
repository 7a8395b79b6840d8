//! The mistakes on a command line for which clap's own advice would not help.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command};

use crate::exit::Problem;

pub fn explain(error: &clap::Error, root: &Command, args: &[OsString]) -> Option<Problem> {
    let word = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)?.to_string();
    let (mut command, mut name) = (root, root.get_name().to_owned());
    for arg in args.iter().skip(1) {
        let Some(below) = command.find_subcommand(arg) else { break };
        (command, name) = (below, format!("{name} {}", below.get_name()));
    }
    let help = match command.get_name() {
        "check" | "test" | "seal" if word == "--policy" => format!("give the policy with no flag: `{name} FILE`"),
        _ if !word.starts_with('-') && command.get_positionals().any(Arg::is_last_set) => {
            format!("the server's command goes last, after `--`: `{name} ... -- COMMAND...`")
        }
        _ => return None,
    };
    Some(Problem::usage(format!("unexpected argument `{word}`"), help))
}
