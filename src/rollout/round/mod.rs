//! Which versions a host may take: the admin's rules, and what the pool's rounds have proven or banned.

mod catalog;
mod change;
mod choice;
mod comparison;
mod guide;
mod held;
mod lacking;
pub mod resolution;
mod restarts;
mod revert;
pub mod roles;
mod rules;
mod sources;
mod versions;

pub use self::{
    catalog::*, change::*, choice::*, comparison::*, guide::*, held::*, lacking::*, resolution::*, restarts::*,
    revert::*, roles::*, rules::*, sources::*, versions::*,
};
