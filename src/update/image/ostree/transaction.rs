//! One rpm-ostree transaction, over the private socket that the daemon hands out for it.

use crate::rollout::time::SECOND;
use futures_util::StreamExt;
use std::time::Duration;
use zbus::{MessageStream, connection::Builder};

const INTERFACE: &str = "org.projectatomic.rpmostree1.Transaction";

pub enum Failure {
    NotStarted(String),
    Failed(String),
    /// It may have succeeded. Only the deployments can tell.
    Unknown(String),
}

/// The socket is closed on return: an open one would hold rpm-ostree's only transaction slot.
pub async fn run(address: &str, deadline: Duration) -> Result<(), Failure> {
    let connect =
        tokio::time::timeout(25 * SECOND, Builder::address(address).p2p().method_timeout(25 * SECOND).build()).await;
    let connection =
        connect.map_err(|error| error.to_string()).and_then(|built| built.map_err(|error| error.to_string()));
    let connection = connection.map_err(Failure::NotStarted)?;
    // Before `Start`, or a quick `Finished` is missed.
    let mut messages = MessageStream::from(&connection);
    let start = async {
        if let Err(error) = connection.call_method(None::<&str>, "/", Some(INTERFACE), "Start", &()).await {
            // A `Finished` that is already queued says more.
            tokio::time::sleep(SECOND).await;
            return Err(Failure::Unknown(error.to_string()));
        }
        tokio::time::sleep(deadline).await;
        Err(Failure::Unknown("the transaction has not finished in time".into()))
    };
    let finished = async {
        while let Some(Ok(message)) = messages.next().await {
            match message.header().member().map(|member| member.as_str()) {
                Some("Message") => {
                    tracing::debug!("rpm-ostree: {}", message.body().deserialize::<&str>().unwrap_or_default())
                }
                Some("Finished") => match message.body().deserialize::<(bool, String)>() {
                    Ok((true, _)) => return Ok(()),
                    Ok((false, problem)) => return Err(Failure::Failed(problem)),
                    Err(_) => break,
                },
                _ => {}
            }
        }
        Err(Failure::Unknown("rpm-ostree went away during the transaction".into()))
    };
    let result = tokio::select! { result = finished => result, result = start => result };
    drop(messages);
    connection.close().await.ok();
    result
}
