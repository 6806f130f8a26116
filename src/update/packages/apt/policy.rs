//! Reading `apt-cache policy`: the host's sources, and the versions that each has of a package.

use std::collections::BTreeMap;

/// The priority of a source that has no pin and is not marked "not automatic", as backports are.
const USUAL_PRIORITY: i32 = 500;

/// From here on, apt even goes back to an older version.
const FORCING_PRIORITY: i32 = 1000;
/// Ubuntu Pro's sources that replace the stock packages, and bring their fixes under no such name.
const REPLACING_ORIGINS: [&str; 2] = ["UbuntuFIPS", "UbuntuRealtimeKernel"];

/// One source: `v=12,o=Debian,a=stable,n=bookworm,l=Debian,c=main,b=amd64`, and its host.
#[derive(Default)]
pub struct Release {
    pub fields: String,
    pub site: String,
}

/// By the text that names a source in both forms of the output.
pub type Releases = BTreeMap<String, Release>;

impl Release {
    pub fn publisher(&self) -> &str {
        Some(self.field("o")).filter(|origin| !origin.is_empty()).unwrap_or(&self.site)
    }

    /// `bookworm` of `bookworm-security`.
    pub fn codename(&self) -> &str {
        self.field("n").split(['-', '/']).next().unwrap_or_default()
    }

    pub fn replaces_stock_packages(&self) -> bool {
        REPLACING_ORIGINS.iter().any(|origin| self.field("o").starts_with(origin))
    }

    pub fn is_security(&self) -> bool {
        ["o", "l", "a", "n"].iter().any(|key| self.field(key).to_lowercase().contains("security"))
            || self.replaces_stock_packages()
    }

    pub fn field(&self, letter: &str) -> &str {
        // A value may have a comma of its own.
        let mut rest = self.fields.as_str();
        loop {
            let mut ends = rest.match_indices(',').map(|(at, _)| at);
            let end = ends.find(|at| rest.as_bytes().get(at + 2) == Some(&b'='));
            let field = &rest[..end.unwrap_or(rest.len())];
            match (field.strip_prefix(letter).and_then(|value| value.strip_prefix('=')), end) {
                (Some(value), _) => return value,
                (None, Some(end)) => rest = &rest[end + 1..],
                (None, None) => return "",
            }
        }
    }
}

/// `500 http://example.com/debian bookworm/main amd64 Packages`
fn source_in(line: &str) -> Option<&str> {
    Some(line.trim().split_once(' ')?.1).filter(|source| source.ends_with(" Packages"))
}

pub fn releases(output: &str) -> Releases {
    let (mut releases, mut last) = (Releases::new(), None);
    for line in output.lines().take_while(|line| !line.starts_with("Pinned packages:")).map(str::trim) {
        match (line.split_once(' '), last.and_then(|source: &str| releases.get_mut(source))) {
            (Some(("release", fields)), Some(release)) => release.fields = fields.into(),
            (Some(("origin", site)), Some(release)) => release.site = site.into(),
            // A source without a Release file has only the line with its priority.
            _ => {
                last = source_in(line);
                releases.extend(last.map(|source| (source.into(), Release::default())));
            }
        }
    }
    releases
}

#[derive(Default)]
pub struct Table<'a> {
    pub name: &'a str,
    candidate: &'a str,
    /// The newest first.
    rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub number: &'a str,
    pub priority: i32,
    /// The highest of its sources'.
    source_priority: Option<i32>,
    is_installed: bool,
    /// The share of hosts, in percent, that a phased rollout has reached.
    pub phase: Option<u8>,
    pub sources: Vec<&'a str>,
}

impl Row<'_> {
    /// Its priority is an admin's word on this package, and no side effect of one on a whole release.
    pub fn is_pinned(&self) -> bool {
        !(0..FORCING_PRIORITY).contains(&self.priority)
            || self.source_priority.is_some_and(|usual| usual != self.priority)
    }
}

pub fn tables(output: &str) -> Vec<Table<'_>> {
    let mut tables = Vec::<Table<'_>>::new();
    for line in output.lines() {
        if let Some(name) = line.strip_suffix(':').filter(|name| !name.contains(' ')) {
            tables.push(Table { name, ..Table::default() });
        }
        let Some(table) = tables.last_mut() else { continue };
        if let Some(candidate) = line.strip_prefix("  Candidate: ") {
            table.candidate = candidate;
        } else if line.starts_with("       ") {
            let Some(row) = table.rows.last_mut() else { continue };
            row.sources.extend(source_in(line));
            row.source_priority =
                row.source_priority.max(line.split_whitespace().next().and_then(|it| it.parse().ok()));
        } else if let Some(row) = line.strip_prefix("     ").or(line.strip_prefix(" *** "))
            && let [number, priority, ..] = row.split(' ').collect::<Vec<_>>()[..]
        {
            let phase = row.split_once("(phased ").and_then(|(_, rest)| rest.split_once('%')?.0.parse().ok());
            table.rows.push(Row {
                number,
                priority: priority.parse().unwrap_or(-1),
                source_priority: None,
                is_installed: line.starts_with(" ***"),
                phase,
                sources: Vec::new(),
            });
        }
    }
    tables
}

impl<'a> Table<'a> {
    pub fn candidate(&self) -> Option<&Row<'a>> {
        self.rows.iter().find(|row| row.number == self.candidate)
    }

    pub fn installed(&self) -> Option<&Row<'a>> {
        self.rows.iter().find(|row| row.is_installed)
    }

    pub fn is_upgrade(&self, row: &Row<'_>) -> bool {
        self.rows.iter().take_while(|row| !row.is_installed).any(|newer| newer.number == row.number)
    }

    /// The versions that apt might choose, newest first, and whether the host's own priorities allow each. Those are its
    /// candidate and what lies below that, without a source that the host uses only when it is named.
    pub fn choices(&self) -> Vec<(&Row<'a>, bool)> {
        let position = self.rows.iter().position(|row| row.number == self.candidate);
        let least = position.map_or(i32::MAX, |position| self.rows[position].priority.min(USUAL_PRIORITY));
        let installed = self.rows.iter().position(|row| row.is_installed).unwrap_or(usize::MAX);
        let rows = self.rows.iter().enumerate().filter(|(index, _)| *index < installed || Some(*index) == position);
        let is_allowed =
            |index: usize, row: &Row<'_>| index < installed && Some(index) >= position && row.priority >= least;
        rows.filter(|(_, row)| !row.is_installed).map(|(index, row)| (row, is_allowed(index, row))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_candidate_and_what_lies_below_it_may_be_chosen() {
        let output = "a:\n  Installed: 1\n  Candidate: 4\n  Version table:\n     5 100\n        100 http://b ./ Packages\n     \
                      4 500 (phased 10%)\n        500 http://u ./ Packages\n     3 -1\n        500 http://u ./ Packages\n     \
                      2 500\n        500 http://s ./ Packages\n *** 1 100\n        100 /var/lib/dpkg/status\n     0 500\n\
                      b:i386:\n  Installed: 2\n  Candidate: 1\n  Version table:\n *** 2 100\n     1 1001\n";
        let tables = tables(output);
        let choices =
            |index: usize| tables[index].choices().iter().map(|(row, is)| (row.number, *is)).collect::<Vec<_>>();
        assert_eq!(choices(0), [("5", false), ("4", true), ("3", false), ("2", true)]);
        assert_eq!((tables[1].name, choices(1)), ("b:i386", vec![("1", false)]));
        assert!(tables[0].rows[1].phase == Some(10) && tables[0].rows[3].sources == ["http://s ./ Packages"]);
    }
}
