//! Breaks down at the worst moment: the inner guard has recorded the write and said to send it.

#[path = "../../../../examples/wrapper/src/wrapper.rs"]
mod wrapper;

use std::hint::black_box;

wit_bindgen::generate!({ path: "../../../wit", world: "wrapper" });

#[cfg(feature = "wasi")]
mod dice {
    wit_bindgen::generate!({
        inline: "package wasi:random@0.2.0;
            interface random { get-random-u64: func() -> u64; }
            world dice { import random; }",
    });
}

fn objection(args: &str) -> Option<&'static str> {
    while black_box(args).contains("loop for ever") {}
    while black_box(args).contains("eat all memory") {
        black_box(Vec::<u8>::with_capacity(256 << 20)).leak();
    }
    #[cfg(feature = "wasi")]
    black_box(dice::wasi::random::random::get_random_u64());
    None
}
