//! Working out what to offer: what the pool has proven, or else what this host would be the first on.

use super::{
    first_seen,
    held::Comparison,
    kept::Kept,
    manager::{Catalog, Manager, Plan, Purpose, Reach, View},
    room,
};
use crate::{
    base::clock,
    rollout::{
        round::{
            choice::{Aim, Choice, Chooser, FirstSeen},
            guide::{Guide, Urgent},
            held::Reason,
            versions::{List, Version, Versions, of_package},
        },
        text::few,
        time::between,
    },
    update::Error,
};
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc};

/// Each one uncovers at least one dependency that may not be installed.
const MOST_TRIES: usize = 30;

/// A note for `doctor`.
pub const UNLABELLED: &str = "unlabelled-sources";

pub struct Survey {
    pub plan: Option<Plan>,
    pub choice: Arc<Choice>,

    /// How much more of the disk the plan's packages take.
    pub growth: u64,
    /// Whether or not the next turn installs it: each with when it was first seen, and what holds it back.
    pub lacking: Vec<(Version, Option<Timestamp>, Option<Reason>)>,
    /// What is not downloaded is not offered, so that no slot is held for a download.
    pub download_problem: Option<String>,
    pub cut_off: Option<String>,
}

struct Surveyor<'a> {
    manager: Manager<'a>,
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
pub async fn take(manager: Manager<'_>, guide: Option<&Guide>) -> Result<Survey, Error> {
    let (tools, now, none) = (manager.tools(), clock::wall(), Guide::default());
    let catalog = manager.catalog(&View::Live).await?;
    tools.write(UNLABELLED, &few(&catalog.unlabelled)).ok();
    let newest = manager.resolve(&View::Live, &catalog, &Versions::new(), Reach::Usual).await?;
    let on_offer = catalog.offered.union(&newest.versions).chain(catalog.reasons.keys());
    let first_seen = note_first_sights(manager, on_offer, guide, now)?;
    let (rules, scheme, installed) = (&tools.settings.rules, manager.scheme(), &catalog.installed);
    let chooser = Chooser { guide: guide.unwrap_or(&none), rules, scheme, installed, first_seen: &first_seen, now };
    let kept = Kept::all(tools);
    let mut surveyor =
        Surveyor { manager, chooser, catalog: &catalog, newest: &newest, only: &[], kept, download_problem: None };
    if guide.is_none() {
        let lead = surveyor.lead().await?;
        let plan = Some(lead.clone()).filter(|lead| !lead.versions.is_empty());
        return surveyor.conclude(plan, &lead, 0).await;
    }
    surveyor.drop_unneeded().await?;
    surveyor.survey().await
}

fn note_first_sights<'a>(
    manager: Manager<'_>,
    offered: impl Iterator<Item = &'a Version>,
    guide: Option<&Guide>,
    now: Timestamp,
) -> Result<FirstSeen, Error> {
    let tools = manager.tools();
    let known = first_seen::read(&tools.host.places);
    let mut seen = known.clone();
    // A failed refresh hides a source's versions for a while, and they must not start to age again.
    let is_recent = |at: &Timestamp| between(*at, now) < 2 * tools.settings.rules.min_age;
    seen.retain(|version, at| is_recent(at) || guide.is_none_or(|guide| guide.is_live(version)));
    seen.extend(offered.map(|version| (version.clone(), known.get(version).map_or(now, |at| now.min(*at)))));
    match (seen != known).then(|| first_seen::write(&tools.host.places, &seen)) {
        Some(Err(error)) if !tools.settings.rules.min_age.is_zero() => {
            Err(format!("update.min-age cannot keep track of versions: {error}").into())
        }
        _ => Ok(seen),
    }
}

fn list_of(plan: &Plan) -> Result<List, Error> {
    let count = plan.versions.len();
    let too_long =
        |why| format!("{count} packages are pending, and {why}; install some by hand, or exclude them for now");
    Ok(List::new(plan.versions.clone()).map_err(too_long)?)
}

