//! What the contract scenarios need of a host with rpm-ostree and of its servers, from the stand-in and the real one.

mod real;
mod stand_in;
mod sysroot;

pub use real::Real;
pub use stand_in::StandIn;
pub use sysroot::{Deployment, Lock, Sysroot};

use super::{AnyHost, Lab, proxy::Network};

pub trait Ostree: Sized {
    type Host: AnyHost;

    /// Empty servers.
    fn new() -> Self;
    /// Returns its checksum or digest. Each release is built later than the last.
    fn publish(&self, release: &Release) -> String;
    /// The full name of a repository in the registry.
    fn repository(&self, name: &str) -> String;
    fn set_network(&self, network: Network);
    /// A host that runs what this place has now. Without a lab it is standalone.
    fn install(&self, place: Place, lab: Option<&Lab>) -> Self::Host;

    /// An admin's command. Returns whether it succeeded.
    fn admin(host: &Self::Host, command: Admin) -> bool;
    /// In boot order, such as "2.0 locked", "2.0 staged", "1.0 booted" or "0.9".
    fn deployments(host: &Self::Host) -> Vec<String>;
    fn booted_origin(host: &Self::Host) -> String;
    fn break_boot_loader(host: &Self::Host);
    fn has_daemon_exited(host: &Self::Host) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub enum Admin {
    AddKernelArgument,
    Rollback,
    Upgrade,
    CleanUpPending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Ref,
    /// A repository and a tag.
    Image(&'static str, &'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: String,
    pub place: Place,
    pub system: System,
    pub flaw: Option<Flaw>,
    /// Each is `KEY=VALUE`.
    pub label: Option<&'static str>,
    pub annotation: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    FedoraCoreos,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// rpm-ostree stages it and then rejects it.
    NoTrue,
    /// The same, but no file gives it away.
    FailingTrue,
    /// It cannot be finalized, since its /etc does not merge with the host's.
    ConfigClash,
}

impl Place {
    pub const STOCK: Self = Self::Image("stock", "stable");
    pub const BOTH_KINDS: [Self; 2] = [Self::Ref, Self::STOCK];

    pub fn release(self, version: &str) -> Release {
        Release {
            version: version.into(),
            place: self,
            system: System::Other,
            flaw: None,
            label: None,
            annotation: None,
        }
    }

    pub fn coreos(self, version: &str) -> Release {
        Release { system: System::FedoraCoreos, ..self.release(version) }
    }

    pub fn flawed(self, version: &str, flaw: Flaw) -> Release {
        Release { flaw: Some(flaw), ..self.release(version) }
    }

    pub fn origin(self, servers: &impl Ostree) -> String {
        match self {
            Self::Ref => "lab:os/stable".into(),
            Self::Image(name, tag) => format!("ostree-image-signed:docker://{}:{tag}", servers.repository(name)),
        }
    }
}

impl System {
    pub fn os_release(self) -> &'static str {
        match self {
            Self::FedoraCoreos => "ID=fedora\nVARIANT_ID=coreos",
            Self::Other => "ID=lab",
        }
    }
}
