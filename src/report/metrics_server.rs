//! Serves the metrics over HTTP, to a bounded number of clients.

use super::{journal, messages, metrics::render, status::Status};
use crate::rollout::time::SECOND;
use hyper::{Response, StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use std::{cell::RefCell, net::SocketAddr, rc::Rc};
use tokio::net::TcpListener;

const MOST_CONNECTIONS: usize = 16;

/// Never returns. The address may not exist yet at boot, so binding is retried.
pub async fn serve(address: SocketAddr, status: Rc<RefCell<Status>>) {
    let mut has_complained = false;
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(_) if std::mem::replace(&mut has_complained, true) => {}
            Err(error) => {
                journal::say(messages::DELIVERY_FAILED, &format!("Cannot serve metrics on {address} yet: {error}"))
            }
        }
        tokio::time::sleep(5 * SECOND).await;
    };
    let mut connections = tokio::task::JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(SECOND).await;
            continue;
        };
        let status = status.clone();
        let service = service_fn(move |request| {
            let response = Response::builder()
                .header("Content-Type", "application/openmetrics-text; version=1.0.0; charset=utf-8");
            std::future::ready(match request.uri().path() {
                "/metrics" => response.body(render(&status.borrow())),
                _ => response.status(StatusCode::NOT_FOUND).body(String::new()),
            })
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn_local(tokio::time::timeout(5 * SECOND, connection));
    }
}
