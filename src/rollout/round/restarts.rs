//! Which services are restarted for a fix to take effect. Any other that runs replaced code costs a reboot.

use crate::rollout::text::matches_any;

/// The service manager itself, which is executed again in its place.
pub const MANAGER: &str = "systemd";
/// A restart ends their clients or sessions, or leaves the old code running in the shims of containers.
#[rustfmt::skip]
const NEVER: &[&str] = &[
    "dbus*", "*getty*", "user@*", "systemd-user", "containerd*", "docker*", "crio*", "k3s*", "rke2*", "k0s*", "host-upgrader*",
];
const CARRY_TRAFFIC: [&str; 5] = ["systemd-networkd", "systemd-resolved", "NetworkManager", "firewalld", "kubelet"];

/// The globs of `packages.restart`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restarts(pub Vec<String>);

/// What systemd says of a unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// It does its work once, and a restart would do it again.
    pub is_one_shot: bool,
    pub refuses_stop: bool,
    /// The units that systemd restarts along with it.
    pub dependants: Vec<String>,
}

impl Restarts {
    /// With or without `.service`, on either side.
    pub fn name(&self, unit: &str) -> bool {
        let short = unit.strip_suffix(".service").unwrap_or(unit);
        (matches_any(&self.0, short) || matches_any(&self.0, &format!("{short}.service"))) && !matches_any(NEVER, short)
    }

    pub fn allow(&self, unit: &str, service: &Service) -> bool {
        // A target passes the restart on to all that require it.
        let passes_it_on = service.dependants.iter().any(|unit| !unit.ends_with(".socket"));
        self.name(unit) && !(service.is_one_shot || service.refuses_stop || passes_it_on)
    }

    pub fn reach_pods(&self) -> bool {
        CARRY_TRAFFIC.iter().any(|unit| self.name(unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_setting_restarts_a_session_the_runtime_a_one_shot_or_what_another_service_requires() {
        let (all, plain) = (Restarts(vec!["*.service".into()]), Service::default());
        assert!(all.allow("nginx.service", &plain) && all.reach_pods());
        for unit in ["dbus-broker.service", "user@0.service", "serial-getty@ttyS0.service", "containerd.service"] {
            assert!(!all.allow(unit, &plain), "{unit}");
        }
        for service in [
            Service { is_one_shot: true, ..plain.clone() },
            Service { refuses_stop: true, ..plain.clone() },
            Service { dependants: vec!["kubelet.service".into()], ..plain.clone() },
            Service { dependants: vec!["network.target".into()], ..plain.clone() },
        ] {
            assert!(!all.allow("nginx.service", &service), "{service:?}");
        }
    }
}
