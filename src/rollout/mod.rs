//! Every decision the daemon makes. Nothing here does I/O, reads a clock or draws a random number, so the model
//! checker and the simulation run exactly the code that production runs.

pub mod cluster;
pub mod format;
pub mod job;
pub mod machine;
pub mod names;
pub mod node;
pub mod observe;
pub mod policy;
pub mod pool;
pub mod round;
pub mod source;
pub mod status;
pub mod target;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
pub mod view;
