//! What one node keeps: on its disk, in memory and on its Node.

pub mod departing;
pub mod drain;
pub mod edit;
pub mod health;
pub mod inputs;
pub mod mark;
pub mod memory;
pub mod reboots;
pub mod state;
