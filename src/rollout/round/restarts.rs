//! What each service that runs replaced code needs, for a fix to take effect.

use crate::rollout::text::matches_any;

/// The service manager itself, which is executed again in its place.
pub const MANAGER: &str = "systemd";
/// A restart ends their clients or sessions, runs someone's job again, or leaves the old code running in the shims of containers.
#[rustfmt::skip]
const NEVER: &[&str] = &[
    "dbus*", "*getty*", "user@*", "systemd-user", "ssh*@*", "run-*",
    "containerd*", "docker*", "crio*", "k3s*", "rke2*", "k0s*", "host-upgrader*",
];
const CARRY_TRAFFIC: [&str; 5] = ["systemd-networkd", "systemd-resolved", "NetworkManager", "firewalld", "kubelet"];

/// A restart empties what the pod network has set up in them, and only a reboot sets that up again.
const HOLD_PODS_RULES: &[&str] = &["firewalld", "ufw", "ovs*", "openvswitch*"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Under running pods.
    Restart,
    DrainedRestart,
    Reboot,
}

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

    pub fn remedy(&self, unit: &str, service: &Service) -> Remedy {
        let short = unit.strip_suffix(".service").unwrap_or(unit);
        // A target passes the restart on to all that require it.
        let passes_it_on = service.dependants.iter().any(|unit| !unit.ends_with(".socket"));
        if service.is_one_shot || service.refuses_stop || passes_it_on || matches_any(NEVER, short) {
            Remedy::Reboot
        } else if self.name(unit) {
            Remedy::Restart
        } else if matches_any(HOLD_PODS_RULES, short) {
            Remedy::Reboot
        } else {
            Remedy::DrainedRestart
        }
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
        assert!(all.remedy("nginx.service", &plain) == Remedy::Restart && all.reach_pods());
        for unit in ["dbus-broker", "user@0", "serial-getty@ttyS0", "containerd.service", "run-u12", "sshd@1-a:22"] {
            assert_eq!(all.remedy(unit, &plain), Remedy::Reboot, "{unit}");
        }
        for service in [
            Service { is_one_shot: true, ..plain.clone() },
            Service { refuses_stop: true, ..plain.clone() },
            Service { dependants: vec!["kubelet.service".into()], ..plain.clone() },
            Service { dependants: vec!["network.target".into()], ..plain.clone() },
        ] {
            assert_eq!(all.remedy("nginx.service", &service), Remedy::Reboot, "{service:?}");
        }
    }

    #[test]
    fn a_service_that_is_not_named_waits_for_a_drain() {
        let remedy = |unit| Restarts(vec!["ssh".into()]).remedy(unit, &Service::default());
        let units = ["ssh.service", "systemd-networkd.service", "kubelet.service", "firewalld.service"];
        assert_eq!(
            units.map(remedy),
            [Remedy::Restart, Remedy::DrainedRestart, Remedy::DrainedRestart, Remedy::Reboot]
        );
    }
}
