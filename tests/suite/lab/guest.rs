//! A systemd-nspawn guest with the installed package and the shipped unit. `tests/guests/test-updaters.sh` prepares what
//! it boots. Its `Machine` has the directories that it shares with the test. Commands run only inside it.

use super::{
    AnyHost, Background, Lab, Output, RUNTIME,
    api::Api,
    eventually,
    host::{BASE_CONFIGURATION, witness},
    kubelet,
    machine::Machine,
    pause,
    process::{Process, project, scratch},
};
use nix::sys::signal::Signal;
use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    thread::JoinHandle,
    time::Instant,
};

const SHARED: [&str; 4] = ["etc/host-upgrader.d", "etc/kubernetes", "run/host-upgrader", "var"];
const ASKED_FOR_REBOOT: i32 = 133;
/// No machine but a guest has it.
const GUARD: &str = "/run/host-upgrader/lab-guest";

/// Chooses what to boot and sets `version`, as a boot loader would. Returns arguments for systemd-nspawn.
pub type BootLoader = Box<dyn Fn(&Machine) -> Vec<String> + Send>;

pub struct Guest {
    machine: Arc<Machine>,
    power: Arc<Mutex<Power>>,
    boots: Option<JoinHandle<()>>,
    _pod_runner: Option<Background>,
    _directory: tempfile::TempDir,
}

#[derive(Default)]
struct Power {
    container: Option<Process>,
    /// The pid of its systemd, once it has booted.
    init: Option<u32>,
    is_off: bool,
}

/// The root that has a real updater installed. A missing one fails the test.
pub fn system(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("run this through `make test-updaters`, which needs the real program").into()
}

/// A command from such a root that only makes files or serves them.
pub fn tool_of(system: &Path, program: &str) -> Command {
    let mut command = Process::command(Path::new("chroot"));
    command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin").arg(system).arg(program);
    command
}

pub fn bind(from: &Path, to: &str) -> String {
    format!("--bind={}:{to}:norbind", from.display())
}

fn find_init(pid: u32) -> Option<u32> {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    if read("comm").trim() == "systemd" {
        return Some(pid);
    }
    read(&format!("task/{pid}/children")).split_whitespace().find_map(|child| find_init(child.parse().ok()?))
}

fn inside(init: u32, arguments: &[&str]) -> Command {
    let mut command = Command::new("nsenter");
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin").args([
        "--all",
        "--root",
        "--wd",
        "--target",
        &init.to_string(),
    ]);
    command.args(["sh", "-c", &format!("test -e {GUARD} && exec \"$@\""), "sh"]).args(arguments);
    command
}

fn power_on(machine: &Machine, system: &Path, boot_loader: &BootLoader) -> Process {
    fs::remove_dir_all(machine.root.join("run")).ok();
    machine.write(&GUARD[1..], "");
    let mut command = Process::command(&project().join("tests/guests/boot.sh"));
    command.envs(machine.lock().uptime_at_boot.map(|uptime| ("GUEST_UPTIME", uptime.to_string())));
    command.arg("--boot").args(boot_loader(machine)).arg(format!("--machine={}", machine.name));
    command.arg(format!("--bind-ro={}/usr:/usr", system.display()));
    command.args(SHARED.map(|path| bind(&machine.root.join(path), &format!("/{path}"))));
    Process::spawn(command, &machine.root.join("container.log"))
}

/// Its pid and its boot id, once it has booted.
fn has_booted(container: u32) -> Option<(u32, String)> {
    let init = find_init(container)?;
    let script =
        "systemctl is-system-running --wait | grep -Eq 'running|degraded' && cat /proc/sys/kernel/random/boot_id";
    let output = inside(init, &["sh", "-c", script]).output().ok().filter(|output| output.status.success())?;
    Some((init, String::from_utf8(output.stdout).ok()?.trim().into()))
}

