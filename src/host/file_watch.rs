//! Wakes a reader when a file may have changed. Directories are watched, since files are replaced by renaming.

use futures_util::StreamExt;
use inotify::{Inotify, WatchMask};
use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::sync::Notify;

/// Never returns. Notifies once when the watch is in place, so that nothing before it is missed.
pub async fn watch(files: &[PathBuf], changed: &Notify) {
    loop {
        if let Err(error) = until_rearranged(files, changed).await {
            tracing::warn!("Cannot watch files, so they are read once a minute; raise fs.inotify limits: {error}");
            tokio::time::sleep(Duration::from_secs(60)).await;
            changed.notify_one();
        }
    }
}

/// Returns when a directory on the way to a file comes or goes.
async fn until_rearranged(files: &[PathBuf], changed: &Notify) -> io::Result<()> {
    let inotify = Inotify::init()?;
    let comes_or_goes = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::MOVE_SELF;
    let mask = comes_or_goes | WatchMask::CLOSE_WRITE | WatchMask::ATTRIB;
    let mut watched = Vec::new();
    for file in files {
        let has_parent = |path: &&Path| path.parent().is_some_and(Path::is_dir);
        let Some(step) = file.ancestors().find(has_parent) else { continue };
        let descriptor = inotify.watches().add(step.parent().unwrap_or(step), mask)?;
        if step != file && step.is_dir() {
            return Ok(());
        }
        watched.push((descriptor, step, step == file));
    }
    let mut events = inotify.into_event_stream([0; 1024])?;
    changed.notify_one();
    while let Some(event) = events.next().await.transpose()? {
        // Without a name it is about the directory itself, or says that events were lost.
        let Some(name) = event.name else { break };
        for (_, _, is_file) in watched.iter().filter(|(at, step, _)| *at == event.wd && step.file_name() == Some(&name))
        {
            if !is_file {
                return Ok(());
            }
            changed.notify_one();
        }
    }
    Ok(())
}
