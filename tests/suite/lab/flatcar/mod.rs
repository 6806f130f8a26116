//! What the contract scenarios need of a host with update_engine, from the stand-in and the real one.

mod omaha;
mod real;

pub use omaha::{Answer, Event, Flaw, Omaha, Payload};
pub use real::Real;

use super::{AnyHost, Host, Lab, eventually};

/// While it exists, the stand-in's running partition is the first to boot.
pub const SET_ASIDE: &str = "run/lab-set-aside";

/// While it exists, the other one is.
pub const OTHER_IS_FIRST: &str = "run/lab-other-is-first";

fn add_program(host: &Host, path: &str, script: &str) {
    host.write(path, &format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(host.root.join(path), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
}

/// Gives a stand-in the programs that change its partition table. It always runs from the first partition.
pub fn with_partitions(host: Host) -> Host {
    let [set_aside, other] = [SET_ASIDE, OTHER_IS_FIRST].map(|file| host.root.join(file).display().to_string());
    add_program(&host, "usr/sbin/flatcar-setgoodroot", &format!("touch {set_aside}"));
    add_program(&host, "usr/bin/rootdev", "[ \"$*\" = '-s /usr' ] && echo /dev/vda3");
    let cgpt = format!(
        "case $* in 'find -t flatcar-usr') printf '/dev/vda%s\\n' 3 4 ;; 'add -S0 -T1 /dev/vda4') ;; \
         'prioritize /dev/vda4') touch {other} ;; *) exit 1 ;; esac"
    );
    add_program(&host, "usr/bin/cgpt", &cgpt);
    host
}

pub trait Flatcar: Sized {
    type Host: AnyHost;

    fn new(omaha: &Omaha) -> Self;
    /// A host that runs `OLD`. Without a lab it is standalone.
    fn install(&self, lab: Option<&Lab>) -> Self::Host;

    /// As update_engine does on its own schedule. Returns once the release is installed.
    fn update_unasked(host: &Self::Host);
    /// `update_engine_client -reset_status`.
    fn reset(host: &Self::Host);
    fn restart_engine(host: &Self::Host);
}

pub struct StandIn(Omaha);

impl Flatcar for StandIn {
    type Host = Host;

    fn new(omaha: &Omaha) -> Self {
        Self(omaha.clone())
    }

    fn install(&self, lab: Option<&Lab>) -> Host {
        let host = lab.map_or_else(|| Host::alone(""), |lab| lab.host(""));
        host.set(|machine| machine.omaha = Some(self.0.clone()));
        with_partitions(host)
    }

    fn update_unasked(host: &Host) {
        host.call_engine("AttemptUpdate");
    }

    fn reset(host: &Host) {
        eventually("the reset", || {
            host.call_engine("ResetStatus");
            !host.root.join("run/update_engine_autoupdate_completed").exists()
        });
    }

    fn restart_engine(host: &Host) {
        host.restart_engine();
    }
}
