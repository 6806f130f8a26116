//! `policy`, `policy set` and `policy unset`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, in_context},
    done,
    input::read_file,
    output::{self, Format, say},
    steer::{pool_to_steer, warn_of_lacks, written},
};
use crate::{
    config::{Config, Mistakes, Origin, check_policy, policy_text},
    kube::{
        cluster::{Cluster, Effect},
        steering::{StoredPolicy, policy_object},
    },
    report::pool::{NodeView, PoolView},
    rollout::{
        names::{NodeName, Pool},
        policy::{Follows, Published, policy_id},
        text::{few, one_line},
    },
};
use serde::Serialize;
use std::{collections::BTreeMap, path::Path};

#[derive(Serialize)]
struct View {
    pool: Pool,
    context: String,
    id: Option<String>,
    text: Option<String>,
    mistake: Option<String>,
    nodes: Vec<NodePolicy>,
}

#[derive(Serialize)]
struct NodePolicy {
    name: NodeName,
    state: Standing,
    /// Of the policy that it runs with.
    id: Option<String>,
    mistake: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Standing {
    Runs,
    NotYet,
    Refuses,
    Stopped,
    OldManifest,
}

/// Judged without any host's own files.
async fn published(cluster: &Cluster) -> Result<(StoredPolicy, Published), Failure> {
    let stored = cluster.policy().await?;
    let defaults = check_policy("", "")?;
    match stored.judge(|bytes| Origin::default().judge(&defaults, bytes)) {
        Published::Forbidden => Err(Failure::Other(format!(
            "{} may not read the policy of pool {}; a node may once `host-upgrader manifest` is applied again",
            cluster.user, cluster.pool
        ))),
        published => Ok((stored, published)),
    }
}

pub async fn show(context: &Context, format: Format) -> Outcome {
    let cluster = context.required_cluster().await?;
    let (pool, (stored, published)) = (PoolView::read(&cluster).await?, published(&cluster).await?);
    let text = if let StoredPolicy::Found(bytes) = &stored { policy_text(bytes).ok() } else { None };
    let id = text.as_deref().map(policy_id);
    let mistake = if let Published::Mistaken(why) = published { Some(why) } else { None };
    let mut nodes: Vec<_> = pool.nodes.iter().map(|node| NodePolicy::new(node, id.as_ref())).collect();
    nodes.sort_by(|one, other| one.name.cmp(&other.name));
    let view = View { pool: pool.name.clone(), context: cluster.context.clone(), id, text, mistake, nodes };
    match format {
        Format::Json => output::json(&view),
        Format::Text => {
            say(&in_context(&cluster));
            view.print();
            warn_of_lacks(&pool);
        }
    }
    let all_run_it = view.nodes.iter().all(|node| node.state == Standing::Runs);
    Ok(if stored == StoredPolicy::Absent || view.mistake.is_none() && all_run_it {
        Exit::Success
    } else {
        Exit::HeldUp
    })
}

impl NodePolicy {
    fn new(NodeView { name, summary, .. }: &NodeView, id: Option<&String>) -> Self {
        let policy = &summary.policy;
        let state = match () {
            () if summary.is_stopped() => Standing::Stopped,
            () if policy.mistake.is_some() => Standing::Refuses,
            () if !policy.readable => Standing::OldManifest,
            () if policy.id.as_ref() == id => Standing::Runs,
            () => Standing::NotYet,
        };
        Self {
            name: name.clone(),
            state,
            id: policy.id.as_deref().map(one_line),
            mistake: policy.mistake.as_deref().map(one_line),
        }
    }

    fn describe(&self) -> String {
        let instead = self.id.as_ref().map_or("and wait".into(), |id| format!("and keep {id}"));
        match self.state {
            Standing::Runs => "run it".into(),
            Standing::NotYet => "have not reported on it yet".into(),
            Standing::Refuses => format!("refuse it {instead}: {}", self.mistake.as_deref().unwrap_or_default()),
            Standing::Stopped => "have a stopped daemon".into(),
            Standing::OldManifest => "may not read it".into(),
        }
    }
}

impl View {
    fn print(&self) {
        match (&self.id, &self.mistake) {
            (None, None) => {
                return say(&format!("Pool {} has no policy, so each host goes by its own files.", self.pool));
            }
            (_, Some(mistake)) => say(&format!("The policy of pool {} has a mistake: {mistake}", self.pool)),
            (Some(id), None) => say(&format!("Pool {} has policy {id}:", self.pool)),
        }
        let lines = self
            .text
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| format!("    {}", one_line(line)).trim_end().to_owned() + "\n");
        output::raw(&format!("\n{}\n", lines.collect::<String>()));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.nodes.iter().for_each(|node| groups.entry((node.state, node.describe())).or_default().push(&node.name));
        for ((_, description), names) in groups {
            say(&format!("{} of {} nodes ({}) {description}", names.len(), self.nodes.len(), few(&names)));
        }
    }
}

