//! How new a kubelet this node may take, and whether it runs the one that it has taken.

use super::{Read, View};
use crate::rollout::{
    cluster::{KubeVersion, Role},
    node::{Outcome, Sight, StaticPods, Turn},
    observe::KubeletLimit,
    round::{KUBELET, Kubernetes, Reason, is_kubernetes_tool},
    target::Update,
};
use std::time::Duration;

/// A check asks at once.
const READ_AGAIN: Duration = Duration::from_secs(900);

impl View<'_> {
    /// It is read only while a newer kubelet is on offer.
    pub fn kubelet_limit(&self) -> Read<Option<KubeletLimit>> {
        if self.policy.exclude.kubernetes != Kubernetes::Patch || self.pool().is_none() {
            return Ok(None);
        }
        let (choice, known) = (&self.inputs.choice, self.memory.offer.kubelet_limit);
        let is_offered = choice.held.iter().any(|held| held.reason == Reason::AheadOfControlPlane)
            || choice.list.iter().flat_map(|list| list.iter()).any(|version| is_kubernetes_tool(version.name()));
        let (read, last_check) = (self.now.uptime, self.state.last_check);
        if !is_offered || known.is_some_and(|it| it.last_check == last_check && !self.has_uptime(it.read + READ_AGAIN))
        {
            return Ok(known);
        }
        Ok(Some(KubeletLimit { version: self.oldest_in_control_plane()?, read, last_check }))
    }

    /// Its API servers, and for a worker its kubelets too, so that those go first.
    fn oldest_in_control_plane(&self) -> Read<Option<KubeVersion>> {
        let (node, answering) = (self.node()?, *self.api_version()?);
        if answering <= node.kubelet {
            return Ok(answering);
        }
        let others = self.control_plane()?;
        let server = |sight: &Sight| if let Sight::Seen(pods) = sight { pods.api_server } else { None };
        let mut versions: Vec<_> = others.iter().filter_map(|(_, sight)| server(sight)).chain(answering).collect();
        match node.role() {
            Role::ControlPlane => versions.extend(StaticPods::new(self.pods()?, &node.boot).api_server),
            Role::Worker => versions.extend(others.iter().filter_map(|(other, _)| other.kubelet)),
        }
        Ok(versions.into_iter().min())
    }

    /// The Node does not report the kubelet that this turn has installed.
    pub fn old_kubelet(&self, turn: &Turn) -> Read<Option<String>> {
        let change = turn.changes.iter().find(|change| change.name == KUBELET);
        let installed = change.and_then(|change| KubeVersion::parse(change.after.as_ref()?));
        let mut left = self.inputs.offer.targets().iter().map(|target| target.update);
        let awaits_boot = turn.boot == self.identity.boot
            && !turn.restarted.iter().any(|unit| unit.starts_with(KUBELET))
            && left.any(|update| matches!(update, Update::Reboot | Update::Kernel));
        let applies = self.policy.exclude.kubernetes == Kubernetes::Patch
            && turn.stage.outcome() == Some(&Outcome::Upgraded)
            && !awaits_boot;
        let Some(installed) = installed.filter(|_| applies) else { return Ok(None) };
        Ok((self.node()?.kubelet != Some(installed)).then(|| format!("the Node does not report kubelet {installed}")))
    }
}
