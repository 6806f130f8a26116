//! Which versions a host may take: the admin's rules, and what the pool's rounds have proven or banned.

pub mod catalog;
pub mod change;
pub mod choice;
mod comparison;
pub mod guide;
pub mod held;
pub mod lacking;
pub mod resolution;
pub mod roles;
pub mod rules;
pub mod sources;
pub mod versions;
