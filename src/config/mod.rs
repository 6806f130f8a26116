//! TOML into validated types. Every key is declared once, in `read`, with its default.

mod approval;
mod document;
mod policy;
mod reader;
mod shown;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod warnings;

pub use approval::{read_approval, write_approval};
pub use policy::{check_policy, policy_text};
pub use shown::{Shown, as_toml};

use crate::{
    base::{
        secret::{Endpoint, Secret},
        settings::{Access, Candidates, SilenceSettings, SourceName, UpdateSettings},
    },
    rollout::{
        cluster::{KuredPlace, USUAL_KURED},
        names::Pool,
        policy::{Checkpoint, DrainPolicy, HealthPolicy, Hook, Policy, Protocol, Share, Windows},
        round::{Exclusions, Kubernetes, Restarts, Rules},
    },
};
use jiff::tz::TimeZone;
use reader::Reader;
use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};
use strum::VariantArray;
pub use values::Glob;
use values::{AlertLabel, AtLeastOne, LabelKey, Name, Pattern, Positive};

pub const EXAMPLE: &str = include_str!("../../config/host-upgrader.toml");
const SENTINEL: &str = "/run/reboot-required";
/// SUSE's name for it.
const SUSE_SENTINEL: &str = "/run/reboot-needed";

#[derive(Clone, Debug)]
pub struct Config {
    pub policy: Policy,
    pub access: Access,
    /// The kubeconfig was not named, so a command may fall back on the user's own.
    pub finds_kubeconfig: bool,
    pub update: UpdateSettings,
    pub gates: Gates,
    pub hooks: Hooks,
    pub silence: Option<SilenceSettings>,
    pub metrics: Metrics,
    pub webhooks: Webhooks,
    pub shown: Vec<Shown>,
    pub warnings: Vec<String>,
    /// The warnings that came from finding the files.
    ignored_files: Vec<String>,
    /// The files that it was read from, secrets included, for `Origin::load_copy`.
    pub copy: Secret,
}

