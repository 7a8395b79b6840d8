//! The only part that picks a ticket's next phase. `run` has the loop.

pub mod answer;
pub mod begin;
mod decide;
pub mod defer;
pub mod finish;
pub mod hold;
pub mod meet;
mod next;
pub mod observe;
pub mod read_back;
pub mod run;
mod send;
mod shadow;
mod wait;
