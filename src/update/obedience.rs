//! What a source cannot do about pins, bans, a minimum age and a followed pool.

use super::{Backend, Source, image::ImageSource};
use crate::rollout::{policy::Policy, round::Rule};

impl Source {
    /// One warning for each setting that this source obeys only in part, or not at all.
    pub fn cannot_obey(&self, policy: &Policy) -> Vec<String> {
        let (rules, mut warnings) = (&policy.rules, Vec::new());
        for (key, list) in [("update.pin", &rules.pin), ("update.ban", &rules.ban)] {
            let (releases, packages): (Vec<&Rule>, Vec<&Rule>) = list.iter().partition(|rule| rule.is_for_release());
            let misfit = match &self.backend {
                Backend::Packages(_) => {
                    releases.first().map(|rule| (rule, "an OS version", "write name=version, or use packages.exclude"))
                }
                Backend::Image(_) => packages.first().map(|rule| (rule, "a package", "name an OS version")),
                Backend::Sentinel(_) => None,
            };
            warnings.extend(misfit.map(|(rule, what, fix)| {
                format!("{key} = \"{rule}\" names {what}, so it has no effect with the source {}; {fix}", self.name)
            }));
            let applies =
                if matches!(self.backend, Backend::Sentinel(_)) { !list.is_empty() } else { !releases.is_empty() };
            warnings.extend(self.limit_of(key).filter(|_| applies));
        }
        warnings.extend(self.limit_of("update.min-age").filter(|_| !rules.min_age.is_zero()));
        warnings.extend(self.limit_of("rollout.follows").filter(|_| policy.follows.is_some()));
        warnings
    }

    fn limit_of(&self, key: &str) -> Option<String> {
        match &self.backend {
            Backend::Sentinel(_) if key == "rollout.follows" => Some(format!(
                "{key} only orders the reboots, since with a sentinel something else installs the updates"
            )),
            Backend::Sentinel(_) => {
                Some(format!("{key} has no effect, since with a sentinel something else installs the updates"))
            }
            Backend::Image(ImageSource::Engine(engine)) if key == "update.ban" && engine.can_set_aside() => None,
            Backend::Image(ImageSource::Engine(engine)) if key == "update.pin" && engine.can_set_aside() => {
                Some(format!("{key} can only hold a version back: update-engine installs what its server offers"))
            }
            Backend::Image(ImageSource::Engine(_)) => Some(format!(
                "{key} only withholds the turn: update-engine installs what its server offers, and any other reboot boots it"
            )),
            Backend::Image(ImageSource::Ostree(ostree)) if key == "update.pin" && !ostree.follows_graph() => {
                Some(format!(
                    "{key} can only hold a version back: this host follows a tag or a ref, which offers no older one"
                ))
            }
            Backend::Image(ImageSource::Bootc(_)) if key == "update.pin" => {
                Some(format!("{key} can only hold a version back: this host follows a tag, which offers no older one"))
            }
            Backend::Image(ImageSource::Ostree(_) | ImageSource::Bootc(_)) | Backend::Packages(_) => None,
        }
    }
}