#[derive(Clone, Debug)]
pub struct Gates {
    pub command: Option<String>,
    pub url: Option<Endpoint>,
    pub prometheus: Option<Endpoint>,
    pub include_alerts: Option<Pattern>,
    pub exclude_alerts: Option<Pattern>,
    /// An alert that always fires.
    pub heartbeat_alert: Option<Pattern>,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Hooks {
    pub commands: BTreeMap<Hook, String>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Webhooks {
    pub cluster: Option<String>,
    pub json: Vec<Endpoint>,
    pub slack: Vec<Endpoint>,
}

/// All that is wrong, one mistake a line.
#[derive(Debug)]
pub struct Mistakes(pub Vec<String>);

impl Mistakes {
    pub fn first(&self) -> String {
        self.0.first().cloned().unwrap_or_default()
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

impl std::error::Error for Mistakes {}

/// Where the configuration comes from, so that it can be read again.
#[derive(Clone, Default)]
pub struct Origin {
    pub root: PathBuf,
    pub file: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub pool: Option<Pool>,
}

impl Origin {
    /// `--root` names no other directory.
    pub fn is_this_machine(&self) -> bool {
        self.root.has_root() && self.root.parent().is_none()
    }

    pub fn names_cluster(&self) -> bool {
        self.pool.is_some() || self.kubeconfig.is_some() || self.context.is_some()
    }

    pub fn load(&self) -> Result<Config, Mistakes> {
        let (config, mistakes) = self.load_what_is_valid();
        mistakes.map_or(Ok(config), Err)
    }

    /// A key with a mistake has its default, so the result must never decide a reboot.
    pub fn load_what_is_valid(&self) -> (Config, Option<Mistakes>) {
        let default = self.root.join("etc/host-upgrader.toml");
        let found = text::find(self.file.as_deref().unwrap_or(&default), self.file.is_some());
        self.parse(&found)
    }

    /// `None` unless it is a valid `Config::copy`.
    pub fn load_copy(&self, copy: &str) -> Option<Config> {
        let (config, mistakes) =
            self.parse(&text::Found { files: serde_json::from_str(copy).ok()?, ..Default::default() });
        mistakes.is_none().then_some(config)
    }

    fn parse(&self, found: &text::Found) -> (Config, Option<Mistakes>) {
        let (mut config, mistakes) = parse(found, &self.root);
        if let Some(kubeconfig) = &self.kubeconfig {
            (config.access.kubeconfig, config.finds_kubeconfig) = (Candidates::only(kubeconfig.clone()), false);
        }
        config.access.kubeconfig.context.clone_from(&self.context);
        if let Some(pool) = &self.pool {
            config.set_pool(pool);
            config.policy.pool_label = None;
        }
        (config, mistakes)
    }
}

fn parse(found: &text::Found, root: &Path) -> (Config, Option<Mistakes>) {
    let mut reader = Reader::new(found);
    let config = read(&mut reader, root);
    let warnings = [&found.warnings[..], &config.warnings, &warnings::of(&config)].concat();
    let copy = Secret(serde_json::to_string(&found.files).unwrap_or_default());
    let config = Config { copy, warnings, ignored_files: found.warnings.clone(), ..config };
    match reader.finish() {
        Ok(shown) => (Config { shown, ..config }, None),
        Err(mistakes) => (config, Some(mistakes)),
    }
}

fn read(keys: &mut Reader, root: &Path) -> Config {
    keys.section("kube");
    let enabled: bool = keys.get("enabled", "true");
    let kubeconfig: Option<PathBuf> = keys.unless("kubeconfig", "auto");
    let agent_kubeconfig: Option<PathBuf> = keys.optional("agent-kubeconfig");
    let proxy: Option<Endpoint> = keys.optional("proxy");

    keys.section("update");
    let source: Option<SourceName> = keys.unless("source", "auto");
    let (schedule, splay) = (keys.get("schedule", "0 */6 * * *"), keys.get("splay", "10m"));
    let sentinel: PathBuf = keys.get("sentinel", SENTINEL);
    let usual = [SENTINEL, SUSE_SENTINEL].map(|file| root.join(&file[1..]));
    let sentinels = if sentinel == Path::new(SENTINEL) { usual.into() } else { vec![sentinel] };
    let sentinel_command = keys.optional("sentinel-command");
    let graph = keys.or_empty("graph-url", "https://updates.coreos.fedoraproject.org");
    let rules = Rules { pin: keys.list("pin", &[]), ban: keys.list("ban", &[]), min_age: keys.get("min-age", "0s") };

    keys.section("packages");
    let names = |globs: Vec<Glob>| -> Vec<String> { globs.into_iter().map(|glob| glob.0).collect() };
    let scope = keys.get("scope", "security");
    let kubernetes = keys.get("kubernetes", "runtime");
    let usual = if kubernetes == Kubernetes::Patch { values::EXCLUDE_WITH_PATCHES } else { values::EXCLUDE };
    let exclude = Exclusions { named: names(keys.list("exclude", usual)), kubernetes };
    let drain_for = names(keys.list("drain-for", values::DRAIN_FOR));
    let restart = Restarts(names(keys.list("restart", values::RESTART)));

    keys.section("window");
    let (windows, zone_warning) = read_windows(keys);
    let finish_after_window = keys.get("finish", "false");

    keys.section("rollout");
    let pool: Pool = keys.get("pool", "default");
    let pool_label = keys.optional::<LabelKey>("pool-label").map(|key| key.0);
    let max_unavailable = keys.get::<AtLeastOne<Share>>("max-unavailable", "1").0;
    let (tolerate_down, soak) = (keys.get("tolerate-down", "5%"), keys.get("soak", "15m"));
    let (follows, follow_delay) = (keys.optional("follows"), keys.get("follow-delay", "0s"));
    let reclaim_after = keys.get("reclaim-after", "10m");
    let zone_label = keys.get::<LabelKey>("zone-label", "topology.kubernetes.io/zone").0;
    let kind_label = keys.optional::<LabelKey>("kind-label").map(|key| key.0);
    let upgrade_cordoned = keys.get("upgrade-cordoned", "false");
    let new_nodes = keys.get("new-nodes", "wait");

    let drain = read_drain(keys);

    keys.section("reboot");
    let reboot_method = keys.get("method", "firmware");
    let reboot_timeout = keys.get::<Positive>("timeout", "10m").0;
    let max_reboots_per_day = keys.get::<AtLeastOne<usize>>("max-per-day", "4").0;

    keys.section("health");
    let health = HealthPolicy {
        settle: keys.get("settle", "60s"),
        timeout: keys.get::<Positive>("timeout", "30m").0,
        watch: keys.get("watch", "24h"),
        ignore: keys.list("ignore", &[]),
        rollback: keys.get("rollback", "false"),
    };

    let (gates, kured) = (read_gates(keys), read_kured(keys));
    let hooks = read_hooks(keys);
    let protocol = read_protocol(keys);
    let silence = read_silence(keys);
    keys.section("metrics");
    let metrics = Metrics { listen: keys.optional("listen"), textfile: keys.optional("textfile") };
    keys.section("notify");
    let webhooks = Webhooks {
        cluster: keys.optional::<Name>("cluster").map(|name| name.0),
        json: keys.list("webhooks", &[]),
        slack: keys.list("slack", &[]),
    };

    Config {
        policy: Policy {
            pool: enabled.then(|| pool.clone()),
            pool_label: pool_label.filter(|_| enabled),
            follows,
            follow_delay,
            schedule,
            splay,
            rules: rules.clone(),
            exclude: exclude.clone(),
            windows,
            finish_after_window,
            max_unavailable,
            tolerate_down,
            soak,
            reclaim_after,
            zone_label,
            kind_label,
            upgrade_cordoned,
            new_nodes,
            drain,
            reboot_method,
            reboot_timeout,
            max_reboots_per_day,
            health,
            has_gates: gates.command.is_some() || gates.url.is_some() || gates.prometheus.is_some(),
            kured,
            hooks: hooks.commands.keys().copied().collect(),
            protocol,
        },
        finds_kubeconfig: kubeconfig.is_none(),
        access: Access {
            kubeconfig: kubeconfig.map_or_else(|| Candidates::of_kubelet(root), Candidates::only),
            agent_kubeconfig: agent_kubeconfig.map(Candidates::only),
            proxy: proxy.map(|proxy| Secret(proxy.reveal().to_string())),
            pool,
        },
        update: UpdateSettings {
            source,
            sentinels,
            sentinel_command,
            graph,
            scope,
            exclude,
            drain_for,
            restart,
            rules,
        },
        gates,
        hooks,
        silence,
        metrics,
        webhooks,
        shown: Vec::new(),
        ignored_files: Vec::new(),
        warnings: zone_warning.into_iter().collect(),
        copy: Secret(String::new()),
    }
}

/// Also returns a warning.
fn read_windows(keys: &mut Reader) -> (Windows, Option<String>) {
    let zone = keys.unless("timezone", "local").or_else(local_zone);
    let is_known = zone.is_some();
    let windows =
        Windows { zone: zone.unwrap_or(TimeZone::UTC), allow: keys.list("allow", &[]), deny: keys.list("deny", &[]) };
    let problem = "window.timezone is \"local\", but this host's time zone cannot be read from TZ or /etc/localtime";
    if !is_known && (!windows.allow.is_empty() || !windows.deny.is_empty()) {
        keys.refuse(format!("{problem}; name one, such as \"UTC\""));
    }
    (windows, (!is_known).then(|| format!("{problem}, so update.schedule is in UTC")))
}

fn local_zone() -> Option<TimeZone> {
    // A host that was never given a zone is in UTC.
    let is_unset =
        cfg!(unix) && std::env::var_os("TZ").is_none() && Path::new("/etc/localtime").symlink_metadata().is_err();
    if is_unset { Some(TimeZone::UTC) } else { TimeZone::try_system().ok().filter(|zone| !zone.is_unknown()) }
}

fn read_drain(keys: &mut Reader) -> DrainPolicy {
    keys.section("drain");
    DrainPolicy {
        timeout: keys.get::<Positive>("timeout", "30m").0,
        grace_period: keys.unless("grace-period", "auto"),
        wait_timeout: keys.get::<Positive>("wait-timeout", "2h").0,
        surge_timeout: keys.get::<Positive>("surge-timeout", "10m").0,
        volume_timeout: keys.get::<Positive>("volume-timeout", "5m").0,
        retry_after: keys.get::<Positive>("retry-after", "5m").0,
        load_balancer_delay: keys.get("load-balancer-delay", "0s"),
        force: keys.get("force", "false"),
        obey_do_not_disrupt: keys.get("obey-do-not-disrupt", "true"),
        evict_unowned: keys.get("evict-unowned", "false"),
        skip: keys.list("skip", &["host-upgrader/drain=skip"]),
        last: keys.list("last", &["host-upgrader/drain=last"]),
        wait: keys.list("wait", &["host-upgrader/drain=wait"]),
        block: keys.list("block", &["host-upgrader/drain=block"]),
    }
}

fn read_gates(keys: &mut Reader) -> Gates {
    keys.section("gates");
    Gates {
        command: keys.optional("command"),
        url: keys.optional("url"),
        prometheus: keys.optional("prometheus-url"),
        include_alerts: keys.optional("include-alerts"),
        exclude_alerts: keys.or_empty("exclude-alerts", "Watchdog|InfoInhibitor"),
        heartbeat_alert: keys.optional("heartbeat-alert"),
        timeout: keys.get::<Positive>("timeout", "30s").0,
    }
}

fn read_kured(keys: &mut Reader) -> KuredPlace {
    KuredPlace {
        daemon_set: keys.get("kured", USUAL_KURED),
        annotation: keys.get::<LabelKey>("kured-lock", "weave.works/kured-node-lock").0,
    }
}

fn read_silence(keys: &mut Reader) -> Option<SilenceSettings> {
    keys.section("silence");
    let alertmanager = keys.optional("alertmanager-url");
    let labels = keys.list::<AlertLabel>("labels", &["node", "instance"]);
    let expiry = keys.get::<Positive>("expiry", "20m").0;
    Some(SilenceSettings {
        alertmanager: alertmanager?,
        labels: labels.into_iter().map(|label| label.0).collect(),
        expiry,
    })
}

fn read_hooks(keys: &mut Reader) -> Hooks {
    keys.section("hooks");
    let commands = Hook::all().filter_map(|hook| Some((hook, keys.optional(hook.name())?))).collect();
    Hooks { commands, timeout: keys.get::<Positive>("timeout", "10m").0 }
}

fn read_protocol(keys: &mut Reader) -> Protocol {
    keys.section("protocol");
    let required = Checkpoint::VARIANTS.iter().filter_map(|&checkpoint| {
        let annotations: Vec<LabelKey> = keys.list(checkpoint.name(), &[]);
        (!annotations.is_empty()).then(|| (checkpoint, annotations.into_iter().map(|key| key.0).collect()))
    });
    Protocol {
        acknowledgements: required.collect(),
        timeout: keys.get::<Positive>("timeout", "30m").0,
        compatibility: keys.get("compatibility", "none"),
    }
}

#[cfg(test)]
pub fn from_text(text: &str) -> Result<Config, Mistakes> {
    let files = vec![text::File { name: "test.toml".into(), text: text::decode(text.into()).unwrap() }];
    let (config, mistakes) = parse(&text::Found { files, ..Default::default() }, Path::new("/"));
    mistakes.map_or(Ok(config), Err)
}
