//! systemd's transient units. It runs only the shell commands that tests configure and the scripts in a host's
//! `stand-ins/`, and never a package manager. `apt-config` only reads, and is given the host's own files.

use super::Calls;
use crate::lab::machine::Machine;
use std::{
    collections::HashMap,
    fs::File,
    process::Stdio,
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::{process::Command, task::JoinSet};
use zbus::{OwnedObjectPath, OwnedVariant};

type Properties = Vec<(String, OwnedVariant)>;
/// `None` if it timed out.
type Exit = Arc<OnceLock<Option<i32>>>;

fn path_of(unit: &str) -> OwnedObjectPath {
    format!("/org/freedesktop/systemd1/unit/{}", unit.replace('-', "_2d").replace('.', "_2e")).try_into().unwrap()
}

async fn run(properties: Properties, exit: Exit, machine: Arc<Machine>) {
    let mut properties: HashMap<_, _> = properties.into_iter().collect();
    let start: Vec<(String, Vec<String>, bool)> = properties.remove("ExecStart").unwrap().try_into().unwrap();
    let script: String = match start[0].1.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["env", "/bin/sh", "-c", script] => script.into(),
        ["env", program, ref arguments @ ..]
            if !program.contains('/') && machine.root.join("stand-ins").join(program).exists() =>
        {
            format!("cd '{}' && exec sh stand-ins/{program} {}", machine.root.display(), arguments.join(" "))
        }
        ["env", "apt-config", ref arguments @ ..] => {
            let root = machine.root.display();
            machine.write("apt-root.conf", &format!("Dir::Etc \"{root}/etc/apt\";\n"));
            format!("APT_CONFIG='{root}/apt-root.conf' exec apt-config '{}'", arguments.join("' '"))
        }
        ["env", "journalctl", ..] => {
            let file = String::try_from(properties.remove("StandardOutputFile").unwrap()).unwrap();
            std::fs::write(file, &machine.lock().journal).unwrap();
            return exit.set(Some(0)).unwrap();
        }
        _ => return exit.set(Some(203)).unwrap(),
    };
    let environment: Vec<String> = properties.remove("Environment").unwrap().try_into().unwrap();
    let timeout = Duration::from_micros(properties.remove("TimeoutStartUSec").unwrap().try_into().unwrap());
    let file =
        properties.remove("StandardOutputFile").map(|path| File::create(String::try_from(path).unwrap()).unwrap());
    let output = || file.as_ref().map_or(Stdio::null(), |file| file.try_clone().unwrap().into());
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &script.replace("$$", "$")])
        .envs(environment.iter().filter_map(|variable| variable.split_once('=')));
    let status =
        tokio::time::timeout(timeout, command.stdout(output()).stderr(output()).kill_on_drop(true).status()).await;
    exit.set(status.ok().and_then(|status| status.unwrap().code())).unwrap();
}

pub async fn serve(mut calls: Calls, machine: Arc<Machine>) {
    let (mut units, mut running) = (HashMap::<String, Exit>::new(), JoinSet::new());
    while let Some(call) = calls.next().await {
        let exit = units.get(&call.path()).map(|exit| exit.get().copied());
        match (call.name().as_str(), exit) {
            ("StartTransientUnit", _) => {
                let (unit, _, properties, _): (String, String, Properties, Vec<(String, Properties)>) =
                    call.arguments();
                if units.contains_key(path_of(&unit).as_str()) {
                    call.fail("org.freedesktop.systemd1.UnitExists", "Unit already exists").await;
                    continue;
                }
                running.spawn(run(
                    properties,
                    units.entry(path_of(&unit).to_string()).or_default().clone(),
                    machine.clone(),
                ));
                call.reply(&path_of("job")).await;
            }
            ("GetUnit", _) => match path_of(&call.arguments::<String>()) {
                path if units.contains_key(path.as_str()) => call.reply(&path).await,
                _ => call.fail("org.freedesktop.systemd1.NoSuchUnit", "Unit not loaded").await,
            },
            ("StopUnit", _) => {
                units.remove(path_of(&call.arguments::<(String, String)>().0).as_str());
                call.reply(&path_of("job")).await;
            }
            ("ResetFailedUnit", _) => {
                units.remove(path_of(&call.arguments::<String>()).as_str());
                call.reply(&()).await;
            }
            ("ActiveState", Some(exit)) => {
                call.property(exit.map_or("activating", |exit| if exit == Some(0) { "active" } else { "failed" })).await
            }
            ("Result", Some(Some(exit))) => call.property(if exit.is_some() { "exit-code" } else { "timeout" }).await,
            ("ExecMainCode", Some(Some(exit))) => call.property(if exit.is_some() { 1 } else { 2 }).await,
            ("ExecMainStatus", Some(Some(exit))) => call.property(exit.unwrap_or(15)).await,
            _ => call.unknown().await,
        }
    }
}
