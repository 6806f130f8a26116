//! What `plan` adds on the node itself, by running the daemon's own decision.

use super::Plan;
use crate::{
    cli::{Failure, context::Context},
    daemon::forecast::{Forecast, forecast},
    host::{Host, instance::Instance, store::Store},
    kube::cluster::Cluster,
    report::{rounds::versions_of, status::Status},
    rollout::{
        source::{Offer, Withheld},
        target::{Kind, Target},
    },
    update::{Advice, Finding, Source},
};

impl Plan {
    pub async fn rehearse(&mut self, context: &Context, cluster: Option<&Cluster>) -> Result<(), Failure> {
        let (host, config) = (Host::new(context.places().clone()), &context.config);
        let source = Source::new(host.clone(), &config.update, None);
        let detail = |(Advice::Note(detail) | Advice::Warning { detail, .. } | Advice::Fault { detail, .. })| detail;
        self.rollback = source.way_back_advice(&config.policy).await.into_iter().map(detail).collect();
        self.next_boot = source.boot_advice().await.into_iter().map(detail).collect();
        let state = Store::new(&host.places).peek().ok().flatten();
        let has_run = state.is_some() || Instance::is_running(&host.places);
        let remembered = state.and_then(|state| Some(state.pending?.target));
        let Finding { offer, choice, .. } =
            if has_run { source.peek().await } else { source.preview().await }.unwrap_or_default();
        let pending = remembered.or(offer.targets().first().cloned());
        self.pending = pending
            .as_ref()
            .map(|target| target.label.clone())
            .or_else(|| Some(Status::read(&host.places)?.pending?.target));
        let list = choice.list.as_ref().filter(|list| pending.as_ref().is_some_and(|target| target.id == *list.id()));
        self.versions = list.map(versions_of).unwrap_or_default();
        self.live = pending.as_ref().is_some_and(|target| !target.drains());
        let is_known = pending.is_some();
        let target = pending.unwrap_or_else(|| Target::new(Kind::Trigger, "rehearsal", "an update"));
        let offer = match offer {
            // What was discarded is staged again once its ban is lifted.
            Offer::Withheld(_, ref why) if *why != Withheld::Discarded => offer,
            Offer::Withheld(..) | Offer::Known(_) | Offer::Staging | Offer::Unknown => Offer::Known(vec![target]),
        };
        let finding = Finding { offer, choice, ..Finding::default() };
        let result = forecast(&host, config, &context.origin, &source, cluster, finding).await;
        if let Ok((_, Some(foreseen))) = &result
            && is_known
        {
            (self.way, self.no_kexec) = (Some(foreseen.way), foreseen.obstacle.clone());
        }
        self.blocked |= matches!(result, Ok((Forecast::Waits(_), _)) | Err(_));
        self.forecast = Some(match result.map(|(forecast, _)| forecast) {
            Ok(Forecast::Starts) if config.policy.has_gates => {
                "it would start now if its gates, which were not run, are open".into()
            }
            Ok(Forecast::Starts) => "it would start now".into(),
            Ok(Forecast::UnderWay(phase)) => format!("it is already {phase}"),
            Ok(Forecast::Waits(wait)) => format!("it would wait for {wait}"),
            Err(problem) => format!("it could not start: {problem}"),
        });
        Ok(())
    }
}
