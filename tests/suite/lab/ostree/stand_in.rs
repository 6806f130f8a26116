//! A simulated host with the stand-in for rpm-ostree, and servers that are only a list.

use super::{Admin, Deployment, Lock, Ostree, Place, Release, Sysroot};
use crate::lab::{Host, Lab, proxy::Network};
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub struct Catalog(Arc<Mutex<Published>>);

#[derive(Default)]
struct Published {
    releases: Vec<Deployment>,
    is_down: bool,
}

pub struct StandIn(Catalog);

impl Catalog {
    /// The newest release of an origin, or that revision from its repository.
    pub fn pull(&self, origin: &str, revision: Option<&str>) -> Result<Deployment, String> {
        let published = self.0.lock().unwrap();
        let repository = |origin: &str| origin.rsplit_once(':').unwrap().0.to_owned();
        let found = published.releases.iter().rev().find(|release| match revision {
            Some(revision) => repository(&release.origin) == repository(origin) && release.source == revision,
            None => release.origin == origin,
        });
        match found {
            _ if published.is_down => Err("While pulling: connection refused".into()),
            Some(found) => Ok(Deployment { origin: origin.into(), ..found.clone() }),
            None => Err("manifest unknown".into()),
        }
    }
}

impl StandIn {
    pub fn with_sysroot<T>(host: &Host, act: impl FnOnce(&mut Sysroot) -> T) -> T {
        act(host.lock().sysroot.as_mut().unwrap())
    }
}

impl Ostree for StandIn {
    type Host = Host;

    fn new() -> Self {
        Self(Catalog::default())
    }

    fn publish(&self, release: &Release) -> String {
        let releases = &mut self.0.0.lock().unwrap().releases;
        let built = releases.len() as u64 + 1;
        let source = format!("{}{built:064x}", if release.place == Place::Ref { "" } else { "sha256:" });
        let origin = release.place.origin(self);
        releases.push(Deployment { release: release.clone(), source: source.clone(), built, origin, serial: 0 });
        source
    }

    fn repository(&self, name: &str) -> String {
        format!("registry.example:5000/{name}")
    }

    fn set_network(&self, network: Network) {
        self.0.0.lock().unwrap().is_down = network != Network::Up;
    }

    fn install(&self, place: Place, lab: Option<&Lab>) -> Host {
        let host = lab.map_or_else(|| Host::alone(""), |lab| lab.host(""));
        host.set(|machine| machine.sysroot = Some(Sysroot::new(self.0.clone(), &place.origin(self)))).boot();
        lab.iter().for_each(|lab| lab.set_ready(&host, true));
        host
    }

    fn admin(host: &Host, command: Admin) -> bool {
        let result = Self::with_sysroot(host, |sysroot| match command {
            Admin::Upgrade if sysroot.has_driver => Err("Updates and deployments are driven by host-upgrader".into()),
            Admin::AddKernelArgument => sysroot.change_kernel_arguments(host),
            Admin::Rollback => sysroot.roll_back(host),
            Admin::Upgrade => sysroot.deploy(host, None, None, Lock::Unlocked),
            Admin::CleanUpPending => {
                sysroot.clean_up_pending(host);
                Ok(())
            }
        });
        result.is_ok()
    }

    fn deployments(host: &Host) -> Vec<String> {
        Self::with_sysroot(host, |sysroot| {
            let staged =
                sysroot.staged.iter().map(|(it, lock)| (it, if *lock == Lock::Locked { " locked" } else { " staged" }));
            let kept = sysroot.kept.iter().map(|it| (it, if it == sysroot.booted() { " booted" } else { "" }));
            staged.chain(kept).map(|(it, state)| format!("{}{state}", it.release.version)).collect()
        })
    }

    fn booted_origin(host: &Host) -> String {
        Self::with_sysroot(host, |sysroot| sysroot.booted().origin.clone())
    }

    fn break_boot_loader(host: &Host) {
        Self::with_sysroot(host, |sysroot| sysroot.is_boot_loader_broken = true);
    }

    fn has_daemon_exited(host: &Host) -> bool {
        Self::with_sysroot(host, |sysroot| !sysroot.has_client)
    }
}
