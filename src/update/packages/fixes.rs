//! Which CVE ids the versions that a host lacks would fix, from what it has on its disk already.

use super::manager::Manager;
use crate::rollout::round::{
    Cve, Lacking, MOST_LACKING, Reason, Resolution, Severity, Version, Versions, View, of_package,
};
use std::collections::{BTreeMap, BTreeSet};

/// A version is left out if nothing could be read about it.
pub type Fixes = BTreeMap<Version, Fixed>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fixed {
    pub cves: BTreeSet<Cve>,
    pub severity: Option<Severity>,
}

/// `known` is kept from one survey to the next, for as long as the same versions are installed.
pub async fn describe(manager: Manager<'_>, survey: &Resolution, known: &mut (Versions, Fixes)) -> Vec<Lacking> {
    let installed = &survey.choice.installed;
    let lacking = survey.lacking.iter().take(MOST_LACKING).map(|(version, ..)| version);
    let lacking: Versions = lacking.filter(|version| !installed.contains(*version)).cloned().collect();
    let replaced: Versions = lacking.iter().flat_map(|version| of_package(installed, version)).cloned().collect();
    let fixes = &mut known.1;
    let is_same = std::mem::replace(&mut known.0, replaced) == known.0;
    fixes.retain(|version, _| is_same && lacking.contains(version));
    let unknown: Versions = lacking.into_iter().filter(|version| !fixes.contains_key(version)).collect();
    if !unknown.is_empty() {
        let view = survey.plan.as_ref().map_or(&View::Live, |plan| &plan.view);
        // A failure only leaves them unknown.
        fixes.extend(manager.fixes(view, &unknown, installed).await.unwrap_or_default());
    }
    let describe = |(version, since, held): &(Version, _, Option<Reason>)| Lacking {
        source: survey.choice.sources.of(version.name()).map(Into::into),
        name: version.name().into(),
        version: version.number().into(),
        since: *since,
        held: held.as_ref().map(|reason| reason.kind().into()),
        // Many a fix comes before its id does, so a changelog that names none rules nothing out.
        cves: fixes.get(version).map(|fixed| fixed.cves.clone()).filter(|ids| !ids.is_empty()),
        severity: fixes.get(version).and_then(|fixed| fixed.severity),
    };
    survey.lacking.iter().map(describe).collect()
}
