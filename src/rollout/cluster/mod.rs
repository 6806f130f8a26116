//! What is in a cluster, whoever has written it.

mod neighbours;
pub mod objects;
mod selector;

pub use self::{neighbours::*, objects::*, selector::*};
