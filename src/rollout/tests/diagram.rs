//! The state diagram of the manual, from the steps that `decide` really takes.

use super::searches::walk;
use crate::rollout::node::{Outcome, Phase, Stage};
use std::collections::BTreeSet;

#[test]
fn the_manual_has_the_state_diagram() {
    let mut edges = BTreeSet::from([
        (Phase::Idle, Phase::Staging),
        (Phase::Staging, Phase::Idle),
        (Phase::Staging, Phase::Waiting),
    ]);
    walk(|moment| {
        for turn in moment.world.hosts.iter().flat_map(|host| &host.state.turn) {
            edges.extend(turn.timeline.windows(2).map(|pair| (pair[0].0, pair[1].0)));
            if let Stage::Leaving { outcome } = &turn.stage {
                let is_pending = matches!(outcome, Outcome::GaveWay { .. } | Outcome::LostRace | Outcome::Interrupted);
                edges.insert((turn.phase(), if is_pending { Phase::Waiting } else { Phase::Idle }));
            }
        }
    });
    let lines: String =
        edges.iter().filter(|(from, to)| from != to).map(|(from, to)| format!("  {from} --> {to}\n")).collect();
    let diagram = format!("```mermaid\nstateDiagram-v2\n  direction LR\n{lines}```");
    assert!(include_str!("../../../docs/architecture.md").contains(&diagram), "architecture.md needs this:\n{diagram}");
}
