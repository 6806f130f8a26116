//! What is in a cluster, whoever has written it.

pub mod neighbours;
pub mod objects;
pub mod selector;
