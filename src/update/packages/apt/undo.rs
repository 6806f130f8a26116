//! apt's commands for saving old versions and restoring them.

use super::{Apt, OPTIONS, qualified};
use crate::{
    rollout::round::versions::Versions,
    update::packages::tools::{script, words},
};
use std::path::Path;

/// What the mirror has dropped is packed again from the files on the disk. Both programs can exit 0 without a file.
const SAVE: &str = r#"cd "$1"; shift
for package; do
  count=$(ls | wc -l) name=${package%%=*}
  dpkg-query --show "$name" >/dev/null 2>&1 || name=${name%%:*}
  apt-get -qq -o APT::Sandbox::User=root download "$package" 2>/dev/null || true
  [ "$(ls | wc -l)" -gt "$count" ] || dpkg-repack --tag=none "$name" >/dev/null || true
  [ "$(ls | wc -l)" -gt "$count" ] || { echo "E: the mirror no longer has $package, and dpkg-repack is missing or has failed"; exit 1; }
done"#;

/// A power cut can leave work that apt refuses to go past.
const RESTORE: &str = r#"saved=$1; shift
dpkg --force-confdef --force-confold --configure --pending || true
for file in "$saved"/*.deb; do [ ! -e "$file" ] || set -- "$@" "$file"; done
exec "$@""#;

impl Apt<'_> {
    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        let names = old.iter().map(|version| format!("{}={}", qualified(version), version.number()));
        script(SAVE, &[directory]).into_iter().chain(names).collect()
    }

    pub fn restore_command(&self, directory: &Path, added: &Versions) -> Vec<String> {
        let install = words("-o APT::Sandbox::User=root --allow-downgrades --no-install-recommends install");
        let removed = added.iter().map(|version| format!("{}-", qualified(version))).collect();
        [script(RESTORE, &[directory]), words("apt-get"), words(OPTIONS), install, removed].concat()
    }
}
