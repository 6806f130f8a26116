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
use std::path::PathBuf;

const LIST: &str = "list";
const LINK: &str = r#"link() { cp -alT "$1" "$2" 2>/dev/null || { rm -rf "$2"; cp -aT "$1" "$2"; }; }"#;

pub fn directory(tools: &Tools, name: &str) -> PathBuf {
    tools.cache().join("kept").join(name)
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
