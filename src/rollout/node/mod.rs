//! What one node keeps: on its disk and on its Node.

pub mod applications;
pub mod control_plane;
pub mod departing;
pub mod drain;
pub mod edit;
pub mod health;
pub mod maintenance;
pub mod mark;
pub mod reboots;
pub mod stage;
pub mod state;
mod stored;
pub mod surge;
pub mod turn;
