//! Every kind of journal message, with its stable MESSAGE_ID and the text that `journalctl -x` adds.

use crate::rollout::status::Topic;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

pub struct Message {
    /// The reason of its Kubernetes Event, and the `event` of its webhook.
    pub name: &'static str,
    pub id: &'static str,
    pub severity: Severity,
    explanation: &'static str,
}

macro_rules! messages {
    ($($constant:ident $name:literal $id:literal $severity:ident $explanation:literal;)*) => {
        $(pub const $constant: &Message =
            &Message { name: $name, id: $id, severity: Severity::$severity, explanation: $explanation };)*
        const ALL: &[&Message] = &[$($constant),*];
    };
}

messages! {
    RUNNING "Running" "246e1488c14d44b2bccf3487556966ef" Info "The daemon has started.";
    STATUS "Status" "a5ee4f3dbc9e48a0a7da27473a500b28" Info "This node's phase, or what it waits for, has changed.";
    STALLED "Stalled" "2ae31df0c45c454980512b9b7704a0ac" Warning
        "This node will not go on until someone acts. The message says what it waits for.\n\
         Run `host-upgrader status` and `host-upgrader doctor`.";
    CHECK_FAILED "CheckFailed" "49b5fa301310443f8ca08042933db7b8" Warning
        "The update source failed, so this host may be missing updates. The check is repeated by itself.\n\
         Fix the cause, then run `host-upgrader check`.";
    CHECKS_FAILING "ChecksFailing" "a3c85e1f7b2d4960b4e8d2f61c07a93e" Warning
        "Three checks for updates have failed in a row, so this host may be missing updates. It keeps trying.";
    STEERED "Steered" "5c29f0d84e6a4b13a87f3e91b6d2c470" Info
        "An admin has run a command that steers this node or its pool. `host-upgrader history --commands` lists them.";
    RELOADED "Reloaded" "bc7fc715278543d09e85a189fd68c785" Info "The configuration was read again.";
    CONFIG_REFUSED "ConfigurationRefused" "cd579cfe11fe45be874ac593281d8b6d" Error
        "The configuration has mistakes. A running daemon keeps its old one, but will not start again with this.\n\
         `host-upgrader config` lists them. Fix them, then run `systemctl reload-or-restart host-upgrader`.";
    CONFIG_WARNING "ConfigurationWarning" "6487e19aac1d407ba54b3f1b86bfbadb" Warning
        "A setting weakens a safety check, or cannot take effect. Change it unless you meant it.";
    RIVAL "Rival" "6d00deed74ca4586a995686d37715e3b" Warning
        "Another updater can install or reboot without a slot or a drain. Turn it off as the message says.";
    STATE_LOST "StateLost" "bdc5986488b04215bb8fb62ef72bf270" Warning
        "The state file could not be read and was set aside. Any upgrade under way is recovered from the Node.\n\
         Check the disk. The file that was set aside can be deleted.";
    SAVE_FAILED "SaveFailed" "2b65e5a1e8534e459dc64a4d2410dfac" Error
        "The state cannot be written, so this host will not reboot. Free space in /var/lib/host-upgrader.";
    DELIVERY_FAILED "DeliveryFailed" "0480d9ffd9e345399855f95ca8814360" Warning
        "A webhook, the metrics or the Node's status could not be delivered. Upgrades are not affected.\n\
         Check the address and run `host-upgrader doctor`.";
    STARTED "UpgradeStarted" "e47d8e76018c4f338eb86eef3ea513bf" Info "This node has its slot and begins its upgrade.";
    REBOOTING "Rebooting" "622894fb465d48c39f6e73c513558100" Info "The final check found nothing in the way, and the reboot is being requested.";
    FINISHED "UpgradeFinished" "6072237b99134368b709e7d21fe2de05" Info "This node is back in service and has released its slot.";
    GAVE_WAY "GaveWay" "6d9768c8b0444ed1a7b2c3a3b231d18b" Warning
        "This node stopped its upgrade, returned to service and will try again.\n\
         `host-upgrader plan` shows what would block the next try.";
    FELL_BACK "FellBack" "73edba82bd0447fb9bd1f64606ae839d" Error
        "This node booted its old version in place of the new one, which is now banned in the pool.\n\
         See `journalctl -b -1`. A newer version goes ahead by itself; `host-upgrader resume --retry` clears the ban.";
    FAILED "UpgradeFailed" "50adb84bfceb49f4ad4c8bfa9f2280a7" Error
        "This node is not healthy after its upgrade, and has halted its pool.\n\
         Fix it, then run `host-upgrader resume`.";
    UNVERIFIED "Unverified" "7d3a90e15cb24f68b0e4d7a2f1c8536b" Warning
        "A turn or a soak has shown nothing about its update, for the reason in the message. The pool is not halted,\n\
         and the next node goes alone.";
    SOAK_RESTARTED "SoakRestarted" "4c8e21b7f05d4a96b3d17e62a9c4f08d" Warning
        "The first node on a new version has had trouble, so its soak begins again. The third time bans the version.";
    SOAK_FAILED "SoakFailed" "9b57d0e3a2c84f61b8e4c05d73f19a26" Error
        "The first node on a new version has had trouble that lasted or kept coming back, and the version is banned.\n\
         That node still has it. A newer version goes ahead by itself; `host-upgrader resume --retry` clears the ban.";
    ROUND_HELD "RoundHeld" "e13f6a48c97b4d25a0f8b2d64c7e5391" Error
        "Nodes that took a round have had more trouble than chance explains, and the pool has halted. Look at the nodes\n\
         that are named. If the round is the cause, add it to update.ban. Then run `host-upgrader resume`.";
    POD_OVERSTAYED "PodOverstayed" "ffb970f124e348c78f10eea01986cc45" Warning
        "An evicted pod has not ended, and the reboot will stop it. Look for a finalizer or a hung process,\n\
         or raise drain.grace-period.";
    POD_LEFT "PodLeftRunning" "5b0f3c6e9d2a4f7db1c8a46e07f3d925" Warning
        "A pod tolerates the cordon, and its replacement was put on this node again. It has no volume, so it stays, and\n\
         the reboot will stop it. To have it move, remove its toleration of node.kubernetes.io/unschedulable.";
    NOT_SURGED "PodNotReplaced" "6e1b9c47a0d34f85b2c7e93d5a08f164" Warning
        "A pod asks for a replacement before its eviction, and cannot have one. It is evicted like any other.\n\
         `host-upgrader plan` names such pods, each with the cause.";
    NOT_RETURNED "PodNotReturned" "d47a02e9b5c8416f93a1f60c7e2b85d9" Error
        "A pod was taken out of its ReplicaSet for a drain, and cannot be put back. It runs on, and the daemon keeps trying.\n\
         Apply `host-upgrader manifest --with surge` again, or delete the pod once its replacement is ready.";
    HANDED_OVER "MaintenanceReady" "81f5d3b6c92e47a0a6d4b17e0c39f528" Info
        "This node is drained for maintenance, and stays out until `host-upgrader maintain --done`.";
    VOLUME_LEFT "VolumeLeftMounted" "c91e7a24d6b84e03a5f2187b3d60c4ae" Warning
        "A volume was still in use at drain.volume-timeout, and the node goes on. If no pod has it, the reboot clears it.";
    SERVICE_SHRANK "ServiceShrank" "e2a64c0d91b7483f8c5d37a0b6f41e92" Warning
        "A Service has fewer pods than before this node's drain, and none is starting. It is taken to be scaled down.\n\
         If a pod of it is Pending, fix that. A PodDisruptionBudget would make the next node wait for such a pod.";
    FORCED "PodDeleted" "8dce40a5d2f84f6693fcbe4267223add" Warning
        "drain.force deleted a pod whose eviction was refused. Check its workload and its PodDisruptionBudget.";
    REBOOT_LATE "RebootLate" "73782cc5813a4ca3b25328b3d9d9a7e8" Error
        "The reboot was requested, but the host is still up. It stays cordoned and keeps its slot, since it may yet go.\n\
         See `systemctl list-jobs`. Reboot it, or run `host-upgrader release NODE` if no reboot is under way.";
    PEER_OVERDUE "PeerOverdue" "17d111fd8c404e91b00a019b7c18e5ea" Error
        "Another node should have moved on by now. It keeps its slot, since the update may be the cause.\n\
         Look at its console. Fix it, delete its Node, or run `host-upgrader release NODE`.";
    SLOT_RECLAIMED "SlotReclaimed" "32fe43c5917e4a3da699d1f470ed1df7" Warning
        "A slot was freed because its holder's Node is gone. If that node was the first on an update, the pool has\n\
         halted: find out why it went, then run `host-upgrader resume`.";
    HOLD_RECOVERED "HoldRecovered" "1bbc0aefda36416b824e83f2e592e62a" Warning
        "The Node shows an upgrade that the disk does not, and it is being finished. Pods and workloads cannot be compared\n\
         with how they were before, so it proves nothing to the pool. Check that /var/lib/host-upgrader survives reboots.";
    POLICY_APPLIED "PolicyApplied" "3f6c1d0e8b7a4c52a9d4e07b16c2f583" Info "The pool's policy has changed, and this node runs with it.";
    POLICY_REFUSED "PolicyRefused" "b82e5a47d1c94f0e8a36c7d90f41e2b6" Error
        "The pool's policy has a mistake or cannot be read, and all of it is ignored. The last good one stays active.\n\
        A node that has none waits. `host-upgrader policy` shows the mistake.";
    HOOK_FAILED "HookFailed" "0a942f522a014354a5530534f2756432" Warning
        "A hook failed or timed out. `journalctl -u 'host-upgrader-*'` has its output.";
}

