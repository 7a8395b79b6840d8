//! `--repeat`, which the proxy and the hook share.

use onceguard::{Builder, Error, Guard};

use crate::terminal;

#[derive(clap::Args, Clone, Copy)]
pub struct RepeatArg {
    /// Whether to hold the repeat of a write that adds, such as a second equal charge [default: off, but auto for
    /// `install` and `hook install`]
    #[arg(long, value_name = "MODE")]
    repeat: Option<Mode>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Hold it until it is confirmed
    Auto,
    /// Send it, unless a policy says otherwise
    Off,
}

impl RepeatArg {
    pub fn or_auto(self) -> Self {
        Self { repeat: self.repeat.or(Some(Mode::Auto)) }
    }

    pub fn is_auto(self) -> bool {
        matches!(self.repeat, Some(Mode::Auto))
    }

    pub fn build(self, builder: &Builder) -> Result<Guard, Error> {
        if !self.is_auto() {
            return builder.build();
        }
        onceguard_mcp::build_holding_repeats(builder, |warning| terminal::note(format!("warning: {warning}")))
    }
}
