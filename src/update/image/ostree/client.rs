//! Calls to rpm-ostreed. We are its client only for the length of a call, so that it can exit when it is idle.

use super::{
    deployment::Deployment,
    transaction::{self, Failure},
};
use crate::{
    host::bus::{self, Bus, Object},
    rollout::time::{HOUR, MINUTE},
    update::Error,
};
use serde::Serialize;
use std::collections::HashMap;
use tokio::sync::Mutex;
use zbus::{DynamicType, OwnedObjectPath, OwnedVariant, Variant};

const SERVICE: &str = "org.projectatomic.rpmostree1";
const SYSROOT: Object = Object {
    service: SERVICE,
    path: "/org/projectatomic/rpmostree1/Sysroot",
    interface: "org.projectatomic.rpmostree1.Sysroot",
};
const OS: &str = "org.projectatomic.rpmostree1.OS";
const NAME: &str = "host-upgrader";

pub type Options<'a> = HashMap<&'a str, Variant<'a>>;

pub struct Client {
    bus: Bus,
    /// All our calls share one registration, so one call must not end it under another.
    registration: Mutex<()>,
}

/// Why a transaction did not succeed.
pub enum Refusal {
    Bus(bus::Error),
    Transaction(Failure),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let is_busy = |error: &bus::Error| error.to_string().to_lowercase().contains("transaction in progress");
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

impl Client {
    pub fn new(bus: Bus) -> Self {
        Self { bus, registration: Mutex::new(()) }
    }

    async fn registered<T>(&self, call: impl Future<Output = Result<T, bus::Error>>) -> Result<T, bus::Error> {
        let _alone = self.registration.lock().await;
        let options = Options::from([("id", NAME.into())]);
        // It can take its idle exit under this call.
        match self.bus.call::<()>(SYSROOT, "RegisterClient", &options).await {
            Err(bus::Error::Unanswered { .. }) => self.bus.call(SYSROOT, "RegisterClient", &options).await?,
            registered => registered?,
        }
        let result = call.await;
        self.bus.call::<()>(SYSROOT, "UnregisterClient", &Options::new()).await.ok();
        result
    }

    /// In boot order.
    pub async fn deployments(&self) -> Result<Vec<Deployment>, bus::Error> {
        let read = async {
            self.bus.call::<()>(SYSROOT, "Reload", &()).await?;
            self.bus.property::<Vec<HashMap<String, OwnedVariant>>>(SYSROOT, "Deployments").await
        };
        Ok(self.registered(read).await?.into_iter().map(Deployment::new).collect())
    }

    /// Completes "waiting for …".
    pub async fn active_transaction(&self) -> Result<Option<String>, bus::Error> {
        let (method, sender, _): (String, String, String) =
            self.registered(self.bus.property(SYSROOT, "ActiveTransaction")).await?;
        Ok((!method.is_empty()).then(|| format!("the rpm-ostree transaction {method} of {sender}")))
    }

    /// An open transaction keeps the daemon alive by itself.
    pub async fn transact(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> Result<(), Refusal> {
        let open = async {
            self.bus.call::<()>(SYSROOT, "Reload", &()).await?;
            let path: OwnedObjectPath = self.bus.property(SYSROOT, "Booted").await?;
            self.bus.call::<String>(Object { service: SERVICE, path: &path, interface: OS }, method, arguments).await
        };
        let address = self.registered(open).await.map_err(Refusal::Bus)?;
        let deadline = match method {
            "Upgrade" | "UpdateDeployment" => 6 * HOUR,
            // It deletes a whole tree.
            "Cleanup" => 10 * MINUTE,
            _ => MINUTE,
        };
        transaction::run(&address, deadline).await.map_err(Refusal::Transaction)
    }

    /// Deletes every deployment that comes before the booted one.
    pub async fn clean_up_pending(&self) -> Result<(), Refusal> {
        self.transact("Cleanup", &vec!["pending-deploy"]).await
    }

    /// Without the empty revision this would also upgrade.
    pub async fn register_driver(&self) -> Result<(), Refusal> {
        let modifiers = Options::from([("set-revision", "".into())]);
        self.transact("UpdateDeployment", &(modifiers, Options::from([("register-driver", NAME.into())]))).await
    }
}
