//! `withdraw`: what removing the package runs, so that no cordon or slot outlives the daemon unannounced.

use super::sole_instance;
use crate::{
    base::settings::Access,
    cli::{
        Exit, Failure, Outcome,
        context::Context,
        done, output,
        steer::{change_record, return_strays, without_conflict},
    },
    host::{Host, store::Store},
    kube::cluster::{Cluster, Effect},
    report::{lifecycle, node},
    rollout::{
        node::{Mark, Stage, State},
        pool::Progress,
        target::Update,
    },
    update::boot,
};

pub async fn run(context: &Context) -> Outcome {
    let _instance = sole_instance(context.places())?;
    let store = Store::new(context.places());
    let state = store.peek().unwrap_or(Some(State::default()));
    give_back_boot_loader(context, state.as_ref()).await;
    let Some(state) = state else {
        return done("The daemon has never run here.");
    };
    let turn = state.turn.as_ref();
    let Some(pool) = turn.map_or(&context.config.policy.pool, |turn| &turn.pool).clone() else {
        return done("This host is in no cluster.");
    };
    let has_not_begun = turn.is_none_or(|turn| {
        turn.installed.is_none() && matches!(turn.stage, Stage::Claiming | Stage::Draining { .. })
            || matches!(turn.stage, Stage::Leaving { .. })
    });
    let access = Access { pool: pool.clone(), ..context.config.access.clone() };
    let result = match has_not_begun {
        true => leave(&access, turn.is_some()).await,
        false if turn.is_some_and(|turn| turn.work.update == Update::Maintenance) => {
            Err(Failure::Other("it is in maintenance".into()))
        }
        false => Err(Failure::Other("its upgrade has not been verified".into())),
    };
    match (result, turn) {
        (Ok(()), _) => {
            // A state that could not be read has no turn, and is left as it is.
            if turn.is_some() {
                store.save(&State { turn: None, ..state.clone() }).await?;
            }
            done("Withdrawn. This node now has no cordon, slot or label of host-upgrader's.")
        }
        (Err(why), Some(turn)) => {
            let name = &turn.holder.node.name;
            output::complain("warning", &format!("{name} keeps its slot and cordon, where it has them, since {why}"));
            output::complain(
                "warning",
                &format!("once it is healthy, run as an admin: host-upgrader release {name} --pool {pool} --uncordon"),
            );
            Ok(Exit::HeldUp)
        }
        (Err(why), None) => Err(why),
    }
}

async fn give_back_boot_loader(context: &Context, state: Option<&State>) {
    let is_banned = |id: &_| state.is_some_and(|state| state.remembers_ban_on(id));
    let warning = match boot::parting::withdraw(&Host::new(context.places().clone()), is_banned).await {
        Ok(None) => return,
        Ok(Some(kernel)) => format!("{kernel} is banned, so the old one stays the default until another is installed"),
        Err(error) => format!("the boot loader still has host-upgrader's default: {error}; run this again"),
    };
    output::complain("warning", &warning);
}

async fn leave(access: &Access, disk_knows_turn: bool) -> Result<(), Failure> {
    let cluster = Cluster::connect(access).await?;
    let name = cluster.own_node()?;
    let node = without_conflict(async || {
        let node = cluster.node(name).await?;
        // A mark that cannot be read could say anything.
        let is_only_draining = |mark: Mark| {
            mark.holder.progress == Progress::Draining && !mark.holder.handed_over && mark.holder.newer.is_empty()
        };
        if !disk_knows_turn && node.mark().is_some_and(|mark| !mark.is_ok_and(is_only_draining)) {
            let fix = format!("host-upgrader release {name} --pool {} --uncordon", access.pool);
            return Err(Failure::Other(format!(
                "{name} is in the middle of an upgrade; once it is healthy, run as an admin: {fix}"
            )));
        }
        return_strays(&cluster, name).await?;
        let edit = node::without_notes(node::edit(None), &node).undo(&node).mark(None);
        Ok(cluster.edit_node(name, Some(&node.revision), &edit, Effect::Real).await?)
    })
    .await?;
    // The admission guard reads a cache, which may show our claim for a moment longer.
    if change_record(&cluster, |record| record.leave(name)).await.is_err() {
        tokio::time::sleep(crate::rollout::time::SECOND).await;
        change_record(&cluster, |record| record.leave(name)).await?;
    }
    let conditions: Vec<_> = node::CONDITIONS.into_iter().chain(lifecycle::written(&node)).collect();
    Ok(cluster.remove_conditions(name, &conditions).await?)
}
