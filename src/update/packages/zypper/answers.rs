//! Reading what zypper prints. It has XML for most answers, but shows locks and a patch's packages only as text.

use crate::{
    rollout::round::{Cve, Severity, Version, Versions},
    update::packages::rpm::version,
};
use roxmltree::{Document, Node};
use std::collections::{BTreeMap, BTreeSet};

/// A patch that this host needs.
#[derive(Debug, Default, PartialEq)]
pub struct Patch {
    pub is_security: bool,
    pub severity: Option<Severity>,
    pub cves: BTreeSet<Cve>,
    /// Each package, perhaps as `name.architecture`, with the first version that has it.
    pub fixed_in: Vec<(String, String)>,
}

/// One version in one repository.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub version: Version,
    /// Its name or its alias, as the host's settings choose.
    pub repository: String,
    pub is_locked: bool,
}

pub struct Repository {
    pub alias: String,
    pub name: String,
    /// The lowest wins.
    pub priority: u32,
}

/// `None` unless the output has one such element, whole. What stands around it may be anything.
fn within<T>(output: &str, tag: &str, read: impl Fn(Node<'_, '_>) -> Option<T>) -> Option<T> {
    let end = format!("</{tag}>");
    let text = output.get(output.find(&format!("<{tag}"))?..output.rfind(&end)? + end.len())?;
    read(Document::parse(text).ok()?.root_element())
}

fn named<'a, 'i>(parent: Node<'a, 'i>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    parent.descendants().filter(move |node| node.has_tag_name(tag))
}

fn version_of(node: Node<'_, '_>) -> Option<Version> {
    version(node.attribute("name")?, node.attribute("arch")?, node.attribute("edition")?)
}

/// Older releases leave `update-list` open when it is empty.
fn updates<T>(output: &str, read: impl Fn(Node<'_, '_>) -> Option<T>) -> Option<Vec<T>> {
    if output.contains("</update-status>") && !output.contains("<update ") {
        return Some(Vec::new());
    }
    within(output, "update-status", |status| named(status, "update").map(&read).collect())
}

pub fn updated_names(output: &str) -> Option<BTreeSet<String>> {
    Some(updates(output, version_of)?.iter().map(|version| version.name().into()).collect())
}

/// By name, and without their packages. Those that wait for a patch to zypper itself count too.
pub fn patches(output: &str) -> Option<BTreeMap<String, Patch>> {
    let read = |update: Node<'_, '_>| {
        let ids = named(update, "issue").filter(|issue| issue.attribute("type") == Some("cve"));
        let patch = Patch {
            is_security: update.attribute("category") == Some("security"),
            severity: update.attribute("severity").and_then(Severity::named),
            cves: ids.filter_map(|issue| issue.attribute("id")?.parse().ok()).collect(),
            fixed_in: Vec::new(),
        };
        Some((update.attribute("name")?.to_owned(), patch))
    };
    Some(updates(output, read)?.into_iter().collect())
}

/// From `zypper info`, where a patch conflicts with `name < version`.
pub fn add_packages(patches: &mut BTreeMap<String, Patch>, info: &str) -> Option<()> {
    let mut described = BTreeSet::new();
    for section in info.split("\nInformation for patch ").skip(1) {
        let name = section.split_once(":\n")?.0;
        let words: Vec<_> = section.rsplit_once("\nConflicts")?.1.split_whitespace().collect();
        let conflicts =
            words.windows(3).filter(|words| words[1] == "<").map(|words| (words[0].into(), words[2].into()));
        patches.get_mut(name)?.fixed_in.extend(conflicts);
        described.insert(name);
    }
    (described.len() == patches.len()).then_some(())
}

/// The rows of `zypper search --details`.
pub fn found(output: &str) -> Vec<Found> {
    let read = |line: &str| {
        let [status, name, "package", number, architecture, repository] =
            line.splitn(6, '|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let version = version(name, architecture, number)?;
        // `R` marks a version that its publisher has taken back.
        (!status.contains('R')).then(|| Found {
            version,
            repository: repository.into(),
            is_locked: status.contains('l'),
        })
    };
    output.lines().filter_map(read).collect()
}

/// Those that are enabled.
pub fn repositories(output: &str) -> Option<Vec<Repository>> {
    let read = |repository: Node<'_, '_>| {
        let text = |key| repository.attribute(key).map(String::from);
        Some(Repository { alias: text("alias")?, name: text("name")?, priority: text("priority")?.parse().ok()? })
    };
    within(output, "repo-list", |list| {
        named(list, "repo").filter(|it| it.attribute("enabled") == Some("1")).map(read).collect()
    })
}

/// What a dry run would bring. `None` if it would also downgrade.
pub fn summary(output: &str) -> Option<Option<Versions>> {
    within(output, "install-summary", |summary| {
        let arriving =
            ["to-install", "to-upgrade", "to-upgrade-change-arch"].into_iter().flat_map(|tag| named(summary, tag));
        let versions: Option<Versions> = arriving.flat_map(|group| named(group, "solvable")).map(version_of).collect();
        let downgrades = summary.children().any(|group| group.tag_name().name().starts_with("to-downgrade"));
        Some(Some(versions?).filter(|_| !downgrades))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCHES: &str = "stray <text\n<update-status><update-list/><blocked-update-list>\
        <update kind=\"patch\" name=\"SUSE-1\" category=\"security\" severity=\"moderate\"><issue-list>\
        <issue type=\"bugzilla\" id=\"2027-0009\"/><issue type=\"cve\" id=\"CVE-2027-0001\"/></issue-list></update>\
        </blocked-update-list></update-status>";

    #[test]
    fn a_patch_is_read_with_its_ids_and_its_packages() {
        let mut patches = patches(PATCHES).unwrap();
        let info = "\nInformation for patch SUSE-1:\nDescription :\n    if a < b\nConflicts   : [2]\n    ssl.x86_64 < 3-1.2\n    ssl.src < 3-1.2\n";
        add_packages(&mut patches, info).unwrap();
        let Patch { is_security, severity, cves, fixed_in } = &patches["SUSE-1"];
        assert_eq!((*is_security, *severity, cves.len(), fixed_in.len()), (true, Some(Severity::Moderate), 1, 2));
    }

    #[test]
    fn half_an_answer_is_none_and_an_empty_list_that_is_left_open_is_empty() {
        assert_eq!(patches(&PATCHES[..PATCHES.len() - 3]), None);
        assert_eq!(
            patches("<stream>\n<update-status version=\"0.6\">\n<update-list>\n</update-status>"),
            Some([].into())
        );
        assert_eq!(add_packages(&mut patches(PATCHES).unwrap(), "Loading repository data..."), None);
        assert_eq!(summary("<install-summary><to-upgrade>"), None);
    }
}
