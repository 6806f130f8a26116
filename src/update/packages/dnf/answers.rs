//! Reading what dnf prints.

use crate::{
    rollout::round::{Cve, Scheme, Severity, Version, Versions, of_package},
    update::packages::{fixes::Fixes, rpm::version},
};

/// Lines of `name architecture number` after a mark, since dnf prints its warnings among them.
pub fn marked(output: &str) -> Versions {
    let read = |line: &str| match line.strip_prefix("=> ")?.split(' ').collect::<Vec<_>>()[..] {
        [name, architecture, number] => version(name, architecture, number),
        _ => None,
    };
    output.lines().filter_map(read).collect()
}

/// The same, with a repository at the end of each.
pub fn with_repositories(output: &str) -> Vec<(Version, String)> {
    let read = |line: &str| {
        let (version, repository) = line.rsplit_once(' ')?;
        Some((marked(version).pop_first()?, repository.into()))
    };
    output.lines().filter_map(read).collect()
}

/// `name.architecture  number  repository`. dnf 4 wraps long rows, and ends with the packages that replace others.
pub fn updates(output: &str, offered: &Versions) -> Versions {
    let words: Vec<_> = output.split("\nObsoleting").next().unwrap_or_default().split_whitespace().collect();
    let read =
        |pair: &[&str]| pair[0].rsplit_once('.').and_then(|(name, architecture)| version(name, architecture, pair[1]));
    words.windows(2).filter_map(read).filter(|version| offered.contains(version)).collect()
}

/// Those on offer that are no older than a package which an advisory names, as in `openssl-1:3.2.2-6.el9.x86_64`.
pub fn with_fixes(advisories: &str, offered: &Versions) -> Versions {
    let fix = |word: &str| {
        let (rest, architecture) = word.rsplit_once('.')?;
        let (start, _) = rest.rmatch_indices('-').nth(1)?;
        version(&rest[..start], architecture, &rest[start + 1..])
    };
    let fixed = |fix: Version| of_package(offered, &fix).filter(move |version| !Scheme::Rpm.is_newer(&fix, version));
    advisories.split_whitespace().filter_map(fix).flat_map(fixed).cloned().collect()
}

/// Each line has a CVE id and a package. A version that none names may come from a repository without advisories.
pub fn fixes(advisories: &str, versions: &Versions) -> Fixes {
    let mut fixes = Fixes::new();
    for line in advisories.lines() {
        // dnf 4 writes `Important/Sec.`
        let severity = line.split([' ', '/']).find_map(Severity::named);
        for id in Cve::all_in(line) {
            for version in with_fixes(line, versions) {
                let fixed = fixes.entry(version).or_default();
                fixed.cves.insert(id);
                fixed.severity = fixed.severity.max(severity);
            }
        }
    }
    fixes
}

/// What arrives, by the table that dnf shows before it asks. A row starts with one space, and dnf 4 wraps long ones.
pub fn transaction(output: &str) -> Option<Versions> {
    let (mut rows, mut counts): (Vec<Vec<&str>>, _) = (Vec::new(), false);
    for line in output.lines().take_while(|line| !line.starts_with("Transaction Summary")) {
        match line.strip_prefix(' ') {
            None => {
                counts =
                    line.ends_with(':') && ["Install", "Upgrad", "Downgrad"].iter().any(|verb| line.starts_with(verb))
            }
            Some(_) if !counts => {}
            Some(row) if !row.starts_with(' ') => rows.push(row.split_whitespace().collect()),
            Some(rest) => rows.last_mut().into_iter().for_each(|row| row.extend(rest.split_whitespace())),
        }
    }
    rows.iter().map(|row| version(row.first()?, row.get(1)?, row.get(2)?)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_generations_of_the_transaction_table_are_read() {
        let four = "Dependencies resolved.\n====\n Package  Arch  Version  Repository  Size\n====\nUpgrading:\n \
                    glibc   x86_64  2.34-2  base  2 M\nInstalling dependencies:\n a-very-long-package-name\n         \
                    noarch  1-1  base  6 k\nRemoving:\n glibc x86_64 2.33-1 @base 2 M\nSkipping packages with conflicts:\n other noarch 3-1 base 1 k\n\n\
                    Transaction Summary\n====\nUpgrade  1 Package\n";
        let five = "Package  Arch  Version  Repository  Size\nUpgrading:\n glibc  x86_64  0:2.34-2  base  2.0 MiB\n   \
                    replacing glibc x86_64 2.34-1 base 2.0 MiB\nInstalling dependencies:\n a-very-long-package-name \
                    noarch 1-1 base 6.0 KiB\n\nTransaction Summary:\n Installing:  1 package\n";
        for table in [four, five] {
            let versions = super::transaction(table).unwrap();
            let lines: Vec<_> = versions.iter().map(|version| version.line()).collect();
            assert_eq!(lines, ["a-very-long-package-name noarch 1-1", "glibc x86_64 2.34-2"]);
        }
    }
}
