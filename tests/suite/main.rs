//! The real binary, driven as an operator would drive it. `docs/testing.md` describes the lab.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod demo;
mod lab;
mod peers_failures;
