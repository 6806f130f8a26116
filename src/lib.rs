//! host-upgrader keeps the operating system of Kubernetes nodes current. Its interface is the command line;
//! `docs/architecture.md` explains the parts.

// Elsewhere there is no daemon, and the linker drops what only that uses.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused))]

mod base;
mod cli;
mod config;
#[cfg(target_os = "linux")]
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
#[cfg(target_os = "linux")]
mod update;

pub use cli::run;
