//! Whether a newer kernel is installed than the one that runs. Not every host has anything that would say so.

use crate::host::places::Places;

pub fn running(places: &Places) -> Option<String> {
    places.read("proc/sys/kernel/osrelease")
}

pub fn newer_installed(places: &Places) -> Option<String> {
    let names = std::fs::read_dir(places.root.join("boot"))
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    newest_above(&running(places)?, names.filter_map(|name| Some(name.strip_prefix("vmlinuz-")?.to_owned())))
}

fn newest_above(running: &str, installed: impl Iterator<Item = String>) -> Option<String> {
    let is_leftover =
        |release: &str| [".dpkg-", ".old", ".bak", ".sig", ".efi"].iter().any(|suffix| release.contains(suffix));
    let comparable = installed.filter(|release| flavour(release) == flavour(running) && !is_leftover(release));
    comparable.max_by_key(|release| numbers(release)).filter(|newest| numbers(newest) > numbers(running))
}

/// Such as "cloud", "amd64" or "debug". A kernel of another flavour is no successor.
fn flavour(release: &str) -> Vec<&str> {
    let is_revision = |part: &str| part.starts_with("bpo") || part.starts_with("deb") && part != "debug";
    release.split(['-', '+']).filter(|part| part.starts_with(char::is_alphabetic) && !is_revision(part)).collect()
}

/// The upstream version, then the build. "el9_4.x86_64" must not outrank a longer build number.
fn numbers(release: &str) -> (Vec<u64>, Vec<u64>) {
    let (version, rest) = release.split_at(release.find(char::is_alphabetic).unwrap_or(release.len()));
    let of = |text: &str| text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect();
    (of(version), of(rest))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_later_kernel_of_the_same_flavour_counts() {
        for (running, installed, is_newer) in [
            ("6.1.0-9-amd64", "6.1.0-10-amd64", true),
            ("6.1.0-10-amd64", "6.1.0-9-amd64", false),
            ("6.1.0-9-amd64", "6.1.0-10-cloud-amd64", false),
            ("6.1.0-9-amd64", "6.1.0-10-amd64.dpkg-tmp", false),
            ("6.1.0-40-amd64", "6.12.38+deb13-amd64", true),
            ("6.8.0-99-generic", "6.8.0-100-generic", true),
            ("5.14.0-427.el9.x86_64", "5.14.0-427.3.1.el9_4.x86_64", true),
            ("5.14.0-427.3.1.el9_4.x86_64", "5.14.0-427.el9.x86_64", false),
            ("5.14.0-427.el9.x86_64", "5.14.0-503.el9.x86_64+debug", false),
            ("5.14.0-427.el9.x86_64", "0-rescue-f00d", false),
        ] {
            let found = super::newest_above(running, [running, installed].map(String::from).into_iter());
            assert_eq!(found.as_deref(), is_newer.then_some(installed), "{running} and {installed}");
        }
    }
}
