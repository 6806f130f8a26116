//! A real etcd, API server, controller manager and scheduler on loopback, authorised as kubeadm sets them up.

use super::{
    Output,
    api::Api,
    eventually,
    pki::Authority,
    process::{Process, free_port, scratch, tool, tool_of},
};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fs,
    io::{Seek, SeekFrom, Write},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Mutex,
    time::Duration,
};

pub const API: &str = "kube-apiserver";
pub const ETCD: &str = "etcd";
pub const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const AUDIT_POLICY: &str = "--- {apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], \
                            rules: [{level: Metadata, userGroups: ['system:nodes']}, \
                            {level: Metadata, resources: [{resources: [pods/binding]}]}, {level: None}]}";
/// Signed in with a bearer token, as on EKS.
pub const TOKEN_NODES: [&str; 2] = ["token-node", "exec-node"];

pub struct ControlPlane {
    pub api: Api,
    pub authority: Authority,
    pub port: u16,
    etcd_port: u16,
    peer_port: u16,
    version: Option<&'static str>,
    processes: Mutex<BTreeMap<&'static str, Process>>,
    directory: tempfile::TempDir,
}

pub fn kubeconfig(port: u16, authority: &std::path::Path, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": { "server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority } }],
        "users": [{ "name": "default-auth", "user": user }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "default-auth" } }],
    })
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_version(None)
    }

    pub fn start_version(version: Option<&'static str>) -> Self {
        let (authority, port) = (Authority::new(), free_port());
        let api = Api::new(port, &authority.pem(), &authority.issue("admin", "system:masters", &[]));
        let (etcd_port, peer_port) = (free_port(), free_port());
        let plane = Self {
            api,
            authority,
            port,
            etcd_port,
            peer_port,
            version,
            processes: Mutex::default(),
            directory: scratch(),
        };
        let accounts = rcgen::KeyPair::generate().unwrap();
        let tokens = TOKEN_NODES.map(|name| format!("secret-of-{name},system:node:{name},{name},system:nodes\n"));
        for (name, contents) in [
            ("ca.crt", plane.authority.pem()),
            ("serving.pem", plane.authority.issue(API, "lab", &["127.0.0.1", "kubernetes", "api.invalid"])),
            ("accounts.key", accounts.serialize_pem() + &accounts.public_key_pem()),
            ("audit-policy.yaml", AUDIT_POLICY.into()),
            ("tokens.csv", tokens.concat()),
        ] {
            fs::write(plane.file(name), contents).unwrap();
        }
        plane.credentials("admin", "system:masters");
        plane.launch(ETCD);
        plane.restart_api();
        plane
    }

    pub fn with_controllers(self) -> Self {
        CONTROLLERS.iter().for_each(|name| self.launch(name));
        self
    }

    pub fn has_controllers(&self) -> bool {
        self.processes.lock().unwrap().contains_key("kube-scheduler")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn credentials(&self, user: &str, group: &str) -> PathBuf {
        let (pem, path) = (self.file(&format!("{user}.pem")), self.file(&format!("{user}.kubeconfig")));
        fs::write(&pem, self.authority.issue(user, group, &[])).unwrap();
        let user = json!({ "client-certificate": pem, "client-key": pem });
        fs::write(&path, kubeconfig(self.port, &self.file("ca.crt"), user).to_string()).unwrap();
        path
    }

    pub fn launch(&self, name: &'static str) {
        let (port, etcd, peer) = (self.port, self.etcd_port, self.peer_port);
        let client = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false";
        let arguments = match name {
            ETCD => format!(
                "--name=lab --data-dir=etcd --heartbeat-interval=20 --election-timeout=100 \
                 --listen-client-urls=http://127.0.0.1:{etcd} --advertise-client-urls=http://127.0.0.1:{etcd} \
                 --listen-peer-urls=http://127.0.0.1:{peer} --initial-advertise-peer-urls=http://127.0.0.1:{peer} \
                 --initial-cluster=lab=http://127.0.0.1:{peer}"
            ),
            API => format!(
                "--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
                 --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
                 --tls-cert-file=serving.pem --tls-private-key-file=serving.pem --client-ca-file=ca.crt \
                 --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
                 --disable-admission-plugins=ServiceAccount,TaintNodesByCondition --service-account-issuer=https://lab \
                 --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
                 --audit-policy-file=audit-policy.yaml --audit-log-path=audit.log --audit-log-maxsize=10000"
            ),
            "kube-scheduler" => client.into(),
            // Without heartbeats, the node lifecycle controller would mark every simulated node unreachable.
            _ => format!("{client} --controllers=deployment,replicaset,statefulset,daemonset,disruption,endpointslice"),
        };
        let mut command = Process::command(&tool_of(name, self.version.filter(|_| name != ETCD)));
        command.current_dir(self.directory.path()).args(arguments.split_whitespace());
        self.processes.lock().unwrap().insert(name, Process::spawn(command, &self.file(&format!("{name}.log"))));
    }

    pub fn kill(&self, name: &str) {
        self.processes.lock().unwrap().remove(name);
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        self.processes.lock().unwrap().get_mut(name).unwrap().signal(signal);
    }

    pub fn api_cpu_time(&self) -> Duration {
        self.processes.lock().unwrap()[API].cpu_time()
    }

    pub fn restart_api(&self) {
        self.kill(API);
        self.launch(API);
        eventually("the API server to be ready", || {
            let is_running = self.processes.lock().unwrap().get_mut(API).unwrap().is_running();
            assert!(is_running, "{}", fs::read_to_string(self.file("kube-apiserver.log")).unwrap());
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| self.api.attempt(Method::GET, path, None).0 == 200)
        });
    }

    /// Copies etcd's data, which `restore` goes back to. Both restart the control plane.
    pub fn snapshot(&self) {
        self.copy_etcd("etcd", "etcd-snapshot");
    }

    pub fn restore(&self) {
        self.copy_etcd("etcd-snapshot", "etcd");
    }

    fn copy_etcd(&self, from: &str, to: &str) {
        self.kill(API);
        self.kill(ETCD);
        fs::remove_dir_all(self.file(to)).ok();
        assert!(Command::new("cp").arg("-a").args([self.file(from), self.file(to)]).status().unwrap().success());
        self.launch(ETCD);
        self.restart_api();
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        self.try_kubectl(arguments, input).expect(0, "").stdout
    }

    pub fn try_kubectl(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = Command::new(tool("kubectl"));
        command
            .arg("--kubeconfig")
            .arg(self.file("admin.kubeconfig"))
            .arg("--cache-dir")
            .arg(self.file("cache"))
            .args(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// The requests made with node credentials whose name begins so. A watch counts once.
    pub fn audit(&self, prefix: &str) -> Vec<Value> {
        self.audit_since(0, prefix)
    }

    /// Where the log ends now.
    pub fn audit_mark(&self) -> u64 {
        fs::metadata(self.file("audit.log")).unwrap().len()
    }

    pub fn audit_since(&self, mark: u64, prefix: &str) -> Vec<Value> {
        self.audited(mark, &format!("\"username\":\"system:node:{prefix}"))
    }

    /// The scheduler's requests to put this pod on a node.
    pub fn bindings(&self, pod: &str) -> Vec<Value> {
        self.audited(0, &format!("/pods/{pod}/binding"))
    }

    fn audited(&self, mark: u64, words: &str) -> Vec<Value> {
        let mut file = fs::File::open(self.file("audit.log")).unwrap();
        file.seek(SeekFrom::Start(mark)).unwrap();
        let log = std::io::read_to_string(file).unwrap();
        let entries =
            log.lines().filter(|line| line.contains(words)).filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| (entry["verb"] == "watch") == (entry["stage"] == "ResponseStarted")).collect()
    }
}
