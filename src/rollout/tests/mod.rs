//! Tables and properties for each rule, and two searches over the real `decide`.

mod field_cases;
mod formats;
mod host;
mod machine;
mod model;
mod moment;
mod promises;
mod rules;
mod simulation;
mod sources;
mod time;
mod world;
