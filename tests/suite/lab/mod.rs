//! The lab: a real control plane, simulated hosts that run the real binary, and an observer of what is out at once.

pub mod admission;
pub mod alertmanager;
mod any_host;
pub mod api;
pub mod bootc;
pub mod control_plane;
pub mod crowd;
pub mod flatcar;
pub mod guest;
pub mod host;
pub mod kubelet;
pub mod machine;
pub mod ostree;
pub mod pki;
pub mod process;
pub mod proxy;
mod services;
pub mod web;
mod workloads;

pub use any_host::AnyHost;
pub use host::{Host, Output};
pub use machine::{NEW, OLD};
pub use serde_json::{Value, json};
pub use workloads::owned_by;

use api::{Api, text};
use control_plane::ControlPlane;
use host::Size;
use machine::Machine;
use proxy::Proxy;
use std::{
    process::Command,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
/// For tests that neither stop the API nor care what else is in the cluster. Each has a pool and a namespace.
static SHARED: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| {
    let plane = ControlPlane::start().with_controllers();
    plane.api.create("/api/v1/nodes", json!({ "metadata": { "name": "bystander" } }));
    Arc::new(plane)
});
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const KUBECONFIG: &str = "etc/kubernetes/kubelet.conf";
pub const CERTIFICATE: &str = "var/lib/kubelet/pki/kubelet-client-current.pem";

/// A task that ends with its owner.
pub struct Background(tokio::task::JoinHandle<()>);

impl Background {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The limit only ends a test that hangs.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(90, what, holds);
}

#[track_caller]
pub fn eventually_within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(seconds), "timed out waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

pub struct Lab {
    /// Also the namespace of its pods, and the prefix of its nodes' names.
    pub pool: String,
    pub api: Api,
    machines: Arc<Mutex<Vec<Arc<Machine>>>>,
    most_cordoned: Arc<AtomicUsize>,
    _observer: Background,
    pub plane: Arc<ControlPlane>,
}

impl Lab {
    pub fn new() -> Self {
        Self::on(SHARED.clone(), &[])
    }

    /// With a control plane of its own, and no controllers.
    pub fn private() -> Self {
        Self::on(Arc::new(ControlPlane::start()), &[])
    }

    pub fn on(plane: Arc<ControlPlane>, manifest_options: &[&str]) -> Self {
        static POOLS: AtomicUsize = AtomicUsize::new(1);
        Self::named(&format!("pool{}", POOLS.fetch_add(1, Ordering::Relaxed)), plane, manifest_options)
    }

    pub fn named(pool: &str, plane: Arc<ControlPlane>, manifest_options: &[&str]) -> Self {
        let lab = Self::without_manifest(pool, plane);
        lab.apply_manifest(manifest_options);
        lab
    }

    pub fn without_manifest(pool: &str, plane: Arc<ControlPlane>) -> Self {
        let (machines, most_cordoned) = (Arc::<Mutex<Vec<Arc<Machine>>>>::default(), Arc::<AtomicUsize>::default());
        let (api, known, most, path) = (
            plane.api.clone(),
            machines.clone(),
            most_cordoned.clone(),
            format!("/api/v1/nodes?labelSelector=lab={pool}"),
        );
        let observer = Background::spawn(async move {
            api.follow(&path, |nodes, changed| {
                most.fetch_max(
                    nodes.values().filter(|node| node["spec"]["unschedulable"] == true).count(),
                    Ordering::Relaxed,
                );
                for node in changed {
                    let machine =
                        known.lock().unwrap().iter().find(|it| it.name == text(node, "/metadata/name")).cloned();
                    machine
                        .iter()
                        .for_each(|machine| machine.lock().is_cordoned = node["spec"]["unschedulable"] == true);
                }
            })
            .await;
        });
        let lab =
            Self { pool: pool.into(), api: plane.api.clone(), machines, most_cordoned, _observer: observer, plane };
        lab.api.create("/api/v1/namespaces", json!({ "metadata": { "name": pool } }));
        lab
    }

    pub fn apply_manifest(&self, options: &[&str]) {
        let manifest = self.admin(&[&["manifest"], options].concat()).expect(0, "kind: Lease");
        // Server-side, so that tests which apply it at the same time do not race to create the same role.
        self.plane.kubectl(&["apply", "--server-side", "--validate=false", "-f", "-"], &manifest.stdout);
    }

