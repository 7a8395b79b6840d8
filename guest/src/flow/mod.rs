//! Picks what a call does next. A write call enters at `meet`, and `run` has the loop that takes it from there.

pub mod answer;
pub mod background;
pub mod begin;
mod decide;
pub mod defer;
pub mod finish;
pub mod gate;
pub mod hold;
pub mod learn;
pub mod meet;
pub mod next;
pub mod observe;
pub mod read_back;
pub mod run;
mod send;
mod shadow;
mod wait;
