//! host-upgrader keeps the operating system of Kubernetes nodes current. Its interface is the command line;
//! `docs/architecture.md` explains the parts.

mod base;
mod cli;
mod config;
mod daemon;
mod host;
mod kube;
mod report;
mod rollout;
#[cfg(test)]
mod testing;
mod update;

pub use cli::run;
