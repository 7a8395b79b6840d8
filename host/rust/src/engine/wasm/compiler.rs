//! The ways to turn a component into machine code.

use wasmtime::{Config, Engine, Strategy};

use crate::limits;

/// More than the data that a guard starts with.
const MAX_IMAGE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compiler {
    /// Winch, which compiles a guard in a tenth of the time. Not every processor or component suits it.
    Quick,
    /// Cranelift, on every core.
    Optimising,
    /// The same code, from one thread. That leaves the other cores to the host, and works in a forked process,
    /// which has lost the threads that its parent compiled with.
    Background,
}

impl Compiler {
    pub(super) fn engine(self) -> wasmtime::Result<Engine> {
        let mut config = Config::new();
        config.strategy(if self == Self::Quick { Strategy::Winch } else { Strategy::Cranelift });
        config.parallel_compilation(self != Self::Background);
        config.consume_fuel(true).generate_address_map(false).wasm_backtrace_max_frames(None);
        if limits::address_space_bytes().is_some() {
            // An instance usually reserves over 4 GiB of addresses, which spares its code the checks of bounds.
            config.memory_reservation(0).memory_reservation_for_growth(16 << 20).memory_guard_size(64 << 10);
        }
        if limits::file_bytes().is_some_and(|bytes| bytes < MAX_IMAGE_BYTES) {
            // The image that instances share would be a file in memory, to which the limit applies too.
            config.memory_init_cow(false);
        }
        Engine::new(&config)
    }
}
