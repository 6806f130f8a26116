//! Working out what to offer: what the pool has proven, or else what this host would be the first on.

use super::{
    Aim, Blame, Catalog, Choice, Chooser, Comparison, Download, Exclusions, Kept, KnownRounds, List, PackageManager,
    Plan, Reach, Reason, Rules, Scheme, Urgent, Version, Versions, View, of_package,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Each one uncovers at least one dependency that may not be installed.
const MOST_TRIES: usize = 30;

/// What this host chooses by, beside its pool's rounds.
pub struct Settings<'a> {
    pub rules: &'a Rules,
    pub exclude: &'a Exclusions,
    pub scheme: Scheme,
}

pub struct Resolution {
    pub plan: Option<Plan>,
    pub choice: Arc<Choice>,

    /// How much more of the disk the plan's packages take.
    pub growth: u64,
    /// Whether or not the next turn installs it: each with when it was first seen, and what holds it back.
    pub lacking: Vec<(Version, Option<Timestamp>, Option<Reason>)>,
    /// What is not downloaded is not offered, so that no slot is held for a download.
    pub download_problem: Option<String>,
    pub cut_off: Option<String>,
    /// The sources that do not say which of their updates are fixes.
    pub unlabelled: BTreeSet<String>,
}

struct Resolver<'a, M> {
    manager: &'a M,
    chooser: Chooser<'a>,
    catalog: &'a Catalog,
    /// What the manager would install if nothing held it back.
    newest: &'a Plan,
    /// Globs that name a fix, which is then all that is wanted.
    only: &'a [String],
    kept: Vec<Kept>,
    download_problem: Option<String>,
}

/// Without a guide it only looks: the node may hold a slot, or the pool has not been heard yet.
pub async fn resolve<M: PackageManager>(
    manager: &M,
    Settings { rules, exclude, scheme }: Settings<'_>,
    guide: Option<&KnownRounds>,
    now: Timestamp,
) -> Result<Resolution, M::Error> {
    let catalog = manager.catalog(&View::Live).await?;
    let newest = manager.resolve(&View::Live, &catalog, &Versions::new(), Reach::Usual).await?;
    let on_offer = catalog.offered.union(&newest.versions).chain(catalog.reasons.keys()).cloned().collect();
    let first_seen = &manager.note_sights(on_offer, |version| guide.is_none_or(|guide| guide.is_live(version)))?;
    let none = KnownRounds::default();
    let chooser = Chooser {
        guide: guide.unwrap_or(&none),
        rules,
        exclude,
        scheme,
        installed: &catalog.installed,
        first_seen,
        now,
    };
    let kept = manager.kept();
    let mut resolver =
        Resolver { manager, chooser, catalog: &catalog, newest: &newest, only: &[], kept, download_problem: None };
    if guide.is_none() {
        let lead = resolver.lead().await?;
        let plan = Some(lead.clone()).filter(|lead| !lead.versions.is_empty());
        return resolver.conclude(plan, &lead, 0).await;
    }
    resolver.drop_unneeded().await?;
    resolver.survey().await
}

fn list_of(plan: &Plan) -> Result<List, String> {
    let count = plan.versions.len();
    let too_long =
        |why| format!("{count} packages are pending, and {why}; install some by hand, or exclude them for now");
    List::new(plan.versions.clone()).map_err(too_long)
}

