//! rpm-ostree. Updates are staged locked, so that no reboot applies them but the one that follows our drain.

use super::{
    Error, Finding, Host, Running,
    graph::{self, Booted},
    transaction::{self, Failure},
};
use crate::{
    base::secret::Endpoint,
    host::{
        bus::{self, Object},
        file_watch,
        logind::{self, Answer},
    },
    rollout::{
        names::TargetId,
        target::{Kind, Target},
        time::{HOUR, MINUTE, SECOND},
    },
};
use serde::Serialize;
use std::{cell::Cell, collections::HashMap};
use tokio::sync::Notify;
use zbus::{DynamicType, OwnedObjectPath, OwnedVariant, Variant};

const SERVICE: &str = "org.projectatomic.rpmostree1";
const SYSROOT: Object = Object {
    service: SERVICE,
    path: "/org/projectatomic/rpmostree1/Sysroot",
    interface: "org.projectatomic.rpmostree1.Sysroot",
};
const OS: &str = "org.projectatomic.rpmostree1.OS";
const CLIENT: &str = "host-upgrader";

type Options<'a> = HashMap<&'a str, Variant<'a>>;

pub struct Ostree {
    host: Host,
    graph: Endpoint,
    is_driver: Cell<bool>,
}

struct Deployment(HashMap<String, OwnedVariant>);

impl Deployment {
    fn text(&self, key: &str) -> Option<String> {
        Some(self.0.get(key)?.downcast_ref::<&str>().ok()?.to_owned())
    }

    fn is(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.downcast_ref::<bool>().unwrap_or(false))
    }

    /// The same on every node whatever is layered on it, and what `FinalizeDeployment` wants.
    fn id(&self) -> TargetId {
        let keys = ["container-image-reference-digest", "base-checksum", "checksum"];
        TargetId::new(keys.iter().find_map(|key| self.text(key)).unwrap_or_default())
    }

    fn version(&self) -> String {
        self.text("base-version").or_else(|| self.text("version")).unwrap_or_else(|| format!("{:.19}", self.id()))
    }

    fn stream(&self) -> Option<String> {
        const KEY: &str = "fedora-coreos.stream";
        let metadata =
            self.0.get("base-commit-meta").and_then(|value| value.try_clone().ok()?.try_into().ok()).map(Self);
        let from_image = |metadata: &Self| {
            let image: serde_json::Value =
                serde_json::from_str(&metadata.text("ostree.container.image-config")?).ok()?;
            Some(image["config"]["Labels"][KEY].as_str()?.to_owned())
        };
        metadata.and_then(|metadata| metadata.text(KEY).or_else(|| from_image(&metadata))).or_else(|| {
            let reference = self.text("origin").or_else(|| self.text("container-image-reference"))?;
            Some(reference.rsplit(['/', ':']).next().filter(|_| !reference.contains('@'))?.to_owned())
        })
    }
}

enum Refusal {
    Bus(bus::Error),
    Transaction(Failure),
}

fn is_busy(error: &bus::Error) -> bool {
    error.to_string().to_lowercase().contains("transaction in progress")
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Bus(error) if is_busy(&error) => Self::Busy(format!("another client of rpm-ostree: {error}")),
            Refusal::Bus(error) => error.into(),
            Refusal::Transaction(Failure::Failed(problem)) => format!("rpm-ostree: {problem}").into(),
            Refusal::Transaction(Failure::NotStarted(problem) | Failure::Unknown(problem)) => {
                Self::Busy(format!("rpm-ostree: {problem}"))
            }
        }
    }
}

impl Ostree {
    pub fn new(host: Host, graph: Endpoint) -> Self {
        Self { host, graph, is_driver: Cell::new(false) }
    }

    /// Registers every time, since the daemon may have restarted. It exits when idle, and can do so under our call.
    async fn wake(&self) -> Result<(), bus::Error> {
        let (bus, options) = (&self.host.systemd.bus, Options::from([("id", CLIENT.into())]));
        if let Err(bus::Error::Unanswered { .. }) = bus.call::<()>(SYSROOT, "RegisterClient", &options).await {
            bus.call::<()>(SYSROOT, "RegisterClient", &options).await?;
        }
        bus.call(SYSROOT, "Reload", &()).await
    }

    async fn deployments(&self) -> Result<Vec<Deployment>, bus::Error> {
        self.wake().await?;
        let all: Vec<HashMap<String, OwnedVariant>> = self.host.systemd.bus.property(SYSROOT, "Deployments").await?;
        Ok(all.into_iter().map(Deployment).collect())
    }

