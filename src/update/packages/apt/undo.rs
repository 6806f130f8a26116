//! apt's commands for saving old versions, for restoring them, and for finishing an install.

use super::{Apt, CHOSEN, NEVER, OPTIONS, UNPHASED, answers, pin, pins, qualified};
use crate::{
    host::files,
    rollout::{
        round::{Plan, Retreat, Versions, View},
        text::few,
    },
    update::{
        Error,
        packages::{
            kept,
            manager::Restore,
            tools::{script, words},
        },
    },
};
use std::path::Path;

/// What the mirror has dropped is packed again from the files on the disk. Both programs can exit 0 without a file. Each
/// file moves in whole, since this may be stopped.
const SAVE: &str = r#"mkdir -p -m 700 "$1"; rm -rf "$1/partial"; mkdir "$1/partial"; cd "$1/partial"; shift
for package; do
  name=${package%%=*}
  dpkg-query --show "$name" >/dev/null 2>&1 || name=${name%%:*}
  apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=0 download "$package" 2>/dev/null || rm -f ./*.deb
  [ -n "$(ls)" ] || dpkg-repack --tag=none "$name" >/dev/null || rm -f ./*.deb
  mv ./*.deb .. 2>/dev/null || true
done
cd ..; rm -rf partial"#;
/// What dpkg knows before an install, in the directory of the saved files.
pub const SAVE_RECORDS: &str = "dpkg-query --status >status";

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
const CONFIGURE: &str = "dpkg --force-confdef --force-confold --configure --pending || true";
/// A power cut can leave work that apt refuses to go past. The database is changed in a hook, since apt has the lock then.
/// apt takes a package that is named by its file for one that was installed by hand.
const RESTORE: &str = r#"export old="$1" checksums="$2"; shift 2
eval "$(apt-config shell database Dir::State::status/f)"; export database
automatic=$(apt-mark showauto)
"$@" -o 'DPkg::Post-Invoke::=awk "$checksums" "$old" "$database" >"$database-undo" && sync "$database-undo" && mv "$database-undo" "$database"'
echo "$automatic" | xargs -r apt-mark auto >/dev/null 2>&1 || true"#;

fn restoring(Restore { files, removes, staying, .. }: &Restore) -> Vec<String> {
    let install = words("-o APT::Sandbox::User=root --allow-downgrades --no-install-recommends install");
    let files = files.iter().map(|file| file.to_string_lossy().into()).collect();
    let removed = removes.iter().map(|version| format!("{}-", qualified(version))).collect();
    // Named, so that apt fails rather than remove them.
    let kept = staying.iter().map(|version| format!("{}={}", qualified(version), version.number())).collect();
    [words("apt-get"), words(OPTIONS), install, files, removed, kept].concat()
}

impl Apt<'_> {
    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        let names = old.iter().map(|version| format!("{}={}", qualified(version), version.number()));
        script(SAVE, &[directory]).into_iter().chain(names).collect()
    }

    pub fn restore_command(&self, restore: &Restore) -> Result<Vec<String>, Error> {
        // Never empty, or awk would take the real database for the old one and print nothing.
        let mut old = String::from("\n");
        for directory in restore.records.iter().rev() {
            old += &files::read_text(&directory.join("status"))?.unwrap_or_default();
            old += "\n";
        }
        let old = self.0.write("old-status", &old)?;
        let steps = script(&format!("{CONFIGURE}\n{RESTORE}"), &[Path::new(&old)]);
        Ok([steps, vec![OLD_CHECKSUMS.into()], restoring(restore)].concat())
    }

    /// Fails unless apt would do exactly this.
    pub async fn try_restore(&self, restore: &Restore, retreat: &Retreat) -> Result<(), Error> {
        let output = self.0.output("apt-get --simulate", [restoring(restore), words("--simulate")].concat()).await?;
        let is_meant = |name: &&str| retreat.removes.iter().any(|it| name.split(':').next() == Some(it.name()));
        let also_removed = few(answers::removed(&output).into_iter().filter(|name| !is_meant(name)));
        if !also_removed.is_empty() {
            return Err(format!("apt would remove {also_removed}, which needs the newer version").into());
        }
        let installed = answers::simulated(&output, &self.native().await?).unwrap_or_default();
        let also_installed = few(installed.difference(&retreat.restores));
        if also_installed.is_empty() { Ok(()) } else { Err(format!("apt would also install {also_installed}").into()) }
    }

    pub async fn require_whole(&self) -> Result<(), Error> {
        match answers::half_installed(&self.0.run(words("dpkg --audit")).await?.output) {
            Some(package) => Err(format!("package {package} is only half installed; run `dpkg --configure -a`").into()),
            None => Ok(()),
        }
    }

    /// What was not yet unpacked when the power went is taken from the set, and from nowhere else.
    pub fn finish_command(&self, set: &Versions) -> Result<Vec<String>, Error> {
        let has_set = |list: &Versions| !set.is_empty() && list.is_superset(set);
        let kept = kept::all(self.0).into_iter().find(|kept| kept.list.as_deref().is_some_and(has_set));
        let plan = Plan::of(Versions::new(), &kept.map_or(View::Live, |kept| kept.view));
        let apt_get =
            self.apt_get(&plan, "apt-install-preferences", &(pins(set, CHOSEN) + &pin("/./:any", "*", NEVER)))?;
        let steps = script(&format!("{CONFIGURE}\nexec \"$@\""), &[]);
        Ok([steps, apt_get, words(UNPHASED), words("--no-remove --fix-broken install")].concat())
    }
}