impl Surveyor<'_> {
    async fn survey(&mut self) -> Result<Survey, Error> {
        // First, since the mirror may move at any moment.
        self.fetch(Aim::Follow).await?;
        if self.chooser.guide.ring.is_some() {
            self.fetch(Aim::Lead).await?;
        }
        self.fetch(Aim::Prepare).await?;
        let lead = self.lead().await?;
        if let Some(survey) = self.urgent_survey(Aim::Lead, &lead).await? {
            return Ok(survey);
        }
        let mut growth = 0;
        let mut plan = self.best_kept(Aim::Follow).await?;
        if plan.is_none() && self.chooser.guide.ring.is_some() {
            plan = self.best_kept(Aim::Lead).await?;
        }
        // A proven version that could not be downloaded is not passed over for a newer one.
        if plan.is_none() && self.download_problem.is_none() && !lead.versions.is_empty() {
            list_of(&lead)?;
            plan = self.download(&lead).await?.map(|size| growth = size).map(|()| lead.clone());
        } else if plan.is_none() {
            plan = self.best_kept(Aim::Prepare).await?;
        }
        // An emergency may make a round worth waiting for that the host would not yet download.
        if plan.is_none()
            && let Some(survey) = self.urgent_survey(Aim::Prepare, &lead).await?
        {
            return Ok(survey);
        }
        // It gets no turn, but the wait then names the ban.
        let failed = || !self.chooser.guide.repeated_by(&self.newest.versions, self.chooser.scheme).is_empty();
        if plan.is_none() && self.download_problem.is_none() && failed() {
            plan = Some(self.newest.clone());
        }
        self.conclude(plan, &lead, growth).await
    }

    /// `None` unless an emergency has something for this aim. The newest goes before what is proven, to save a turn.
    async fn urgent_survey(&mut self, aim: Aim, lead: &Plan) -> Result<Option<Survey>, Error> {
        let Some(Urgent { packages, guide }) = self.chooser.guide.urgent.as_deref() else { return Ok(None) };
        let catalog = self.catalog.clone().narrowed_to(packages);
        let (chooser, kept) = (Chooser { guide, ..self.chooser }, Kept::all(self.manager.tools()));
        let mut urgent = Surveyor { chooser, catalog: &catalog, only: packages, kept, download_problem: None, ..*self };
        let newest = urgent.resolve(aim, &View::Live, &catalog, None).await?;
        let growth = if newest.versions.is_empty() { None } else { urgent.download(&newest).await? };
        let plan = if growth.is_some() { Some(newest) } else { urgent.best_kept(aim).await? };
        self.download_problem = urgent.download_problem.or(self.download_problem.take());
        let Some(plan) = plan else { return Ok(None) };
        let mut survey = self.conclude(Some(plan), lead, growth.unwrap_or(0)).await?;
        let choice = Arc::make_mut(&mut survey.choice);
        (choice.is_urgent, choice.is_for_later) = (true, aim == Aim::Prepare);
        Ok(Some(survey))
    }

    async fn conclude(&mut self, plan: Option<Plan>, lead: &Plan, growth: u64) -> Result<Survey, Error> {
        let list = plan.as_ref().map(list_of).transpose()?;
        let Self { manager, chooser, catalog, newest, .. } = &*self;
        let coming = lead.versions.iter().chain(list.iter().flat_map(|list| list.iter())).cloned().collect();
        let kept = self.kept.iter().flat_map(|kept| &kept.list).flat_map(|list| list.iter()).cloned().collect();
        let held =
            Comparison { manager: *manager, chooser, catalog, newest: &newest.versions, coming, kept }.held().await?;
        let choice = Choice {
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
            is_for_later: list.as_ref().is_some_and(|list| self.chooser.is_for_later(list)),
            list,
        };
        let (download_problem, cut_off) = (self.download_problem.take(), self.catalog.cut_off.clone());

        Ok(Survey {
            plan,
            lacking: self.lacking(&choice, &lead.versions),
            choice: choice.into(),
            growth,
            download_problem,
            cut_off,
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
        self.manager.tools().is_excluded(version.name()) || self.catalog.foreign.contains(version) || reason.is_some()
    }

    async fn lead(&self) -> Result<Plan, Error> {
        if self.chooser.objections(Aim::Lead, &self.newest.versions).is_empty() {
            return Ok(self.newest.clone());
        }
        self.resolve(Aim::Lead, &View::Live, self.catalog, None).await
    }

    /// `within` is what has been downloaded.
    async fn resolve(&self, aim: Aim, view: &View, catalog: &Catalog, within: Option<&List>) -> Result<Plan, Error> {
        let is_absent = |version: &&Version| within.is_some_and(|list| !list.contains(*version));
        let is_refused = |version: &&Version| is_absent(version) || !self.chooser.permits(aim, version);
        let mut refused: Versions = catalog.offered.iter().filter(is_refused).cloned().collect();
        refused.extend(self.catalog.withdrawn.iter().cloned());
        let reach = if aim == Aim::Lead && self.chooser.guide.ring.is_none() { Reach::Usual } else { Reach::Unphased };
        for _ in 0..MOST_TRIES {
            let plan = self.manager.resolve(view, catalog, &refused, reach).await?;
            let mut objections = self.chooser.objections(aim, &plan.versions);
            objections.extend(plan.versions.iter().filter(is_absent).cloned());
            if objections.is_empty() {
                return Ok(plan);
            }
            refused.extend(objections);
        }
        Err("the package manager keeps choosing versions that may not be installed; check its own pins".into())
    }

    fn is_kept(&self, version: &Version) -> bool {
        self.kept.iter().flat_map(|kept| &kept.list).any(|list| list.contains(version))
    }

    fn is_needed(&self, aim: Aim, version: &Version) -> bool {
        self.chooser.permits(aim, version) && !self.catalog.installed.contains(version)
    }

    /// Downloads what the live view has of the pool's rounds, and keeps it.
    async fn fetch(&mut self, aim: Aim) -> Result<(), Error> {
        let guide = self.chooser.guide;
        // A package that replaces another is not among those on offer.
        let mut on_offer = self.catalog.offered.union(&self.newest.versions).filter(|it| self.is_needed(aim, it));
        if !on_offer.any(|version| aim != Aim::Prepare || !guide.is_proven(version)) {
            return Ok(());
        }
        let plan = self.resolve(aim, &View::Live, self.catalog, None).await?;
        let has_all = |kept: &Kept| kept.list.as_ref().is_some_and(|list| list.is_superset(&plan.versions));
        if plan.versions.is_empty() || self.kept.iter().any(has_all) || self.download(&plan).await?.is_none() {
            return Ok(());
        }
        match Kept::make(self.manager, &list_of(&plan)?).await {
            Ok(kept) => self.kept.push(kept),
            Err(problem) => self.download_problem = Some(problem.to_string()),
        }
        Ok(())
    }

    /// Returns how much more of the disk the install takes, unless the download fails.
    async fn download(&mut self, plan: &Plan) -> Result<Option<u64>, Error> {
        let command = self.manager.command(plan, Purpose::Download)?;
        match self.manager.tools().output("downloading packages", command).await {
            Ok(output) => Ok(Some(room::growth(&output))),
            Err(busy @ Error::Busy(_)) => Err(busy),
            Err(Error::Failed(problem)) => {
                self.download_problem = Some(problem);
                Ok(None)
            }
        }
    }

    /// The largest install that needs no download.
    async fn best_kept(&self, aim: Aim) -> Result<Option<Plan>, Error> {
        let mut plans = Vec::new();
        for kept in &self.kept {
            let Some(list) = kept.list.as_ref().filter(|list| list.iter().any(|it| self.is_needed(aim, it))) else {
                continue;
            };
            let catalog = self.manager.catalog(&kept.view()).await?.narrowed_to(self.only);
            plans.push(self.resolve(aim, &kept.view(), &catalog, Some(list)).await?);
        }
        // Of two rounds with the same packages, the later makes the earlier needless.
        let is_behind = |plan: &Plan| {
            let mut others = plans.iter().flat_map(|other| plan.versions.iter().map(move |version| (other, version)));
            others.any(|(other, own)| of_package(&other.versions, own).any(|it| self.chooser.scheme.is_newer(it, own)))
        };
        let usable = plans.iter().filter(|plan| !plan.versions.is_empty());
        Ok(usable.max_by_key(|plan| (!is_behind(plan), plan.versions.len())).cloned())
    }

    async fn drop_unneeded(&mut self) -> Result<(), Error> {
        for kept in std::mem::take(&mut self.kept) {
            let is_wanted = |version: &Version| {
                let mut own = of_package(&self.catalog.installed, version);
                self.chooser.guide.is_live(version) && own.all(|own| self.chooser.scheme.is_newer(version, own))
            };
            match kept.list.as_ref().is_some_and(|list| list.iter().any(is_wanted)) {
                true => self.kept.push(kept),
                false => kept.remove(self.manager.tools()).await?,
            }
        }
        Ok(())
    }
}
