//! Everything a turn leaves on its Node. What was changed is recorded in the same write, so that exactly that is undone.

use super::{CLAIM, HOLD, Mark};
use crate::rollout::{
    cluster::{Changes, DO_NOT_DISRUPT, Labels, Node},
    format,
    policy::{Checkpoint, Compatibility, Protocol, Timing},
};

pub const CHECKPOINT: &str = "host-upgrader/checkpoint";
pub const REBOOT: &str = "host-upgrader/reboot";
const OWNS: &str = "host-upgrader/owns";
const OWNS_CORDON: &str = "cordon";
const NO_LOAD_BALANCER: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// The values that the two above had, where they had one.
const LOAD_BALANCER_WAS: &str = "host-upgrader/load-balancers-was";
const SCALE_DOWN_WAS: &str = "host-upgrader/scale-down-was";
const DO_NOT_DISRUPT_WAS: &str = "host-upgrader/do-not-disrupt-was";
const DO_NOT_REPAIR_WAS: &str = "host-upgrader/do-not-repair-was";
const REMEDIATION_WAS: &str = "host-upgrader/remediation-was";
/// What keeps Karpenter and medik8s from replacing a node that is away. Each is ours for as long as the annotation beside
/// it notes its old value, which is empty if it had none.
const SHIELDS: [(Place, &str, &str); 3] = [
    (Place::Annotation, DO_NOT_DISRUPT, DO_NOT_DISRUPT_WAS),
    (Place::Annotation, "karpenter.sh/do-not-repair", DO_NOT_REPAIR_WAS),
    (Place::Label, "remediation.medik8s.io/exclude-from-remediation", REMEDIATION_WAS),
];
/// What Go reads as false.
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];
const FLUO: &str = "flatcar-linux-update.v1.flatcar-linux.net";
const CLUO: &str = "container-linux-update.v1.coreos.com";

#[derive(Clone, Copy)]
enum Place {
    Label,
    Annotation,
}

impl Node {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    fn owned(&self) -> Vec<&str> {
        self.annotations.get(OWNS).map_or_else(Vec::new, |list| list.split(',').collect())
    }

    pub fn cordoned_by_us(&self) -> bool {
        self.cordoned && self.owned().contains(&OWNS_CORDON)
    }

    pub fn cordoned_by_admin(&self) -> bool {
        self.cordoned && !self.cordoned_by_us()
    }