    /// As from an admin's laptop.
    pub fn admin(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.admin_command(arguments))
    }

    /// Runs an admin's command until it says this.
    #[track_caller]
    pub fn shows(&self, arguments: &[&str], words: &str) -> Output {
        let mut last = None;
        eventually(&format!("{arguments:?} to show {words:?}"), || {
            let output = last.insert(self.admin(arguments));
            output.stdout.contains(words) || output.stderr.contains(words)
        });
        last.unwrap()
    }

    /// A file on the admin's laptop. Returns its path.
    pub fn save(&self, name: &str, contents: &str) -> String {
        let path = self.plane.file(&format!("{}-{name}", self.pool));
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    pub fn set_policy(&self, policy: &str) -> Output {
        self.admin(&["policy", "set", &self.save("policy.toml", policy)])
    }

    pub fn admin_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&*host::BINARY);
        command
            .env_clear()
            .arg("--root")
            .arg(self.plane.file("laptop"))
            .arg("--kubeconfig")
            .arg(self.plane.file("admin.kubeconfig"));
        command.args(["--pool", &self.pool]).args(arguments);
        command
    }

    pub fn hosts<const N: usize>(&self, configuration: &str) -> [Host; N] {
        std::array::from_fn(|_| self.host(configuration))
    }

    pub fn host(&self, configuration: &str) -> Host {
        self.host_named(&self.next_name(), configuration)
    }

    pub fn next_name(&self) -> String {
        format!("{}-{}", self.pool, self.machines.lock().unwrap().len() + 1)
    }

    /// Gives a guest its Node and its kubelet's credentials.
    pub fn join(&self, guest: &Arc<Machine>) {
        let (pem, authority) = (format!("/{CERTIFICATE}"), "var/lib/kubelet/pki/ca.crt");
        let user = json!({ "client-certificate": pem, "client-key": pem });
        let kubeconfig = control_plane::kubeconfig(self.plane.port, format!("/{authority}").as_ref(), user);
        guest.write(authority, &self.plane.authority.pem());
        guest.write(CERTIFICATE, &self.plane.authority.issue_to_node(&guest.name));
        guest.write(KUBECONFIG, &kubeconfig.to_string());
        self.machines.lock().unwrap().push(guest.clone());
        self.register(guest);
    }

    pub fn host_named(&self, name: &str, configuration: &str) -> Host {
        self.host_behind(Proxy::to(self.plane.port).into(), name, configuration, Size::Whole)
    }

    /// Small hosts that share one network.
    pub fn crowd(&self, size: usize, configuration: &str) -> Vec<Host> {
        let network = Arc::new(Proxy::to(self.plane.port));
        (0..size).map(|_| self.host_behind(network.clone(), &self.next_name(), configuration, Size::Least)).collect()
    }

    fn host_behind(&self, network: Arc<Proxy>, name: &str, configuration: &str, size: Size) -> Host {
        let mut host = Host::sized(name, Some(&self.api), &format!("rollout.pool = '{}'\n", self.pool), size);
        host.network = Some(network);
        host.configure(configuration);
        host.write(CERTIFICATE, &self.plane.authority.issue_to_node(name));
        host.write(KUBECONFIG, &self.kubeconfig(&host).to_string());
        self.machines.lock().unwrap().push(host.machine.clone());
        self.register(&host);
        host
    }

    pub fn kubeconfig(&self, host: &Host) -> Value {
        let pem = host.root.join(CERTIFICATE);
        control_plane::kubeconfig(
            host.network().port,
            &self.plane.file("ca.crt"),
            json!({ "client-certificate": pem, "client-key": pem }),
        )
    }

    pub fn register(&self, host: &Machine) {
        let status = json!({
            "nodeInfo": { "bootID": host.boot_id() }, "conditions": [kubelet::condition("Ready", true)],
            "capacity": { "cpu": "64", "memory": "256Gi", "pods": "300" },
        });
        let labels = json!({ "lab": self.pool, "kubernetes.io/hostname": host.name });
        self.api
            .create("/api/v1/nodes", json!({ "metadata": { "name": host.name, "labels": labels }, "status": status }));
    }

    /// A daemon writes its Node a moment after its own status.
    #[track_caller]
    pub fn is_joined_by<'a>(&self, host: &'a Host) -> &'a Host {
        eventually("its Node to show it", || self.node(host)["metadata"]["labels"]["host-upgrader/phase"] == "idle");
        host
    }

    pub fn node(&self, host: &Machine) -> Value {
        self.api.get(&node_path(host))
    }

    pub fn label(&self, host: &Machine, key: &str, value: &str) {
        self.api.patch(&node_path(host), json!({ "metadata": { "labels": { key: value } } }));
    }

    pub fn annotate(&self, host: &Machine, key: &str, value: &str) {
        self.api.patch(&node_path(host), json!({ "metadata": { "annotations": { key: value } } }));
    }

    /// Changes what a daemon has told reports.
    pub fn edit_details(&self, host: &Machine, edit: impl FnOnce(&mut Value)) {
        let mut details =
            serde_json::from_str(text(&self.node(host), "/metadata/annotations/host-upgrader~1details")).unwrap();
        edit(&mut details);
        self.annotate(host, "host-upgrader/details", &details.to_string());
    }

    /// As `admin`, but with these credentials and no pool.
    pub fn person(&self, user: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(&*host::BINARY);
        command.env_clear().env("USER", "alex").arg("--root").arg(self.plane.file("laptop"));
        Output::of(command.arg("--kubeconfig").arg(self.plane.file(&format!("{user}.kubeconfig"))).args(arguments))
    }

    pub fn cordon(&self, host: &Machine, cordoned: bool) {
        self.api.patch(&node_path(host), json!({ "spec": { "unschedulable": cordoned } }));
    }

    pub fn set_status(&self, host: &Machine, status: Value) {
        self.api.patch(&format!("{}/status", node_path(host)), json!({ "status": status }));
    }

    pub fn set_ready(&self, host: &Machine, ready: bool) {
        self.set_status(
            host,
            json!({ "nodeInfo": { "bootID": host.boot_id() }, "conditions": [kubelet::condition("Ready", ready)] }),
        );
    }

    /// There must have been some.
    #[track_caller]
    pub fn every_request(&self, is_right: impl Fn(&Value) -> bool) {
        let requests = self.plane.audit(&format!("{}-", self.pool));
        assert!(!requests.is_empty());
        assert_eq!(requests.iter().find(|request| !is_right(request)), None);
    }

    pub fn is_cordoned(&self, host: &Machine) -> bool {
        self.node(host)["spec"]["unschedulable"] == true
    }

    pub fn lease_path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/host-upgrader/leases/{}", self.pool)
    }

    pub fn holders(&self) -> String {
        text(&self.api.get(&self.lease_path()), "/spec/holderIdentity").into()
    }

    pub fn record(&self) -> Value {
        serde_json::from_str(text(&self.api.get(&self.lease_path()), "/metadata/annotations/host-upgrader~1record"))
            .unwrap_or_default()
    }

    /// The most nodes that were ever cordoned at once, or down at once if that is more.
    pub fn most_out(&self) -> usize {
        self.most_down_since(None).max(self.most_cordoned.load(Ordering::Relaxed))
    }

    /// Since the last call.
    pub fn take_most_cordoned(&self) -> usize {
        self.most_cordoned.swap(0, Ordering::Relaxed)
    }

    pub fn most_down_since(&self, since: Option<Instant>) -> usize {
        let reboots: Vec<_> =
            self.machines.lock().unwrap().iter().flat_map(|machine| machine.lock().reboots.clone()).collect();
        let down_at =
            |at| reboots.iter().filter(|other| other.at <= at && other.back.is_none_or(|back| at < back)).count();
        reboots.iter().filter(|reboot| Some(reboot.at) > since).map(|reboot| down_at(reboot.at)).max().unwrap_or(0)
    }

    /// Each has rebooted once into the new release, drained and one at a time, and left nothing behind.
    #[track_caller]
    pub fn all_upgrade(&self, hosts: &[&impl AnyHost]) {
        for host in hosts {
            let reboot = host.finishes(1).reboots().remove(0);
            assert!(reboot.was_cordoned && reboot.pods.is_empty(), "{} rebooted as {reboot:?}", host.name);
            assert_eq!(host.version(), NEW);
            self.is_untouched(host);
        }
        assert_eq!((self.most_out(), self.holders().as_str()), (1, ""));
    }

    #[track_caller]
    pub fn is_untouched(&self, host: &Machine) {
        let node = self.node(host);
        let metadata = format!("{} {}", node["metadata"]["labels"], node["metadata"]["annotations"]);
        let traces = [
            "host-upgrader/claim",
            "host-upgrader/hold",
            "host-upgrader/owns",
            "checkpoint\"",
            "load-balancers",
            "scale-down",
            "do-not-disrupt",
            "do-not-repair",
            "remediation",
        ];
        assert!(
            node["spec"]["unschedulable"] != true && !traces.iter().any(|trace| metadata.contains(trace)),
            "{metadata} {}",
            node["spec"]
        );
    }
}

