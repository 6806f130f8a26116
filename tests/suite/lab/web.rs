//! A small HTTP server for gates, webhooks and the update graph.

use super::{Background, RUNTIME};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub struct Web {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    _task: Background,
}

/// From the path and the body of a request to the code and the body of its answer.
type Handler = Box<dyn Fn(&str, &str) -> (u16, Vec<u8>) + Send>;

#[derive(Default)]
struct Shared {
    /// `None` never answers.
    answer: Option<(u16, String)>,
    handler: Option<Handler>,
    tunnels: bool,
    requests: Vec<(String, String)>,
}

impl Web {
    pub fn silent() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Shared>>::default());
        let state = shared.clone();
        let task = Background::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, state.clone()));
            }
        });
        Self { url, shared, _task: task }
    }

    pub fn answering(code: u16, body: impl ToString) -> Self {
        let web = Self::silent();
        web.answer(code, body);
        web
    }

    pub fn serving(files: PathBuf) -> Self {
        Self::handling(move |path, _| {
            std::fs::read(files.join(&path[1..])).map_or((404, Vec::new()), |bytes| (200, bytes))
        })
    }

    pub fn handling(handler: impl Fn(&str, &str) -> (u16, Vec<u8>) + Send + 'static) -> Self {
        let web = Self::silent();
        web.shared.lock().unwrap().handler = Some(Box::new(handler));
        web
    }

    /// An HTTP proxy, to loopback only.
    pub fn tunnelling() -> Self {
        let web = Self::silent();
        web.shared.lock().unwrap().tunnels = true;
        web
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn answer(&self, code: u16, body: impl ToString) {
        self.shared.lock().unwrap().answer = Some((code, body.to_string()));
    }

    /// The first line and the body of each.
    pub fn requests(&self) -> Vec<(String, String)> {
        self.shared.lock().unwrap().requests.clone()
    }
}

async fn serve(stream: TcpStream, shared: Arc<Mutex<Shared>>) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await?;
    let first = head.lines().next().unwrap_or_default().to_owned();
    let target = first.split(' ').nth(1).unwrap_or_default().to_owned();
    let (tunnels, answer) = {
        let mut shared = shared.lock().unwrap();
        let body = String::from_utf8_lossy(&body);
        let handled = shared.handler.as_ref().map(|handler| handler(&target, &body));
        shared.requests.push((first, body.into()));
        (shared.tunnels, handled.or(shared.answer.clone().map(|(code, body)| (code, body.into()))))
    };
    if tunnels && target.starts_with("127.0.0.1:") {
        stream.write_all(b"HTTP/1.1 200 Lab\r\n\r\n").await?;
        return tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await.map(drop);
    }
    let Some((code, body)) = answer else { return std::future::pending().await };
    let head = format!("HTTP/1.1 {code} Lab\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.into_bytes(), body].concat()).await
}
