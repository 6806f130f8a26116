//! What admins tell a pool by command, and no daemon can write: an emergency, approved rounds, and to go back.
//! Every order loosens something, so a node that knows of one reads it again before it acts.

use super::Emergency;
use crate::rollout::{
    cluster::Labels,
    format::{Stored, decode},
    names::{Pool, TargetId},
    round::{List, NoList, Revert, Version},
    text::one_line,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const EMERGENCY: &str = "expedite";
pub const REVERT: &str = "revert";
const APPROVAL: &str = "approved-from.";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Orders {
    /// It may have ended.
    pub emergency: Option<Emergency>,
    pub approved: Vec<Approved>,
    /// It may have ended too.
    pub revert: Option<Revert>,
}

/// A round that may be taken once `rollout.follow-delay` has passed since it was finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Approved {
    pub id: TargetId,
    pub finished: Timestamp,
    /// When the pool was told, so that its nodes download it.
    pub approved: Timestamp,
    /// `None` for a release.
    pub list: Option<List>,
}

/// The rounds that one pool has finished, as `approve` stores them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub pool: Pool,
    pub approved: Timestamp,
    pub rounds: Vec<FinishedRound>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedRound {
    pub name: String,
    pub finished: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<TargetId>,
    /// Lines of a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
}

impl Stored for Approval {
    const VERSION: u64 = 1;
}

impl Approval {
    pub fn key_for(pool: &Pool) -> String {
        format!("{APPROVAL}{pool}")
    }
}

impl FinishedRound {
    /// `None` for a release.
    pub fn list(&self) -> Result<Option<List>, NoList> {
        let versions = self.packages.iter().map(|line| Version::parse(line)).collect::<Option<_>>();
        self.release.is_none().then(|| List::new(versions.ok_or(NoList::Damaged)?)).transpose()
    }

    fn approved_at(&self, approved: Timestamp) -> Option<Approved> {
        let list = self.list().ok()?;
        let id = self.release.as_ref().or(list.as_ref().map(List::id))?.clone();
        Some(Approved { id, finished: self.finished, approved, list })
    }
}

impl Orders {
    /// Every order loosens something, so one that cannot be read is left out.
    pub fn read(data: &Labels) -> Self {
        let emergency = data.get(EMERGENCY).and_then(|text| decode::<Emergency>(text).ok());
        let approvals = data.iter().filter(|(key, _)| key.starts_with(APPROVAL));
        let approvals: Vec<Approval> = approvals.filter_map(|(_, text)| decode(text).ok()).collect();
        let rounds = approvals
            .iter()
            .flat_map(|approval| approval.rounds.iter().map(|round| round.approved_at(approval.approved)));
        Self {
            emergency: emergency.map(|emergency| Emergency {
                reason: one_line(&emergency.reason),
                packages: emergency.packages.iter().map(|glob| one_line(glob)).collect(),
                ..emergency
            }),
            approved: rounds.flatten().collect(),
            revert: data.get(REVERT).and_then(|text| decode(text).ok()),
        }
    }
}