fn boot_until_off(
    machine: &Arc<Machine>,
    power: &Mutex<Power>,
    system: &Path,
    boot_loader: &BootLoader,
    api: Option<Api>,
) {
    let mut _kubelet = None;
    while !power.lock().unwrap().is_off {
        let container = power_on(machine, system, boot_loader);
        let pid = container.id();
        power.lock().unwrap().container = Some(container);
        let mut is_up = false;
        let code = loop {
            let mut state = power.lock().unwrap();
            let is_off = state.is_off;
            let container = state.container.as_mut().unwrap();
            if let Some(code) = container.exit_code() {
                state.init = None;
                break code;
            } else if is_off {
                container.signal(Signal::SIGTERM);
            }
            drop(state);
            if !is_up && let Some((init, boot_id)) = has_booted(pid) {
                is_up = true;
                power.lock().unwrap().init = Some(init);
                let mut inner = machine.lock();
                (inner.boot_id, inner.is_going_down, inner.boots) = (Some(boot_id), false, inner.boots + 1);
                inner.reboots.iter_mut().for_each(|reboot| reboot.back = reboot.back.or(Some(Instant::now())));
                let (api, machine) = (api.clone().filter(|_| inner.boots > 2), machine.clone());
                _kubelet = api.map(|api| Background::spawn(async move { kubelet::report_boot(&api, &machine).await }));
            }
            pause(0.05);
        };
        if code == Some(ASKED_FOR_REBOOT) {
            // A reboot can come before the boot was seen to end, and still counts.
            machine.lock().is_going_down = false;
            machine.request_reboot();
            RUNTIME.block_on(witness(api.as_ref(), machine));
        } else if !is_up {
            eprintln!("{} did not boot: {}", machine.name, machine.read("container.log"));
            return;
        }
    }
}

impl Guest {
    /// `install` makes its disk, and returns the boot loader for it.
    pub fn new(system: PathBuf, lab: Option<&Lab>, install: impl FnOnce(&Machine) -> BootLoader) -> Self {
        let directory = scratch();
        let machine = Arc::new(Machine::new(lab.map_or("alone".into(), Lab::next_name), directory.path().into()));
        let cluster = lab.map_or("kube.enabled = false".into(), |lab| format!("rollout.pool = '{}'", lab.pool));
        machine.write("etc/host-upgrader.d/base.toml", &format!("{BASE_CONFIGURATION}{cluster}\n"));
        SHARED.iter().for_each(|path| fs::create_dir_all(machine.root.join(path)).unwrap());
        std::os::unix::fs::symlink("var/daemon.log", machine.root.join("daemon.log")).unwrap();
        let (boot_loader, power, api) = (install(&machine), Arc::default(), lab.map(|lab| lab.api.clone()));
        let pod_runner = api.clone().map(|api| Background::spawn(kubelet::run_pods(api, machine.clone())));
        let (shadow, switch) = (machine.clone(), Arc::clone(&power));
        let boots = std::thread::spawn(move || boot_until_off(&shadow, &switch, &system, &boot_loader, api));
        let guest = Self { machine, power, boots: Some(boots), _pod_runner: pod_runner, _directory: directory };
        guest.init();
        lab.iter().for_each(|lab| lab.join(&guest.machine));
        guest
    }

    fn init(&self) -> u32 {
        let mut init = None;
        eventually("the guest to boot", || {
            assert!(self.boots.as_ref().is_some_and(|boots| !boots.is_finished()), "the guest is off");
            init = self.power.lock().unwrap().init;
            init.is_some()
        });
        init.unwrap()
    }

    pub fn execute(&self, arguments: &[&str]) -> Output {
        Output::of(&mut inside(self.init(), arguments))
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.execute(&["sh", "-ec", script]).expect(0, "").stdout
    }

    fn until_next_boot(&self, end: impl FnOnce(u32)) {
        let init = self.init();
        let boots = self.lock().boots;
        end(init);
        eventually("the boot", || self.lock().boots > boots);
    }
}

impl AnyHost for Guest {
    fn run(&self, arguments: &[&str]) -> Output {
        self.execute(&[&["host-upgrader"], arguments].concat())
    }

    fn start(&self) -> &Self {
        self.kill();
        self.shell("systemctl --quiet enable --now host-upgrader");
        self
    }

    fn kill(&self) {
        self.shell("systemctl kill --signal=KILL host-upgrader || true; systemctl stop host-upgrader");
    }

    fn cut_power(&self) {
        self.until_next_boot(|_| self.power.lock().unwrap().container.as_mut().unwrap().signal(Signal::SIGTERM));
    }

    fn reboot_by_hand(&self) {
        // The shutdown may end the command before it exits.
        self.until_next_boot(|init| drop(inside(init, &["systemctl", "reboot"]).output()));
    }
}

impl Deref for Guest {
    type Target = Machine;
    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.show_if_failing();
        if let Some(init) = self.power.lock().unwrap().init.filter(|_| std::thread::panicking()) {
            let journal = inside(init, &["journalctl", "--lines=25", "--output=short-monotonic"]).output().unwrap();
            eprintln!("{}", String::from_utf8_lossy(&journal.stdout));
        }
        self.power.lock().unwrap().is_off = true;
        self.boots.take().unwrap().join().ok();
    }
}
