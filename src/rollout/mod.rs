//! Every decision the daemon makes. Nothing here does I/O, reads a clock or draws a random number, so the model
//! checker and the simulation run exactly the code that production runs.

pub mod drain;
pub mod facts;
pub mod footprint;
pub mod format;
pub mod health;
pub mod history;
pub mod machine;
pub mod memory;
pub mod names;
pub mod notice;
pub mod objects;
pub mod pause;
pub mod policy;
pub mod queue;
pub mod record;
pub mod schedule;
pub mod selector;
pub mod slots;
pub mod source;
pub mod state;
pub mod target;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
pub mod wait;
pub mod window;
