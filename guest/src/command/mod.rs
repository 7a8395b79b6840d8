//! What people and harnesses ask through `review`, and what the agent asks through its tool.

pub mod agent_tool;
mod certify;
mod choices;
mod decisions;
mod draft;
mod erase;
mod examine;
mod hear;
mod lessons;
pub mod publish;
mod reconcile;
pub mod review;
mod sweep;
mod undo;
mod view;
mod witness;
