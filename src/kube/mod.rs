//! The Kubernetes API over plain HTTPS: credentials, requests with deadlines, one watch, and the few objects we use.

pub mod backoff;
pub mod client;
pub mod cluster;
pub mod cluster_reads;
mod credentials;
pub mod error;
mod eviction;
mod exec;
pub mod kubeconfig;
mod lists;
pub mod manifest;
mod server_clock;
pub mod steering;
mod surge;
mod tls;
pub mod watch;
mod wire;
