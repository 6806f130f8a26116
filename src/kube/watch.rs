//! The one watch. Every stream begins with a whole state, so no gap, expiry or etcd rollback can hide a change, and
//! versions are never compared. While it is broken it knows nothing.

use super::{
    backoff::Backoff,
    client::{Client, DEADLINE, Request, parse},
    error::Error,
    wire::Watched,
};
use crate::{base::task::Task, rollout::cluster::Namespaced};
use futures_util::FutureExt;
use reqwest::Response;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

/// etcd stores no object above 1.5 MiB, and JSON is wordier.
const EVENT_LIMIT: usize = 8 << 20;
const MOST_OBJECTS: usize = 100_000;
/// HTTP/1.1 has no pings, so silence is all that tells of a dead connection.
const HTTP1_SILENCE: Duration = Duration::from_secs(25);

/// An object that has not come this long after its stream opened is taken to be gone.
const FIRST_EVENT: Duration = Duration::from_secs(2);

/// How long one stream lasts.
#[derive(Clone, Copy)]
pub enum Span {
    Short,
    Long,
}

/// What a watch is expected to show. One object needs no list: if it is there, it comes as the first event. That is from
/// the server's cache, and can be a moment older than our last write.
#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    /// Whatever a consistent list shows.
    List,
    One,
    /// One object that is not there, or does not match, yet.
    Nothing,
}

/// Which broken watches a reader has opened again, in place of asking the server itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    Any,
    /// Not one that keeps breaking.
    Steady,
}

/// A consistent list that has just been read, from which a watch can go on.
pub struct Listed<T> {
    pub objects: Objects<T>,
    pub version: String,
}

/// A copy of some objects that follows the API until it is dropped.
pub struct Mirror<T> {
    view: Rc<View<T>>,
    _task: Task,
}

type Objects<T> = BTreeMap<Namespaced, T>;

enum Shown<T> {
    Opening,
    Open(Objects<T>),
    Broken { was_steady: bool, error: Error },
}

struct View<T> {
    shown: RefCell<Shown<T>>,
    /// An attempt to open has ended, either way.
    settled: Notify,
    wanted: Notify,
}

impl<T> Default for View<T> {
    fn default() -> Self {
        Self { shown: RefCell::new(Shown::Opening), settled: Notify::new(), wanted: Notify::new() }
    }
}

impl<T: Clone + PartialEq + 'static> Mirror<T> {
    pub(super) fn start<W: Watched<Reduced = T>>(
        client: Client,
        request: Request,
        kind: (Expected, Span),
        changed: Rc<Notify>,
    ) -> Self
    where
        T: From<W>,
    {
        Self::start_after::<W>(client, request, kind, (Duration::ZERO, None), changed)
    }

    pub(super) fn start_after<W: Watched<Reduced = T>>(
        client: Client,
        request: Request,
        (expected, span): (Expected, Span),
        (delay, listed): (Duration, Option<Listed<T>>),
        changed: Rc<Notify>,
    ) -> Self
    where
        T: From<W>,
    {
        let view = Rc::new(View::default());
        let follower = Follower::<W> { client, request, expected: expected.into(), span, view: view.clone(), changed };
        Self { view, _task: Task::spawn(tokio::time::sleep(delay).then(|()| follower.run(listed))) }
    }

    /// `None` until it is open, and while it is broken.
    pub fn items(&self) -> Option<Vec<T>> {
        match &*self.view.shown.borrow() {
            Shown::Open(objects) => Some(objects.values().cloned().collect()),
            Shown::Opening | Shown::Broken { .. } => None,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(*self.view.shown.borrow(), Shown::Opening)
    }

    /// Like `items`, but waits for a watch that is opening, so that the reader need not ask the same again.
    pub async fn awaited_items(&self) -> Option<Vec<T>> {
        if self.is_opening() {
            timeout(DEADLINE, self.view.settled.notified()).await.ok();
        }
        self.items()
    }

    /// Fails only if the server is away or busy. It may still answer a read where it refuses a watch.
    pub async fn repair(&self, which: Repair) -> Result<(), Error> {
        if !matches!(*self.view.shown.borrow(), Shown::Broken { was_steady, .. } if was_steady || which == Repair::Any)
        {
            return Ok(());
        }
        self.view.wanted.notify_waiters();
        timeout(2 * DEADLINE, self.view.settled.notified()).await.ok();
        match &*self.view.shown.borrow() {
            Shown::Broken { error, .. } if error.is_outage() => Err(error.clone()),
            Shown::Broken { .. } | Shown::Opening | Shown::Open(_) => Ok(()),
        }
    }
}

