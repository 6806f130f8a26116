//! The daemons of many hosts in one process; see `tests/crowd`. After its reboot a host runs the real binary.

use super::{
    machine::Machine,
    process::{Process, scratch},
};
use std::{
    io::{PipeWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

pub struct Crowd {
    _process: Process,
    orders: Arc<PipeWriter>,
    _directory: tempfile::TempDir,
}

/// Its daemon runs until this is dropped.
pub struct Member {
    root: PathBuf,
    orders: Arc<PipeWriter>,
}

fn order(mut orders: &PipeWriter, sign: char, root: &Path) -> std::io::Result<()> {
    orders.write_all(format!("{sign}{}\n", root.display()).as_bytes())
}

impl Crowd {
    pub fn start() -> Self {
        let binary = Path::new(env!("CARGO_BIN_EXE_host-upgrader")).with_file_name("examples/crowd");
        assert!(binary.exists(), "`make bench` builds {}", binary.display());
        let (mut command, directory) = (Process::command(&binary), scratch());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TZ", "UTC");
        let (input, orders) = std::io::pipe().unwrap();
        let process = Process::spawn_reading(command, input.into(), &directory.path().join("crowd.log"));
        process.renice(19);
        Self { _process: process, orders: Arc::new(orders), _directory: directory }
    }

    pub fn add(&self, machine: &Machine) -> Member {
        let socket = machine.root.join("run/dbus/system_bus_socket");
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(machine.root.join("bus"), socket).unwrap();
        order(&self.orders, '+', &machine.root).unwrap();
        Member { root: machine.root.clone(), orders: self.orders.clone() }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        order(&self.orders, '-', &self.root).ok();
    }
}
