//! One host: a directory for its root, a bus of its own, stand-ins on it, and the real binary. Nothing here can reach
//! the bus of the machine that runs the tests.

use super::{
    AnyHost, Background, RUNTIME,
    api::{Api, text},
    crowd::Crowd,
    eventually, kubelet,
    machine::{Inner, Machine, NEW},
    process::{Process, scratch, tool},
    proxy::Proxy,
    services,
};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::{
    ops::Deref,
    path::Path,
    process::Command,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

/// `HOST_UPGRADER` names another build to test, such as a release.
pub static BINARY: LazyLock<String> =
    LazyLock::new(|| std::env::var("HOST_UPGRADER").unwrap_or(env!("CARGO_BIN_EXE_host-upgrader").into()));
pub const STATE: &str = "var/lib/host-upgrader/state.json";
pub const BASE_CONFIGURATION: &str =
    "update.graph-url = 'http://127.0.0.1:1'\nupdate.splay = '0s'\nhealth.settle = '0s'\nrollout.soak = '0s'\n";
static DBUS_DAEMON: LazyLock<std::path::PathBuf> = LazyLock::new(|| tool("dbus-daemon"));

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Size {
    #[default]
    Whole,
    /// For pools of thousands: no pods, and only update-engine and logind on its bus.
    Least,
}

pub struct Host {
    pub machine: Arc<Machine>,
    pub network: Option<Arc<Proxy>>,
    services: Arc<Mutex<Services>>,
    _power: Background,
    /// Starts and ends pods.
    pub pod_runner: Option<Background>,
    bus: Mutex<Process>,
    _directory: tempfile::TempDir,
}

#[derive(Default)]
struct Services {
    engine: Option<Background>,
    others: Vec<Background>,
    size: Size,
    /// As by `systemctl enable`.
    is_enabled: bool,
}

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn expect(self, code: i32, said: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(self.code == code && all.contains(said), "expected {code} and {said:?}, got {} and:\n{all}", self.code);
        self
    }

    /// Whatever its exit code, as when other tests' budgets are faults to `doctor`.
    #[track_caller]
    pub fn says(self, said: &str) -> Self {
        let code = self.code;
        self.expect(code, said)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn address(machine: &Machine) -> String {
    format!("unix:path={}/bus", machine.root.display())
}

fn start_bus(machine: &Machine) -> Process {
    let policy =
        "<policy context='default'><allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/></policy>";
    machine.write(
        "bus.conf",
        &format!("<busconfig><listen>{}</listen><auth>EXTERNAL</auth>{policy}</busconfig>", address(machine)),
    );
    std::fs::remove_file(machine.root.join("bus")).ok();
    let mut command = Process::command(&DBUS_DAEMON);
    command.arg("--nofork").arg("--config-file").arg(machine.root.join("bus.conf"));
    let bus = Process::spawn(command, &machine.root.join("bus.log"));
    eventually("the bus", || std::os::unix::net::UnixStream::connect(machine.root.join("bus")).is_ok());
    bus
}

/// The program with a clock that says the machine has just booted, if the test has asked for that.
fn program(machine: &Machine) -> Command {
    let binary = machine.lock().binary.clone().unwrap_or_else(|| BINARY.clone().into());
    let Some(uptime) = machine.lock().uptime_at_boot else { return Process::command(&binary) };
    let real = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).unwrap().tv_sec();
    let mut command = Process::command(Path::new("unshare"));
    command.args(["--map-current-user", "--time", "--fork", "--kill-child"]);
    command.arg(format!("--boottime={}", i64::from(uptime) - real)).arg(binary);
    command
}

fn command(machine: &Machine, arguments: &[&str]) -> Command {
    let mut command = program(machine);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("TZ", "UTC")
        .env("DBUS_SYSTEM_BUS_ADDRESS", address(machine));
    command.arg("--root").arg(&machine.root).args(arguments);
    command
}

fn start_daemon(machine: &Machine) {
    let mut command = command(machine, &["run"]);
    command.env("NOTIFY_SOCKET", machine.root.join("notify")).env("WATCHDOG_USEC", "3000000");
    let mut inner = machine.lock();
    command.envs(inner.environment.clone());
    inner.daemon = None;
    if !inner.is_down {
        let daemon = Process::spawn(command, &machine.root.join("daemon.log"));
        daemon.renice(inner.niceness);
        inner.daemon = Some(daemon);
    }
}

async fn restart_services(machine: &Arc<Machine>, services: &Mutex<Services>) {
    let size = services.lock().unwrap().size;
    let address = address(machine);
    let (engine, others) = match size {
        Size::Whole => {
            (Some(services::start_engine(&address, machine).await), services::start_others(&address, machine).await)
        }
        Size::Least => (None, services::start_fewest(&address, machine).await),
    };
    let mut services = services.lock().unwrap();
    (services.engine, services.others) = (engine, others);
}

/// The lab's own watches can lag behind the daemon's, so the API is asked how things stand, if it answers.
pub async fn witness(api: Option<&Api>, machine: &Machine) -> Option<()> {
    let (api, name) = (api?, &machine.name);
    let read = async |path: String| {
        let answer = tokio::time::timeout(Duration::from_secs(5), api.send(reqwest::Method::GET, &path, None)).await;
        answer.ok().filter(|(code, _)| *code == 200).map(|(_, object)| object)
    };
    let (node, pods) = tokio::join!(
        read(format!("/api/v1/nodes/{name}")),
        read(format!("/api/v1/pods?fieldSelector=spec.nodeName={name}"))
    );
    let mut inner = machine.lock();
    let reboot = inner.reboots.last_mut().filter(|reboot| reboot.back.is_none())?;
    reboot.was_cordoned = node?["spec"]["unschedulable"] == true;
    reboot.pods = pods?["items"].as_array()?.iter().map(|pod| text(pod, "/metadata/name").into()).collect();
    Some(())
}

async fn power_cycle(machine: Arc<Machine>, services: Arc<Mutex<Services>>, api: Option<Api>) {
    let pause = async |milliseconds| tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    let mut _kubelet = None;
    loop {
        machine.shutdown.notified().await;
        let up_again = Instant::now() + machine.lock().boot_time;
        tokio::join!(pause(50), witness(api.as_ref(), &machine));
        machine.lock().is_down = true;
        machine.lock().daemon.iter_mut().for_each(|daemon| daemon.signal(Signal::SIGTERM));
        machine.lock().in_crowd = None;
        // As systemd does, but not for as long.
        let killed = Instant::now() + Duration::from_secs(2);
        while Instant::now() < killed && machine.lock().daemon.as_mut().is_some_and(Process::is_running) {
            pause(5).await;
        }
        machine.lock().daemon = None;
        while Instant::now() < up_again || machine.lock().stays_down {
            pause(5).await;
        }
        machine.boot();
        restart_services(&machine, &services).await;
        if services.lock().unwrap().is_enabled {
            start_daemon(&machine);
        }
        machine.lock().reboots.iter_mut().for_each(|reboot| reboot.back = reboot.back.or(Some(Instant::now())));
        let (api, machine) = (api.clone(), machine.clone());
        _kubelet = api.map(|api| Background::spawn(async move { kubelet::report_boot(&api, &machine).await }));
    }
}

impl Host {
    pub fn new(name: &str, api: Option<&Api>, configuration: &str) -> Self {
        Self::sized(name, api, configuration, Size::Whole)
    }

    pub fn sized(name: &str, api: Option<&Api>, configuration: &str, size: Size) -> Self {
        let directory = scratch();
        let machine = Arc::new(Machine::new(name.into(), directory.path().into()));
        machine.write("etc/host-upgrader.toml", &format!("{BASE_CONFIGURATION}{configuration}"));
        let (bus, services) =
            (Mutex::new(start_bus(&machine)), Arc::new(Mutex::new(Services { size, ..Services::default() })));
        RUNTIME.block_on(restart_services(&machine, &services));
        let power = Background::spawn(power_cycle(machine.clone(), services.clone(), api.cloned()));
        let pod_runner = api
            .filter(|_| size == Size::Whole)
            .map(|api| Background::spawn(kubelet::run_pods(api.clone(), machine.clone())));
        Self { machine, network: None, services, _power: power, pod_runner, bus, _directory: directory }
    }

    pub fn alone(configuration: &str) -> Self {
        let host = Self::new("alone", None, "kube.enabled = false\n");
        host.configure(configuration);
        host
    }

    pub fn reload(&self, configuration: &str) {
        let reloads = || self.log().matches("Reloaded the").count();
        let before = reloads();
        self.configure(configuration);
        self.signal(Signal::SIGHUP);
        eventually("the reload", || reloads() > before);
    }

    pub fn set(&self, change: impl FnOnce(&mut Inner)) -> &Self {
        change(&mut self.lock());
        self
    }

    pub fn offer(&self, version: &str) -> &Self {
        self.set(|machine| machine.available = Some(version.into()))
    }

    pub fn upgrade(&self) -> &Self {
        self.offer(NEW).start()
    }

    pub fn upgrade_in(&self, crowd: &Crowd) {
        self.services.lock().unwrap().is_enabled = true;
        self.offer(NEW).lock().in_crowd = Some(crowd.add(self));
    }

    pub fn signal(&self, signal: Signal) {
        self.lock().daemon.iter_mut().for_each(|daemon| daemon.signal(signal));
    }

    pub fn stop_engine(&self) {
        self.services.lock().unwrap().engine = None;
    }

    pub fn restart_engine(&self) {
        self.stop_engine();
        let engine = RUNTIME.block_on(services::start_engine(&address(self), &self.machine));
        self.services.lock().unwrap().engine = Some(engine);
    }

    /// As `update_engine_client` does.
    pub fn call_engine(&self, method: &str) {
        RUNTIME.block_on(async {
            let bus = zbus::connection::Builder::address(address(self).as_str()).build().await.unwrap();
            let (service, interface) = (Some("com.coreos.update1"), Some("com.coreos.update1.Manager"));
            bus.call_method(service, "/com/coreos/update1", interface, method, &()).await.ok();
        });
    }

    pub fn restart_bus(&self) {
        let mut bus = self.bus.lock().unwrap();
        bus.signal(Signal::SIGKILL);
        *bus = start_bus(self);
        RUNTIME.block_on(restart_services(&self.machine, &self.services));
    }

    pub fn network(&self) -> &Proxy {
        self.network.as_ref().unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        command(self, arguments)
    }

    pub fn calls(&self, name: &str) -> usize {
        self.lock().calls.iter().filter(|call| *call == name).count()
    }
}

impl AnyHost for Host {
    fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments))
    }

    fn start(&self) -> &Self {
        self.services.lock().unwrap().is_enabled = true;
        start_daemon(&self.machine);
        self
    }

    fn kill(&self) {
        self.lock().daemon = None;
    }

    fn cut_power(&self) {
        self.kill();
        let boots = self.lock().boots;
        self.shutdown.notify_one();
        eventually("the boot", || self.lock().boots > boots);
    }

    fn reboot_by_hand(&self) {
        let boots = self.lock().boots;
        self.request_reboot();
        eventually("the boot", || self.lock().boots > boots);
    }
}

impl Deref for Host {
    type Target = Machine;
    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.lock().is_down = true;
        self.kill();
        self.show_if_failing();
    }
}
