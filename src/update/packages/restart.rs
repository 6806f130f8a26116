//! Finding the services that run replaced code, and restarting those that may be.

use super::tools::{Tools, incomplete, script, words};
use crate::{
    host::{
        files,
        systemd::{Program, Systemd},
    },
    rollout::{
        round::{MANAGER, Remedy, Service},
        time::{MINUTE, SECOND},
    },
    update::Error,
};
use std::{collections::BTreeSet, path::Path};

const UNIT: &str = "restart";
/// The services that were restarted for the last install, or were about to be.
const RESTARTED: &str = "restarted-services";
/// From before the first restart on a drained node until they have been compared, for a daemon that is killed meanwhile.
const ROUTES_BEFORE: &str = "routes-before";
/// Prints the control group of each process that runs code from a file that has been replaced.
const FIND_STALE: &str = r#"for maps in $(grep -lsE ' r.x. .* /(usr|lib|lib64|s?bin|opt)/.* \(deleted\)$' /proc/[0-9]*/maps); do
    cat "${maps%maps}cgroup" 2>/dev/null || true; done; echo end"#;
/// It passes over its parent, which must therefore be a shell and not systemd.
/// It does not need capability 40, CAP_CHECKPOINT_RESTORE. Where it has that, SELinux logs a denial for each file of each process.
const NEEDRESTART: &str = r#"without="setpriv --bounding-set -cap_40"; $without true 2>/dev/null || without=
    $without needrestart -b -l -r l; exit"#;
const DESCRIBE: &str = r#"systemctl show --property Type,RefuseManualStop,RequiredBy,BoundBy,ConsistsOf -- "$1""#;
const ROUTES: &str = "ip -4 rule; ip -6 rule || true; ip -4 route show table all";
/// A package may have changed the unit, or taken it away. Unless a service says when it is ready, systemd calls it
/// started before it has run at all.
const RESTART: &str = r#"has() { [ "$(systemctl show --value --property "$2" -- "$1")" = "$3" ]; }
    has "$1" NeedDaemonReload no || systemctl daemon-reload
    ! has "$1" LoadState not-found || exit 0
    systemctl reset-failed -- "$1" || true; systemctl restart -- "$1"
    has "$1" Type notify || has "$1" Type notify-reload || has "$1" Type dbus || sleep 1
    systemctl --quiet is-active -- "$1" || { echo "it stopped again at once"; exit 1; }"#;

/// needrestart also knows interpreters, and the admin's exceptions.
pub async fn stale_services(tools: &Tools) -> Result<BTreeSet<String>, Error> {
    let services: Vec<String> = if tools.host.places.has("usr/sbin/needrestart") {
        let output = tools.output("needrestart", script(NEEDRESTART, &[])).await?;
        let units = output.lines().filter_map(|line| line.strip_prefix("NEEDRESTART-SVC: "));
        units.map(|unit| if unit == "systemd-manager" { MANAGER } else { unit }.into()).collect()
    } else {
        let output = tools.output("looking for services to restart", script(FIND_STALE, &[])).await?;
        if !output.ends_with("end\n") {
            return Err(incomplete("the search for services to restart"));
        }
        let units = output.lines().filter(|line| line.contains(":/system.slice/") && line.ends_with(".service"));
        let manager = output.lines().any(|line| line.ends_with(":/init.scope")).then_some(MANAGER);
        units.filter_map(|line| line.rsplit('/').next()).chain(manager).map(Into::into).collect()
    };
    Ok(services
        .into_iter()
        .filter(|unit| !["host-upgrader", "user@"].iter().any(|own| unit.starts_with(own)))
        .collect())
}

async fn describe(tools: &Tools, unit: &str) -> Result<Service, Error> {
    if unit == MANAGER {
        return Ok(Service::default());
    }
    let answer = tools.output("asking about a service", script(DESCRIBE, &[Path::new(unit)])).await?;
    let property = |name| files::setting(&answer, name).unwrap_or_default();
    let dependants = ["RequiredBy", "BoundBy", "ConsistsOf"].map(property).join(" ");
    Ok(Service {
        is_one_shot: files::setting(&answer, "Type").ok_or(incomplete("systemctl"))? == "oneshot",
        refuses_stop: property("RefuseManualStop") == "yes",
        dependants: dependants.split_whitespace().map(Into::into).collect(),
    })
}

