//! Tables and properties for each rule, and two searches over the real `decide`.

mod budgets;
mod diagram;
mod emergencies;
mod estimates;
mod field_cases;
mod formats;
mod host;
mod long_rollout;
mod machine;
mod maintenance;
mod model;
mod moment;
mod neighbours;
mod packages;
mod pool;
mod promises;
mod replica_set;
mod rings;
mod rounds;
mod rules;
mod simulation;
mod sources;
mod surge;
mod time;
mod versions;
mod world;
