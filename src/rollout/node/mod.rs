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
mod replaced;
mod signals;
mod stage;
mod state;
mod stored;
mod surge;
mod turn;
mod watch;

pub use self::{
    applications::*, control_plane::*, departing::*, drain::*, edit::*, health::*, maintenance::*, mark::*, reboots::*,
    replaced::*, signals::*, stage::*, state::*, surge::*, turn::*, watch::*,
};
