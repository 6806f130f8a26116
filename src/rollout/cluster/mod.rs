//! What is in a cluster, whoever has written it.

mod neighbours;
pub mod objects;
mod selector;
mod version;

pub use self::{neighbours::*, objects::*, selector::*, version::*};
