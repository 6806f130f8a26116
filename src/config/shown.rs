//! The effective values, as `config` and `policy set` print them.

use crate::rollout::text::one_line;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shown {
    pub section: &'static str,
    pub key: &'static str,
    /// As TOML, with secrets hidden.
    pub value: String,
    /// The file and the line. `None` for a default.
    pub origin: Option<String>,
    pub is_from_policy: bool,
}

/// A configuration file. Each origin has a line of its own, so that a script can still match a key's line whole.
pub fn as_toml(all: &[Shown]) -> String {
    let key = |Shown { key, value, origin, .. }: &Shown| {
        let comment = origin.as_ref().map(|origin| format!("# from {}\n", one_line(origin)));
        format!("{}{key} = {value}\n", comment.unwrap_or_default())
    };
    let section = |keys: &[Shown]| format!("[{}]\n{}", keys[0].section, keys.iter().map(key).collect::<String>());
    all.chunk_by(|one, next| one.section == next.section).map(section).collect::<Vec<_>>().join("\n")
}
