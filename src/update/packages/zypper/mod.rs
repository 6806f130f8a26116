//! SUSE with a writable root. zypper is given a cache of our own and exact versions, so the same command means the same
//! install. Its exit codes say little, so each answer must be whole, and an install is judged by what it has changed.

mod answers;
mod catalog;

use super::{
    kept,
    manager::Purpose,
    rpm,
    tools::{Tools, incomplete, script, words},
};
use crate::{
    host::systemd::{Ended, Exit},
    rollout::round::{Catalog, Plan, Reach, Scheme, Version, Versions, View, of_package},
    update::Error,
};
use std::path::{Path, PathBuf};

pub const COPY_VIEW: &str = r#"link "$2/zypp" "$1/zypp""#;

const UNSOLVABLE: Exit = Exit::Code(4);
const LOCKED: Exit = Exit::Code(7);
/// The answer is without a repository that could not be read.
const PARTIAL: Exit = Exit::Code(106);
/// Each of these says that it has done what it was asked: 102 adds "reboot", and 103 "zypper was upgraded".
const TAKE_AS_DONE: &str = r#""$@" || { status=$?; case $status in 102 | 103 | 106) ;; *) exit $status ;; esac; }"#;

#[derive(Clone, Copy)]
pub struct Zypper<'a>(pub &'a Tools);

fn exactly(version: &Version) -> String {
    format!("{}.{}={}", version.name(), version.architecture(), version.number())
}

/// The last of each package.
fn newest(all: &Versions) -> Vec<&Version> {
    all.iter().filter(|version| !of_package(all, version).any(|other| Scheme::Rpm.is_newer(other, version))).collect()
}

