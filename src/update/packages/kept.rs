//! Mirrors drop a version when the next appears, and a package manager installs only what its lists name. So a round's
//! downloads are kept together with the lists of that moment, as hard links.

use super::{
    manager::{Manager, View},
    tools::{Tools, script},
};
use crate::{host::files, rollout::round::versions::List, update::Error};
use std::path::PathBuf;

const LIST: &str = "list";
const LINK: &str = r#"link() { cp -alT "$1" "$2" 2>/dev/null || { rm -rf "$2"; cp -aT "$1" "$2"; }; }"#;

pub struct Kept {
    directory: PathBuf,
    /// What is downloaded there. `None` for a copy that was never finished.
    pub list: Option<List>,
}

fn home(tools: &Tools) -> PathBuf {
    tools.cache().join("kept")
}

impl Kept {
    pub fn all(tools: &Tools) -> Vec<Self> {
        let directories = std::fs::read_dir(home(tools)).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |directory: PathBuf| {
            let list = files::read_text(&directory.join(LIST)).ok().flatten().and_then(|text| List::parse(&text).ok());
            Self { directory, list }
        };
        let mut all: Vec<_> = directories.map(read).collect();
        all.sort_by(|left, right| left.directory.cmp(&right.directory));
        all
    }

    /// The live view must have the list downloaded.
    pub async fn make(manager: Manager<'_>, list: &List) -> Result<Self, Error> {
        let tools = manager.tools();
        let (directory, text) = (home(tools).join(&**list.id()), PathBuf::from(tools.write(LIST, &list.text())?));
        let copy = manager.copy_script();
        let steps = format!(
            r#"{LINK}; rm -rf "$1"; mkdir -p "$1"; {copy}; cp "$3" "$1/new"; sync "$1/new"; mv "$1/new" "$1/{LIST}""#
        );
        tools.output("keeping the downloads", script(&steps, &[&directory, &tools.cache(), &text])).await?;
        Ok(Self { directory, list: Some(list.clone()) })
    }

    pub fn view(&self) -> View {
        View::Kept(self.directory.clone())
    }

    pub async fn remove(&self, tools: &Tools) -> Result<(), Error> {
        let steps = format!(r#"rm -f "$1/{LIST}"; rm -rf "$1""#);
        tools.output("removing old downloads", script(&steps, &[&self.directory])).await.map(drop)
    }
}
