//! Debian and Ubuntu. Versions are chosen by pins alone: naming a package would override holds, phasing and the host's own
//! pins, and mark it as installed by hand.

mod answers;
mod changelog;
mod policy;
mod scope;
pub mod settings;
mod tidy;
mod undo;

use super::{
    inventory::Inventory,
    manager::{Catalog, Plan, Purpose, Reach, View},
    tools::{Tools, incomplete, words},
};
use crate::{
    base::{secret::shorten_urls, settings::Scope as Wanted},
    host::systemd::Ended,
    rollout::round::{
        held::Reason,
        versions::{Version, Versions, of_package},
    },
    update::Error,
};
use policy::Releases;
use scope::{Distribution, Scope, Unattended};

const OPTIONS: &str = "-q -y -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300 \
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold";
const UNPHASED: &str = "-o APT::Get::Always-Include-Phased-Updates=true";
const UPGRADE: &str = "--no-remove --with-new-pkgs upgrade";
/// Below 1000, so that it never causes a downgrade.
const CHOSEN: i32 = 990;
const NEVER: i32 = -1;
const MOST_TRIES: usize = 10;

pub const COPY_VIEW: &str = r#"eval "$(apt-config shell lists Dir::State::lists/d archives Dir::Cache::archives/d)"
    link "$lists" "$1/lists"; link "$archives" "$1/archives""#;

#[derive(Clone, Copy)]
pub struct Apt<'a>(pub &'a Tools);

/// What the versions of any package are judged by.
struct Judge {
    native: String,
    scope: Scope,
    releases: Releases,
}

fn qualified(version: &Version) -> String {
    format!("{}:{}", version.name(), version.architecture())
}

fn pin(package: &str, version: &str, priority: i32) -> String {
    format!("Package: {package}\nPin: version {version}\nPin-Priority: {priority}\n\n")
}

fn pins<'a>(versions: impl IntoIterator<Item = &'a Version>, priority: i32) -> String {
    versions.into_iter().map(|version| pin(&qualified(version), version.number(), priority)).collect()
}

fn options_for(view: &View) -> Vec<String> {
    let View::Kept(directory) = view else { return Vec::new() };
    let places = [
        ("Dir::State::lists", "lists"),
        ("Dir::Cache::archives", "archives"),
        ("Dir::Cache::pkgcache", "pkgcache.bin"),
        ("Dir::Cache::srcpkgcache", "srcpkgcache.bin"),
    ];
    places
        .into_iter()
        .flat_map(|(key, name)| ["-o".into(), format!("{key}={}", directory.join(name).display())])
        .collect()
}

