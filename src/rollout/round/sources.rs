//! Advisories name the source that packages are built from, such as `openssh`, and hosts have `openssh-server`.

use crate::rollout::text::matches_any;
use std::collections::BTreeMap;

/// By the name of each installed package whose source has another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sources(BTreeMap<String, String>);

/// Kernels and boot loaders are signed in a source package of their own, which no advisory names.
fn as_advised(source: &str) -> String {
    let is_wrapper =
        |word: &&str| ["signed", "unsigned"].contains(word) || *word == "meta" && source.starts_with("linux-");
    if !source.split('-').any(|word| is_wrapper(&word)) {
        return source.into();
    }
    let words =
        source.split('-').filter(|word| !is_wrapper(word) && !["amd64", "arm64", "i386", "ia32"].contains(word));
    words.collect::<Vec<_>>().join("-").replace("grub-efi", "grub2")
}

impl<'a> FromIterator<(&'a str, &'a str)> for Sources {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(package, source)| (package.to_owned(), as_advised(source)));
        Self(pairs.filter(|(package, source)| package != source && !source.is_empty()).collect())
    }
}

impl Sources {
    pub fn of(&self, package: &str) -> Option<&str> {
        self.0.get(package).map(String::as_str)
    }

    /// Whether a glob matches the package or its source.
    pub fn is_named(&self, globs: &[String], package: &str) -> bool {
        [package].into_iter().chain(self.of(package)).any(|name| matches_any(globs, name))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_package_answers_to_the_name_that_its_advisories_use() {
        for (package, source, advised) in [
            ("openssh-server", "openssh", "openssh"),
            ("linux-image-amd64", "linux-signed-amd64", "linux"),
            ("linux-image-aws", "linux-meta-aws", "linux-aws"),
            ("grub-efi-amd64-signed", "grub-efi-amd64-signed", "grub2"),
            ("amd64-microcode", "amd64-microcode", "amd64-microcode"),
        ] {
            let sources: super::Sources = [(package, source)].into_iter().collect();
            assert!(sources.is_named(&[advised.into()], package), "{package}");
            assert!(!sources.is_named(&["openssl".into()], package));
        }
    }
}
