//! Runs the daemons of many hosts in one process, for a pool that is too large for a process each. It reads `+ROOT` to
//! start one and `-ROOT` to kill it. Each uses the bus under its own root.

// The product's own source, since the library exports nothing but its command line.
#![allow(dead_code, unused_imports)]

#[path = "../../src/base/mod.rs"]
mod base;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/daemon/mod.rs"]
mod daemon;
#[path = "../../src/host/mod.rs"]
mod host;
#[path = "../../src/kube/mod.rs"]
mod kube;
#[path = "../../src/report/mod.rs"]
mod report;
#[path = "../../src/rollout/mod.rs"]
mod rollout;
#[path = "../../src/update/mod.rs"]
mod update;

use std::{collections::BTreeMap, io, path::PathBuf};
use tokio::io::{AsyncBufReadExt, BufReader};

async fn run(root: PathBuf) {
    let places = host::places::Places::new(&root);
    let origin = config::Origin { root, file: None, kubeconfig: None, context: None, pool: None };
    let start = daemon::Start::load(&places, &origin).expect("the lab writes a good configuration");
    daemon::run(places, origin, start, daemon::Mode::Forever).await.expect("the lab makes a whole host");
}

async fn obey() -> io::Result<()> {
    let mut orders = BufReader::new(tokio::net::unix::pipe::OpenOptions::new().open_receiver("/dev/stdin")?).lines();
    let mut daemons = BTreeMap::new();
    while let Some(order) = orders.next_line().await? {
        match order.split_at(1) {
            ("+", root) => daemons.insert(root.to_owned(), base::task::Task::spawn(run(root.into()))),
            (_, root) => daemons.remove(root),
        };
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, obey())
}
