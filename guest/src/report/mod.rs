//! What the guard says: notices for the model, replies and steps for the host, and lines for the audit log.

pub mod audit;
pub mod gate;
pub mod guide;
pub mod notice;
pub mod reply;
pub mod step;
pub mod summary;
