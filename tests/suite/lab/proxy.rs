//! The network between one host and the API server, with the faults that a network has.

use super::{Background, RUNTIME, process::free_port};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Up,
    /// Connections are reset, and new ones refused.
    Refusing,
    /// Connections end, and new ones end as soon as they are accepted.
    Closing,
    /// Connections stay open and carry nothing, even after the network is back.
    BlackHole,
    /// Requests on open connections arrive, and their replies never do.
    LosingReplies,
}

#[derive(Default)]
pub struct Tap {
    pub connections: AtomicUsize,
    pub bytes_received: AtomicUsize,
    /// How late each reply arrives.
    delay: Mutex<Duration>,
    /// Called whenever the host has sent something, before any reply can reach it.
    pub on_send: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

pub struct Proxy {
    pub port: u16,
    pub tap: Arc<Tap>,
    network: watch::Sender<Network>,
    _task: Background,
}

impl Proxy {
    pub fn to(upstream: u16) -> Self {
        let (port, network, tap) = (free_port(), watch::Sender::new(Network::Up), Arc::<Tap>::default());
        let mut listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).ok();
        let (mut state, shared) = (network.subscribe(), tap.clone());
        let task = Background::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let now = *state.borrow_and_update();
                if matches!(now, Network::Refusing | Network::Closing) {
                    connections.shutdown().await;
                }
                listener = match listener.filter(|_| now != Network::Refusing) {
                    None if now != Network::Refusing => TcpListener::bind(("127.0.0.1", port)).await.ok(),
                    kept => kept,
                };
                tokio::select! {
                    _ = state.changed() => {}
                    // A child that was forked while it last listened may still have the port.
                    () = tokio::time::sleep(Duration::from_millis(10)), if listener.is_none() => {}
                    Some(_) = connections.join_next() => {}
                    Some((client, _)) = async { listener.as_ref()?.accept().await.ok() } => {
                        shared.connections.fetch_add(1, Ordering::Relaxed);
                        connections.spawn(relay(client, upstream, state.clone(), shared.clone()));
                    }
                }
            }
        });
        Self { port, tap, network, _task: task }
    }

    pub fn set(&self, network: Network) {
        self.network.send_replace(network);
    }

    pub fn delay_replies(&self, seconds: f64) {
        *self.tap.delay.lock().unwrap() = Duration::from_secs_f64(seconds);
    }

    /// Drops every connection, as a restarted load balancer does.
    pub fn reset(&self) {
        self.set(Network::Closing);
        std::thread::sleep(Duration::from_millis(50));
        self.set(Network::Up);
    }
}

async fn relay(mut client: TcpStream, upstream: u16, state: watch::Receiver<Network>, tap: Arc<Tap>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", upstream)).await else { return };
    client.set_nodelay(true).and(server.set_nodelay(true)).ok();
    let ((client_in, client_out), (server_in, server_out)) = (client.split(), server.split());
    let lost = async |faults: &[Network]| drop(state.clone().wait_for(|now| faults.contains(now)).await);
    let (requests, replies) = (lost(&[Network::BlackHole]), lost(&[Network::BlackHole, Network::LosingReplies]));
    let sent = |_| {
        tap.on_send.lock().unwrap().iter_mut().for_each(|hook| hook());
        Duration::ZERO
    };
    let received = |length| {
        tap.bytes_received.fetch_add(length, Ordering::Relaxed);
        *tap.delay.lock().unwrap()
    };
    tokio::select! {
        () = carry(client_in, server_out, requests, sent) => {}
        () = carry(server_in, client_out, replies, received) => {}
    }
}

/// `tap` says how long to hold back what was read.
async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    lost: impl Future,
    tap: impl Fn(usize) -> Duration,
) {
    let mut buffer = vec![0; 16 << 10];
    let (queue, mut queued) = tokio::sync::mpsc::channel(1024);
    let read = async move {
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let delay = tap(length);
            let due = (!delay.is_zero()).then(|| tokio::time::Instant::now() + delay);
            queue.send((due, buffer[..length].to_vec())).await.ok();
        }
        drop(queue);
        std::future::pending().await
    };
    let write = async {
        while let Some((due, bytes)) = queued.recv().await {
            if let Some(due) = due {
                tokio::time::sleep_until(due).await;
            }
            if to.write_all(&bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::select! { biased; _ = lost => std::future::pending().await, () = read => {}, () = write => {} }
}