impl Zypper<'_> {
    fn directory(&self, view: &View) -> PathBuf {
        kept::cache_of(self.0, view, "zypp")
    }

    fn in_view(&self, view: &View, arguments: &str) -> Vec<String> {
        let cache = vec!["--cache-dir".into(), self.directory(view).to_string_lossy().into()];
        [words("zypper --non-interactive --no-color"), cache, words(arguments)].concat()
    }

    /// Only a refresh may change what is pending.
    fn cached(&self, view: &View, arguments: &str, operands: Vec<String>) -> Vec<String> {
        [self.in_view(view, &format!("--no-refresh {arguments}")), operands].concat()
    }

    fn failure(&self, doing: &str, ended: &Ended) -> Error {
        if ended.exit == LOCKED {
            Error::Busy("another zypper, which holds its lock".into())
        } else {
            self.0.failure(doing, ended)
        }
    }

    /// A partial answer will do only once a refresh has named the repository, since that keeps the host from "up to date".
    async fn ask(&self, view: &View, arguments: &str, operands: Vec<String>) -> Result<String, Error> {
        let ended = self.0.run(self.cached(view, arguments, operands)).await?;
        let is_named = async || kept::left_out(view, &self.directory(view), async { Ok(()) }).await.is_some();
        if ended.succeeded() || ended.exit == PARTIAL && (*view != View::Live || is_named().await) {
            return Ok(ended.output);
        }
        let command = arguments.split(' ').find(|word| !word.starts_with('-')).unwrap_or_default();
        Err(self.failure(&format!("zypper {command}"), &ended))
    }

    /// It goes on past a dead repository.
    pub async fn refresh(&self) -> Result<(), Error> {
        let ended = self.0.run(self.in_view(&View::Live, "--quiet refresh")).await?;
        let result = if ended.succeeded() { Ok(()) } else { Err(self.failure("zypper refresh", &ended)) };
        if !matches!(result, Err(Error::Busy(_))) {
            kept::note_refresh(self.0, &self.directory(&View::Live), &result).await?;
        }
        result
    }

    pub fn command(&self, plan: &Plan, purpose: Purpose) -> Vec<String> {
        let request = match purpose {
            Purpose::Simulate => "--xmlout install --dry-run",
            Purpose::Download => "install --download-only",
            Purpose::Install => "install",
        };
        let options = format!("{request} --no-recommends --no-force-resolution --");
        let command = [script(TAKE_AS_DONE, &[]), self.cached(&plan.view, &options, plan.arguments.clone())].concat();
        if purpose == Purpose::Install { rpm::Rpm(self.0).watching_scripts(command) } else { command }
    }

    /// `None` if zypper finds no way to install these.
    async fn try_out(&self, view: &View, versions: &[&Version]) -> Result<Option<Versions>, Error> {
        let plan =
            Plan { arguments: versions.iter().copied().map(exactly).collect(), ..Plan::of(Versions::new(), view) };
        let ended = self.0.run(self.command(&plan, Purpose::Simulate)).await?;
        match ended.exit {
            UNSOLVABLE if ended.output.contains("Problem:") => Ok(None),
            _ if ended.succeeded() => answers::summary(&ended.output).ok_or(incomplete("zypper install --dry-run")),
            _ => Err(self.failure("zypper install --dry-run", &ended)),
        }
    }

    pub async fn simulate(&self, plan: &Plan) -> Result<Versions, Error> {
        Ok(self.try_out(&plan.view, &Vec::from_iter(&plan.versions)).await?.unwrap_or_default())
    }

    /// zypper takes the newest version of a dependency. Where that is refused, it is asked for the newest that is not.
    async fn solve(
        &self,
        view: &View,
        asked: &[&Version],
        catalog: &Catalog,
        refused: &Refused<'_>,
    ) -> Result<Option<Versions>, Error> {
        let Some(set) = self.try_out(view, asked).await? else { return Ok(None) };
        let unwanted: Versions = set.iter().filter(|version| refused(version)).cloned().collect();
        if unwanted.is_empty() {
            return Ok(Some(set));
        }
        let found = self.search(view, unwanted.iter().map(|version| version.name().into()).collect()).await?;
        let is_new = |version: &Version| of_package(&catalog.installed, version).next().is_none();
        let may_stand_in = |version: &Version| {
            of_package(&unwanted, version).next().is_some()
                && !refused(version)
                && (is_new(version) || catalog.offered.contains(version))
        };
        let others: Versions = found.into_iter().map(|found| found.version).filter(may_stand_in).collect();
        let set = self.try_out(view, &[asked, &newest(&others)].concat()).await?;
        Ok(set.filter(|set| !set.iter().any(refused)))
    }

    /// zypper gives up on everything if one package cannot be installed, so that one is found by halving.
    pub async fn resolve(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Plan, Error> {
        let is_refused = |version: &Version| {
            refused.contains(version) || reach != Reach::WithExcluded && self.0.is_excluded(version.name())
        };
        let mut allowed: Versions = catalog.wanted.iter().filter(|version| !is_refused(version)).cloned().collect();
        let (mut taken, mut versions) = (Vec::new(), Versions::new());
        let mut groups = vec![newest(&allowed).into_iter().cloned().collect::<Vec<_>>()];
        while let Some(mut group) = groups.pop().filter(|group| !group.is_empty()) {
            let asked: Vec<_> = taken.iter().chain(&group).collect();
            match (self.solve(view, &asked, catalog, &is_refused).await?, &group[..]) {
                (Some(set), _) => (versions, taken) = (set, [taken, group].concat()),
                (None, [stuck]) => {
                    allowed.remove(stuck);
                    let earlier: Versions = of_package(&allowed, stuck).cloned().collect();
                    groups.extend(newest(&earlier).into_iter().map(|version| vec![version.clone()]));
                }
                (None, _) => groups.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(Plan { arguments: versions.iter().map(exactly).collect(), ..Plan::of(versions, view) })
    }

    pub fn save_command(&self, old: &Versions, directory: &Path) -> Vec<String> {
        let mut download =
            vec!["--pkg-cache-dir".into(), directory.join("partial").to_string_lossy().into(), "download".into()];
        download.extend(old.iter().map(exactly));
        rpm::saving(
            directory,
            [script(TAKE_AS_DONE, &[]), self.in_view(&View::Live, "--no-refresh"), download].concat(),
        )
    }

    /// SUSE's own service removes old kernels.
    pub async fn tidy(&self) -> Result<(), Error> {
        let clean = script(r#"rm -rf "$1""#, &[&self.directory(&View::Live).join("packages")]);
        self.0.output("removing downloads", clean).await.map(drop)
    }
}

type Refused<'a> = dyn Fn(&Version) -> bool + 'a;

#[cfg(any(test, fuzzing))]
pub fn fuzz(output: &str) {
    answers::patches(output).map(|mut patches| answers::add_packages(&mut patches, output));
    let _ = (
        answers::found(output),
        answers::summary(output),
        answers::repositories(output),
        answers::updated_names(output),
    );
}
