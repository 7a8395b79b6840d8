//! MCP's messages, and the requests that await an answer. Nothing here knows of a session or a transport.

pub(crate) mod catalog;
pub(crate) mod json;
pub(crate) mod link;
pub(crate) mod message;
pub(crate) mod mirror;
pub(crate) mod schema;
pub(crate) mod skim;
pub(crate) mod tool_call;
pub(crate) mod upstream;
