//! What people and harnesses ask through `review`, and what the agent asks through its tool.

pub mod agent_tool;
mod certify;
mod decisions;
mod draft;
mod examine;
mod lessons;
pub mod publish;
mod reconcile;
pub mod review;
mod undo;
mod view;
mod witness;
