//! The system bus: connected on first use, and again after it restarts. Every call has a deadline and nothing is cached.

use serde::{Serialize, de::DeserializeOwned};
use std::{cell::RefCell, rc::Rc, time::Duration};
use zbus::{Connection, DBusError, DynamicType, MatchRule, MessageStream, OwnedVariant, Type};

const DEADLINE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Bus {
    address: String,
    connection: Rc<RefCell<Option<Connection>>>,
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub service: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("cannot reach the system bus: {0}")]
    NoBus(String),
    #[error("{call}: {message}")]
    Refused { call: String, name: String, message: String },
    /// It may have been carried out.
    #[error("{call}: no answer: {cause}")]
    Unanswered { call: String, cause: String },
}

impl Error {
    pub fn is(&self, suffix: &str) -> bool {
        matches!(self, Self::Refused { name, .. } if name.ends_with(suffix))
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

impl Bus {
    pub fn new(address: String) -> Self {
        Self { address, connection: Rc::default() }
    }

    async fn connection(&self) -> Result<Connection, Error> {
        if let Some(connection) = self.connection.borrow().clone() {
            return Ok(connection);
        }
        let connect = zbus::connection::Builder::address(self.address.as_str()).method_timeout(DEADLINE).build();
        let connection = tokio::time::timeout(DEADLINE, connect).await.map_err(|_| Error::NoBus("timed out".into()))?;
        let connection = connection.map_err(|error| Error::NoBus(error.to_string()))?;
        Ok(self.connection.borrow_mut().get_or_insert(connection).clone())
    }

    fn failed(&self, call: String, error: zbus::Error) -> Error {
        let refusal = match &error {
            zbus::Error::MethodError(name, message, _) => Some((name.to_string(), message.clone())),
            // The standard errors arrive apart from the rest.
            zbus::Error::FDO(error) => Some((error.name().to_string(), error.description().map(Into::into))),
            _ => None,
        };
        match refusal.filter(|(name, _)| !name.ends_with(".NoReply")) {
            Some((name, message)) => Error::Refused { call, message: message.unwrap_or_else(|| name.clone()), name },
            None => {
                self.connection.take();
                Error::Unanswered { call, cause: error.to_string() }
            }
        }
    }

    pub async fn call<R: DeserializeOwned + Type>(
        &self,
        object: Object<'_>,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R, Error> {
        let connection = self.connection().await?;
        let reply =
            connection.call_method(Some(object.service), object.path, Some(object.interface), method, arguments).await;
        reply
            .and_then(|reply| reply.body().deserialize())
            .map_err(|error| self.failed(format!("{} {method}", object.service), error))
    }

    pub async fn property<R: TryFrom<OwnedVariant>>(&self, object: Object<'_>, name: &str) -> Result<R, Error> {
        let properties = Object { interface: "org.freedesktop.DBus.Properties", ..object };
        let value: OwnedVariant = self.call(properties, "Get", &(object.interface, name)).await?;
        let call = format!("{} {name}", object.service);
        R::try_from(value).map_err(|_| Error::Unanswered { call, cause: "it has an unexpected type".into() })
    }

    /// The stream must be drained, or calls on the connection stall.
    pub async fn signals(&self, object: Object<'_>, member: &str) -> Result<MessageStream, Error> {
        self.subscribe(MatchRule::builder().sender(object.service).interface(object.interface).member(member).build())
            .await
    }

    pub async fn owner_changes(&self, service: &str) -> Result<MessageStream, Error> {
        self.subscribe(
            MatchRule::builder().sender("org.freedesktop.DBus").member("NameOwnerChanged").arg(0, service).build(),
        )
        .await
    }

    async fn subscribe(&self, rule: zbus::Result<MatchRule<'_>>) -> Result<MessageStream, Error> {
        let connection = self.connection().await?;
        let subscribe = async { MessageStream::for_match_rule(rule?, &connection, None).await };
        subscribe.await.map_err(|error| self.failed("AddMatch".into(), error))
    }
}
