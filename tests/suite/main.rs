//! The real binary, driven as an operator would drive it. `docs/testing.md` describes the lab.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod applications;
mod arm;
mod audit;
mod bench;
mod bench_pools;
mod chaos;
mod client;
mod commands;
mod contract;
mod contrib;
mod daemon;
mod demo;
mod docs;
mod drain;
mod evidence;
mod faults;
mod health;
mod host_kinds;
mod kubeconfigs;
mod lab;
mod limits;
mod lock;
mod maintenance;
mod mixed_releases;
mod neighbours;
mod peers_failures;
mod policy;
mod protocol;
mod report;
mod rings;
mod rounds;
mod scale;
mod sources;
mod steering;
mod surge;
mod tools;
mod views;
mod way_back;
mod windows;
