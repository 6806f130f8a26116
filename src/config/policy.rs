//! The pool's policy as the last drop-in. It can time and narrow what a host does, and never gives it a command, a URL
//! or a path.

use super::{Config, Mistakes, Origin, text};
use crate::rollout::{names::Pool, node::State, policy::Published};

const POLICY_LIMIT: usize = 64 << 10;
const NAME: &str = "pool policy";

/// A key is refused until it is listed here. A release that adds one raises `POLICY_LEVEL`.
#[rustfmt::skip]
const KEYS: [(&str, &[&str]); 10] = [
    ("update", &["schedule", "splay", "pin", "ban", "min-age"]),
    ("packages", &["scope", "kubernetes", "exclude", "drain-for", "restart"]),
    ("window", &["timezone", "allow", "deny", "finish"]),
    ("rollout", &["max-unavailable", "tolerate-down", "soak", "follows", "follow-delay", "reclaim-after", "zone-label",
        "kind-label", "upgrade-cordoned", "new-nodes"]),
    ("drain", &["timeout", "grace-period", "wait-timeout", "surge-timeout", "volume-timeout", "retry-after", "load-balancer-delay",
        "force", "obey-do-not-disrupt", "evict-unowned", "skip", "last", "wait", "block"]),
    ("reboot", &["method", "timeout", "max-per-day"]),
    ("health", &["settle", "timeout", "watch", "ignore", "rollback"]),
    ("gates", &["timeout"]),
    ("hooks", &["timeout"]),
    ("protocol", &["timeout"]),
];

pub fn takes(section: &str, key: &str) -> bool {
    KEYS.iter().any(|(name, keys)| *name == section && keys.contains(&key))
}

/// A policy's bytes as text.
pub fn policy_text(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > POLICY_LIMIT {
        return Err(format!("it is larger than the limit of {} KiB", POLICY_LIMIT >> 10));
    }
    let text = text::decode(bytes.into())?;
    // That is what a broken pipe or template gives, and it would lift a freeze.
    if text
        .lines()
        .map(str::trim)
        .all(|line| line.is_empty() || line.starts_with('#') || line.starts_with('[') && !line.contains('='))
    {
        return Err("it is empty, or sets no key; to have no policy, run `host-upgrader policy unset`".into());
    }
    Ok(text)
}

/// A policy over the defaults alone. Mistakes are told under `name`.
pub fn check_policy(name: &str, text: &str) -> Result<Config, Mistakes> {
    let policy = Some(text::File { name: name.into(), text: text.into() });
    let (config, mistakes) = Origin::default().parse(&text::Found { policy, ..Default::default() });
    mistakes.map_or(Ok(config), Err)
}

impl Origin {
    fn with_policy(&self, config: &Config, text: Option<&str>) -> Result<Config, Mistakes> {
        let files = serde_json::from_str(&config.copy.0).unwrap_or_default();
        let policy = text.map(|text| text::File { name: NAME.into(), text: text.into() });
        let warnings = config.ignored_files.clone();
        let (config, mistakes) = self.parse(&text::Found { files, policy, warnings, ..Default::default() });
        mistakes.map_or(Ok(config), Err)
    }

    /// Whether a host with this configuration can run with the policy.
    pub fn judge(&self, config: &Config, bytes: &[u8]) -> Published {
        let with =
            |text: String| self.with_policy(config, Some(&text)).map(|_| text).map_err(|mistakes| mistakes.first());
        policy_text(bytes).and_then(with).map_or_else(Published::Mistaken, Published::Good)
    }

    /// The host's files with the pool and the policy that it has kept. A policy that no longer fits them, as after a
    /// downgrade, is dropped from `state`, so that the node waits for one that does.
    pub fn steered(&self, config: &Config, state: &mut State) -> Config {
        let mut own = self.with_policy(config, None).unwrap_or_else(|_| config.clone());
        let labelled = state.labelled_pool.clone().filter(|_| own.policy.pool_label.is_some());
        labelled.iter().for_each(|pool| own.take_labelled_pool(pool));
        let pool = state.turn.as_ref().map_or(&own.policy.pool, |turn| &turn.pool);
        let Some(kept) = state.policy.as_mut().filter(|kept| kept.text.is_some() && Some(&kept.pool) == pool.as_ref())
        else {
            return own;
        };
        let Ok(mut steered) = self.with_policy(config, kept.text.as_deref()).inspect_err(|_| kept.text = None) else {
            return own;
        };
        labelled.iter().for_each(|pool| steered.take_labelled_pool(pool));
        steered
    }
}

impl Config {
    fn take_labelled_pool(&mut self, pool: &Pool) {
        self.set_pool(pool);
        for shown in self.shown.iter_mut().filter(|shown| (shown.section, shown.key) == ("rollout", "pool")) {
            shown.value = format!("\"{pool}\"");
            shown.origin = self.policy.pool_label.as_ref().map(|key| format!("the Node's label {key}"));
        }
    }

    pub fn set_pool(&mut self, pool: &Pool) {
        self.access.pool = pool.clone();
        self.policy.pool = self.policy.pool.as_ref().map(|_| pool.clone());
    }
}
