//! The command line.

use super::output::Format;
use crate::{
    config::Glob,
    kube::manifest::{Extra, Grant},
    report::fixes::KEPT_FOR,
    rollout::{
        cluster::Selector,
        names::{NodeName, Pool},
        policy::Timing,
        round::Cve,
        time::{parse_duration, parse_duration_up_to},
    },
};
use clap::{Args, Parser, Subcommand};
use std::{path::PathBuf, time::Duration};

const EVERYWHERE: &str = "Options of every command";

/// Keeps the operating system of Kubernetes nodes current, one safe reboot at a time
#[derive(Parser)]
#[command(
    name = "host-upgrader",
    version,
    after_help = "\
Examples:
  host-upgrader manifest | kubectl apply -f -   Prepare a cluster
  host-upgrader doctor                          Check this node before enabling it
  host-upgrader status                          See why nothing is happening

Exit codes:
  0 success   1 failure   2 wrong command line   3 no API or no daemon   4 held up, or needs an admin
  5 rebooting (run --once)   77 needs root   78 mistakes in the configuration"
)]
pub struct Arguments {
    /// The configuration, with drop-ins from the .d directory beside it [default: /etc/host-upgrader.toml]
    #[arg(long, global = true, help_heading = EVERYWHERE, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Credentials to use in place of the kubelet's, such as an admin's
    #[arg(long, global = true, help_heading = EVERYWHERE, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, global = true, help_heading = EVERYWHERE, value_name = "NAME")]
    pub context: Option<String>,
    /// The pool, in place of rollout.pool; `manifest` takes several
    #[arg(long, global = true, help_heading = EVERYWHERE, value_name = "NAME", value_delimiter = ',')]
    pub pool: Vec<Pool>,
    /// Look for this host's files and its bus under another directory
    #[arg(long, global = true, help_heading = EVERYWHERE, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub struct Json {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The same as --json, in kubectl's spelling
    #[arg(long, short, value_name = "FORMAT", value_parser = ["json"], ignore_case = true)]
    output: Option<String>,
}

