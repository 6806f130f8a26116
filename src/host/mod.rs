//! This machine: its files, bus, logind and systemd.

pub mod bus;
pub mod file_lock;
pub mod file_watch;
pub mod files;
pub mod http;
pub mod instance;
pub mod logind;
pub mod mounts;
pub mod package_locks;
pub mod places;
pub mod requests;
pub mod store;
pub mod systemd;
