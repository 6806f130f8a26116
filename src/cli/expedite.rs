//! `expedite`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, in_context},
    input::parse_until,
    output::{self, say},
    steer::{Pools, give_order, pool_to_steer, warn_of_lacks},
};
use crate::{
    cli::{input::parse_reason, report::matches_nothing, steer::why_no_node_starts},
    config::Glob,
    kube::cluster::Cluster,
    report::{details::Details, pool::PoolView},
    rollout::{
        format::encode,
        policy::{Request, Safeguard},
        pool::{EMERGENCY, Emergency, FollowsLabel, LONGEST_EMERGENCY},
        round::Reason,
        text::{few, matches_any},
        time::{between, show_duration},
    },
};
use strum::VariantArray;

const MOST_GLOBS: usize = 50;

pub struct Wanted {
    pub until: String,
    pub reason: String,
    pub packages: Vec<Glob>,
}

/// `None` cancels.
pub async fn run(context: &Context, wanted: Option<Wanted>, pools: Pools) -> Outcome {
    let checked = wanted.map(|wanted| {
        let reason = parse_reason(&wanted.reason)?;
        if wanted.packages.len() > MOST_GLOBS {
            return Err(Failure::Usage(format!("--package takes at most {MOST_GLOBS} names; use a wildcard")));
        }
        let packages: Vec<_> = wanted.packages.into_iter().map(|glob| glob.0).collect();
        Ok((parse_until(&wanted.until, &context.config.policy.windows.zone)?, reason, packages))
    });
    let (checked, cluster) = (checked.transpose()?, context.required_cluster().await?);
    say(&in_context(&cluster));
    let steer = async |cluster: &Cluster| {
        let pool = pool_to_steer(cluster).await?;
        let Some((until, reason, packages)) = checked.clone() else { return cancel(context, cluster, &pool).await };
        let (since, nodes) = (cluster.now(), pool.nodes.len().try_into().unwrap_or(u32::MAX));
        let until = until.instant(since);
        if between(since, until) > LONGEST_EMERGENCY {
            return Err(Failure::Usage(format!("--until is more than {} away", show_duration(LONGEST_EMERGENCY))));
        }
        begin(context, cluster, &pool, &Emergency { reason, since, until, packages, nodes }, pools).await
    };
    pools.each(&cluster, steer).await
}

async fn cancel(context: &Context, cluster: &Cluster, pool: &PoolView) -> Outcome {
    // Also without one, in case the last try did not reach the nodes.
    give_order(cluster, EMERGENCY, None).await?;
    let Some(emergency) = &pool.emergency else {
        return super::done(&format!("Pool {} was not expedited.", pool.name));
    };
    audit::record(context, cluster, "expedite --cancel", None).await;
    super::done(&format!(
        "Pool {} was {emergency}, and is no longer. A node that is draining for it stops, to retry later.",
        pool.name
    ))
}

/// Refuses a fix that no node may install, and returns warnings about the rest.
async fn check_names(cluster: &Cluster, globs: &[String]) -> Result<Vec<String>, Failure> {
    use Reason::{Banned, CannotInstall, Excluded, OnHold, OutOfScope, Outranked, Pinned, Step};
    const NOT_WAIVED: [Reason; 8] = [Banned, CannotInstall, Excluded, OnHold, OutOfScope, Outranked, Pinned, Step];
    let mut hosts = 0;
    let mut refusing = Vec::new();
    let mut unmatched = globs.to_vec();
    let each = |node| {
        let Some(Details { packages: Some(packages), rules, .. }) = Details::of(&node) else { return };
        let named =
            |glob: &String| packages.iter().filter(|it| it.is_named(std::slice::from_ref(glob))).collect::<Vec<_>>();
        let refuses = |glob: &String| match &named(glob)[..] {
            [] => matches_any(&rules.exclude, glob),
            named => named.iter().all(|package| package.is_held_by(&NOT_WAIVED)),
        };
        hosts += 1;
        unmatched.retain(|glob| named(glob).is_empty() && !refuses(glob));
        let refused: Vec<_> = globs.iter().filter(|glob| refuses(glob)).cloned().collect();
        refusing.extend((!refused.is_empty()).then_some((node.name, refused)));
    };
    cluster.each_pool_node(each).await?;
    let refusal = refusing.first().map(|(_, refused)| {
        format!(
            "a rule such as packages.exclude, packages.scope, a pin or a hold keeps {} from {}, which no emergency changes; \
             `host-upgrader report --package NAME` says which",
            few(refused),
            few(refusing.iter().map(|(node, _)| node))
        )
    });
    match refusal {
        Some(why) if refusing.iter().filter(|(_, refused)| refused.len() == globs.len()).count() == hosts => {
            Err(Failure::Other(format!("nothing would be installed: {why}")))
        }
        _ => Ok(refusal
            .into_iter()
            .chain((hosts > 0 && !unmatched.is_empty()).then(|| matches_nothing(&unmatched)))
            .collect()),
    }
}

async fn begin(context: &Context, cluster: &Cluster, pool: &PoolView, emergency: &Emergency, pools: Pools) -> Outcome {
    let doubts =
        if emergency.packages.is_empty() { Vec::new() } else { check_names(cluster, &emergency.packages).await? };
    give_order(cluster, EMERGENCY, Some(&encode(emergency))).await?;
    audit::record(context, cluster, "expedite", None).await;
    let say = |line: String| context.say_of(&pool.name, &line);
    say(format!("Pool {} is {emergency}. `host-upgrader expedite --cancel` ends this sooner.", pool.name));
    let (waived, kept): (Vec<Safeguard>, Vec<_>) =
        Safeguard::VARIANTS.iter().partition(|it| Request::Expedite.waives(**it));
    let list = |all: Vec<Safeguard>| all.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let only = (!emergency.packages.is_empty())
        .then(|| format!(", only for {} and what that needs", few(&emergency.packages)));
    say(format!("Waived{}: {}.", only.unwrap_or_default(), list(waived)));
    say(format!("Kept: {}.", list(kept)));
    let warn = |line: String| output::complain("warning", &context.hints().for_pool(&pool.name).complete(&line));
    doubts.into_iter().for_each(warn);
    pool.emergency.iter().for_each(|old| warn(format!("this replaces an emergency: the pool was {old}")));
    why_no_node_starts(pool).for_each(warn);
    if pools == Pools::One
        && let Ok(FollowsLabel::To(followed)) = cluster.link(&pool.name).await
    {
        warn(format!("it takes only what pool {followed} has finished, so expedite that too; --all-pools does both"));
    }
    warn_of_lacks(pool);
    Ok(Exit::Success)
}
