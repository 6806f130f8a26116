//! Finding the configuration's files and decoding them, however an editor saved them.

use crate::base::bounded::{read_limited, text_of};
use std::{io, path::Path};

const LIMIT: u64 = 1 << 20;
const MOST_DROP_INS: usize = 100;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct File {
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub struct Found {
    /// A later file's keys replace an earlier one's.
    pub files: Vec<File>,
    /// The pool's, which comes last.
    pub policy: Option<File>,
    pub mistakes: Vec<String>,
    pub warnings: Vec<String>,
}

/// `main`, then the `*.toml` files in the `.d` directory beside it, by name.
pub fn find(main: &Path, must_exist: bool) -> Found {
    let mut found = Found::default();
    // A dangling link is a configuration that has gone missing, not an absent one.
    let is_absent = |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if must_exist || !is_absent(main) {
        found.add(main);
    }
    let directory = main.with_extension("d");
    if is_absent(&directory) {
        return found;
    }
    let entries = std::fs::read_dir(&directory)
        .and_then(|entries| entries.take(MOST_DROP_INS + 1).map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = entries.unwrap_or_else(|error| {
        found.mistakes.push(format!("{}: {error}", directory.display()));
        Vec::new()
    });
    if paths.len() > MOST_DROP_INS {
        found.mistakes.push(format!("{} has more than {MOST_DROP_INS} files; merge them", directory.display()));
        return found;
    }
    paths.sort();
    for path in
        paths.iter().filter(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")))
    {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            found.add(path);
        } else {
            found.warnings.push(format!("{} is ignored, since its name does not end in .toml", path.display()));
        }
    }
    found
}

impl Found {
    fn add(&mut self, path: &Path) {
        let name = path.display().to_string();
        let bytes = read_limited(path, LIMIT).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => format!("{error}; run this as root"),
            _ => error.to_string(),
        });
        match bytes.and_then(decode) {
            Ok(text) => self.files.push(File { name, text }),
            Err(problem) => self.mistakes.push(format!("{name}: {problem}")),
        }
    }
}

pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    Ok(text_of(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}
