//! The commands for saving old RPMs and restoring them. `dnf history undo` would need the repository to have them still.

use super::Dnf;
use crate::{
    rollout::round::{Version, Versions, View},
    update::packages::tools::script,
};
use std::path::Path;

/// dnf 4 exits 0 as long as it has found one of them.
const SAVE: &str = r#"cd "$1"; count=$2; shift 2; "$@"
[ "$(find . -name '*.rpm' | wc -l)" -ge "$count" ] || { echo 'Error: no repository has all of them'; exit 1; }"#;

/// The added packages need the new versions, until they are removed in turn.
const RESTORE: &str = r#"cd "$1"; staying=$2; shift 2
for name in $staying; do find . -name "$name-[0-9]*.rpm" -delete; done
find . -name '*.rpm' -exec rpm --upgrade --verbose --oldpackage --replacepkgs --nodeps {} +
[ $# = 0 ] || rpm --erase --verbose "$@""#;

fn names(versions: &Versions) -> Vec<String> {
    let name = |version: &Version| format!("{}-{}.{}", version.name(), version.number(), version.architecture());
    versions.iter().map(name).collect()
}

impl Dnf<'_> {
    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        [script(SAVE, &[directory]), vec![old.len().to_string()], self.cached(&View::Live, "download"), names(old)]
            .concat()
    }

    pub fn restore_command(&self, directory: &Path, added: &Versions, staying: &Versions) -> Vec<String> {
        let staying = staying.iter().map(|version| version.name()).collect::<Vec<_>>().join(" ");
        [script(RESTORE, &[directory]), vec![staying], names(added)].concat()
    }
}