/// Each key that a policy sets, even to its default, replaces the host's own.
fn settings(policy: &Config) -> Vec<String> {
    let own = policy.shown.iter().filter(|shown| shown.is_from_policy);
    own.map(|shown| format!("{}.{} = {}", shown.section, shown.key, shown.value)).collect()
}

fn print_difference(old: &Published, new: &[String]) -> Result<(), Failure> {
    let old = match old {
        Published::Good(text) => settings(&check_policy("", text)?),
        Published::Mistaken(mistake) => {
            say(&format!("This replaces a policy with a mistake: {mistake}"));
            Vec::new()
        }
        Published::Absent | Published::Forbidden => Vec::new(),
    };
    let key = |line: &(char, &String)| line.1.split(' ').next().map(str::to_owned);
    let removed = old.iter().filter(|line| !new.contains(line)).map(|line| ('-', line));
    let mut lines: Vec<_> =
        removed.chain(new.iter().filter(|line| !old.contains(line)).map(|line| ('+', line))).collect();
    lines.sort_by_key(key);
    lines.iter().for_each(|(sign, line)| say(&format!("{sign} {line}")));
    if lines.is_empty() {
        say("No setting changes.");
    }
    Ok(())
}

/// Its text and its settings, if it has no mistake. It prints the warnings.
fn checked(file: &Path) -> Result<(String, Config), Failure> {
    let name = file.display().to_string();
    let text = policy_text(&read_file(file)?).map_err(|why| Mistakes(vec![format!("{name}: {why}")]))?;
    let policy = check_policy(&name, &text)?;
    let (new, warn) = (settings(&policy), |warning: &str| output::complain("warning", warning));
    policy.warnings.iter().for_each(|warning| warn(warning));
    let sets = |key: &str| new.iter().any(|line| line.starts_with(key));
    if (sets("window.allow") || sets("window.deny")) && !sets("window.timezone") {
        warn("window.timezone is not set, so each host reads the windows in its own zone");
    }
    Ok((text, policy))
}

pub fn print(context: &Context, file: &Path) -> Outcome {
    let config_map = policy_object(&context.config.access.pool, &checked(file)?.0);
    output::raw(&serde_saphyr::to_string(&config_map).map_err(|error| Failure::Other(error.to_string()))?);
    Ok(Exit::Success)
}

pub async fn set(context: &Context, file: &Path, effect: Effect) -> Outcome {
    let (text, policy) = checked(file)?;
    let new = settings(&policy);
    let compare = async {
        let cluster = context.required_cluster().await?;
        let pool =
            if effect == Effect::Real { pool_to_steer(&cluster).await? } else { PoolView::read(&cluster).await? };
        say(&in_context(&cluster));
        print_difference(&published(&cluster).await?.1, &new)?;
        warn_of_nodes(&cluster, &pool, &policy).await?;
        Ok::<_, Failure>(cluster)
    };
    match (compare.await, effect) {
        (Ok(cluster), Effect::Real) => {
            written(cluster.set_policy(&text).await)?;
            let id = policy_id(&text);
            audit::record(context, &cluster, &format!("policy set {id}"), None).await;
            context.say(&format!(
                "Pool {} has policy {id}. `host-upgrader policy` shows which nodes run it.",
                cluster.pool
            ));
            Ok(Exit::Success)
        }
        (Err(failure), Effect::Real) => Err(failure),
        (compared, Effect::DryRun) => {
            if let Err(why) = compared {
                output::complain("warning", &format!("it was not compared with the pool's policy: {why}"));
            }
            done(&format!("{} has no mistakes. Nothing was changed.", file.display()))
        }
    }
}

async fn warn_of_nodes(cluster: &Cluster, pool: &PoolView, policy: &Config) -> Result<(), Failure> {
    warn_of_lacks(pool);
    if let Some(followed) = policy.policy.follows.as_ref().and_then(Follows::pool)
        && let Err(why) = super::rings::chain(cluster, followed).await?
    {
        output::complain("warning", &format!("its nodes will wait, since {why}"));
    }
    Ok(())
}

pub async fn unset(context: &Context) -> Outcome {
    let cluster = context.required_cluster().await?;
    pool_to_steer(&cluster).await?;
    say(&in_context(&cluster));
    let (stored, old) = published(&cluster).await?;
    if stored == StoredPolicy::Absent {
        return done(&format!("Pool {} had no policy.", cluster.pool));
    }
    print_difference(&old, &[])?;
    written(cluster.delete_policy().await)?;
    audit::record(context, &cluster, "policy unset", None).await;
    done(&format!("Pool {} has no policy now, so each host goes by its own files.", cluster.pool))
}
