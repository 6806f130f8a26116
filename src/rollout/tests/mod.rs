//! Tables and properties for each rule, and two searches over the real `decide`.

mod emergencies;
mod field_cases;
mod formats;
mod host;
mod long_rollout;
mod machine;
mod model;
mod moment;
mod packages;
mod pool;
mod promises;
mod rings;
mod rounds;
mod rules;
mod simulation;
mod sources;
mod time;
mod versions;
mod world;
