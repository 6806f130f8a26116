//! Debian and Ubuntu. Versions are chosen by pins alone: naming a package would override holds, phasing and the host's own
//! pins, and mark it as installed by hand.

mod answers;
mod changelog;
mod classify;
mod policy;
mod scope;
pub mod settings;
mod tidy;
pub mod undo;

use super::{
    inventory::Inventory,
    kept,
    manager::Purpose,
    tools::{QUERY, Tools, incomplete, words},
};
use crate::{
    base::{secret::without_secrets, settings::Scope as Wanted},
    host::systemd::Ended,
    rollout::round::{Catalog, Plan, Reach, Reason, Version, Versions, View, of_package},
    update::Error,
};
use classify::Judge;
use policy::Releases;
use scope::{Distribution, Scope, Unattended};

/// What is read must not depend on the host's own settings for output.
macro_rules! plain {
    () => {
        "-o quiet=1 -o APT::Color=0 -o APT::Output-Version=0"
    };
}
const PLAIN: &str = plain!();
const WITHOUT_RECOMMENDS: &str = "--no-install-recommends";
const OPTIONS: &str = concat!(
    plain!(),
    " -y -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300 \
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold"
);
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

fn qualified(version: &Version) -> String {
    format!("{}:{}", version.name(), version.architecture())
}

fn pin(package: &str, version: &str, priority: i32) -> String {
    format!("Package: {package}\nPin: version {version}\nPin-Priority: {priority}\n\n")
}

fn pins<'a>(versions: impl IntoIterator<Item = &'a Version>, priority: i32) -> String {
    versions.into_iter().map(|version| pin(&qualified(version), version.number(), priority)).collect()
}

