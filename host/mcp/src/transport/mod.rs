//! What carries a session's messages, towards clients and towards servers.

pub(crate) mod http;
pub(crate) mod stdio;