#[derive(Args)]
pub struct Why {
    /// Why, for `history --commands`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon
    #[command(after_help = "Example, for cron or Ansible:\n  host-upgrader run --once")]
    Run {
        /// Check for an update now, take it as far as this boot allows, and exit
        #[arg(long)]
        once: bool,
        /// Say what would happen now, change nothing, and exit
        #[arg(long)]
        dry_run: bool,
        /// Also log routine retries
        #[arg(long, short)]
        verbose: bool,
        /// With --once: stop waiting for a turn after this long, such as 30m
        #[arg(long, value_name = "DURATION", requires = "once", value_parser = parse_duration)]
        timeout: Option<Duration>,
        #[command(flatten)]
        format: Json,
    },
    /// Print all that the cluster needs
    #[command(after_help = "Example:\n  host-upgrader manifest --pool default,gpu --guard | kubectl apply -f -")]
    Manifest {
        /// Leave out a permission
        #[arg(long, value_name = "GRANT", value_delimiter = ',')]
        without: Vec<Grant>,
        /// Add a permission that is off by default
        #[arg(long, value_name = "GRANT", value_delimiter = ',')]
        with: Vec<Extra>,
        /// Add an admission policy that keeps a node from taking another's slot (Kubernetes 1.30 and later)
        #[arg(long)]
        guard: bool,
    },
    /// Check the configuration and print its effective values
    #[command(after_help = "Example:\n  host-upgrader config --config new.toml")]
    Config {
        /// Print the commented example instead
        #[arg(long)]
        example: bool,
        /// Print only mistakes and warnings
        #[arg(long, conflicts_with = "example")]
        check: bool,
    },
    /// Check this host and its access, and say how to fix each error
    #[command(after_help = "Example:\n  host-upgrader doctor && systemctl enable --now host-upgrader")]
    Doctor {
        #[command(flatten)]
        format: Json,
    },
    /// Show this node and the rollout
    #[command(after_help = "Example:\n  kubectl host-upgrader status --pool gpu --watch")]
    Status {
        #[command(flatten)]
        format: Json,
        /// Keep showing it until interrupted
        #[arg(long, short)]
        watch: bool,
        /// List every node, and not only the 20 that matter most
        #[arg(long)]
        all: bool,
        /// List only the nodes with these labels
        #[arg(long, short = 'l', value_name = "LABELS")]
        selector: Option<Selector>,
        /// Only this node, as it has reported to the cluster
        #[arg(long, value_name = "NAME", conflicts_with_all = ["watch", "all", "selector", "all_pools"])]
        node: Option<NodeName>,
        /// Every pool of the cluster
        #[arg(long)]
        all_pools: bool,
    },
    /// List every Node of every pool: who is behind, failing, silent or without a daemon
    #[command(
        after_help = "Examples:\n  kubectl host-upgrader report --cve CVE-2027-0001\n  kubectl host-upgrader report --since 90d --within 30d\n  kubectl host-upgrader report --html >report.html"
    )]
    Report {
        /// Only the nodes that lack an update of these packages, or may; * and ? are wildcards
        #[arg(long, value_name = "GLOB", value_delimiter = ',')]
        package: Vec<Glob>,
        /// Only the nodes that lack the fix for this, or may
        #[arg(long, value_name = "ID", conflicts_with = "package")]
        cve: Option<Cve>,
        /// Only the nodes with these labels
        #[arg(long, short = 'l', value_name = "LABELS")]
        selector: Option<Selector>,
        /// How long each fix took, for those that were open in this time, such as 90d
        #[arg(long, value_name = "DURATION", conflicts_with = "selector")]
        #[arg(value_parser = |text: &str| parse_duration_up_to(text, KEPT_FOR))]
        since: Option<Duration>,
        /// Mark the fixes that took longer, and exit 4 if there is one
        #[arg(long, value_name = "DURATION", requires = "since", value_parser = parse_duration)]
        within: Option<Duration>,
        #[command(flatten)]
        format: Json,
        /// Print CSV
        #[arg(long, conflicts_with_all = ["json", "output"])]
        csv: bool,
        /// Print one HTML page
        #[arg(long, conflicts_with_all = ["json", "output", "csv"])]
        html: bool,
    },
    /// Show what an upgrade would evict and what would block it, changing nothing
    #[command(after_help = "Example:\n  kubectl host-upgrader plan --node worker-3")]
    Plan {
        /// Another node; needs an admin's credentials
        #[arg(long, value_name = "NAME")]
        node: Option<NodeName>,
        #[command(flatten)]
        format: Json,
    },
    /// Pause the pool or one node; a draining node stops and retries later, and one that has rebooted finishes
    #[command(after_help = "Example:\n  host-upgrader pause --reason 'incident in payments' --until 4h")]
    Pause {
        /// Shown wherever the pause is
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// A duration such as 4h, or a time such as "2027-01-04 08:00" in window.timezone
        #[arg(long, value_name = "WHEN")]
        until: Option<String>,
        /// Only this node, or the one named
        #[arg(long, value_name = "NAME")]
        node: Option<Option<NodeName>>,
        /// Every pool of the cluster
        #[arg(long, conflicts_with = "node")]
        all_pools: bool,
    },
    /// End a pause, and clear a halt
    #[command(after_help = "Example:\n  host-upgrader resume --retry", alias = "unpause")]
    Resume {
        /// End the pause of this node, or of the one named
        #[arg(long, value_name = "NAME")]
        node: Option<Option<NodeName>>,
        /// Also let the pool try updates that have failed
        #[arg(long, conflicts_with = "node")]
        retry: bool,
        /// Lift a halt, but leave the pool paused if it is
        #[arg(long, conflicts_with = "node")]
        keep_pause: bool,
        /// Every pool of the cluster
        #[arg(long, conflicts_with = "node")]
        all_pools: bool,
        /// Do not ask first, even if a failed node is still not healthy
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Free a node's slot, and stop waiting for it until it returns
    #[command(after_help = "Example:\n  kubectl host-upgrader release worker-3")]
    Release {
        /// The node that holds the pool up
        node: NodeName,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        /// Also undo its cordon, for a node whose daemon is gone for good
        #[arg(long)]
        uncordon: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Show the pool's policy and which nodes run it, or change it
    #[command(after_help = "Example:\n  kubectl host-upgrader policy set freeze.toml --pool production")]
    Policy {
        #[command(subcommand)]
        change: Option<PolicyChange>,
        #[command(flatten)]
        format: Json,
    },
    /// Have the pool check and roll now, whatever its windows and its soak say
    #[command(
        after_help = "Example:\n  kubectl host-upgrader expedite --until 4h --reason CVE-2027-0001 --package 'linux-image*'"
    )]
    Expedite {
        /// A duration such as 4h, or a time such as "2027-01-04 08:00"; at most 7 days away
        #[arg(long, value_name = "WHEN", required_unless_present = "cancel")]
        until: Option<String>,
        /// Shown in the status, Events, metrics and history
        #[arg(long, value_name = "TEXT", required_unless_present = "cancel")]
        reason: Option<String>,
        /// Only these packages and what they depend on; * and ? are wildcards
        #[arg(long, value_name = "GLOB", value_delimiter = ',')]
        package: Vec<Glob>,
        /// End it now
        #[arg(long, conflicts_with_all = ["until", "package"])]
        cancel: bool,
        /// Every pool of the cluster
        #[arg(long)]
        all_pools: bool,
    },
    /// Ban the pool's last round, and take its nodes back to what they ran before it
    #[command(
        after_help = "Examples:\n  kubectl host-upgrader revert --reason 'breaks NFS'\n  kubectl host-upgrader revert --package openssl --reason 'breaks old clients'"
    )]
    Revert {
        /// Shown in the status, Events and `history --commands`
        #[arg(long, value_name = "TEXT", required_unless_present = "cancel")]
        reason: Option<String>,
        /// The last install of these packages, in place of the last round; * and ? are wildcards
        #[arg(long, value_name = "GLOB", value_delimiter = ',')]
        package: Vec<Glob>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        /// Let no more nodes go back; the versions stay banned
        #[arg(long, conflicts_with = "package")]
        cancel: bool,
    },
    /// Print the rounds that the pool has finished, as a file for `approve`
    #[command(after_help = "Example:\n  kubectl host-upgrader export --context staging >rounds.toml")]
    Export,
    /// Let a pool with rollout.follows take the rounds in a file from `export`
    #[command(after_help = "Example:\n  kubectl host-upgrader approve rounds.toml --context production")]
    Approve {
        /// The file, or - for standard input
        file: PathBuf,
        /// Check it and say what would change, but change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Check for an update now; away from a node, on every node of the pool
    #[command(after_help = "Example:\n  host-upgrader check && host-upgrader status --watch")]
    Check {
        /// Another node; needs an admin's credentials
        #[arg(long, value_name = "NAME")]
        node: Option<NodeName>,
        /// The nodes of the pool with these labels
        #[arg(long, short = 'l', value_name = "LABELS", conflicts_with = "node")]
        selector: Option<Selector>,
    },
    /// Ask for a reboot that waits for a slot and respects PDBs
    #[command(after_help = "Example:\n  kubectl host-upgrader reboot --node worker-3 --ignore-window")]
    Reboot {
        /// Another node; needs an admin's credentials
        #[arg(long, value_name = "NAME")]
        node: Option<Option<NodeName>>,
        /// The nodes of the pool with these labels
        #[arg(long, short = 'l', value_name = "LABELS", conflicts_with = "node")]
        selector: Option<Selector>,
        /// Every node of the pool
        #[arg(long, conflicts_with_all = ["node", "selector"])]
        all: bool,
        /// With --all or --selector: do not ask first
        #[arg(long, short)]
        yes: bool,
        /// Do not wait for the maintenance window
        #[arg(long)]
        ignore_window: bool,
        /// Take the request back
        #[arg(long, conflicts_with = "ignore_window")]
        cancel: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Take a node out for work by hand: it gets a slot, drains, and stays out until --done
    #[command(
        after_help = "Example:\n  kubectl host-upgrader maintain --node worker-3 --reason 'new disk' --wait\n  kubectl host-upgrader maintain --node worker-3 --done"
    )]
    Maintain {
        /// Another node; needs an admin's credentials
        #[arg(long, value_name = "NAME")]
        node: Option<Option<NodeName>>,
        /// Shown wherever the node is
        #[arg(long, value_name = "TEXT", required_unless_present_any = ["done", "cancel", "set_aside"])]
        reason: Option<String>,
        /// When it counts as overdue: a duration such as 4h, or a time such as "2027-01-04 08:00"
        #[arg(long, value_name = "WHEN")]
        until: Option<String>,
        /// Show the progress, and exit once it is safe to power off; with --done, once it is back in service
        #[arg(long)]
        wait: bool,
        /// The work is done: verify the node and return it to service
        #[arg(long, conflicts_with = "until")]
        done: bool,
        /// Take the request back, at any stage; a node that was drained is verified first
        #[arg(long, conflicts_with_all = ["until", "done"])]
        cancel: bool,
        /// Free its slot for a long repair; it stays cordoned until --done
        #[arg(long, conflicts_with_all = ["until", "done", "cancel", "wait"])]
        set_aside: bool,
    },
    /// List this host's last 100 upgrades, with the time spent in each phase
    #[command(after_help = "Example:\n  host-upgrader history --json")]
    History {
        /// Another node's last 10, from the cluster
        #[arg(long, value_name = "NAME")]
        node: Option<NodeName>,
        /// List who has steered what, when and why
        #[arg(long)]
        commands: bool,
        #[command(flatten)]
        format: Json,
    },
    /// Take a stopped daemon's cordon, slot and labels out of the cluster, as removing the package does
    #[command(after_help = "Example:\n  systemctl disable --now host-upgrader && host-upgrader withdraw")]
    Withdraw,
    /// Write man pages, shell completions and the journal catalog, for packaging
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

