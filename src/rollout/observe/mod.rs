//! What a node knows of the world, and how far it can trust that.

pub mod check;
pub mod facts;
pub mod freshness;
pub mod inputs;
pub mod memory;
