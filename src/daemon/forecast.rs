//! Runs the real decision against the real cluster, with every change made only in memory, to learn what this node
//! would do with an update now.

use super::{MOST_STEPS, reads, reads::since};
use crate::{
    base::clock,
    config::{Config, Origin},
    host::{Host, requests::Mailbox, signals, store::Store},
    kube::cluster::Cluster,
    rollout::{
        job::{Done, Job},
        machine::{Action, Step, decide},
        node::{Phase, STATIC_PODS, State},
        observe::{Fact, Facts, Freshness, Inputs, Memory, Query, Run},
        pool::Lease,
        round::KnownRounds,
        status::Wait,
        view::{Need, Situation, View, way::Foreseen},
    },
    update::{Finding, Source},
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
    origin: &Origin,
    source: &Source,
    cluster: Option<&Cluster>,
    Finding { offer, choice, .. }: Finding,
) -> Result<(Forecast, Option<Foreseen>), String> {
    let places = &host.places;
    let identity = super::identity(places, source).map_err(|error| error.to_string())?;
    let mut state: State = Store::new(places).peek().ok().flatten().unwrap_or_default();
    if let Some(turn) = &state.turn {
        return Ok((Forecast::UnderWay(turn.phase()), None));
    }
    let mut config = config.clone();
    let (mut inputs, mut memory) =
        (Inputs { offer, choice, hardware: signals::hardware(places), ..Inputs::default() }, Memory::default());
    Mailbox(places).read_standing(&identity.boot, &mut inputs.requests);
    let node = cluster.and_then(|cluster| Some((cluster, cluster.node.as_ref()?)));
    // Asking the source could run a package manager.
    let mut facts = Facts::default();
    facts.learn(Query::Staged, Fact::Staged(inputs.offer.clone()), since(clock::uptime()));
    for _ in 0..MOST_STEPS {
        let identity = &identity;
        let policy = &config.policy;
        let now = clock::now(cluster.and_then(Cluster::server_time));
        let situation = Situation { identity, policy, state: &state, inputs: &inputs, facts: &facts, now };
        let decision = decide(&situation, &mut memory);
        let forecast = match &decision.step {
            Step::Save(next) if next.turn.is_some() => Some(Forecast::Starts),
            Step::Wait { wait, .. } => Some(Forecast::Waits(*wait.clone().ok_or("it would stay idle")?)),
            _ => None,
        };
        let mut step = decision.step;
        if let Some(forecast) = forecast {
            match state.pending.as_ref().map(|pending| View::new(&situation, &mut memory).foreseen_way(pending)) {
                Some(Err(Need::Fact(query))) => step = Step::Read(query),
                way => return Ok((forecast, way.and_then(Result::ok))),
            }
        }
        inputs.forget(&decision.used);
        match step {
            Step::Read(query) => {
                let fact = reads::ask(&query, node, source, (origin, &config), host)
                    .await
                    .map_err(|fault| fault.to_string())?;
                facts.learn(query, fact, since(now.uptime));
            }
            Step::Reread(queries) => facts.forget(&queries),
            Step::DropCached => facts.demand(Freshness::Fresh),
            Step::Save(next) => {
                state = *next;
                config = origin.steered(&config, &mut state);
            }
            Step::Wait { .. } => break,
            Step::Act(action) => match (*action, facts.get(&Query::Lease).cloned()) {
                (Action::WriteRecord { record, .. }, Some(Fact::Lease(lease))) => {
                    let lease = Lease { record: Ok(record.into()), ..lease };
                    facts.learn(Query::Lease, Fact::Lease(lease), since(now.uptime));
                }
                (Action::EditNode { edit, .. }, _) if edit.annotations.keys().eq([STATIC_PODS]) => {
                    let Some(Fact::Node(mut node)) = facts.get(&Query::Node).cloned() else { continue };
                    node.annotations.remove(STATIC_PODS);
                    node.annotations
                        .extend(edit.annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
                    facts.learn(Query::Node, Fact::Node(node), since(now.uptime));
                }
                (Action::Start(job), _) => {
                    if let Job::Choose(rounds) = &job {
                        inputs.guide = Some(KnownRounds::clone(rounds));
                    }
                    inputs.jobs.insert(job.id(), Run::Ended { result: Ok(Done::Simply), at: clock::uptime() });
                }
                _ => return Err("it would first clear what an earlier upgrade left on the Node".into()),
            },
        }
    }
    Err("it would not come to a decision".into())
}