    async fn transact(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> Result<(), Refusal> {
        let bus = &self.host.systemd.bus;
        let address = async {
            self.wake().await?;
            let path: OwnedObjectPath = bus.property(SYSROOT, "Booted").await?;
            bus.call::<String>(Object { service: SERVICE, path: &path, interface: OS }, method, arguments).await
        };
        let deadline = if ["Upgrade", "UpdateDeployment"].contains(&method) { 6 * HOUR } else { MINUTE };
        transaction::run(&address.await.map_err(Refusal::Bus)?, deadline).await.map_err(Refusal::Transaction)
    }

    pub async fn running(&self) -> Result<Running, Error> {
        let deployments = self.deployments().await?;
        let booted = booted(&deployments)?;
        Ok(Running { release: Some(booted.id()), label: booted.version() })
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        if self.follows_graph() && !self.is_driver.get() {
            // It only deters the command line, so it is tried again next time rather than holding anything up.
            self.is_driver.set(self.register_driver().await.is_ok());
        }
        self.staged().await
    }

    pub async fn staged(&self) -> Result<Finding, Error> {
        let deployments = self.deployments().await?;
        let staged = deployments.iter().find(|deployment| deployment.is("staged"));
        Ok(Finding::of(
            staged.map(|staged| Target::new(Kind::LockedRelease, staged.id().to_string(), &staged.version())),
        ))
    }

    pub async fn follow(&self, changed: &Notify) {
        file_watch::watch(&[self.host.places.root.join("run/ostree/staged-deployment")], changed).await;
    }

    pub async fn active_transaction(&self) -> Result<Option<String>, Error> {
        let (method, sender, _): (String, String, String) =
            self.host.systemd.bus.property(SYSROOT, "ActiveTransaction").await?;
        Ok((!method.is_empty()).then(|| format!("the rpm-ostree transaction {method} of {sender}")))
    }

    fn follows_graph(&self) -> bool {
        let release = self.host.places.os_release();
        release.is("ID", "fedora") && release.is("VARIANT_ID", "coreos")
    }

    /// Without the empty revision this would also upgrade.
    async fn register_driver(&self) -> Result<(), Refusal> {
        let arguments =
            (Options::from([("set-revision", "".into())]), Options::from([("register-driver", CLIENT.into())]));
        self.transact("UpdateDeployment", &arguments).await
    }

    pub async fn look(&self) -> Result<(), Error> {
        let give_up = tokio::time::Instant::now() + HOUR;
        loop {
            match self.stage().await {
                Err(Error::Busy(_)) if tokio::time::Instant::now() < give_up => tokio::time::sleep(2 * SECOND).await,
                staged => return staged,
            }
            while self.active_transaction().await?.is_some() && tokio::time::Instant::now() < give_up {
                tokio::time::sleep(2 * SECOND).await;
            }
        }
    }

    async fn stage(&self) -> Result<(), Error> {
        let mut options = Options::from([("lock-finalization", true.into()), ("allow-downgrade", false.into())]);
        if !self.follows_graph() {
            return Ok(self.transact("Upgrade", &options).await?);
        }
        let deployments = self.deployments().await?;
        let current = booted(&deployments)?;
        let (staged, kept): (Vec<_>, Vec<_>) = deployments.iter().partition(|deployment| deployment.is("staged"));
        let booted = Booted {
            id: current.id(),
            version: current.version(),
            stream: current.stream().ok_or("the booted deployment names no Fedora CoreOS stream")?,
            is_image: current.text("container-image-reference").is_some(),
            deployed: kept.iter().map(|deployment| deployment.id()).collect(),
        };
        let Some(next) = graph::next_release(&self.graph, &booted, self.host.places.host_hash()).await? else {
            return Ok(());
        };
        if staged.iter().any(|staged| staged.id() == next) {
            return Ok(());
        }
        let revision = if booted.is_image { next.to_string() } else { format!("revision={next}") };
        options.insert("skip-branch-check", true.into());
        Ok(self.transact("UpdateDeployment", &(Options::from([("set-revision", revision.into())]), options)).await?)
    }

    /// Unlocks the staged deployment and reboots.
    pub async fn finalize(&self, id: &TargetId) -> Answer {
        let options = Options::from([("checksum", Variant::from(&**id)), ("allow-unlocked", true.into())]);
        match self.transact("FinalizeDeployment", &options).await {
            Ok(()) | Err(Refusal::Transaction(Failure::Unknown(_))) => Answer::MayBeRebooting,
            // An earlier request unlocked it and then failed to reboot.
            Err(Refusal::Bus(error)) if error.to_string().contains("Reboot initiated") => {
                logind::reboot(&self.host.systemd.bus).await
            }
            Err(refusal) => not_rebooting(refusal),
        }
    }

    pub async fn roll_back(&self, previous: &TargetId) -> Answer {
        let reorder = async {
            let mut deployments = self.deployments().await.map_err(Refusal::Bus)?;
            if deployments.iter().any(|deployment| deployment.is("staged")) {
                self.transact("Cleanup", &vec!["pending-deploy"]).await?;
                deployments.retain(|deployment| !deployment.is("staged"));
            }
            // A second rollback would undo the first.
            match deployments.iter().position(|deployment| deployment.id() == *previous) {
                Some(0) => Ok(()),
                Some(1) => self.transact("Rollback", &Options::new()).await,
                _ => Err(Refusal::Transaction(Failure::Failed("the previous deployment is gone".into()))),
            }
        };
        match reorder.await {
            Ok(()) => logind::reboot(&self.host.systemd.bus).await,
            Err(refusal) => not_rebooting(refusal),
        }
    }
}

fn booted(deployments: &[Deployment]) -> Result<&Deployment, Error> {
    deployments
        .iter()
        .find(|deployment| deployment.is("booted"))
        .ok_or("this host was not booted from ostree; set update.source".into())
}

fn not_rebooting(refusal: Refusal) -> Answer {
    let unreachable = matches!(refusal, Refusal::Bus(bus::Error::NoBus(_) | bus::Error::Unanswered { .. }));
    match Error::from(refusal) {
        Error::Failed(problem) if !unreachable => Answer::Refused(problem),
        Error::Failed(problem) | Error::Busy(problem) => Answer::NotNow(problem),
    }
}
