//! The package manager of a host in memory, under the product's own choice of versions. Its packages have no
//! dependencies, and its downloads never fail.

use crate::rollout::{
    round::{
        Catalog, Choice, Download, Exclusions, FirstSeen, Kept, KnownRounds, Kubernetes, List, PackageManager, Plan,
        Reach, Retreat, Rules, Scheme, Settings, StepBack, Unwanted, Version, Versions, View, WayBack, of_package,
        resolve,
    },
    target::{Kind, Reversal, Target},
    text::few,
};
use futures_util::FutureExt;
use jiff::Timestamp;
use std::{cell::RefCell, collections::BTreeMap};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packages {
    pub kind: Kind,
    pub kubernetes: Kubernetes,
    pub installed: Versions,
    /// What an undo restores.
    pub before: Versions,
    pub mirror: Versions,
    /// The mirror as of the last check.
    pub lists: Versions,
    /// Of those that were not there from the start.
    pub first_seen: FirstSeen,
    /// Downloaded for the pool's rounds.
    pub kept: BTreeMap<String, List>,
    pub installing: Option<List>,
}

/// From "a=1 b=2", or "a:arm64=1".
pub fn versions(text: &str) -> Versions {
    let version = |word: &str| {
        let (package, number) = word.split_once('=')?;
        let (name, architecture) = package.split_once(':').unwrap_or((package, "any"));
        Version::new(name, architecture, number)
    };
    text.split_whitespace().map(|word| version(word).unwrap()).collect()
}

impl Packages {
    pub fn new(kind: Kind, installed: &str, mirror: &str) -> Self {
        let (installed, mirror) = (versions(installed), versions(mirror));
        let (first_seen, kept, installing) = Default::default();
        Self {
            kind,
            kubernetes: Kubernetes::Runtime,
            before: installed.clone(),
            installed,
            lists: mirror.clone(),
            mirror,
            first_seen,
            kept,
            installing,
        }
    }

    pub fn target(&self, list: &List) -> Target {
        Target::new(self.kind, list.id().to_string(), &few(list.iter()))
    }

    /// From its last install.
    fn ways_back(&self) -> Vec<WayBack> {
        let way = |new: &Version| {
            let old = of_package(&self.before, new).find(|old| is_newer(new, old))?;
            let step = StepBack::Restore(old.number().into());
            Some(WayBack { from: new.clone(), step, source: None, since: Timestamp::MIN })
        };
        self.installed.iter().filter_map(way).collect()
    }

    /// What it would do for the pool's order, with the versions that it would then have.
    pub fn revert(&self, guide: Option<&KnownRounds>) -> Option<(Target, List)> {
        let order = guide?.revert.as_ref()?;
        let Unwanted::Packages(list) = &order.from else { return None };
        let retreat = Retreat::plan(list, &self.ways_back()).ok().filter(|retreat| !retreat.is_empty())?;
        let reversal = if self.kind == Kind::Packages { Reversal::Packages } else { Reversal::LivePackages };
        Some((order.target(reversal), List::new(retreat.restores).unwrap()))
    }

    /// A version of runc that says so.
    pub fn has_broken_runtime(&self) -> bool {
        self.installed.iter().any(|version| version.name() == "runc" && version.number().ends_with("broken"))
    }

    pub fn refresh(&mut self, now: Timestamp) {
        self.first_seen.retain(|version, _| self.mirror.contains(version));
        self.first_seen.extend(self.mirror.difference(&self.lists).map(|version| (version.clone(), now)));
        self.lists = self.mirror.clone();
    }

    pub fn finish_install(&mut self) {
        let list = self.installing.take();
        self.before = self.installed.clone();
        for version in list.iter().flat_map(|list| list.iter()) {
            self.installed.retain(|old| old.name() != version.name());
            self.installed.insert(version.clone());
        }
    }

    /// It has none of the admin's rules, so that the decisions must keep them alone.
    pub fn choose(&mut self, guide: Option<&KnownRounds>) -> Choice {
        let exclude = Exclusions { named: Vec::new(), kubernetes: self.kubernetes };
        let settings = Settings { rules: &Rules::default(), exclude: &exclude, scheme: Scheme::Dpkg };
        let manager = Manager(RefCell::new(self));
        let resolution = resolve(&manager, settings, guide, Timestamp::MIN).now_or_never().unwrap().unwrap();
        std::sync::Arc::unwrap_or_clone(resolution.choice)
    }
}

struct Manager<'a>(RefCell<&'a mut Packages>);

fn is_newer(version: &Version, than: &Version) -> bool {
    Scheme::Dpkg.is_newer(version, than)
}

impl PackageManager for Manager<'_> {
    type Error = String;

    async fn catalog(&self, view: &View) -> Result<Catalog, String> {
        let host = self.0.borrow();
        let lists = if let View::Kept(name) = view { &host.kept[name] } else { &host.lists };
        let is_upgrade = |version: &&Version| of_package(&host.installed, version).any(|own| is_newer(version, own));
        let offered: Versions = lists.iter().filter(is_upgrade).cloned().collect();
        Ok(Catalog { installed: host.installed.clone(), wanted: offered.clone(), offered, ..Catalog::default() })
    }

    async fn resolve(&self, view: &View, catalog: &Catalog, refused: &Versions, _: Reach) -> Result<Plan, String> {
        let left = &catalog.wanted - refused;
        let is_newest = |version: &&Version| !of_package(&left, version).any(|other| is_newer(other, version));
        Ok(Plan::of(left.iter().filter(is_newest).cloned().collect(), view))
    }

    async fn download(&self, _: &Plan) -> Result<Download, String> {
        Ok(Download::Done { growth: 0 })
    }

    fn note_sights(&self, offered: Versions, _: impl Fn(&Version) -> bool) -> Result<FirstSeen, String> {
        let seen = |version: &Version| self.0.borrow().first_seen.get(version).copied().unwrap_or_default();
        Ok(offered.into_iter().map(|version| (version.clone(), seen(&version))).collect())
    }

    fn kept(&self) -> Vec<Kept> {
        let kept = |(name, list): (&String, &List)| Kept { view: View::Kept(name.clone()), list: Some(list.clone()) };
        self.0.borrow().kept.iter().map(kept).collect()
    }

    async fn keep(&self, list: &List) -> Result<Kept, String> {
        self.0.borrow_mut().kept.insert(list.id().to_string(), list.clone());
        Ok(Kept { view: View::Kept(list.id().to_string()), list: Some(list.clone()) })
    }

    async fn drop_kept(&self, kept: &Kept) -> Result<(), String> {
        self.0.borrow_mut().kept.retain(|name, _| kept.view != View::Kept(name.clone()));
        Ok(())
    }
}
