//! Stand-ins for the host's services, on a real dbus-daemon of the host's own. They follow the documented and recorded
//! behaviour of the real ones, quirks included.

mod engine;
mod logind;
mod ostree;
mod systemd;

use super::{Background, machine::Machine};
use futures_util::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Arc;
use zbus::{Connection, DynamicType, Message, MessageStream, Type, Variant, connection::Builder};

pub struct Call {
    connection: Connection,
    message: Message,
}

impl Call {
    fn path(&self) -> String {
        self.message.header().path().unwrap().to_string()
    }

    /// The method's name, or the property's for a `Get`.
    fn name(&self) -> String {
        match self.message.header().member().unwrap().as_str() {
            "Get" => self.arguments::<(String, String)>().1,
            method => method.into(),
        }
    }

    fn arguments<T: DeserializeOwned + Type>(&self) -> T {
        self.message.body().deserialize().unwrap()
    }

    async fn reply(&self, body: &(impl Serialize + DynamicType)) {
        self.connection.reply(&self.message.header(), body).await.ok();
    }

    async fn property(&self, value: impl Into<Variant<'static>>) {
        self.reply(&value.into()).await;
    }

    async fn fail(&self, name: &str, text: &str) {
        self.connection.reply_error(&self.message.header(), name, &text).await.ok();
    }

    async fn unknown(&self) {
        self.fail("org.freedesktop.DBus.Error.UnknownMethod", "no such method").await;
    }
}

struct Calls {
    stream: MessageStream,
    name: &'static str,
}

impl Calls {
    async fn to(address: &str, name: &'static str) -> Self {
        Self::on(Builder::address(address).build_message_stream().await.unwrap(), name).await
    }

    async fn on(stream: MessageStream, name: &'static str) -> Self {
        let bus = "org.freedesktop.DBus";
        // 0: wait in line for the name, in case the last owner is still leaving.
        Connection::from(&stream)
            .call_method(Some(bus), "/org/freedesktop/DBus", Some(bus), "RequestName", &(name, 0_u32))
            .await
            .unwrap();
        Self { stream, name }
    }

    async fn next(&mut self) -> Option<Call> {
        loop {
            let message = self.stream.next().await?.ok()?;
            let is_ours =
                message.header().destination().is_none_or(|to| to.starts_with(':') || to.as_str() == self.name);
            if message.message_type() == zbus::message::Type::MethodCall && is_ours {
                return Some(Call { connection: Connection::from(&self.stream), message });
            }
        }
    }
}

/// update-engine and logind on one connection, since a process may have only so many files open.
pub async fn start_fewest(address: &str, machine: &Arc<Machine>) -> Vec<Background> {
    let engine = Calls::to(address, "com.coreos.update1").await;
    let logind = Calls::on(MessageStream::from(&Connection::from(&engine.stream)), "org.freedesktop.login1").await;
    vec![
        Background::spawn(engine::serve(engine, machine.clone())),
        Background::spawn(logind::serve(logind, machine.clone())),
    ]
}

pub async fn start_engine(address: &str, machine: &Arc<Machine>) -> Background {
    Background::spawn(engine::serve(Calls::to(address, "com.coreos.update1").await, machine.clone()))
}

pub async fn start_others(address: &str, machine: &Arc<Machine>) -> Vec<Background> {
    vec![
        Background::spawn(logind::serve(Calls::to(address, "org.freedesktop.login1").await, machine.clone())),
        Background::spawn(ostree::serve(Calls::to(address, "org.projectatomic.rpmostree1").await, machine.clone())),
        Background::spawn(systemd::serve(Calls::to(address, "org.freedesktop.systemd1").await, machine.clone())),
    ]
}
