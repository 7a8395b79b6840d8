//! What only the component needs.

mod allocator;
mod component;