impl<M: PackageManager> Resolver<'_, M> {
    async fn survey(&mut self) -> Result<Resolution, M::Error> {
        // First, since the mirror may move at any moment.
        self.fetch(Aim::Proven).await?;
        if self.chooser.guide.ring.is_some() {
            self.fetch(Aim::First).await?;
        }
        self.fetch(Aim::Download).await?;
        let lead = self.lead().await?;
        if let Some(survey) = self.urgent_survey(Aim::First, &lead).await? {
            return Ok(survey);
        }
        let mut growth = 0;
        let mut plan = self.best_kept(Aim::Proven).await?;
        if plan.is_none() && self.chooser.guide.ring.is_some() {
            plan = self.best_kept(Aim::First).await?;
        }
        // A proven version that could not be downloaded is not passed over for a newer one.
        if plan.is_none() && self.download_problem.is_none() && !lead.versions.is_empty() {
            list_of(&lead)?;
            plan = self.download(&lead).await?.map(|size| growth = size).map(|()| lead.clone());
        } else if plan.is_none() {
            plan = self.best_kept(Aim::Download).await?;
        }
        // An emergency may make a round worth waiting for that the host would not yet download.
        if plan.is_none()
            && let Some(survey) = self.urgent_survey(Aim::Download, &lead).await?
        {
            return Ok(survey);
        }
        // It gets no turn, but the wait then names the ban.
        let repeats = || self.chooser.guide.repeated_by(&self.newest.versions, self.chooser.lineage());
        let failed = || repeats().iter().any(|(failure, _)| *failure.blame != Blame::Reverted);
        if plan.is_none() && self.download_problem.is_none() && failed() {
            plan = Some(self.newest.clone());
        }
        self.conclude(plan, &lead, growth).await
    }

    /// `None` unless an emergency has something for this aim. The newest goes before what is proven, to save a turn.
    async fn urgent_survey(&mut self, aim: Aim, lead: &Plan) -> Result<Option<Resolution>, M::Error> {
        let Some(Urgent { packages, guide }) = self.chooser.guide.urgent.as_deref() else { return Ok(None) };
        let catalog = self.catalog.clone().narrowed_to(packages);
        let (chooser, kept) = (Chooser { guide, ..self.chooser }, self.manager.kept());
        let mut urgent = Resolver { chooser, catalog: &catalog, only: packages, kept, download_problem: None, ..*self };
        let newest = urgent.resolve(aim, &View::Live, &catalog, None).await?;
        let growth = if newest.versions.is_empty() { None } else { urgent.download(&newest).await? };
        let plan = if growth.is_some() { Some(newest) } else { urgent.best_kept(aim).await? };
        self.download_problem = urgent.download_problem.or(self.download_problem.take());
        let Some(plan) = plan else { return Ok(None) };
        let mut survey = self.conclude(Some(plan), lead, growth.unwrap_or(0)).await?;
        let choice = Arc::make_mut(&mut survey.choice);
        (choice.is_urgent, choice.is_for_later) = (true, aim == Aim::Download);
        Ok(Some(survey))
    }

    async fn conclude(&mut self, plan: Option<Plan>, lead: &Plan, growth: u64) -> Result<Resolution, M::Error> {
        let list = plan.as_ref().map(list_of).transpose()?;
        let Self { manager, chooser, catalog, newest, .. } = &*self;
        let coming = lead.versions.iter().chain(list.iter().flat_map(|list| list.iter())).cloned().collect();
        let kept = self.kept.iter().flat_map(|kept| &kept.list).flat_map(|list| list.iter()).cloned().collect();
        let held =
            Comparison { manager: *manager, chooser, catalog, newest: &newest.versions, coming, kept }.held().await?;
        let awaited = newest.versions.iter().chain(&lead.versions).chain(list.iter().flat_map(|list| list.iter()));
        let on_offer = chooser.guide.ring.as_ref().map(|_| &catalog.offered | &newest.versions);
        let choice = Choice {
            awaited: awaited.filter(|version| chooser.lasting_rule_against(version).is_none()).cloned().collect(),
            on_offer: on_offer.unwrap_or_default(),
            seen: list
                .iter()
                .flat_map(|list| list.iter())
                .filter_map(|it| self.chooser.first_seen.get(it))
                .max()
                .copied(),
            held: [held, chooser.unwanted()].concat(),
            has: chooser.rounds_had(),
            finished: chooser.rounds_finished(|version| self.is_never_taken(version)),
            not_offered: chooser.rounds_finished(|version| self.is_never_taken(version) || !self.may_come(version)),
            installed: catalog.installed.clone(),
            sources: catalog.sources.clone(),
            is_urgent: false,
            ways_back: Vec::new(),
            is_for_later: list.as_ref().is_some_and(|list| self.chooser.is_for_later(list)),
            list,
        };
        let (download_problem, cut_off) = (self.download_problem.take(), self.catalog.cut_off.clone());

        Ok(Resolution {
            plan,
            lacking: self.lacking(&choice, &lead.versions),
            choice: choice.into(),
            growth,
            download_problem,
            cut_off,
            unlabelled: self.catalog.unlabelled.clone(),
        })
    }

    fn lacking(&self, choice: &Choice, lead: &Versions) -> Vec<(Version, Option<Timestamp>, Option<Reason>)> {
        let mut all: BTreeMap<Version, _> =
            choice.list.iter().flat_map(|list| list.iter()).chain(lead).map(|it| (it.clone(), None)).collect();
        let versions = self
            .catalog
            .wanted
            .iter()
            .chain(self.catalog.reasons.keys())
            .chain(&self.newest.versions)
            .chain(self.chooser.first_seen.keys())
            .chain(&self.catalog.installed);
        let known: BTreeMap<_, _> = versions.map(|version| ((version.name(), version.number()), version)).collect();
        for held in &choice.held {
            let version = held.version.as_deref().and_then(|number| known.get(&(held.name.as_str(), number)));
            all.extend(version.map(|version| ((*version).clone(), Some(held.reason.clone()))));
        }
        all.into_iter()
            .map(|(version, held)| {
                let since = self.chooser.first_seen.get(&version).copied();
                (version, since, held)
            })
            .collect()
    }

    fn may_come(&self, version: &Version) -> bool {
        let is_as_new = |wanted| !self.chooser.scheme.is_newer(version, wanted);
        of_package(&self.catalog.wanted, version).any(is_as_new)
            || self.newest.versions.contains(version)
            || self.is_kept(version)
    }

    fn is_never_taken(&self, version: &Version) -> bool {
        let reason = self.catalog.reasons.get(version).filter(|reason| **reason != Reason::Phased);
        self.chooser.exclude.against(version.name()).is_some()
            || self.catalog.foreign.contains(version)
            || reason.is_some()
    }

    async fn lead(&self) -> Result<Plan, M::Error> {
        if self.chooser.objections(Aim::First, &self.newest.versions).is_empty() {
            return Ok(self.newest.clone());
        }
        self.resolve(Aim::First, &View::Live, self.catalog, None).await
    }

    /// `within` is what has been downloaded.
    async fn resolve(&self, aim: Aim, view: &View, catalog: &Catalog, within: Option<&List>) -> Result<Plan, M::Error> {
        let is_absent = |version: &&Version| within.is_some_and(|list| !list.contains(*version));
        let is_refused = |version: &&Version| is_absent(version) || !self.chooser.permits(aim, version);
        let mut refused: Versions = catalog.offered.iter().filter(is_refused).cloned().collect();
        refused.extend(self.catalog.withdrawn.iter().cloned());
        let reach = if aim == Aim::First && self.chooser.guide.ring.is_none() { Reach::Usual } else { Reach::Unphased };
        for _ in 0..MOST_TRIES {
            let plan = self.manager.resolve(view, catalog, &refused, reach).await?;
            let mut objections = self.chooser.objections(aim, &plan.versions);
            objections.extend(plan.versions.iter().filter(is_absent).cloned());
            if objections.is_empty() {
                return Ok(plan);
            }
            refused.extend(objections);
        }
        Err(String::from("the package manager keeps choosing versions that may not be installed; check its own pins")
            .into())
    }

    fn is_kept(&self, version: &Version) -> bool {
        self.kept.iter().flat_map(|kept| &kept.list).any(|list| list.contains(version))
    }

    fn is_needed(&self, aim: Aim, version: &Version) -> bool {
        self.chooser.permits(aim, version) && !self.catalog.installed.contains(version)
    }

    /// Downloads what the live view has of the pool's rounds, and keeps it.
    async fn fetch(&mut self, aim: Aim) -> Result<(), M::Error> {
        let guide = self.chooser.guide;
        // A package that replaces another is not among those on offer.
        let mut on_offer = self.catalog.offered.union(&self.newest.versions).filter(|it| self.is_needed(aim, it));
        if !on_offer.any(|version| aim != Aim::Download || !guide.is_proven(version)) {
            return Ok(());
        }
        let plan = self.resolve(aim, &View::Live, self.catalog, None).await?;
        let has_all = |kept: &Kept| kept.list.as_ref().is_some_and(|list| list.is_superset(&plan.versions));
        if plan.versions.is_empty() || self.kept.iter().any(has_all) || self.download(&plan).await?.is_none() {
            return Ok(());
        }
        match self.manager.keep(&list_of(&plan)?).await {
            Ok(kept) => self.kept.push(kept),
            Err(problem) => self.download_problem = Some(problem.to_string()),
        }
        Ok(())
    }

    /// Returns how much more of the disk the install takes, unless the download fails.
    async fn download(&mut self, plan: &Plan) -> Result<Option<u64>, M::Error> {
        match self.manager.download(plan).await? {
            Download::Done { growth } => Ok(Some(growth)),
            Download::Failed(problem) => {
                self.download_problem = Some(problem);
                Ok(None)
            }
        }
    }

    /// The largest install that needs no download.
    async fn best_kept(&self, aim: Aim) -> Result<Option<Plan>, M::Error> {
        let mut plans = Vec::new();
        for kept in &self.kept {
            let Some(list) = kept.list.as_ref().filter(|list| list.iter().any(|it| self.is_needed(aim, it))) else {
                continue;
            };
            let catalog = self.manager.catalog(&kept.view).await?.narrowed_to(self.only);
            plans.push(self.resolve(aim, &kept.view, &catalog, Some(list)).await?);
        }
        // Of two rounds with the same packages, the later makes the earlier needless.
        let is_behind = |plan: &Plan| {
            let mut others = plans.iter().flat_map(|other| plan.versions.iter().map(move |version| (other, version)));
            others.any(|(other, own)| of_package(&other.versions, own).any(|it| self.chooser.scheme.is_newer(it, own)))
        };
        let usable = plans.iter().filter(|plan| !plan.versions.is_empty());
        Ok(usable.max_by_key(|plan| (!is_behind(plan), plan.versions.len())).cloned())
    }

    async fn drop_unneeded(&mut self) -> Result<(), M::Error> {
        for kept in std::mem::take(&mut self.kept) {
            let is_wanted = |version: &Version| {
                let mut own = of_package(&self.catalog.installed, version);
                self.chooser.guide.is_live(version) && own.all(|own| self.chooser.scheme.is_newer(version, own))
            };
            match kept.list.as_ref().is_some_and(|list| list.iter().any(is_wanted)) {
                true => self.kept.push(kept),
                false => self.manager.drop_kept(&kept).await?,
            }
        }
        Ok(())
    }
}
