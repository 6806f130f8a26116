//! The real rpm-ostree in a guest, with a real registry and an ostree repository over HTTP.

use super::{Admin, Flaw, Ostree, Place, Release};
use crate::lab::{
    Lab, Output, Value, eventually,
    guest::{self, Guest, bind, tool_of},
    machine::Machine,
    process::{Process, free_port, scratch},
    proxy::{Network, Proxy},
    web::Web,
};
use std::{cell::Cell, fs, path::PathBuf};

pub struct Real {
    system: PathBuf,
    built: Cell<u64>,
    to_registry: Proxy,
    to_repository: Proxy,
    _servers: (Process, Web),
    directory: tempfile::TempDir,
}

/// Boots the deployment that the highest loader entry names.
fn boot_loader(machine: &Machine) -> Vec<String> {
    let sysroot = machine.root.join("sysroot");
    let entries = fs::read_dir(sysroot.join("boot/loader/entries")).unwrap().map(|entry| entry.unwrap().path());
    let entry = fs::read_to_string(entries.max().unwrap()).unwrap();
    let link = entry.split_whitespace().find_map(|word| word.strip_prefix("ostree=/")).unwrap();
    let tree = sysroot.join(link).canonicalize().unwrap();
    let release = fs::read_to_string(tree.join("usr/lib/os-release")).unwrap();
    machine.lock().version = release.lines().find_map(|line| line.strip_prefix("VERSION=")).unwrap().into();
    machine.write("run/ostree-booted", "");
    vec![
        format!("--directory={}", tree.display()),
        bind(&sysroot, "/sysroot"),
        bind(&sysroot.join("boot"), "/boot"),
        bind(&machine.root.join("run/ostree-booted"), "/run/ostree-booted"),
    ]
}

fn status(host: &Guest) -> Vec<Value> {
    host.execute(&["rpm-ostree", "status", "--json"]).expect(0, "").json()["deployments"].as_array().unwrap().clone()
}

impl Real {
    /// Empty servers, for guests that boot this system.
    pub fn serving(system: PathBuf) -> Self {
        let (directory, port) = (scratch(), free_port());
        let (path, settings) = (directory.path(), directory.path().join("registry.yaml"));
        let storage = format!("storage: {{filesystem: {{rootdirectory: {}/registry}}}}", path.display());
        fs::write(&settings, format!("version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:{port}'}}\n")).unwrap();
        let mut command = tool_of(&system, "docker-registry");
        command.env("OTEL_TRACES_EXPORTER", "none").arg("serve").arg(settings);
        let (registry, web) = (Process::spawn(command, &path.join("registry.log")), Web::serving(path.join("repo")));
        eventually("the registry", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let (to_registry, to_repository) = (Proxy::to(port), Proxy::to(web.port()));
        Self {
            system,
            built: Cell::new(1_700_000_000),
            to_registry,
            to_repository,
            _servers: (registry, web),
            directory,
        }
    }

    pub fn copy_tag(&self, from: Place, to: Place) {
        let address = |place: Place| place.origin(self).split_once(':').unwrap().1.to_owned();
        let mut command = tool_of(&self.system, "skopeo");
        Output::of(command.args(["copy", "--quiet", "--preserve-digests", &address(from), &address(to)])).expect(0, "");
    }
}

impl Ostree for Real {
    type Host = Guest;

    fn new() -> Self {
        Self::serving(guest::system("LAB_RPM_OSTREE"))
    }

    fn publish(&self, release: &Release) -> String {
        self.built.set(self.built.get() + 1000);
        let flaw = release.flaw.map(|flaw| match flaw {
            Flaw::NoTrue => "no-true",
            Flaw::FailingTrue => "failing-true",
            Flaw::ConfigClash => "config-clash",
        });
        let mut command = tool_of(&self.system, "lab-publish.sh");
        command.env("REPO", self.directory.path().join("repo")).env("BUILT", self.built.get().to_string());
        command.env("VERSION", &release.version).env("OS_RELEASE", release.system.os_release());
        for (name, value) in [("FLAW", flaw), ("LABEL", release.label), ("ANNOTATION", release.annotation)] {
            command.env(name, value.unwrap_or_default());
        }
        if let Place::Image(name, tag) = release.place {
            command.env("IMAGE", format!("{}:{tag}", self.repository(name)));
        }
        Output::of(&mut command).expect(0, "").stdout.trim().into()
    }

    fn repository(&self, name: &str) -> String {
        format!("127.0.0.1:{}/{name}", self.to_registry.port)
    }

    fn set_network(&self, network: Network) {
        self.to_registry.set(network);
        self.to_repository.set(network);
    }

    fn install(&self, place: Place, lab: Option<&Lab>) -> Guest {
        Guest::new(self.system.clone(), lab, |machine| {
            let mut command = tool_of(&self.system, "lab-install.sh");
            command.arg(machine.root.join("sysroot")).arg(place.origin(self));
            command.args((place == Place::Ref).then(|| format!("http://127.0.0.1:{}", self.to_repository.port)));
            Output::of(&mut command).expect(0, "");
            Box::new(boot_loader)
        })
    }

    fn admin(host: &Guest, command: Admin) -> bool {
        let arguments: &[&str] = match command {
            Admin::AddKernelArgument => &["kargs", "--append=lab"],
            Admin::Rollback => &["rollback"],
            Admin::Upgrade => &["upgrade"],
            Admin::CleanUpPending => &["cleanup", "--pending"],
        };
        let mut output = None;
        eventually("rpm-ostree to be free", || {
            !output.insert(host.execute(&[&["rpm-ostree"], arguments].concat())).stderr.contains("in progress")
        });
        output.unwrap().code == 0
    }

    fn deployments(host: &Guest) -> Vec<String> {
        let is_locked = host.shell("ostree admin status").contains("finalization locked");
        let describe = |deployment: &Value| {
            let state = match (deployment["staged"] == true, deployment["booted"] == true) {
                (true, _) if is_locked => " locked",
                (true, _) => " staged",
                (false, true) => " booted",
                (false, false) => "",
            };
            format!("{}{state}", deployment["version"].as_str().unwrap())
        };
        status(host).iter().map(describe).collect()
    }

    fn booted_origin(host: &Guest) -> String {
        let booted = status(host).into_iter().find(|deployment| deployment["booted"] == true).unwrap();
        booted["container-image-reference"].as_str().or(booted["origin"].as_str()).unwrap().into()
    }

    fn break_boot_loader(host: &Guest) {
        // The guest has no GRUB.
        host.shell("ostree config set sysroot.bootloader grub2");
    }

    fn has_daemon_exited(host: &Guest) -> bool {
        host.execute(&["systemctl", "is-active", "rpm-ostreed"]).stdout.trim() == "inactive"
    }
}
