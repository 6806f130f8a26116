//! When a rollout will end, if its turns go on as those that were measured.

use crate::rollout::{policy::Windows, time::after};
use jiff::Timestamp;
use std::time::Duration;

/// So many windows in a row that are too short mean that all are.
const MOST_WINDOWS_TRIED: usize = 60;

pub struct Outlook<'a> {
    pub now: Timestamp,
    /// Before this no further node starts.
    pub resumes: Timestamp,
    /// When each turn that is under way began.
    pub under_way: Vec<Timestamp>,
    /// The nodes that wait, in groups that may be out together: how many, and how many at once. That of the holders is first.
    pub groups: Vec<(usize, usize)>,
    /// Those that have yet to prove the update, one after another. Their soaks run side by side.
    pub first_nodes: usize,
    pub soak: Duration,
    pub turn: Duration,
    /// The part of a turn for which the window must be open.
    pub in_window: Duration,
    pub windows: &'a Windows,
}

#[derive(Debug, PartialEq)]
pub struct Estimate {
    pub end: Timestamp,
    pub windows: usize,
}

impl Outlook<'_> {
    /// `None` if no window is long enough for a turn.
    pub fn estimate(&self) -> Option<Estimate> {
        let mut schedule = Schedule { outlook: self, closes: None, windows: 0 };
        // When each slot is free again.
        let mut slots: Vec<_> = self.under_way.iter().map(|began| after(*began, self.turn).max(self.now)).collect();
        let mut groups: Vec<_> = self.groups.iter().copied().filter(|(nodes, _)| *nodes > 0).collect();
        let mut free = self.resumes.max(self.now);
        let last = |slots: &[Timestamp], free: Timestamp| slots.iter().copied().fold(free, Timestamp::max);
        if self.first_nodes > 0 && !groups.is_empty() {
            for _ in slots.len()..self.first_nodes {
                let Some((waiting, _)) = groups.iter_mut().find(|(nodes, _)| *nodes > 0) else { break };
                slots = vec![schedule.end_of_turn(last(&slots, free))?];
                *waiting -= 1;
            }
            if groups.iter().any(|(nodes, _)| *nodes > 0) {
                free = after(last(&slots, self.now), self.soak).max(free);
            }
        }
        for (nodes, at_once) in groups {
            slots.resize(at_once.max(slots.len()).max(1), free);
            for _ in 0..nodes {
                let slot = slots.iter_mut().min()?;
                *slot = schedule.end_of_turn(free.max(*slot))?;
            }
            free = last(&std::mem::take(&mut slots), free);
        }
        let end = if self.groups.iter().all(|(nodes, _)| *nodes == 0) { last(&slots, self.now) } else { free };
        Some(Estimate { end, windows: schedule.windows })
    }
}

struct Schedule<'a> {
    outlook: &'a Outlook<'a>,
    /// The end of the window that was last used.
    closes: Option<Timestamp>,
    windows: usize,
}

impl Schedule<'_> {
    fn end_of_turn(&mut self, earliest: Timestamp) -> Option<Timestamp> {
        let Outlook { windows, in_window, turn, .. } = *self.outlook;
        let fits = |start, end: Timestamp| after(start, in_window) < end;
        if self.closes.is_some_and(|end| fits(earliest, end)) && windows.is_open(earliest) {
            return Some(after(earliest, turn));
        }
        let mut coming = windows
            .upcoming(earliest)
            .take(MOST_WINDOWS_TRIED)
            .map(|(start, end)| (start, end.unwrap_or(Timestamp::MAX)));
        let (start, end) = coming.find(|(start, end)| fits(*start, *end))?;
        self.windows += usize::from(self.closes.replace(end) != Some(end));
        Some(after(start, turn))
    }
}
