//! What a node tells people.

pub mod history;
pub mod notice;
pub mod wait;
