//! Restarting, on a drained node, the services that may carry a pod's traffic.

use crate::rollout::{
    job::{Done, Job, JobError, JobId},
    machine::{Flow, Pass},
    node::{Retry, Turn},
    view::POLL,
};

impl Pass<'_> {
    /// An earlier daemon may have restarted them all, so it does not ask whether any is still stale.
    pub fn restarting(&mut self, turn: &Turn) -> Flow {
        if !self.inputs.jobs.contains_key(&JobId::Restart) && !*self.restart_under_way()? {
            self.confirm_right_of_way(turn)?;
            if let Some(wait) = self.final_check(turn)? {
                self.wake_within(POLL);
                return self.time_out(turn, ("drain.timeout", self.policy.drain.timeout), wait, &[]);
            }
        }
        let (services, reboot) = match self.run_job(Job::Restart(turn.holder.since))? {
            Err(JobError::NotBegun(reason)) => return self.stop_to_retry(turn, reason, Retry::LATER),
            Err(JobError::Failed(reason)) => return self.fail_install(turn, reason),
            Ok(Done::Restarted { services, reboot }) => (services, reboot),
            Ok(Done::Simply | Done::Installed { .. } | Done::NoTrialBoot(_)) => Default::default(),
        };
        self.take_effect(Turn { restarted: [turn.restarted.clone(), services].concat(), ..turn.clone() }, reboot)
    }
}
