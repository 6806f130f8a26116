//! Tables and properties for each rule, and two searches over the real `decide`.

mod formats;
mod model;
mod rules;
mod simulation;
mod time;
mod world;
