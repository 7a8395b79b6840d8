//! `--repeat`, which the proxy and the hook share.

use onceguard::{Builder, Error, Guard};

use crate::terminal;

#[derive(clap::Args, Clone, Copy)]
pub struct RepeatArg {
    /// With `auto`, hold the repeat of a write that adds, such as a second equal charge, until it is confirmed
    #[arg(long, value_name = "MODE")]
    repeat: Option<Mode>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    Auto,
}

impl RepeatArg {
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
