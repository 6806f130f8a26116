//! Views of one status value: the journal, the unit, the Node, metrics and webhooks. None of them can stop a rollout.

pub mod commands;
pub mod control_plane;
pub mod details;
pub mod finish;
pub mod fixes;
pub mod fleet;
pub mod followed_nodes;
pub mod hints;
pub mod journal;
pub mod lifecycle;
pub mod messages;
pub mod metrics;
pub mod metrics_server;
pub mod node;
pub mod pool;
pub mod rounds;
pub mod silence;
pub mod status;
pub mod summary;
pub mod unit;
pub mod verdict;
pub mod ways_back;
pub mod webhook;
