//! The one watch. Every stream begins with a list and watches from that list's version, so no gap, expiry or etcd
//! rollback can hide a change, and versions are never compared. While it is broken it knows nothing.

use super::{
    backoff::Backoff,
    client::{Client, DEADLINE, Request},
    error::Error,
    wire::Watched,
};
use crate::{base::task::Task, rollout::observe::objects::Namespaced};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep_until, timeout},
};

/// etcd stores no object above 1.5 MiB, and JSON is wordier.
const EVENT_LIMIT: usize = 8 << 20;
const MOST_OBJECTS: usize = 100_000;
/// HTTP/1.1 has no pings, so silence is all that tells of a dead connection.
const HTTP1_SILENCE: Duration = Duration::from_secs(25);

/// How long one stream lasts. Each costs two requests.
#[derive(Clone, Copy)]
pub enum Span {
    Short,
    Long,
    /// For a selector that is expected to match nothing yet. It needs no list: what does match comes as the first event.
    LongFromEmpty,
}

/// A copy of some objects that follows the API until it is dropped.
pub struct Mirror<T> {
    view: Rc<View<T>>,
    _task: Task,
}

struct View<T> {
    contents: RefCell<Option<BTreeMap<Namespaced, T>>>,
    /// Locked from asking for the list until the stream is open.
    opening: Mutex<()>,
}

impl<T> Default for View<T> {
    fn default() -> Self {
        Self { contents: RefCell::new(None), opening: Mutex::new(()) }
    }
}

impl<T: Clone + PartialEq + 'static> Mirror<T> {
    pub(super) fn start<W: Watched<Reduced = T>>(
        client: Client,
        request: Request,
        span: Span,
        changed: Rc<Notify>,
    ) -> Self
    where
        T: From<W>,
    {
        let view = Rc::new(View::default());
        let follower = Follower::<W> { client, request, span, view: view.clone(), changed };
        Self { view, _task: Task::spawn(follower.run()) }
    }

    /// `None` until the first list, and while the watch is broken.
    pub fn items(&self) -> Option<Vec<T>> {
        Some(self.view.contents.borrow().as_ref()?.values().cloned().collect())
    }

    /// Like `items`, but waits for a list that is on its way, so that the reader need not ask the same again.
    pub async fn awaited_items(&self) -> Option<Vec<T>> {
        if self.view.contents.borrow().is_none() {
            timeout(DEADLINE, self.view.opening.lock()).await.ok();
        }
        self.items()
    }
}

