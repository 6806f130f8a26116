//! The Kubernetes API over plain HTTPS: credentials, requests with deadlines, one watch, and the few objects we use.

mod applications;
pub mod backoff;
pub mod client;
pub mod cluster;
pub mod cluster_reads;
mod credentials;
pub mod error;
pub mod events;
mod eviction;
mod exec;
pub mod fix_log;
pub mod kubeconfig;
mod lists;
pub mod manifest;
mod route;
mod server_clock;
pub mod steering;
mod surge;
pub mod survey;
mod tls;
pub mod watch;
mod wire;
