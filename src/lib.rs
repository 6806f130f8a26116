//! host-upgrader keeps the operating system of Kubernetes nodes current. Its interface is the command line;
//! `docs/architecture.md` explains the parts.

mod base;
mod cli;
mod config;
mod daemon;
// Only tests and `fuzz/run.sh` have it, so it is no part of the library.
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
mod kube;
mod report;
mod rollout;
#[cfg(test)]
mod testing;
mod update;

pub use cli::run;