struct Follower<W: Watched> {
    client: Client,
    request: Request,
    expected: Cell<Expected>,
    span: Span,
    view: Rc<View<W::Reduced>>,
    changed: Rc<Notify>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<W: Watched> Follower<W> {
    async fn run(self, mut listed: Option<Listed<W::Reduced>>) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let error = self.follow(listed.take()).await.err();
            let has_lasted = started.elapsed() > DEADLINE;
            if has_lasted {
                backoff.reset();
            }
            let was_open = self.expect_the_same();
            if let Some(error) = &error {
                tracing::debug!("A watch broke: {error}");
                self.show(Shown::Broken { was_steady: was_open && has_lasted, error: error.clone() });
            }
            let pause = async {
                if error.as_ref().is_some_and(|error| error.code() != Some(410)) {
                    // The reader now finds out why. One caller a node is enough for a server that is struggling.
                    timeout(DEADLINE * fastrand::u32(3..30), self.client.next_success()).await.ok();
                }
                sleep_until(backoff.failed(started, error.as_ref().and_then(Error::retry_after))).await;
            };
            tokio::select! { () = pause => {}, () = self.view.wanted.notified() => {} }
            if error.is_some() {
                self.view.shown.replace(Shown::Opening);
            }
        }
    }

    /// The next stream should show what the last one did. Returns whether that was open.
    fn expect_the_same(&self) -> bool {
        let Shown::Open(objects) = &*self.view.shown.borrow() else { return false };
        if self.expected.get() != Expected::List {
            self.expected.set(if objects.is_empty() { Expected::Nothing } else { Expected::One });
        }
        true
    }

    fn show(&self, shown: Shown<W::Reduced>) {
        let is_same =
            matches!((&*self.view.shown.borrow(), &shown), (Shown::Open(old), Shown::Open(new)) if old == new);
        if !is_same {
            self.view.shown.replace(shown);
            self.changed.notify_one();
        }
        self.view.settled.notify_waiters();
    }

    async fn follow(&self, listed: Option<Listed<W::Reduced>>) -> Result<(), Error> {
        let Listed { mut objects, version } = match listed {
            Some(listed) => listed,
            None => self.list().await?,
        };
        let mut response = self.open(version).await?;
        let mut lines = Lines::default();
        let first_event = async {
            while self.expected.get() == Expected::One && objects.is_empty() {
                let chunk = response.chunk().await?.ok_or(Error::Unreachable("the watch ended at once".into()))?;
                lines.feed(&chunk, |line| apply::<W>(&mut objects, line).map(drop))?;
            }
            Ok::<_, Error>(())
        };
        timeout(FIRST_EVENT, first_event).await.unwrap_or(Ok(()))?;
        self.show(Shown::Open(objects));
        let silence = if response.version() < reqwest::Version::HTTP_2 { HTTP1_SILENCE } else { Duration::MAX };
        while let Ok(chunk) = timeout(silence, response.chunk()).await {
            let (Some(chunk), Shown::Open(objects)) = (chunk?, &mut *self.view.shown.borrow_mut()) else { break };
            lines.feed(&chunk, |line| {
                if apply::<W>(objects, line)? {
                    self.changed.notify_one();
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    async fn list(&self) -> Result<Listed<W::Reduced>, Error> {
        let mut objects = BTreeMap::new();
        let collect = |items: Vec<W>| items.into_iter().map(|item| (item.id(), item.into()));
        let version = match self.expected.get() {
            Expected::One | Expected::Nothing => "0".into(),
            Expected::List => {
                self.client.pages(&self.request, |page| objects.extend(collect(page.items.unwrap_or_default()))).await?
            }
        };
        Ok(Listed { objects, version })
    }

    async fn open(&self, version: String) -> Result<Response, Error> {
        let seconds = fastrand::u64(match self.span {
            Span::Short => 420..600,
            Span::Long => 1500..2100,
        });
        let request = self.request.clone().with("watch", true).with("resourceVersion", version);
        let request = request.with("timeoutSeconds", seconds).streaming_for(Duration::from_secs(seconds));
        self.client.open(&request).await
    }
}

/// Returns whether the event changed anything.
fn apply<W: Watched>(objects: &mut Objects<W::Reduced>, line: &[u8]) -> Result<bool, Error> {
    let event: Event = parse(line)?;
    let object = || parse::<W>(event.object.get().as_bytes());
    let has_changed = match event.r#type {
        "ADDED" | "MODIFIED" => {
            let object = object()?;
            let (id, reduced) = (object.id(), W::Reduced::from(object));
            objects.insert(id, reduced.clone()) != Some(reduced)
        }
        "DELETED" => objects.remove(&object()?.id()).is_some(),
        "BOOKMARK" => false,
        _ => return Err(Error::refused(410, None, event.object.get().as_bytes())),
    };
    if objects.len() > MOST_OBJECTS {
        return Err(Error::Malformed(format!("a watch has more than {MOST_OBJECTS} objects")));
    }
    Ok(has_changed)
}

/// Cuts a stream into its non-empty lines, wherever the chunks end.
#[derive(Default)]
struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.partial.len() + piece.len() > EVENT_LIMIT {
                return Err(Error::Malformed("a watch event is larger than 8 MiB".into()));
            }
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial);
                if !line.trim_ascii().is_empty() {
                    each(&line)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether the stream was good to its end, and what it showed.
#[cfg(any(test, fuzzing))]
pub fn read_in_chunks(stream: &[u8], size: usize) -> (bool, Objects<crate::rollout::cluster::Pod>) {
    let (mut objects, mut lines) = (Objects::new(), Lines::default());
    let mut feed = |chunk| lines.feed(chunk, |line| apply::<super::wire::Pod>(&mut objects, line).map(drop));
    (stream.chunks(size).all(|chunk| feed(chunk).is_ok()), objects)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{kube::wire, testing::mutated_json};
    use proptest::prelude::*;

    const EVENT: &str = r#"{"type": "MODIFIED", "object": {
        "metadata": {"name": "a", "ownerReferences": [{"kind": "ReplicaSet", "controller": true}], "labels": {"b": "c"}},
        "spec": {"volumes": [{"name": "d", "ephemeral": {}}]},
        "status": {"phase": "Running", "containerStatuses": [{"restartCount": 1, "state": {"running": {}}}]}}}"#;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn fuzzed_events_end_the_stream_or_are_applied_wherever_chunks_end(event in mutated_json(EVENT), size in 1..99usize) {
            let stream = [EVENT, &event, EVENT].map(|event| event.replace('\n', "") + "\n").concat();
            let read = |size| read_in_chunks(stream.as_bytes(), size);
            prop_assert!(!read(size).1.is_empty());
            prop_assert_eq!(read(size), read(stream.len()));
        }

        #[test]
        fn lines_do_not_depend_on_where_chunks_end(text in "[ab\n ]{0,60}", size in 1..9usize) {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                lines.feed(chunk, |line| {
                    seen.push(String::from_utf8_lossy(line).into_owned());
                    Ok(())
                })?;
            }
            let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n') && !line.trim().is_empty());
            prop_assert_eq!(seen, whole.collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_error_inside_the_stream_ends_it_so_that_the_next_begins_afresh() {
        let mut objects = Objects::new();
        let mut apply = |kind: &str, object: &str| {
            let event = format!(r#"{{"type": "{kind}", "object": {object}}}"#);
            apply::<wire::Pod>(&mut objects, event.as_bytes()).ok().map(|_| objects.len())
        };
        let pod = r#"{"metadata": {"name": "a"}}"#;
        assert_eq!([apply("ADDED", pod), apply("BOOKMARK", "{}"), apply("DELETED", pod)], [Some(1), Some(1), Some(0)]);
        assert_eq!(
            [apply("ERROR", r#"{"code": 410}"#), apply("ERROR", r#"{"code": 504}"#), apply("ADDED", "7")],
            [None; 3]
        );
    }

    #[test]
    fn an_endless_event_is_refused() {
        let mut lines = Lines::default();
        assert!(lines.feed(&vec![b'x'; EVENT_LIMIT], |_| Ok(())).is_ok());
        assert!(lines.feed(b"x", |_| Ok(())).is_err());
    }
}