    pub fn reboot_request(&self) -> Option<Timing> {
        let value = self.annotations.get(REBOOT)?;
        [Timing::InWindow, Timing::IgnoreWindow].into_iter().find(|timing| value.eq_ignore_ascii_case(timing.request()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Edit {
    pub labels: Changes,
    pub annotations: Changes,
    pub cordon: Option<bool>,
}

impl Edit {
    pub fn label(mut self, key: &str, value: Option<&str>) -> Self {
        self.labels.insert(key.into(), value.map(Into::into));
        self
    }

    pub fn annotate(mut self, key: &str, value: Option<&str>) -> Self {
        self.annotations.insert(key.into(), value.map(Into::into));
        self
    }

    fn set(self, place: Place, key: &str, value: Option<&str>) -> Self {
        match place {
            Place::Label => self.label(key, value),
            Place::Annotation => self.annotate(key, value),
        }
    }

    pub fn mark(self, mark: Option<&Mark>) -> Self {
        self.label(CLAIM, mark.map(|mark| &*mark.pool)).annotate(HOLD, mark.map(format::encode).as_deref())
    }

    /// Keeps autoscalers and repair from removing the node. As below, it claims only what nobody else had set to the same effect.
    pub fn shield(mut self, node: &Node) -> Self {
        let mut owned = node.owned();
        let was = node.annotation(NO_SCALE_DOWN);
        if was != Some("true") {
            self = self.annotate(NO_SCALE_DOWN, Some("true")).annotate(SCALE_DOWN_WAS, was);
            owned.push(NO_SCALE_DOWN);
        }
        for (place, key, note) in SHIELDS {
            let was = match place {
                Place::Label => node.labels.get(key).map(String::as_str),
                Place::Annotation => node.annotation(key),
            };
            if was != Some("true") {
                self = self.set(place, key, Some("true")).annotate(note, Some(was.unwrap_or_default()));
            }
        }
        self.owning(owned)
    }

    /// Takes the node out of service, claiming only what nobody else had set to the same effect.
    pub fn take_out(mut self, node: &Node) -> Self {
        self = self.shield(node);
        let shielded = self.annotations.remove(OWNS).flatten().unwrap_or_default();
        let mut owned: Vec<_> = shielded.split_terminator(',').collect();
        if !node.cordoned {
            self.cordon = Some(true);
            owned.push(OWNS_CORDON);
        }
        let was = node.labels.get(NO_LOAD_BALANCER).map(String::as_str);
        if was.is_none_or(|value| FALSE.contains(&value)) {
            self = self.label(NO_LOAD_BALANCER, Some("true")).annotate(LOAD_BALANCER_WAS, was);
            owned.push(NO_LOAD_BALANCER);
        }
        self.owning(owned)
    }

    /// Lets pods and traffic back. The autoscaler stays off, since a node that was just emptied is its first choice.
    pub fn put_back(mut self, node: &Node) -> Self {
        let owned = node.owned();
        if owned.contains(&OWNS_CORDON) {
            self.cordon = Some(false);
        }
        let was = node.annotation(LOAD_BALANCER_WAS);
        if owned.contains(&NO_LOAD_BALANCER) || was.is_some() {
            self = self.label(NO_LOAD_BALANCER, was).annotate(LOAD_BALANCER_WAS, None);
        }
        self.annotate(OWNS, owned.contains(&NO_SCALE_DOWN).then_some(NO_SCALE_DOWN))
    }

    /// Once someone has lifted our cordon, the next one is theirs.
    pub fn disown_lifted_cordon(self, node: &Node) -> Self {
        let kept: Vec<_> = node.owned().into_iter().filter(|owned| node.cordoned || *owned != OWNS_CORDON).collect();
        self.owning(kept)
    }

    fn owning(self, mut owned: Vec<&str>) -> Self {
        owned.sort_unstable();
        owned.dedup();
        self.annotate(OWNS, Some(owned.join(",")).filter(|list| !list.is_empty()).as_deref())
    }

    /// Removes every trace of a turn but its mark.
    pub fn undo(mut self, node: &Node) -> Self {
        let was = node.annotation(SCALE_DOWN_WAS);
        if node.owned().contains(&NO_SCALE_DOWN) || was.is_some() {
            self = self.annotate(NO_SCALE_DOWN, was).annotate(SCALE_DOWN_WAS, None);
        }
        for (place, key, note) in SHIELDS {
            if let Some(was) = node.annotation(note) {
                self = self.set(place, key, Some(was).filter(|was| !was.is_empty())).annotate(note, None);
            }
        }
        self.put_back(node).annotate(OWNS, None).close_checkpoint(node)
    }

    /// Calls on participants, clearing stale answers in the same write.
    pub fn open_checkpoint(mut self, node: &Node, checkpoint: Checkpoint, protocol: &Protocol) -> Self {
        self = self.close_checkpoint(node).label(CHECKPOINT, Some(checkpoint.name()));
        for key in protocol.acknowledgements.get(&checkpoint).into_iter().flatten() {
            self = self.annotate(key, None);
        }
        let name = if checkpoint == Checkpoint::AfterReboot { "after-reboot" } else { "before-reboot" };
        match protocol.compatibility {
            Compatibility::None => self,
            Compatibility::Fluo => self.label(&format!("{FLUO}/{name}"), Some("true")),
            Compatibility::Cluo => self.label(&format!("{CLUO}/{name}"), Some("true")),
        }
    }

    pub fn close_checkpoint(mut self, node: &Node) -> Self {
        if node.labels.contains_key(CHECKPOINT) {
            for prefix in [FLUO, CLUO] {
                self = self.label(&format!("{prefix}/before-reboot"), None);
                self = self.label(&format!("{prefix}/after-reboot"), None);
            }
        }
        self.label(CHECKPOINT, None)
    }

    /// The part of the edit that would change the node, if any.
    pub fn against(mut self, node: &Node) -> Option<Self> {
        let differs = |now: &Labels, key: &String, wanted: &Option<String>| now.get(key) != wanted.as_ref();
        self.labels.retain(|key, wanted| differs(&node.labels, key, wanted));
        self.annotations.retain(|key, wanted| differs(&node.annotations, key, wanted));
        self.cordon = self.cordon.filter(|&wanted| wanted != node.cordoned);
        (self != Self::default()).then_some(self)
    }
}
