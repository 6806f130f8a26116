//! What one node keeps: on its disk and on its Node.

mod applications;
pub mod control_plane;
mod departing;
mod drain;
mod edit;
mod health;
mod maintenance;
mod mark;
mod reboots;
mod stage;
mod state;
mod stored;
mod surge;
mod turn;

pub use self::{
    applications::*, control_plane::*, departing::*, drain::*, edit::*, health::*, maintenance::*, mark::*, reboots::*,
    stage::*, state::*, surge::*, turn::*,
};
