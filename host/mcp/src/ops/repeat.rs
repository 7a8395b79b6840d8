//! `--repeat auto`, for a component that may be older than the option.

use onceguard::{Builder, Error, Guard};

const UNKNOWN_OPTION: &str = "going on without `--repeat auto`, which this guard does not know; seal its policy again";

/// Builds a guard that holds the repeat of a write that adds. A component that refuses the option is built without it.
pub fn build_holding_repeats(builder: &Builder, warn: impl FnOnce(&'static str)) -> Result<Guard, Error> {
    match builder.clone().options(r#"{"repeat":"auto"}"#).build() {
        // If the fault is in a policy, this fails too, and says so.
        Err(Error::Policy(_)) => builder.build().inspect(|_| warn(UNKNOWN_OPTION)),
        built => built,
    }
}