/// The error says that it has not come back.
async fn restart(tools: &Tools, unit: &str) -> Result<(), String> {
    tracing::info!("Restarting {unit}, which runs replaced code");
    let command = if unit == MANAGER { words("systemctl daemon-reexec") } else { script(RESTART, &[Path::new(unit)]) };
    let program = Program { timeout: Some(5 * MINUTE), ..Tools::program(UNIT, command) };
    match tools.host.systemd.run(&program).await {
        Ok(ended) if !ended.succeeded() => Err(format!("restarting {unit} {}", ended.complaint())),
        // Without an answer, the look afterwards and verification decide.
        Ok(_) | Err(_) => Ok(()),
    }
}

pub async fn is_restarting(systemd: &Systemd) -> Result<bool, Error> {
    Ok(systemd.has_run(UNIT).await? && !systemd.has_ended(UNIT).await?)
}

fn restarted(tools: &Tools) -> Vec<String> {
    tools.note(RESTARTED).unwrap_or_default().lines().map(Into::into).collect()
}

pub fn forget(tools: &Tools) -> Result<(), Error> {
    tools.write(RESTARTED, "").map(drop)
}

/// One that is still stale after its restart, or that cannot be looked at, is left to a reboot.
pub async fn remedy(tools: &Tools, unit: &str) -> Remedy {
    if restarted(tools).iter().any(|done| done == unit) {
        return Remedy::Reboot;
    }
    describe(tools, unit).await.map_or(Remedy::Reboot, |service| tools.settings.restart.remedy(unit, &service))
}

/// Restarts those that have one of these remedies, and returns them.
async fn restart_all(tools: &Tools, mut units: Vec<&String>, remedies: &[Remedy]) -> Result<Vec<String>, String> {
    let mut done = Vec::new();
    // An earlier daemon's. If it has failed, verification finds the unit.
    tools.host.systemd.outwait(UNIT).await.ok();
    // A new service should start under the new manager.
    units.sort_by_key(|unit| *unit != MANAGER);
    for unit in units {
        let noted = [restarted(tools), vec![unit.clone()]].concat().join("\n");
        if remedies.contains(&remedy(tools, unit).await) && tools.write(RESTARTED, &noted).is_ok() {
            restart(tools, unit).await?;
            done.push(unit.clone());
        }
    }
    Ok(done)
}

/// Safe to repeat. Returns all that this install has restarted, and what is still stale if that could be found out.
pub async fn after_install(tools: &Tools) -> Result<(Vec<String>, Option<BTreeSet<String>>), String> {
    let mut stale = stale_services(tools).await.ok();
    let named = stale.iter().flatten().filter(|unit| tools.settings.restart.name(unit)).collect();
    if !restart_all(tools, named, &[Remedy::Restart]).await?.is_empty() {
        stale = stale_services(tools).await.ok();
    }
    Ok((restarted(tools), stale))
}

async fn routes(tools: &Tools) -> Result<String, Error> {
    tools.output("ip", script(ROUTES, &[])).await
}

/// Notes the routes, unless an earlier daemon has. systemd-networkd drops the routing rules of the pod network, whose
/// agent may not notice.
pub async fn note_routes(tools: &Tools) -> Result<(), Error> {
    if tools.note(ROUTES_BEFORE).is_none_or(|noted| noted.is_empty()) {
        tools.write(ROUTES_BEFORE, &routes(tools).await?)?;
    }
    Ok(())
}

/// Those that were noted, and are gone.
pub async fn lost_routes(tools: &Tools) -> Vec<String> {
    let mut lost: Vec<String> = tools.note(ROUTES_BEFORE).unwrap_or_default().lines().map(Into::into).collect();
    // DHCP takes a moment.
    for _ in 0..10 {
        let now = routes(tools).await.unwrap_or_default();
        lost.retain(|route| now.lines().all(|line| line != route));
        if lost.is_empty() {
            break;
        }
        tokio::time::sleep(SECOND).await;
    }
    lost
}

pub fn forget_routes(tools: &Tools) -> Result<(), Error> {
    tools.write(ROUTES_BEFORE, "").map(drop)
}

pub async fn on_drained_node(tools: &Tools, stale: &BTreeSet<String>) -> Result<Vec<String>, String> {
    restart_all(tools, stale.iter().collect(), &[Remedy::Restart, Remedy::DrainedRestart]).await
}

/// They run the code that has just been taken away, or have failed on it.
pub async fn after_undo(tools: &Tools) -> Result<(), String> {
    for unit in restarted(tools) {
        restart(tools, &unit).await?;
    }
    Ok(())
}
