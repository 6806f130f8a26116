//! Runs the real decision against the real cluster, with every change made only in memory, to learn what this node
//! would do with an update now.

use super::{MOST_STEPS, reads};
use crate::{
    base::clock,
    config::Config,
    host::{requests::Mailbox, store::Store},
    kube::cluster::Cluster,
    rollout::{
        machine::{Action, Identity, Situation, Step, decide},
        node::{
            memory::{JobResult, Memory, Run},
            state::{Phase, State},
        },
        observe::facts::{Fact, Facts, Query},
        source::Offer,
        status::wait::Wait,
    },
    update::{Host, Source},
};

pub enum Forecast {
    Starts,
    Waits(Wait),
    UnderWay(Phase),
}

/// Neither looks for updates nor runs the admin's gates.
pub async fn forecast(
    host: &Host,
    config: &Config,
    source: &Source,
    cluster: Option<&Cluster>,
    offer: Offer,
) -> Result<Forecast, String> {
    let places = &host.places;
    let identity = Identity {
        boot: places.boot_id().map_err(|error| error.to_string())?,
        hash: places.host_hash(),
        source: source.capabilities(),
    };
    let mut state: State = Store::new(places).peek().ok().flatten().unwrap_or_default();
    if let Some(turn) = &state.turn {
        return Ok(Forecast::UnderWay(turn.phase()));
    }
    let mut memory = Memory { offer, ..Memory::default() };
    Mailbox(places).read_standing(&identity.boot, &mut memory.requests);
    let node = cluster.and_then(|cluster| Some((cluster, cluster.node.as_ref()?)));
    // Asking the source could run a package manager.
    let mut facts = Facts::from([(Query::Staged, Fact::Staged(memory.offer.clone()))]);
    for _ in 0..MOST_STEPS {
        match decide(
            &Situation { identity: &identity, policy: &config.policy, state: &state, facts: &facts, now: clock::now() },
            &mut memory,
        ) {
            Step::Read(query) => {
                let fact = reads::ask(&query, node, source, places).await.map_err(|fault| fault.to_string())?;
                facts.insert(query, fact);
            }
            Step::Save(next) if next.turn.is_some() => return Ok(Forecast::Starts),
            Step::Save(next) => state = *next,
            Step::Wait { wait, .. } => {
                return wait.map(|wait| Forecast::Waits(*wait)).ok_or("it would stay idle".into());
            }
            Step::Act(action) => match (*action, facts.get_mut(&Query::Lease)) {
                (Action::WriteRecord { record, .. }, Some(Fact::Lease(lease))) => lease.record = Ok(record.into()),
                (Action::Start(job), _) => {
                    drop(memory.jobs.insert(job, Run::Ended { result: JobResult::Done, at: clock::uptime() }))
                }
                _ => return Err("it would first clear what an earlier upgrade left on the Node".into()),
            },
        }
    }
    Err("it would not come to a decision".into())
}
