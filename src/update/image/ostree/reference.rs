//! rpm-ostree's reference to an image in a registry.

#[derive(Debug, PartialEq, Eq)]
pub struct Image {
    /// All that comes before the repository. It says how signatures are checked, so a rebase keeps it.
    transport: String,
    pub repository: String,
    pub tag: Option<String>,
}

impl Image {
    pub fn parse(reference: &str) -> Option<Self> {
        let (scheme, mut rest) = reference.split_once(':')?;
        if scheme.starts_with("ostree-remote-") {
            // The name of the remote whose keys are trusted.
            rest = rest.split_once(':')?.1;
        }
        if !scheme.ends_with("-registry") {
            rest = rest.strip_prefix("docker://").or_else(|| rest.strip_prefix("registry:"))?;
        }
        let name = rest.split('@').next()?;
        let (repository, tag) = match name.rsplit_once(':') {
            // Before a slash, it is a port.
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag.to_owned())),
            _ => (name, None),
        };
        Some(Self { transport: reference.strip_suffix(rest)?.into(), repository: repository.into(), tag })
    }

    /// The reference to another repository and tag, with the same checks.
    pub fn moved_to(&self, repository: &str, tag: &str) -> String {
        format!("{}{repository}:{tag}", self.transport)
    }
}

#[cfg(test)]
mod tests {
    use super::Image;

    #[test]
    fn every_way_to_name_a_registry_is_read_and_its_signature_check_is_kept() {
        for transport in [
            "ostree-image-signed:docker://",
            "ostree-unverified-image:registry:",
            "ostree-unverified-registry:",
            "ostree-remote-image:fedora:docker://",
            "ostree-remote-registry:fedora:",
        ] {
            for (suffix, tag) in
                [("", None), (":next", Some("next")), ("@sha256:0a", None), (":1@sha256:0a", Some("1"))]
            {
                let image = Image::parse(&format!("{transport}example.com:5000/os{suffix}")).unwrap();
                assert_eq!((image.repository.as_str(), image.tag.as_deref()), ("example.com:5000/os", tag));
                assert_eq!(image.moved_to("example.org/new", "stable"), format!("{transport}example.org/new:stable"));
            }
        }
        assert_eq!(Image::parse("ostree-unverified-image:oci-archive:/var/os.tar"), None);
    }
}
