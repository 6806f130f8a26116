//! Child processes and scratch space that cannot outlive the test run, however it ends.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex, mpsc},
};

pub struct Process(Child);

/// The kernel kills a child when the thread that started it ends, so one thread that never ends starts them all.
static SPAWNER: LazyLock<mpsc::Sender<(Command, mpsc::Sender<Child>)>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<(Command, mpsc::Sender<Child>)>();
    std::thread::spawn(move || {
        for (mut command, reply) in requests {
            reply.send(command.spawn().expect("setpriv, from util-linux, is needed")).ok();
        }
    });
    sender
});

/// Removed by a shell that waits for this process to close its input.
static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let directory = tempfile::Builder::new().prefix("hu-").tempdir().unwrap().keep();
    let mut janitor = Command::new("sh");
    janitor.args(["-c", "trap '' INT TERM HUP; read -r _; sleep 0.5; rm -rf \"$0\""]).arg(&directory);
    (directory, janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("").tempdir_in(&SCRATCH.0).unwrap()
}

pub fn tool(name: &str) -> PathBuf {
    tool_of(name, None)
}

/// From that version of Kubernetes, in place of the usual one.
pub fn tool_of(name: &str, kubernetes: Option<&str>) -> PathBuf {
    let mut command = Command::new(project().join("tests/tools.sh"));
    command.envs(kubernetes.map(|version| ("KUBERNETES_VERSION", version)));
    let output = command.arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{name} is missing");
    Path::new(String::from_utf8(output.stdout).unwrap().trim()).join(name)
}

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Below the range that the kernel gives to outgoing connections, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<Mutex<u16>> = LazyLock::new(|| Mutex::new(12_000 + (std::process::id() % 20) as u16 * 1000));
    let mut next = NEXT.lock().unwrap();
    // It does not listen: a child that is forked at this moment keeps the socket for a while, and would block the port.
    let is_free = |port| {
        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).and(probe.bind(([127, 0, 0, 1], port).into())).is_ok()
    };
    *next = (*next + 1..32_768).find(|&port| is_free(port)).unwrap();
    *next
}

impl Process {
    pub fn command(program: &Path) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program);
        command
    }

    pub fn spawn(command: Command, log: &Path) -> Self {
        Self::spawn_reading(command, Stdio::null(), log)
    }

    pub fn spawn_reading(mut command: Command, input: Stdio, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(input).stdout(log.try_clone().unwrap()).stderr(log);
        let (reply, child) = mpsc::channel();
        SPAWNER.send((command, reply)).unwrap();
        Self(child.recv().unwrap())
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
        }
    }

    pub fn renice(&self, niceness: u8) {
        if niceness > 0 {
            Command::new("renice").args([niceness.to_string(), self.0.id().to_string()]).output().unwrap();
        }
    }

    pub fn cpu_time(&self) -> std::time::Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        let ticks =
            stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
        std::time::Duration::from_millis(10 * ticks.sum::<u64>())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// `None` while it runs, and `Some(None)` if a signal ended it.
    pub fn exit_code(&mut self) -> Option<Option<i32>> {
        self.0.try_wait().unwrap().map(|status| status.code())
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// The highest RSS so far in MiB, which the kernel cannot lower by reclaiming idle pages.
    pub fn peak_memory(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        // One that has just ended has none.
        let line = status.lines().find(|line| line.starts_with("VmHWM"));
        line.map_or(0.0, |line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
