//! The answers that the check before a send can give.

use crate::record::reply::Code;
use crate::record::task::Task;
use crate::report::reply::Obstacle;

pub enum Admission {
    Go(Permit),
    /// The task has no room for the write, or puts other work before it.
    Blocked(Obstacle),
    /// It is refused, for a reason that completes "This call was not sent: ...".
    Stop(Code, String),
    /// It may go only once a person has approved it. This is the question to put to them.
    Ask(String),
}

#[derive(Default)]
pub struct Permit {
    /// The request must leave by then, or what allowed it has run out.
    pub until: Option<u64>,
    /// A question that the harness puts to its user in place of an approval.
    pub ask: Option<String>,
    /// The tasks that bind the write, by scope, as they stand once this attempt is made.
    pub tasks: Vec<(String, Task)>,
}

impl Permit {
    pub fn end_by(&mut self, instant: Option<u64>) {
        self.until = self.until.into_iter().chain(instant).min();
    }
}
