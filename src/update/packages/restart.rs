//! Finding the services that run replaced code, and restarting those that may be.

use super::tools::{Tools, incomplete, script, words};
use crate::{
    host::{files, systemd::Program},
    rollout::{
        round::{MANAGER, Service},
        time::MINUTE,
    },
    update::Error,
};
use std::{collections::BTreeSet, path::Path};

/// The services that the last install has restarted, or was about to.
const RESTARTED: &str = "restarted-services";
/// Prints the control group of each process that runs code from a file that has been replaced.
const FIND_STALE: &str = r#"for maps in $(grep -lsE ' r.x. .* /(usr|lib|lib64|s?bin|opt)/.* \(deleted\)$' /proc/[0-9]*/maps); do
    cat "${maps%maps}cgroup" 2>/dev/null || true; done; echo end"#;
/// It passes over its parent, which must therefore be a shell and not systemd.
const NEEDRESTART: &str = "needrestart -b -l -r l; exit";
const DESCRIBE: &str = r#"systemctl show --property Type,RefuseManualStop,RequiredBy,BoundBy,ConsistsOf -- "$1""#;
/// systemd calls a simple service started before it has run at all.
const RESTART: &str = r#"systemctl reset-failed -- "$1" || true; systemctl restart -- "$1"; sleep 1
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
    let program = Program { timeout: Some(5 * MINUTE), ..Tools::program("restart", command) };
    match tools.host.systemd.run(&program).await {
        Ok(ended) if !ended.succeeded() => Err(format!("restarting {unit} {}", ended.complaint())),
        // Without an answer, the look afterwards and verification decide.
        Ok(_) | Err(_) => Ok(()),
    }
}

fn restarted(tools: &Tools) -> Vec<String> {
    tools.note(RESTARTED).unwrap_or_default().lines().map(Into::into).collect()
}

pub fn forget(tools: &Tools) -> Result<(), Error> {
    tools.write(RESTARTED, "").map(drop)
}

/// Safe to repeat. Returns all that this install has restarted. What cannot be looked at is left to a reboot.
pub async fn after_install(tools: &Tools) -> Result<Vec<String>, String> {
    let (restarts, mut done) = (&tools.settings.restart, restarted(tools));
    let mut stale: Vec<_> = stale_services(tools).await.into_iter().flatten().filter(|it| restarts.name(it)).collect();
    // A new service should start under the new manager.
    stale.sort_by_key(|unit| unit != MANAGER);
    for unit in stale {
        if done.contains(&unit) || !describe(tools, &unit).await.is_ok_and(|service| restarts.allow(&unit, &service)) {
            continue;
        }
        if tools.write(RESTARTED, &[&done[..], std::slice::from_ref(&unit)].concat().join("\n")).is_ok() {
            restart(tools, &unit).await?;
            done.push(unit);
        }
    }
    Ok(done)
}

/// They run the code that has just been taken away, or have failed on it.
pub async fn after_undo(tools: &Tools) -> Result<(), String> {
    for unit in restarted(tools) {
        restart(tools, &unit).await?;
    }
    Ok(())
}