pub fn about(topic: Topic) -> &'static Message {
    match topic {
        Topic::Started => STARTED,
        Topic::Rebooting => REBOOTING,
        Topic::Finished => FINISHED,
        Topic::GaveWay => GAVE_WAY,
        Topic::FellBack => FELL_BACK,
        Topic::Failed => FAILED,
        Topic::PodOverstayed => POD_OVERSTAYED,
        Topic::PodLeft => POD_LEFT,
        Topic::VolumeLeft => VOLUME_LEFT,
        Topic::ServiceShrank => SERVICE_SHRANK,
        Topic::ChecksFailing => CHECKS_FAILING,
        Topic::Steered => STEERED,
        Topic::NotSurged => NOT_SURGED,
        Topic::NotReturned => NOT_RETURNED,
        Topic::HandedOver => HANDED_OVER,
        Topic::Unverified => UNVERIFIED,
        Topic::SoakRestarted => SOAK_RESTARTED,
        Topic::SoakFailed => SOAK_FAILED,
        Topic::RoundHeld => ROUND_HELD,
        Topic::Forced => FORCED,
        Topic::RebootLate => REBOOT_LATE,
        Topic::PeerOverdue => PEER_OVERDUE,
        Topic::SlotReclaimed => SLOT_RECLAIMED,
        Topic::TurnRecovered => HOLD_RECOVERED,
        Topic::PolicyApplied => POLICY_APPLIED,
        Topic::PolicyRefused => POLICY_REFUSED,
    }
}

/// In the format of `/usr/lib/systemd/catalog`.
pub fn catalog() -> String {
    let entry = |Message { name, id, explanation, .. }: &Message| {
        format!(
            "-- {id}\nSubject: host-upgrader: {name}\nDefined-By: host-upgrader\nDocumentation: man:host-upgrader(8)\n\n{explanation}\n"
        )
    };
    ALL.iter().copied().map(entry).collect::<Vec<_>>().join("\n")
}