impl Apt<'_> {
    pub async fn refresh(&self) -> Result<(), Error> {
        let output = self.0.output("apt-get update", words("apt-get -q update -o APT::Update::Error-Mode=any")).await?;
        // apt before 2.1.16 ignores the option and exits 0.
        match output.lines().find(|line| line.starts_with("W: Failed to fetch")) {
            Some(line) => Err(format!("apt-get update: {}", shorten_urls(line)).into()),
            None if self.releases(&View::Live).await?.is_empty() => {
                Err("apt has no source of packages; check /etc/apt".into())
            }
            None => Ok(()),
        }
    }

    async fn policy(&self, view: &View, names: Vec<String>) -> Result<String, Error> {
        self.0
            .output("apt-cache policy", [words("apt-cache policy"), words(UNPHASED), options_for(view), names].concat())
            .await
    }

    async fn releases(&self, view: &View) -> Result<Releases, Error> {
        let output = self.policy(view, Vec::new()).await?;
        if !output.contains("Pinned packages:") {
            return Err(incomplete("apt-cache policy"));
        }
        Ok(policy::releases(&output))
    }

    async fn settings(&self) -> Result<settings::Settings, Error> {
        Ok(settings::Settings::read(&self.0.host.places).await?)
    }

    async fn native(&self) -> Result<String, Error> {
        Ok(self.settings().await?.get("APT::Architecture").ok_or("apt-config names no architecture")?.into())
    }

    async fn judge(&self, view: &View) -> Result<Judge, Error> {
        let scope = match self.0.settings.scope {
            Wanted::All => Scope::All,
            Wanted::Security if !self.0.host.places.has("usr/bin/unattended-upgrade") => Scope::Security,
            Wanted::Security => {
                let output = self.0.output("lsb_release", words("lsb_release --short --id --codename")).await?;
                let [.., id, codename] = output.split_whitespace().collect::<Vec<_>>()[..] else {
                    return Err(incomplete("lsb_release"));
                };
                Scope::Unattended(Unattended::new(&self.settings().await?, &Distribution { id, codename })?)
            }
        };
        Ok(Judge { native: self.native().await?, scope, releases: self.releases(view).await? })
    }

    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let format = "${binary:Package} ${Version}\\t${db:Status-Abbrev}\\t${Package} ${Architecture} ${Version}\\n";
        let command = ["dpkg-query", "--show", "--showformat", format].map(Into::into).into();
        let (output, native) =
            (self.0.output("listing packages", command).await?, format!(" {} ", self.native().await?));
        // What was removed and has left its configuration behind has no version that counts.
        let line = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
            [name, state, _] if state.get(1..2).is_some_and(|state| "nc".contains(state)) => {
                format!("{name}\t{state}\n")
            }
            [name, state, version] => format!("{name}\t{state}\t{}\n", version.replace(" all ", &native)),
            _ => String::new(),
        };
        Ok(Inventory(output.lines().map(line).collect()))
    }

    pub async fn catalog(&self, view: &View) -> Result<Catalog, Error> {
        let audit = self.0.run(words("dpkg --audit")).await?;
        if let Some(package) = answers::half_installed(&audit.output) {
            return Err(format!("package {package} is only half installed; run `dpkg --configure -a`").into());
        }
        let (judge, inventory) = (self.judge(view).await?, self.inventory().await?);
        let mut catalog = Catalog { cut_off: judge.scope.cut_off(&judge.releases), ..Catalog::default() };
        let installed = inventory.versions();
        self.classify(view, &judge, &installed, &mut catalog).await?;
        let on_hold =
            inventory.0.lines().filter_map(|line| Version::parse(line.split_once("\th")?.1.split_once('\t')?.1));
        for version in on_hold {
            catalog
                .reasons
                .extend(of_package(&catalog.wanted, &version).map(|version| (version.clone(), Reason::OnHold)));
        }
        Ok(Catalog { installed, ..catalog })
    }

    /// Sorts every version that apt might choose for these packages into the catalog.
    async fn classify(
        &self,
        view: &View,
        judge: &Judge,
        packages: &Versions,
        catalog: &mut Catalog,
    ) -> Result<(), Error> {
        if packages.is_empty() {
            return Ok(());
        }
        let output = self.policy(view, packages.iter().map(qualified).collect()).await?;
        let tables = policy::tables(&output);
        if tables.len() < packages.len() {
            return Err(incomplete("apt-cache policy"));
        }
        for table in tables {
            // As apt does, a version counts as a security update if any since the installed one is.
            let mut includes_fix = false;
            for (row, is_allowed) in table.choices().into_iter().rev() {
                let Some(version) = answers::version_of(table.name, row.number, &judge.native) else { continue };
                let mut sources = row.sources.iter().filter_map(|source| judge.releases.get(*source));
                let counts = sources.any(|release| judge.scope.counts(release));
                includes_fix |= counts && is_allowed;
                if !is_allowed || !counts && !judge.scope.takes_other_sources() {
                    catalog.foreign.insert(version);
                    continue;
                }
                let is_wanted = includes_fix && judge.scope.wants(version.name());
                let is_forbidden = judge.scope.forbids(version.name());
                let reason = is_forbidden.then_some(Reason::Blacklisted).or(row.is_phased.then_some(Reason::Phased));
                catalog.reasons.extend(reason.filter(|_| is_wanted).map(|reason| (version.clone(), reason)));
                catalog.wanted.extend(is_wanted.then(|| version.clone()));
                if is_forbidden { &mut catalog.foreign } else { &mut catalog.offered }.insert(version);
            }
        }
        Ok(())
    }

    pub async fn resolve(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Versions, Error> {
        if catalog.wanted.is_subset(refused) {
            return Ok(Versions::new());
        }
        let mut refused = refused | &catalog.foreign;
        for _ in 0..MOST_TRIES {
            let chosen = self.choose(view, catalog, &refused, reach).await?;
            // New dependencies must come from the same sources as upgrades.
            let (new, mut of_new) = (&chosen - &catalog.offered, Catalog::default());
            if !new.is_empty() {
                self.classify(view, &self.judge(view).await?, &new, &mut of_new).await?;
            }
            if new.is_subset(&of_new.offered) {
                return Ok(chosen);
            }
            refused.extend(new.difference(&of_new.offered).cloned().chain(of_new.foreign));
        }
        Err("apt keeps choosing versions that may not be installed; check its pins".into())
    }

    async fn choose(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Versions, Error> {
        // A pin also keeps back whatever would pull an excluded package in.
        let excluded = self.0.settings.exclude.iter().filter(|_| reach != Reach::WithExcluded);
        let mut left_out: Vec<_> = excluded.cloned().collect();
        let (command, possible) = loop {
            let left_out_pins: String = left_out.iter().map(|glob| pin(&format!("{glob}:any"), "*", NEVER)).collect();
            let preferences =
                [pins(refused, NEVER), left_out_pins, self.0.host_file("etc/apt/preferences")?, "\n".into()].concat();
            let mut command = self.apt_get(view, "apt-preferences", &preferences)?;
            command.extend(if reach == Reach::Unphased { words(UNPHASED) } else { Vec::new() });
            let ended = self.0.run([command.clone(), words(UPGRADE), words("--simulate")].concat()).await?;
            // apt keeps back an upgrade that conflicts, but gives up on all of them if a new dependency does.
            let is_new = |name: &&str| {
                !catalog.installed.iter().any(|it| it.name() == *name) && !left_out.iter().any(|it| it == name)
            };
            match answers::in_conflict(&ended.output).into_iter().find(is_new) {
                Some(name) => left_out.push(name.into()),
                None => break (command, self.read_simulation(ended).await?),
            }
        };
        let wanted: Vec<_> = possible.intersection(&catalog.wanted).map(qualified).collect();
        if wanted.is_empty() {
            return Ok(Versions::new());
        }
        if wanted.len() == possible.intersection(&catalog.offered).count() {
            return Ok(possible);
        }
        let needed = self.simulated([command, words("--no-remove --only-upgrade install"), wanted].concat()).await?;
        // What `install` chooses and `upgrade` would not could never be installed.
        self.simulate(&Plan::of(needed, view)).await
    }

    fn apt_get(&self, view: &View, file: &str, preferences: &str) -> Result<Vec<String>, Error> {
        let preferences = format!("Dir::Etc::Preferences={}", self.0.write(file, preferences)?);
        Ok([words("apt-get"), words(OPTIONS), options_for(view), vec!["-o".into(), preferences]].concat())
    }

    /// It can install nothing else, whatever the lists say by then.
    pub fn command(&self, plan: &Plan, purpose: Purpose) -> Result<Vec<String>, Error> {
        let preferences = pins(&plan.versions, CHOSEN) + &pin("/./:any", "*", NEVER);
        let (file, mode) = match purpose {
            Purpose::Simulate => ("apt-preferences", None),
            Purpose::Download => ("apt-preferences", Some("--download-only")),
            Purpose::Install => ("apt-install-preferences", Some("--no-download")),
        };
        let mode = mode.into_iter().map(Into::into).collect();
        Ok([self.apt_get(&plan.view, file, &preferences)?, words(UNPHASED), mode, words(UPGRADE)].concat())
    }

    pub async fn simulate(&self, plan: &Plan) -> Result<Versions, Error> {
        self.simulated(self.command(plan, Purpose::Simulate)?).await
    }

    async fn simulated(&self, command: Vec<String>) -> Result<Versions, Error> {
        self.read_simulation(self.0.run([command, words("--simulate")].concat()).await?).await
    }

    async fn read_simulation(&self, ended: Ended) -> Result<Versions, Error> {
        if !ended.succeeded() {
            return Err(self.0.failure("apt-get --simulate", &ended));
        }
        answers::simulated(&ended.output, &self.native().await?).ok_or_else(|| incomplete("apt-get --simulate"))
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(output: &str) {
    let _ = (answers::simulated(output, "amd64"), answers::in_conflict(output), answers::removed(output));
    let _ = (answers::half_installed(output), policy::releases(output));
    policy::tables(output).iter().for_each(|table| drop(table.choices()));
}