#[derive(Subcommand)]
pub enum PolicyChange {
    /// Check a file, show what it changes, and make it the policy
    #[command(after_help = "Example, for a CI job:\n  host-upgrader policy set policy.toml --dry-run")]
    Set {
        /// The file, or - for standard input
        file: PathBuf,
        /// Change nothing; this works without a cluster
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Check a file, and print it as its ConfigMap; this needs no cluster
    #[command(after_help = "Example, for GitOps:\n  host-upgrader policy print policy.toml --pool gpu >policy.yaml")]
    Print {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Remove the policy, so that each host goes by its own files
    Unset {
        #[command(flatten)]
        why: Why,
    },
}

impl Command {
    /// Why the admin steers.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Pause { reason, .. }
            | Self::Revert { reason, .. }
            | Self::Expedite { reason, .. }
            | Self::Maintain { reason, .. } => reason.clone(),
            Self::Resume { why, .. }
            | Self::Release { why, .. }
            | Self::Reboot { why, .. }
            | Self::Approve { why, .. }
            | Self::Policy { change: Some(PolicyChange::Set { why, .. } | PolicyChange::Unset { why }), .. } => {
                why.reason.clone()
            }
            _ => None,
        }
    }
}

impl From<Json> for Format {
    fn from(flag: Json) -> Self {
        if flag.json || flag.output.is_some() { Self::Json } else { Self::Text }
    }
}

pub fn timing(ignore_window: bool) -> Timing {
    if ignore_window { Timing::IgnoreWindow } else { Timing::InWindow }
}
