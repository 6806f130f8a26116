//! Tables and properties for each rule, and two searches over the real `decide`.

mod formats;
mod machine;
mod model;
mod rules;
mod simulation;
mod sources;
mod time;
mod world;
