//! The real update_engine in a guest. Its two partitions are files that begin with the version they hold.

use super::{Answer, Event, Flatcar, Flaw, Omaha, Payload};
use crate::lab::{
    Lab, OLD, Output,
    guest::{self, Guest, bind, tool_of},
    machine::Machine,
    process::scratch,
    web::Web,
};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

const PARTITIONS: [&str; 2] = ["lab3", "lab4"];
const BROKEN: &str = "broken";

pub struct Real {
    system: PathBuf,
    web: Web,
    _directory: tempfile::TempDir,
}

fn partition(version: &str) -> String {
    format!("{version}\n{}", "\0".repeat(65_536 - version.len() - 1))
}

/// Makes a signed payload, and fills its details into the answer.
fn describe(payload: &Payload, answer: &str, system: &Path, directory: &Path, url: &str) -> String {
    let name = format!("{}-{:?}", payload.version, payload.flaw).replace(['(', ')'], "");
    let (image, file) = (directory.join("image"), directory.join(&name));
    fs::write(&image, partition(if payload.flaw == Some(Flaw::DoesNotBoot) { BROKEN } else { &payload.version }))
        .unwrap();
    let mut generate = tool_of(system, "delta_generator");
    generate.args(["-private_key", "/root/payload.key", "-new_image"]).arg(&image).arg("-out_file").arg(&file);
    Output::of(&mut generate).expect(0, "");
    let hash = Output::of(Command::new("sh").args(["-c", "openssl sha256 -binary \"$0\" | base64"]).arg(&file)).stdout;
    let mut bytes = fs::read(&file).unwrap();
    if payload.flaw == Some(Flaw::Corrupt) {
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(&file, &bytes).unwrap();
    }
    let details = [("{url}", url), ("{name}", &name), ("{size}", &bytes.len().to_string()), ("{hash}", hash.trim())];
    details.iter().fold(answer.into(), |answer: String, (blank, detail)| answer.replace(blank, detail))
}

fn answer(omaha: &Omaha, request: &str, describe: impl Fn(&Payload, &str) -> String) -> (u16, String) {
    let document = roxmltree::Document::parse(request).unwrap();
    let element = |name| document.descendants().find(|node| node.has_tag_name(name));
    let app = element("app").unwrap();
    let host = app.attribute("machineid").unwrap();
    if element("updatecheck").is_some() {
        return match omaha.check(host, app.attribute("version").unwrap()) {
            (code, text, Answer::Update(payload)) => (code, describe(&payload, &text)),
            (code, text, Answer::NoUpdate | Answer::Error) => (code, text),
        };
    }
    match element("event").map(|event| (event.attribute("eventtype"), event.attribute("eventresult"))) {
        Some((Some("13"), _)) => omaha.hear(host, Event::DownloadStarted),
        Some((Some("3"), Some("0"))) => omaha.hear(host, Event::Error),
        _ => {}
    }
    (200, "<response protocol=\"3.0\"><app appid=\"lab\" status=\"ok\"></app></response>".into())
}

/// Tries the partition that the post-install step has named, once.
fn boot_loader(machine: &Machine) -> Vec<String> {
    let version_on = |name: &str| machine.read(&format!("var/lab/{name}")).lines().next().unwrap_or(BROKEN).to_owned();
    let next = machine.read("var/lab/next");
    if !next.is_empty() && version_on(&next) != BROKEN {
        machine.write("var/lab/booted", &next);
    }
    machine.write("var/lab/next", "");
    let version = version_on(&machine.read("var/lab/booted"));
    machine.write("system/etc/os-release", &format!("ID=flatcar\nVERSION={version}\n"));
    machine.write("release/release", &format!("FLATCAR_RELEASE_VERSION={version}\nFLATCAR_RELEASE_APPID=lab\n"));
    machine.lock().version = version;
    let disk = PARTITIONS.map(|name| bind(&machine.root.join("var/lab").join(name), &format!("/dev/{name}")));
    let root = format!("--directory={}/system", machine.root.display());
    [root, bind(&machine.root.join("release"), "/usr/share/flatcar")].into_iter().chain(disk).collect()
}

impl Flatcar for Real {
    type Host = Guest;

    fn new(omaha: &Omaha) -> Self {
        let (system, directory, url) =
            (guest::system("LAB_UPDATE_ENGINE"), scratch(), Arc::<OnceLock<String>>::default());
        let (omaha, root, files, own_url) = (omaha.clone(), system.clone(), directory.path().to_owned(), url.clone());
        let web = Web::handling(move |path, body| {
            if path != "/v1/update/" {
                return (200, fs::read(files.join(&path[1..])).unwrap());
            }
            let (code, text) = answer(&omaha, body, |it, text| describe(it, text, &root, &files, own_url.wait()));
            (code, text.into())
        });
        url.set(web.url.clone()).unwrap();
        Self { system, web, _directory: directory }
    }

    fn install(&self, lab: Option<&Lab>) -> Guest {
        Guest::new(self.system.clone(), lab, |machine| {
            let tree = machine.root.join("system");
            machine.write("system/usr/lib/os-release", "");
            machine.write("system/boot/flatcar/vmlinuz-a", "a kernel");
            let parts = ["etc", "bin", "sbin", "lib", "lib64"].map(|name| self.system.join(name));
            Output::of(Command::new("cp").arg("-a").args(parts).arg(&tree)).expect(0, "");
            machine.write("system/etc/machine-id", &format!("{:032x}\n", fastrand::u128(..)));
            machine.write("system/etc/flatcar/update.conf", &format!("SERVER={}/v1/update/\n", self.web.url));
            PARTITIONS.iter().for_each(|name| machine.write(&format!("var/lab/{name}"), &partition(OLD)));
            machine.write("var/lab/booted", PARTITIONS[0]);
            Box::new(boot_loader)
        })
    }

    fn update_unasked(host: &Guest) {
        host.shell("update_engine_client -update");
    }

    fn reset(host: &Guest) {
        host.shell("update_engine_client -reset_status");
    }

    fn restart_engine(host: &Guest) {
        host.shell("systemctl restart update-engine");
    }
}
