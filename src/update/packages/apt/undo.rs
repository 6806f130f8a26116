//! apt's commands for saving old versions and restoring them.

use super::{Apt, OPTIONS, qualified};
use crate::{
    rollout::round::Versions,
    update::packages::tools::{script, words},
};
use std::path::Path;

/// What the mirror has dropped is packed again from the files on the disk. Both programs can exit 0 without a file.
const SAVE: &str = r#"cd "$1"; shift
dpkg-query --status >status; apt-mark showauto >automatic
for package; do
  count=$(ls | wc -l) name=${package%%=*}
  dpkg-query --show "$name" >/dev/null 2>&1 || name=${name%%:*}
  apt-get -qq -o APT::Sandbox::User=root download "$package" 2>/dev/null || true
  [ "$(ls | wc -l)" -gt "$count" ] || dpkg-repack --tag=none "$name" >/dev/null || true
  [ "$(ls | wc -l)" -gt "$count" ] || { echo "E: the mirror no longer has $package, and dpkg-repack is missing or has failed"; exit 1; }
done"#;

/// dpkg-repack packs a configuration file as the admin has edited it. dpkg would then take it for unchanged, and the next
/// upgrade would replace it. So each gets the checksum back that it had. The first file is the old database.
const OLD_CHECKSUMS: &str = r#"/^Package: / { package = "" }
/^(Package|Architecture|Version): / { package = package " " $2 }
!/^ / { is_listing = ($0 == "Conffiles:") }
is_listing && /^ / {
    path = $0; sub(/ (obsolete|remove-on-upgrade)$/, "", path); sub(/ [^ ]*$/, "", path)
    if (NR == FNR) known[package, path] = $0; else if ((package, path) in known) $0 = known[package, path]
}
NR != FNR { print }"#;
/// A power cut can leave work that apt refuses to go past. The database is changed in a hook, since apt has the lock then.
const RESTORE: &str = r#"export saved="$1" checksums="$2" staying="$3"; shift 3
eval "$(apt-config shell database Dir::State::status/f)"; export database
dpkg --force-confdef --force-confold --configure --pending || true
for name in $staying; do rm -f "$saved/$name"_*.deb; done
for file in "$saved"/*.deb; do [ ! -e "$file" ] || set -- "$@" "$file"; done
[ -s "$saved/status" ] || exec "$@"
"$@" -o 'DPkg::Post-Invoke::=awk "$checksums" "$saved/status" "$database" >"$database-undo" && sync "$database-undo" && mv "$database-undo" "$database"'
xargs -r apt-mark auto <"$saved/automatic" >/dev/null || true"#;

impl Apt<'_> {
    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        let names = old.iter().map(|version| format!("{}={}", qualified(version), version.number()));
        script(SAVE, &[directory]).into_iter().chain(names).collect()
    }

    pub fn restore_command(&self, directory: &Path, added: &Versions, staying: &Versions) -> Vec<String> {
        let install = words("-o APT::Sandbox::User=root --allow-downgrades --no-install-recommends install");
        let removed = added.iter().map(|version| format!("{}-", qualified(version))).collect();
        // Named, so that apt fails rather than remove them.
        let kept = staying.iter().map(|version| format!("{}={}", qualified(version), version.number())).collect();
        let names = staying.iter().map(|version| version.name()).collect::<Vec<_>>().join(" ");
        [
            script(RESTORE, &[directory]),
            vec![OLD_CHECKSUMS.into(), names],
            words("apt-get"),
            words(OPTIONS),
            install,
            removed,
            kept,
        ]
        .concat()
    }
}