pub fn node_path(host: &Machine) -> String {
    format!("/api/v1/nodes/{}", host.name)
}

/// Returns once it is down, where it stays until `stays_down` is cleared.
pub fn goes_down(host: &Host) -> &Host {
    host.set(|machine| machine.stays_down = true).upgrade();
    eventually("the shutdown", || host.lock().is_down);
    host
}

/// Returns once it has rebooted, and its daemon has been killed before verification.
pub fn stops_while_verifying(host: &Host) {
    host.set(|machine| machine.kubelet = machine::Kubelet::SilentAfterBoot);
    host.upgrade().waits_for("has not reported this boot").kill();
}

pub fn comes_up(host: &Host) -> &Host {
    host.set(|machine| machine.stays_down = false)
}

/// A window of two hours that begins so many hours from now.
pub fn window_in(hours: i64) -> String {
    #[expect(clippy::disallowed_methods)]
    let hour = jiff::Timestamp::now().as_second() / 3600 + hours;
    format!("window.allow = ['{}:00-{}:00']\n", hour % 24, (hour + 2) % 24)
}

/// Shortly after its turn, the last node of a round counts the pool for that log.
pub fn without_log_of_fixes(mut requests: Vec<Value>) -> Vec<Value> {
    requests.retain(|it| {
        !["fixes.log", "includeObject=Metadata"].iter().any(|part| text(it, "/requestURI").contains(part))
    });
    requests
}
