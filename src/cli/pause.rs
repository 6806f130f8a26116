//! `pause`

use super::{
    Exit, Failure, Outcome, audit,
    context::{Context, in_context},
    input::{Until, parse_until},
    output,
    steer::{Pools, change_pause, warn_if_too_late},
};
use crate::{
    base::clock,
    host::requests::Mailbox,
    kube::{cluster::Cluster, error::Error},
    report::status::Status,
    rollout::{
        names::NodeName,
        pool::Pause,
        text::{few, one_line},
    },
};
use jiff::Timestamp;

/// In the reason of a pause that was made without the API.
const KEPT_ON_HOST: &str = "kept on the host, so resume it there";

pub enum Scope {
    Pools(Pools),
    /// `None` is this one.
    Node(Option<NodeName>),
}

struct Wanted {
    reason: Option<String>,
    until: Option<Until>,
}

impl Wanted {
    /// `now` is by the clock that will end it.
    fn pause(&self, now: Timestamp) -> Pause {
        let until = self.until.map(|until| until.instant(now));
        Pause { reason: self.reason.clone().unwrap_or("true".into()), until }
    }
}

/// A short pause must not end someone else's long one.
fn longer(new: &Pause, old: Option<&Pause>) -> Pause {
    let end = |pause: &Pause| pause.until.unwrap_or(Timestamp::MAX);
    old.filter(|old| end(old) > end(new)).unwrap_or(new).clone()
}

fn in_force(new: &Pause, old: Option<&Pause>) -> Pause {
    let pause = longer(new, old);
    if pause != *new {
        output::complain("warning", "a longer pause is active, and stays");
    }
    pause
}

pub fn is_this_host(context: &Context, named: Option<&NodeName>) -> bool {
    named.is_none() || Status::read(context.places()).is_some_and(|status| status.node.as_ref() == named)
}

pub async fn run(context: &Context, reason: Option<String>, until: Option<&str>, scope: Scope) -> Outcome {
    let until = until.map(|text| parse_until(text, &context.config.policy.windows.zone)).transpose()?;
    // The annotation's value is the reason, and "false" would mean no pause.
    let reason = reason.map(|reason| one_line(&reason)).filter(|reason| !reason.eq_ignore_ascii_case("false"));
    let mut wanted = Wanted { reason, until };
    match in_cluster(context, &wanted, &scope).await {
        Ok(Some(exit)) => return Ok(exit),
        Ok(None) => {}
        Err(Failure::Cluster(Error::Unreachable(why))) => {
            if !matches!(&scope, Scope::Node(named) if is_this_host(context, named.as_ref())) {
                let why = format!("{why}; `host-upgrader pause --node` on a node needs no API");
                return Err(Error::Unreachable(why).into());
            }
            output::complain("warning", &format!("the API is unreachable, so the pause is kept on this host: {why}"));
            let reason = wanted.reason.map_or(KEPT_ON_HOST.into(), |reason| format!("{reason}; {KEPT_ON_HOST}"));
            wanted.reason = Some(reason);
        }
        Err(failure) => return Err(failure),
    }
    let mailbox = Mailbox(context.places());
    let pause = in_force(&wanted.pause(clock::wall()), mailbox.paused().as_ref());
    mailbox.pause(&pause)?;
    audit::record_on_host(context, "pause");
    context.say(&format!("This host is {pause}. `host-upgrader resume --node` ends this."));
    Ok(Exit::Success)
}

/// `None` outside a cluster.
async fn in_cluster(context: &Context, wanted: &Wanted, scope: &Scope) -> Result<Option<Exit>, Failure> {
    let Some(cluster) = context.cluster().await? else { return Ok(None) };
    output::say(&in_context(&cluster));
    let pools = match scope {
        Scope::Pools(pools) => *pools,
        Scope::Node(named) => {
            let name = context.node(&cluster, named.clone())?;
            let pause = set(&cluster, Some(&name), wanted).await?;
            audit::record(context, &cluster, "pause", Some(&name)).await;
            cluster.node(&name).await.iter().for_each(warn_if_too_late);
            context.say(&format!("{name} is {pause}. `host-upgrader resume --node {name}` ends this."));
            return Ok(Some(Exit::Success));
        }
    };
    let pause_pool = async |cluster: &Cluster| {
        let pause = set(cluster, None, wanted).await?;
        audit::record(context, cluster, "pause", None).await;
        context.say_of(&cluster.pool, &format!("Pool {} is {pause}. `host-upgrader resume` ends this.", cluster.pool));
        Ok(Exit::Success)
    };
    let exit = pools.each(&cluster, pause_pool).await?;
    if pools == Pools::One
        && let Ok(others @ [_, ..]) = cluster.other_pools().await.as_deref()
    {
        output::say(&format!("This does not pause the other pools: {}. Add --all-pools for that.", few(others)));
    }
    Ok(Some(exit))
}

/// Returns the pause that is then in force.
async fn set(cluster: &Cluster, node: Option<&NodeName>, wanted: &Wanted) -> Result<Pause, Failure> {
    // The server's clock is known once the old pause has been read.
    let new = std::cell::OnceCell::new();
    let new = || new.get_or_init(|| wanted.pause(cluster.now()));
    let old = change_pause(cluster, node, |old| Some(longer(new(), old))).await?;
    Ok(in_force(new(), old.as_ref()))
}
