//! A simulated host with `stand-in.sh` for bootc, and a registry that is a directory.

use super::{Bootc, SOURCE, STABLE};
use crate::lab::{Host, Lab, Output, machine::Machine, ostree::Flaw, process::scratch, proxy::Network};
use std::{cell::Cell, fs, process::Command};

const SCRIPT: &str = "stand-ins/bootc";

pub struct StandIn {
    registry: tempfile::TempDir,
    built: Cell<u32>,
}

fn run(machine: &Machine, arguments: &[&str]) -> Output {
    Output::of(Command::new("sh").arg(SCRIPT).args(arguments).current_dir(&machine.root))
}

/// `None` on a machine without the stand-in.
pub fn booted_version(machine: &Machine) -> Option<String> {
    machine.root.join(SCRIPT).exists().then(|| run(machine, &["status"]))?;
    machine.read("bootc/booted").split(' ').next().map(Into::into)
}

impl StandIn {
    /// By a rename, since a host may be reading it.
    fn put(&self, name: &str, contents: &str) {
        let new = self.registry.path().join("new");
        fs::write(&new, contents).unwrap();
        fs::rename(new, self.registry.path().join(name)).unwrap();
    }

    fn get(&self, tag: &str) -> String {
        fs::read_to_string(self.registry.path().join(tag)).unwrap()
    }
}

impl Bootc for StandIn {
    type Host = Host;

    fn new() -> Self {
        Self { registry: scratch(), built: Cell::new(0) }
    }

    fn publish(&self, tag: &'static str, version: &str, flaw: Option<Flaw>) {
        self.built.set(self.built.get() + 1);
        self.put(tag, &format!("{version} {} {}", self.built.get(), if flaw.is_some() { "broken" } else { "good" }));
    }

    fn copy_tag(&self, from: &'static str, to: &'static str) {
        self.put(to, &self.get(from));
    }

    fn image(&self, tag: &str) -> String {
        format!("localhost/os:{tag}")
    }

    fn set_network(&self, network: Network) {
        self.put("down", if network == Network::Up { "" } else { "yes" });
    }

    fn install(&self, lab: Option<&Lab>) -> Host {
        let host = lab.map_or_else(|| Host::alone(""), |lab| lab.host(""));
        ["run/ostree-booted", "usr/bin/bootc"].iter().for_each(|file| host.write(file, ""));
        host.write(SOURCE.0, SOURCE.1);
        host.write(SCRIPT, include_str!("stand-in.sh"));
        host.write("bootc/booted", &format!("{} {STABLE}\n", self.get(STABLE)));
        std::os::unix::fs::symlink(self.registry.path(), host.root.join("bootc/registry")).unwrap();
        host
    }

    fn bootc(host: &Host, arguments: &[&str]) -> Output {
        run(host, arguments)
    }
}