fn options_for(tools: &Tools, view: &View) -> Vec<String> {
    let View::Kept(name) = view else { return Vec::new() };
    let directory = kept::directory(tools, name);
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
        let command = format!("apt-get {PLAIN} update -o APT::Update::Error-Mode=any");
        let output = self.0.output("apt-get update", words(&command)).await?;
        // apt before 2.1.16 ignores the option and exits 0.
        match output.lines().find(|line| line.starts_with("W: Failed to fetch")) {
            Some(line) => Err(format!("apt-get update: {}", without_secrets(line, &output)).into()),
            None if self.releases(&View::Live).await?.is_empty() => {
                Err("apt has no source of packages; check /etc/apt".into())
            }
            None => Ok(()),
        }
    }

    async fn policy(&self, view: &View, names: Vec<String>) -> Result<String, Error> {
        self.0
            .output(
                "apt-cache policy",
                [words("apt-cache policy"), words(PLAIN), words(UNPHASED), options_for(self.0, view), names].concat(),
            )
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
        Ok(settings::Settings::read(&self.0.host.systemd, QUERY).await?)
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
        let codename = self.0.host.places.os_release().get("VERSION_CODENAME");
        let exclude = self.0.settings.exclude.clone();
        Ok(Judge { native: self.native().await?, scope, exclude, releases: self.releases(view).await?, codename })
    }

    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let format = "${binary:Package} ${Version}\\t${db:Status-Abbrev}\\t${Package} ${Architecture} ${Version}\\t${source:Package}\\n";
        let command = ["dpkg-query", "--show", "--showformat", format].map(Into::into).into();
        let output = self.0.output("listing packages", command).await?;
        let native = format!(" {} ", self.native().await?);
        // What was removed and has left its configuration behind has no version that counts.
        let line = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
            [name, state, ..] if state.get(1..2).is_some_and(|state| "nc".contains(state)) => {
                format!("{name}\t{state}\n")
            }
            [name, state, version, source] => {
                format!("{name}\t{state}\t{}\t{source}\n", version.replace(" all ", &native))
            }
            _ => String::new(),
        };
        Ok(Inventory(output.lines().map(line).collect()))
    }

    pub async fn catalog(&self, view: &View) -> Result<Catalog, Error> {
        self.require_whole().await?;
        let (judge, inventory) = (self.judge(view).await?, self.inventory().await?);
        let mut catalog = Catalog { cut_off: judge.scope.cut_off(&judge.releases), ..Catalog::default() };
        let installed = inventory.versions();
        self.classify(view, &judge, &installed, &mut catalog).await?;
        let on_hold =
            inventory.0.lines().filter_map(|line| Version::parse(line.split_once("\th")?.1.split('\t').nth(1)?));
        let reported: Versions = catalog.reasons.keys().chain(&catalog.wanted).cloned().collect();
        for version in on_hold {
            catalog.reasons.extend(of_package(&reported, &version).map(|version| (version.clone(), Reason::OnHold)));
        }
        Ok(Catalog { installed, sources: inventory.sources(), ..catalog })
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
        tables.iter().for_each(|table| judge.classify(table, catalog));
        Ok(())
    }

    pub async fn resolve(
        &self,
        view: &View,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Plan, Error> {
        let nothing = Plan::of(Versions::new(), view);
        if catalog.wanted.is_subset(refused) {
            return Ok(nothing);
        }
        let usual = self.resolve_as(nothing.clone(), catalog, refused, reach).await?;
        let is_free =
            |version: &&Version| !catalog.reasons.contains_key(*version) && !self.0.is_excluded(version.name());
        let wanted: Vec<_> = catalog.wanted.difference(refused).filter(is_free).collect();
        let left =
            |plan: &Plan| wanted.iter().filter(|version| of_package(&plan.versions, version).next().is_none()).count();
        if left(&usual) == 0 {
            return Ok(usual);
        }
        // apt also keeps a fix back for a new recommendation that cannot be met.
        let bare =
            self.resolve_as(Plan { arguments: words(WITHOUT_RECOMMENDS), ..nothing }, catalog, refused, reach).await?;
        Ok(if left(&bare) < left(&usual) { bare } else { usual })
    }

    /// Fills in the versions of a plan.
    async fn resolve_as(&self, plan: Plan, catalog: &Catalog, refused: &Versions, reach: Reach) -> Result<Plan, Error> {
        let (view, mut refused) = (&plan.view, refused | &catalog.foreign);
        for _ in 0..MOST_TRIES {
            let chosen = self.choose(&plan, catalog, &refused, reach).await?;
            // New dependencies must come from the same sources as upgrades.
            let (new, mut of_new) = (&chosen - &catalog.offered, Catalog::default());
            if !new.is_empty() {
                self.classify(view, &self.judge(view).await?, &new, &mut of_new).await?;
            }
            if new.is_subset(&of_new.offered) {
                return Ok(Plan { versions: chosen, ..plan });
            }
            refused.extend(new.difference(&of_new.offered).cloned().chain(of_new.foreign));
        }
        Err("apt keeps choosing versions that may not be installed; check its pins".into())
    }

    async fn choose(
        &self,
        plan: &Plan,
        catalog: &Catalog,
        refused: &Versions,
        reach: Reach,
    ) -> Result<Versions, Error> {
        // A pin also keeps back whatever would pull an excluded package in.
        let excluded = self.0.settings.exclude.globs().filter(|_| reach != Reach::WithExcluded);
        let mut left_out: Vec<_> = excluded.map(String::from).collect();
        let (command, possible) = loop {
            let left_out_pins: String = left_out.iter().map(|glob| pin(&format!("{glob}:any"), "*", NEVER)).collect();
            let preferences =
                [pins(refused, NEVER), left_out_pins, self.0.host_file("etc/apt/preferences")?, "\n".into()].concat();
            let mut command = self.apt_get(plan, "apt-preferences", &preferences)?;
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
        self.simulate(&Plan { versions: needed, ..plan.clone() }).await
    }

    fn apt_get(&self, plan: &Plan, file: &str, preferences: &str) -> Result<Vec<String>, Error> {
        let preferences = format!("Dir::Etc::Preferences={}", self.0.write(file, preferences)?);
        let lot = self.0.lot.borrow().as_ref().map(|lot| format!("APT::Machine-ID={lot}"));
        let settings = [preferences].into_iter().chain(lot).flat_map(|setting| ["-o".into(), setting]).collect();
        Ok([words("apt-get"), words(OPTIONS), options_for(self.0, &plan.view), settings, plan.arguments.clone()]
            .concat())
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
        Ok([self.apt_get(plan, file, &preferences)?, words(UNPHASED), mode, words(UPGRADE)].concat())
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
