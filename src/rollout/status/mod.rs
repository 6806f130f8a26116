//! What a node tells people.

pub mod estimate;
pub mod history;
pub mod notice;
pub mod ring_wait;
pub mod wait;
