//! A turn as format 1 of the state has it. Going back may bring back an older daemon, so each stage that one does not
//! know is written as the nearest that it does, with a field beside it.

use super::{Back, BootCause, DrainStep, Outcome, Stage, Turn};
use crate::rollout::pool::Holder;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DRAINED: Stage = Stage::Draining { step: DrainStep::FinalCheck };

#[derive(Serialize, Deserialize)]
struct StoredTurn {
    #[serde(flatten)]
    turn: Turn,
    failure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<Undo>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cut_off: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Undo {
    Begun,
    Ended,
}

impl From<&Turn> for StoredTurn {
    fn from(turn: &Turn) -> Self {
        let mut undo = turn.has_undone.then_some(Undo::Ended);
        let stage = match &turn.stage {
            Stage::Maintaining { .. } => DRAINED,
            Stage::GoingBack { reason, next } | Stage::CutOff { reason, next } => match next {
                Back::RestorePackages => {
                    undo = Some(Undo::Begun);
                    Stage::Failed { reason: reason.clone() }
                }
                Back::BootOld => Stage::Rebooting,
                Back::JudgeBoot => Stage::Booted { cause: BootCause::Requested },
            },
            stage => stage.clone(),
        };
        let failure = turn.failure().map(Into::into);
        let cut_off = matches!(turn.stage, Stage::CutOff { .. });
        Self { turn: Turn { stage, holder: turn.shown_holder(), ..turn.clone() }, failure, undo, cut_off }
    }
}

impl From<StoredTurn> for Turn {
    fn from(StoredTurn { mut turn, failure, undo, cut_off }: StoredTurn) -> Self {
        let has_failed = failure.is_some();
        let reason = failure.unwrap_or_default();
        match &mut turn.stage {
            Stage::Failed { .. } if undo == Some(Undo::Begun) => turn.stage = Back::RestorePackages.because(reason),
            Stage::Rebooting if has_failed => turn.stage = Back::BootOld.because(reason),
            Stage::Booted { .. } if has_failed => turn.stage = Back::JudgeBoot.because(reason),
            Stage::Failed { reason: unset } => *unset = reason,
            Stage::Verifying { outcome }
            | Stage::Confirming { outcome }
            | Stage::Recovering { outcome }
            | Stage::Leaving { outcome } => match outcome {
                Outcome::Failed { reason: unset } => *unset = reason,
                Outcome::FellBack { .. } if has_failed => *outcome = Outcome::WentBack { reason },
                _ => {}
            },
            &mut DRAINED if turn.holder.handed_over => {
                turn.stage = Stage::Maintaining { has_pods: turn.holder.has_pods }
            }
            _ => {}
        }
        if let (Stage::GoingBack { reason, next }, true) = (&turn.stage, cut_off) {
            turn.stage = Stage::CutOff { reason: reason.clone(), next: *next };
        }
        let holder = Holder { handed_over: false, has_pods: false, ..turn.holder };
        Self { holder, has_undone: undo.is_some(), ..turn }
    }
}

pub fn serialize<S: Serializer>(turn: &Option<Turn>, to: S) -> Result<S::Ok, S::Error> {
    turn.as_ref().map(StoredTurn::from).serialize(to)
}

pub fn deserialize<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<Turn>, D::Error> {
    Ok(Option::<StoredTurn>::deserialize(stored)?.map(Turn::from))
}
