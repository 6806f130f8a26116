//! `make test-windows`: the packaged plugin under wine, which `WINE` may name. wine 8 is too old for Rust's library.

use crate::lab::{process::project, *};
use std::{env, fs, path::PathBuf, process::Command};

struct Laptop {
    directory: tempfile::TempDir,
    pool: String,
}

impl Laptop {
    fn new(lab: &Lab) -> Self {
        let laptop = Self { directory: process::scratch(), pool: lab.pool.clone() };
        let name = format!("target/packages/host-upgrader-{}-kubectl-windows-amd64.tar.gz", env!("CARGO_PKG_VERSION"));
        Output::of(Command::new("tar").arg("-xf").arg(project().join(name)).current_dir(&laptop.directory))
            .expect(0, "");
        fs::create_dir(laptop.file("prefix")).unwrap();
        fs::copy(lab.plane.file("admin.kubeconfig"), laptop.file("cluster.yaml")).unwrap();
        fs::write(laptop.file("other.yaml"), "apiVersion: v1\r\nkind: Config\r\n").unwrap();
        laptop
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env::var_os("WINE").unwrap_or("wine".into()));
        command.current_dir(&self.directory).env("WINEPREFIX", self.file("prefix")).env("WINEDEBUG", "-all");
        // Or wine would fetch its .NET and its browser.
        command.env("WINEDLLOVERRIDES", "mscoree=;mshtml=");
        let path = |name| format!("Z:{}", self.file(name).display()).replace('/', "\\");
        command.env("KUBECONFIG", format!("{};{}", path("other.yaml"), path("cluster.yaml")));
        command.arg("kubectl-host_upgrader.exe").args(["--pool", &self.pool]).args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments))
    }
}

#[test]
#[ignore = "run by `make test-windows`"]
fn an_admin_steers_a_pool_from_windows() {
    let lab = Lab::new();
    let (hosts, laptop) = (lab.hosts::<2>(""), Laptop::new(&lab));
    laptop.run(&["manifest"]).expect(0, "kind: Lease");
    laptop.run(&["pause", "--reason", "café"]).expect(0, "paused");
    hosts.iter().for_each(|host| _ = host.upgrade().waits_for("café"));

    // As Notepad saves it.
    let policy = "\u{feff}[window]\r\ntimezone = 'Europe/Berlin'\r\ndeny = ['2020-01-01']\r\n";
    fs::write(laptop.file("policy.toml"), policy).unwrap();
    laptop.run(&["policy", "set", "policy.toml"]).expect(0, "");
    eventually("the policy", || laptop.run(&["policy"]).code == 0);
    laptop.run(&["status"]).says("0 of 2 up to date").says("café");
    laptop.run(&["plan", "--node", &hosts[0].name]).says(NEW);

    laptop.run(&["resume"]).expect(0, "");
    lab.all_upgrade(&hosts.each_ref());
    eventually("the report", || laptop.run(&["report", "--json"]).json()["states"]["current"] == 2);
    laptop.run(&["report", "--html"]).expect(0, "</html>");
    laptop.run(&["history", "--node", &hosts[0].name]).expect(0, NEW);
    laptop.run(&["history", "--commands"]).expect(0, "café");
    laptop.run(&["reboot", "--node", &hosts[1].name]).expect(0, "");
    hosts[1].finishes(2);
    laptop.run(&["doctor"]).expect(2, "runs only on a Linux node");
}
