//! Reading what apt-get and dpkg print.

use crate::rollout::round::{Version, Versions};

/// apt leaves the host's own architecture out of a name. Packages for `all` count as that one's too.
pub fn version_of(name: &str, number: &str, native: &str) -> Option<Version> {
    let (name, architecture) = name.split_once(':').unwrap_or((name, native));
    Version::new(name, architecture, number)
}

/// `None` unless it lists as many as its summary says: `2 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.`
pub fn simulated(output: &str, native: &str) -> Option<Versions> {
    let announced = output.lines().find_map(|line| {
        let (upgraded, rest) = line.split_once(" upgraded, ")?;
        upgraded.parse::<usize>().ok()?.checked_add(rest.split_once(" newly installed")?.0.parse().ok()?)
    });
    // `Inst libc6 [2.36-9] (2.36-9+deb12u1 Debian-Security:12/stable-security [amd64])`
    let version = |line: &str| {
        let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
        version_of(name, rest.split_once('(')?.1.split_once(' ')?.0, native)
    };
    let upgrades: Versions = output.lines().filter_map(version).collect();
    (upgrades.len() >= announced?).then_some(upgrades)
}

/// Both sides of ` usrmerge : Conflicts: open-iscsi (< 2) but 1 is to be installed`
pub fn in_conflict(output: &str) -> Vec<&str> {
    let unmet =
        output.lines().skip_while(|line| !line.ends_with("unmet dependencies:")).filter(|line| line.starts_with(' '));
    let sides = unmet.flat_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_side = |pair: &[&str]| pair[1] == ":" || ["Conflicts:", "Breaks:"].contains(&pair[0]);

        words
            .windows(2)
            .filter(|pair| is_side(pair))
            .map(|pair| if pair[1] == ":" { pair[0] } else { pair[1] })
            .collect::<Vec<_>>()
    });
    sides.filter_map(|name| name.split(':').next()).collect()
}

/// `Remv linux-image-6.1.0-9-amd64 [6.1.27-1]`
pub fn removed(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| line.strip_prefix("Remv ")?.split(' ').next()).collect()
}

/// The first package in a paragraph of `dpkg --audit` about an unfinished install. Others are about missing checksums.
pub fn half_installed(audit: &str) -> Option<&str> {
    let is_unfinished = |paragraph: &&str| {
        ["half", "not yet configured", "in a mess", "trigger"]
            .iter()
            .any(|word| paragraph.lines().take_while(|line| !line.starts_with(' ')).any(|line| line.contains(word)))
    };
    audit
        .split("\n\n")
        .filter(is_unfinished)
        .find_map(|paragraph| paragraph.lines().find(|line| line.starts_with(' '))?.split_whitespace().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulation_gives_names_architectures_and_versions() {
        let output = "1 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.\n\
                      Inst libc6 [2.36-9] (2.36-9+deb12u1 Debian-Security:12/stable-security [amd64])\n\
                      Inst a:i386 (1:2 Debian:12.5/stable [i386]) [security-tool:amd64 ]\n\
                      Conf libc6 (2.36-9 Debian:12.5/stable [amd64])\n";
        let versions = simulated(output, "amd64").unwrap();
        assert_eq!(
            versions.iter().map(Version::line).collect::<Vec<_>>(),
            ["a i386 1:2", "libc6 amd64 2.36-9+deb12u1"]
        );
    }

    #[test]
    fn output_that_is_lost_or_cut_short_is_no_answer() {
        let whole =
            "1 upgraded, 0 newly installed, 0 to remove and 0 not upgraded.\nInst a [1] (2 Debian:12/stable [all])\n";
        let count = |output: &str| simulated(output, "amd64").map(|upgrades| upgrades.len());
        assert_eq!([whole, &whole[..70], "", "Reading package lists...\n"].map(count), [Some(1), None, None, None]);
        assert_eq!(count("0 upgraded, 0 newly installed, 0 to remove and 3 not upgraded.\n"), Some(0));
    }

    #[test]
    fn only_an_unfinished_install_counts_in_an_audit() {
        let checksums =
            "The following packages are missing the md5sums control file in the\ndatabase:\n half-life  A game\n";
        let unfinished = "The following packages are only half configured:\n extra  Lab\n";
        assert_eq!(half_installed(checksums), None);
        assert_eq!(half_installed(&format!("{checksums}\n{unfinished}")), Some("extra"));
    }
}