struct Follower<W: Watched> {
    client: Client,
    request: Request,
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
    async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let ended = self.follow().await;
            if let Err(error) = &ended {
                tracing::debug!("A watch broke: {error}");
                self.replace(None);
            }
            if started.elapsed() > DEADLINE {
                backoff.reset();
            }
            let error = ended.err();
            if error.as_ref().is_some_and(|error| error.code() != Some(410)) {
                // The reader now asks the server itself. One caller a node is enough for a server that is struggling.
                self.changed.notify_one();
                timeout(DEADLINE * fastrand::u32(3..30), self.client.next_success()).await.ok();
            }
            sleep_until(backoff.failed(started, error.and_then(|error| error.retry_after()))).await;
        }
    }

    fn replace(&self, contents: Option<BTreeMap<Namespaced, W::Reduced>>) {
        if *self.view.contents.borrow() != contents {
            self.view.contents.replace(contents);
            self.changed.notify_one();
        }
    }

    async fn follow(&self) -> Result<(), Error> {
        let opening = self.view.opening.lock().await;
        let mut listed = BTreeMap::new();
        let collect = |items: Vec<W>| items.into_iter().map(|item| (item.id(), item.into()));
        let version = match self.span {
            Span::LongFromEmpty => "0".into(),
            Span::Short | Span::Long => {
                self.client.pages(&self.request, |page| listed.extend(collect(page.items.unwrap_or_default()))).await?
            }
        };
        let seconds = fastrand::u64(match self.span {
            Span::Short => 420..600,
            Span::Long | Span::LongFromEmpty => 1500..2100,
        });
        let request = self.request.clone().with("watch", true).with("resourceVersion", version);
        let request = request.with("timeoutSeconds", seconds).streaming_for(Duration::from_secs(seconds));
        let mut response = self.client.open(&request).await?;
        self.replace(Some(listed));
        drop(opening);
        let silence = if response.version() < reqwest::Version::HTTP_2 { HTTP1_SILENCE } else { Duration::MAX };
        let mut lines = Lines::default();
        while let Ok(chunk) = timeout(silence, response.chunk()).await {
            let Some(chunk) = chunk? else { break };
            lines.feed(&chunk, |line| self.apply(line))?;
        }
        Ok(())
    }

    fn apply(&self, line: &[u8]) -> Result<(), Error> {
        let malformed = |error: serde_json::Error| Error::Malformed(error.to_string());
        let event: Event = serde_json::from_slice(line).map_err(malformed)?;
        let mut contents = self.view.contents.borrow_mut();
        let contents = contents.get_or_insert_default();
        let object = || serde_json::from_str::<W>(event.object.get()).map_err(malformed);
        let changed = match event.r#type {
            "ADDED" | "MODIFIED" => {
                let object = object()?;
                let (id, reduced) = (object.id(), W::Reduced::from(object));
                contents.insert(id, reduced.clone()) != Some(reduced)
            }
            "DELETED" => contents.remove(&object()?.id()).is_some(),
            "BOOKMARK" => false,
            _ => return Err(Error::refused(410, None, event.object.get().as_bytes())),
        };
        if contents.len() > MOST_OBJECTS {
            return Err(Error::Malformed(format!("a watch has more than {MOST_OBJECTS} objects")));
        }
        if changed {
            self.changed.notify_one();
        }
        Ok(())
    }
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

#[cfg(fuzzing)]
pub fn fuzz(stream: &[u8]) {
    let client = Client::new(Default::default(), None);
    let follower = Follower::<super::wire::Pod> {
        client,
        request: Request::to("pods"),
        span: Span::Short,
        view: Rc::default(),
        changed: Rc::default(),
    };
    let (mut lines, size) = (Lines::default(), 1 + stream.len() % 97);
    stream.chunks(size).try_for_each(|chunk| lines.feed(chunk, |line| follower.apply(line))).ok();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{base::settings::Candidates, kube::wire, testing::mutated_json};
    use proptest::prelude::*;

    const EVENT: &str = r#"{"type": "MODIFIED", "object": {
        "metadata": {"name": "a", "ownerReferences": [{"kind": "ReplicaSet", "controller": true}], "labels": {"b": "c"}},
        "spec": {"volumes": [{"name": "d", "ephemeral": {}}]},
        "status": {"phase": "Running", "containerStatuses": [{"restartCount": 1, "state": {"running": {}}}]}}}"#;

    fn follower() -> Follower<wire::Pod> {
        let client = Client::new(Candidates::default(), None);
        Follower {
            client,
            request: Request::to("pods"),
            span: Span::Short,
            view: Rc::default(),
            changed: Rc::default(),
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn fuzzed_events_end_the_stream_or_are_applied_wherever_chunks_end(event in mutated_json(EVENT), size in 1..99usize) {
            let stream = [EVENT, &event, EVENT].map(|event| event.replace('\n', "") + "\n").concat();
            let read = |size| {
                let (follower, mut lines) = (follower(), Lines::default());
                let fed = stream.as_bytes().chunks(size).try_for_each(|chunk| lines.feed(chunk, |line| follower.apply(line)));
                (fed.is_ok(), follower.view.contents.take().unwrap_or_default())
            };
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
    fn an_error_inside_the_stream_ends_it_so_that_the_next_begins_with_a_list() {
        let follower = follower();
        let apply = |kind: &str, object: &str| {
            let result = follower.apply(format!(r#"{{"type": "{kind}", "object": {object}}}"#).as_bytes());
            result.ok().map(|()| follower.view.contents.borrow().as_ref().map_or(0, BTreeMap::len))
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
