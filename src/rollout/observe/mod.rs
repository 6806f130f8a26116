//! What a node knows of the world, and how far it can trust that.

mod check;
mod facts;
mod freshness;
mod inputs;
mod memory;

pub use self::{facts::*, freshness::*, inputs::*, memory::*};
