//! What only the component needs.

mod component;
