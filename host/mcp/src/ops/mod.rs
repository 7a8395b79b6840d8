//! The proxy as its operator meets it: the guard in force, the names that it goes by, its log and its metrics.

pub(crate) mod gate;
pub(crate) mod metrics;
pub(crate) mod naming;
pub(crate) mod proxy;
pub(crate) mod repeat;
pub(crate) mod report;
pub(crate) mod surveys;
