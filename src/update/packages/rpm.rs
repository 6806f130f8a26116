//! What rpm itself is asked, under dnf and zypper: the inventory, restoring saved files, and finishing an install.
//! `dnf history undo` would need the repository to have the old versions still.

use super::{inventory::Inventory, tools::Tools};
use crate::{
    rollout::{
        round::{Retreat, Version, Versions, of_package},
        text::few,
    },
    update::{
        Error,
        packages::{
            manager::Restore,
            tools::{script, words},
        },
    },
};
use std::{collections::BTreeSet, path::Path};

/// Each file moves in whole, since this may be stopped.
const SAVE: &str = r#"mkdir -p -m 700 "$1"; rm -rf "$1/partial"; mkdir "$1/partial"; cd "$1/partial"; shift
! "$@" || find . -name '*.rpm' -exec mv -t .. {} +
cd ..; rm -rf partial"#;
/// The added packages need the new versions, until they are removed in turn. The first argument names those.
const RESTORE: &str = r#"set -f; added=$1; shift
[ $# = 0 ] || rpm --upgrade --verbose --oldpackage --replacepkgs --nodeps "$@"
[ -z "$added" ] || rpm --erase --verbose $added"#;
const TRY_RESTORE: &str = r#"set -f; added=$1; shift
[ $# = 0 ] || rpm --upgrade --test --oldpackage --replacepkgs "$@" || echo refused
[ -z "$added" ] || rpm --erase --test $added || echo refused"#;
/// Installs the downloaded files again, which runs their scripts and removes the old versions that are left beside them.
/// The second argument names those that go beside their other versions, and the third the rest.
const FINISH: &str = r#"set -f; cache=$1
again() {
  files=$(for name in $2; do find "$cache" -name "$name" -print -quit; done)
  [ -z "$files" ] || rpm "$1" --verbose --replacepkgs --replacefiles $files
}
again --upgrade "$3"; again --install "$2""#;
/// dnf 4 and zypper can exit 0 although a package's script has failed after its files were installed.
const WATCH_SCRIPTS: &str = r#"log=$1; shift; { "$@" 2>&1 && echo 'it has finished'; } | tee "$log"
grep -q '^it has finished' "$log"
! grep -Eiq -e 'error in %?(post|postin|post-install|posttrans|post-transaction) scriptlet' \
  -e '%post(trans)?\(.*\) scriptlet failed' -e 'lua script failed: .string "%post(trans)?\(' "$log""#;
/// What is installed beside its other versions, by default.
const SIDE_BY_SIDE: &str =
    "kernel installonlypkg(kernel) installonlypkg(kernel-module) installonlypkg(vm) multiversion(kernel)";

pub const NO_ADVISORIES: &str = "the distribution's repositories are missing or have no advisories, so no update counts as \
                                 security; use a mirror that has updateinfo, or set packages.scope = \"all\"";

#[derive(Clone, Copy)]
pub struct Rpm<'a>(pub &'a Tools);

/// Some commands print an epoch of 0, and others leave it out.
pub fn version(name: &str, architecture: &str, number: &str) -> Option<Version> {
    Version::new(name, architecture, number.strip_prefix("0:").unwrap_or(number))
}

/// Runs a command that downloads to its own directory, and keeps what that gets.
pub fn saving(directory: &Path, download: Vec<String>) -> Vec<String> {
    [script(SAVE, &[directory]), download].concat()
}

pub fn full_name(version: &Version) -> String {
    format!("{}-{}.{}", version.name(), version.number(), version.architecture())
}

fn with_arguments(steps: &str, Restore { files, removes, .. }: &Restore) -> Vec<String> {
    let added = removes.iter().map(full_name).collect::<Vec<_>>().join(" ");
    let files = files.iter().map(|file| file.to_string_lossy().into());
    script(steps, &[]).into_iter().chain([added]).chain(files).collect()
}

impl Rpm<'_> {
    pub fn watching_scripts(&self, install: Vec<String>) -> Vec<String> {
        [script(WATCH_SCRIPTS, &[&self.0.scratch("install-log")]), install].concat()
    }

    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let format = "%{NAME} %{VERSION}-%{RELEASE}\\t\\t%{NAME} %{ARCH} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\\t%{SOURCERPM}\\n";
        let command = ["rpm", "-qa", "--queryformat", format].map(Into::into).into();
        Ok(Inventory(self.0.output("listing packages", command).await?.replace(" 0:", " ")))
    }

    pub fn restore_command(&self, restore: &Restore) -> Vec<String> {
        with_arguments(RESTORE, restore)
    }

    /// rpm tries each half alone, so what is needed only by a version that leaves is no obstacle.
    pub async fn try_restore(&self, restore: &Restore, retreat: &Retreat) -> Result<(), Error> {
        let query = [words("rpm --query --queryformat"), vec!["[%{OBSOLETENAME}\\n]".into()]].concat();
        let obsolete = self
            .0
            .output("rpm --query", query.into_iter().chain(retreat.leaves.iter().map(full_name)).collect())
            .await?;
        if let Some(name) = obsolete.lines().find(|name| restore.gone.contains(*name)) {
            return Err(format!("it has replaced {name}, which was not kept").into());
        }
        let output = self.0.output("rpm --test", with_arguments(TRY_RESTORE, restore)).await?;
        let leaves =
            |line: &&str| retreat.leaves.iter().any(|it| line.ends_with(&format!("(installed) {}", full_name(it))));
        let reasons: Vec<_> = output.lines().filter(|line| line.starts_with('\t')).collect();
        match reasons.iter().find(|line| !leaves(line)) {
            Some(reason) => Err(format!("rpm refuses: {}", reason.trim()).into()),
            None if reasons.is_empty() && output.lines().any(|line| line == "refused") => {
                Err(format!("rpm refuses: {}", output.lines().rfind(|line| *line != "refused").unwrap_or_default())
                    .into())
            }
            None => Ok(()),
        }
    }

    /// The names of the packages of which several versions may be installed.
    pub async fn side_by_side(&self) -> Result<BTreeSet<String>, Error> {
        let query = [
            words("rpm --query --queryformat"),
            vec!["=> %{NAME}\\n".into()],
            words("--whatprovides"),
            words(SIDE_BY_SIDE),
        ];
        // It fails for each of them that nothing provides.
        let output = self.0.run(query.concat()).await?.output;
        Ok(output.lines().filter_map(|line| line.strip_prefix("=> ")).map(Into::into).collect())
    }

    /// rpm adds the new version first and removes the old one last, so an install that was cut short leaves both.
    pub async fn require_whole(&self) -> Result<(), Error> {
        let (installed, side_by_side) = (self.inventory().await?.versions(), self.side_by_side().await?);
        let is_doubled = |it: &&Version| of_package(&installed, it).count() > 1 && !side_by_side.contains(it.name());
        let doubled: BTreeSet<_> = installed.iter().filter(is_doubled).map(Version::name).collect();
        if doubled.is_empty() {
            return Ok(());
        }
        Err(format!("package {} is only half installed, in two versions; reinstall the newer", few(doubled)).into())
    }

    pub async fn finish_command(&self, set: &Versions) -> Result<Vec<String>, Error> {
        let side_by_side = self.side_by_side().await?;
        let file = |it: &Version| format!("{}-{}.{}.rpm", it.name(), it.number_without_epoch(), it.architecture());
        let (beside, rest): (Vec<_>, Vec<_>) = set.iter().partition(|version| side_by_side.contains(version.name()));
        let names = [beside, rest].map(|versions| versions.into_iter().map(file).collect::<Vec<_>>().join(" "));
        Ok([script(FINISH, &[&self.0.cache()]), names.into()].concat())
    }
}
