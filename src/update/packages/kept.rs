//! Mirrors drop a version when the next appears, and a package manager installs only what its lists name. So a round's
//! downloads are kept together with the lists of that moment, as hard links.

use super::{
    manager::Manager,
    tools::{Tools, script},
};
use crate::{
    host::files,
    rollout::round::{Kept, List, View},
    update::Error,
};
use std::path::{Path, PathBuf};

const LIST: &str = "list";
/// In a view that a refresh has filled. It names what that had to leave out.
const REFRESHED: &str = "refreshed";
const LINK: &str = r#"link() { cp -alT "$1" "$2" 2>/dev/null || { rm -rf "$2"; cp -aT "$1" "$2"; }; }"#;

pub fn directory(tools: &Tools, name: &str) -> PathBuf {
    tools.cache().join("kept").join(name)
}

/// Where a manager with a cache of our own has it.
pub fn cache_of(tools: &Tools, view: &View, manager: &str) -> PathBuf {
    match view {
        View::Live => tools.cache().join(manager),
        View::Kept(name) => directory(tools, name).join(manager),
    }
}

pub async fn note_refresh(tools: &Tools, cache: &Path, result: &Result<(), Error>) -> Result<(), Error> {
    let problem = tools.write(REFRESHED, &result.as_ref().err().map(ToString::to_string).unwrap_or_default())?;
    let copy = script(r#"mkdir -p "$2"; cp --remove-destination "$1" "$2""#, &[Path::new(&problem), cache]);
    tools.output("noting the refresh", copy).await.map(drop)
}

/// What the last refresh had to leave out. An empty cache would look like one without updates, so it is refreshed first.
pub async fn left_out(view: &View, cache: &Path, refresh: impl Future<Output = Result<(), Error>>) -> Option<String> {
    match std::fs::read_to_string(cache.join(REFRESHED)) {
        Ok(problem) => Some(problem).filter(|problem| !problem.is_empty()),
        Err(_) if *view == View::Live => refresh.await.err().map(|error| error.to_string()),
        Err(_) => None,
    }
}

pub fn all(tools: &Tools) -> Vec<Kept> {
    let entries = std::fs::read_dir(directory(tools, "")).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    let read = |name: String| {
        let text = files::read_text(&directory(tools, &name).join(LIST)).ok().flatten();
        Kept { view: View::Kept(name), list: text.and_then(|text| List::parse(&text).ok()) }
    };
    names.into_iter().map(read).collect()
}

pub async fn make(manager: Manager<'_>, list: &List) -> Result<Kept, Error> {
    let tools = manager.tools();
    let text = PathBuf::from(tools.write(LIST, &list.text())?);
    let copy = manager.copy_script();
    let steps = format!(
        r#"{LINK}; rm -rf "$1"; mkdir -p "$1"; {copy}; cp "$3" "$1/new"; sync "$1/new"; mv "$1/new" "$1/{LIST}""#
    );
    tools
        .output("keeping the downloads", script(&steps, &[&directory(tools, list.id()), &tools.cache(), &text]))
        .await?;
    Ok(Kept { view: View::Kept(list.id().to_string()), list: Some(list.clone()) })
}

pub async fn remove(tools: &Tools, kept: &Kept) -> Result<(), Error> {
    let View::Kept(name) = &kept.view else { return Ok(()) };
    let steps = format!(r#"rm -f "$1/{LIST}"; rm -rf "$1""#);
    tools.output("removing old downloads", script(&steps, &[&directory(tools, name)])).await.map(drop)
}
