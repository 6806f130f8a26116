//! What a node tells people.

mod estimate;
pub mod history;
pub mod notice;
mod ring_wait;
mod wait;

pub use self::{estimate::*, history::*, notice::*, ring_wait::*, wait::*};
