//! How long each fix took in one pool: its log, brought up to date by what its nodes say now.

use super::{Census, Fix, Log};
use crate::rollout::{
    names::{NodeName, Pool},
    round::{Cve, Severity},
    text::few,
    time::{DAY, after, between},
};
use jiff::Timestamp;
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// A node whose mirror lags sees a fix late, perhaps after the rest have it.
const SAME_FIX_FOR: Duration = Duration::from_secs(7 * DAY.as_secs());

/// One CVE id, or one update without a known id.
#[derive(Clone, Debug, Serialize)]
pub struct FixRow {
    pub cve: Option<Cve>,
    pub severity: Option<Severity>,
    pub pool: Pool,
    pub packages: BTreeSet<String>,
    pub first_seen: Timestamp,
    /// `None` while it is open.
    pub fixed: Option<Timestamp>,
    /// Until it was fixed, or so far.
    pub days: f64,
    pub late: bool,
    /// Its places in the pool's log.
    #[serde(skip)]
    entries: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject<'a> {
    Id(Cve),
    /// Of a source package.
    Version(&'a str, &'a str),
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PoolTimes {
    pub pool: Pool,
    pub fixed: usize,
    pub open: usize,
    pub late: usize,
    /// Of those that are fixed.
    pub median_days: Option<f64>,
    /// Also of those that are open.
    pub worst_days: Option<f64>,
}

/// The nodes on which a fix is open.
#[derive(Default, Serialize)]
pub struct OpenOn<'a> {
    pub nodes: Vec<&'a NodeName>,
    /// They may lack it.
    pub unknown_nodes: Vec<&'a NodeName>,
}

#[derive(Clone, Copy)]
pub struct Period {
    pub start: Timestamp,
    pub now: Timestamp,
    /// What takes longer is late.
    pub within: Option<Duration>,
}

pub struct PoolFixes {
    pub pool: Pool,
    /// The oldest first.
    pub rows: Vec<FixRow>,
    /// What the answer lacks, in sentences.
    pub gaps: Vec<String>,
    log: Log,
    census: Census,
}

pub fn median(mut days: Vec<f64>) -> Option<f64> {
    days.sort_by(f64::total_cmp);
    let middle = days.get(days.len() / 2)? + days.get((days.len() - 1) / 2)?;
    Some((middle * 5.0).round() / 10.0)
}

fn gaps_in(log: Option<&Log>, pool: &Pool, period: Period) -> Vec<String> {
    let day = |instant: Timestamp| instant.strftime("%-d %b %Y").to_string();
    let Some(log) = log else {
        let fix = "apply `host-upgrader manifest` again";
        return vec![format!("Pool {pool} keeps no log of fixes, so only what is open now is known; {fix}.")];
    };
    let late_start = match &log.span {
        None => Some(format!("Pool {pool} has logged no fix yet.")),
        Some(span) => {
            (period.start < span.began).then(|| format!("The log of pool {pool} begins on {}.", day(span.began)))
        }
    };
    let cut = log.span.as_ref().and_then(|span| span.cut).filter(|cut| period.start <= *cut);
    let cut =
        cut.map(|cut| format!("The log of pool {pool} was full, and has lost what was fixed until {}.", day(cut)));
    let unreadable =
        (log.unreadable > 0).then(|| format!("{} entries in the log of pool {pool} cannot be read.", log.unreadable));
    [late_start, cut, unreadable].into_iter().flatten().collect()
}

impl FixRow {
    fn new(pool: &Pool, cve: Option<Cve>, index: usize, fix: &Fix) -> Self {
        let without_id = || fix.packages.iter().map(|name| format!("{name} {}", fix.number)).collect();
        Self {
            cve,
            severity: fix.severity,
            pool: pool.clone(),
            packages: if cve.is_some() { fix.packages.clone() } else { without_id() },
            first_seen: fix.seen,
            fixed: fix.fixed,
            days: 0.0,
            late: false,
            entries: vec![index],
        }
    }

    /// The same id in another package, or the same fix again.
    fn extend(&mut self, index: usize, fix: &Fix) {
        self.packages.extend(fix.packages.iter().filter(|_| self.cve.is_some()).cloned());
        self.severity = self.severity.max(fix.severity);
        self.fixed = self.fixed.zip(fix.fixed).map(|(one, other)| one.max(other));
        self.entries.push(index);
    }
}

impl PoolFixes {
    /// A fix that comes back much later, as with a node from an old image, gets a row of its own.
    pub fn new(pool: Pool, log: Option<Log>, census: Census, period: Period) -> Self {
        let mut gaps = gaps_in(log.as_ref(), &pool, period);
        let mut log = log.unwrap_or_default();
        let closed = |log: &Log| log.fixes.iter().filter(|fix| fix.fixed.is_some()).count();
        let logged = closed(&log);
        log.take_in(&census, period.now);
        if closed(&log) > logged {
            let count = closed(&log) - logged;
            gaps.push(format!("Updates whose end pool {pool} has not logged, so that they count until now: {count}."));
        }
        log.fixes.sort_by_key(|fix| fix.seen);
        let (mut rows, mut last_of) = (Vec::<FixRow>::new(), BTreeMap::<_, usize>::new());
        for (index, fix) in log.fixes.iter().enumerate() {
            let without_id = fix.cves.is_empty().then_some(Subject::Version(&fix.source, &fix.number));
            for subject in fix.cves.iter().copied().map(Subject::Id).chain(without_id) {
                let is_recent = |row: &&usize| rows[**row].fixed.is_none_or(|at| fix.seen <= after(at, SAME_FIX_FOR));
                match last_of.get(&subject).filter(is_recent) {
                    Some(&row) => rows[row].extend(index, fix),
                    None => {
                        last_of.insert(subject, rows.len());
                        let cve = if let Subject::Id(cve) = subject { Some(cve) } else { None };
                        rows.push(FixRow::new(&pool, cve, index, fix));
                    }
                }
            }
        }
        rows.retain(|row| row.fixed.is_none_or(|fixed| period.start <= fixed));
        let without_id = rows.iter().filter(|row| row.cve.is_none()).count();
        gaps.extend((without_id > 0).then(|| format!("In pool {pool}, updates without known CVE ids: {without_id}.")));
        let sentinels = Some(&census.sentinels).filter(|nodes| !nodes.is_empty()).map(few);
        gaps.extend(sentinels.map(|nodes| format!("A sentinel names no fix, so this leaves out {nodes}.")));
        for row in &mut rows {
            let took = between(row.first_seen, row.fixed.unwrap_or(period.now));
            row.days = (took.div_duration_f64(DAY) * 10.0).round() / 10.0;
            row.late = period.within.is_some_and(|within| took > within);
        }
        Self { pool, rows, gaps, log, census }
    }

    pub fn open_on(&self, row: &FixRow) -> OpenOn<'_> {
        let open = || row.entries.iter().map(|&index| &self.log.fixes[index]).filter(|fix| fix.fixed.is_none());
        let lacking: BTreeSet<_> = open().flat_map(|fix| self.census.lacking(fix)).collect();
        let in_doubt: BTreeSet<_> = open().flat_map(|fix| self.census.in_doubt(fix)).collect();
        let names = |nodes: &BTreeSet<usize>| nodes.iter().filter_map(|&index| self.census.name(index)).collect();
        OpenOn { nodes: names(&lacking), unknown_nodes: names(&(&in_doubt - &lacking)) }
    }

    pub fn times(&self) -> PoolTimes {
        let fixed: Vec<_> = self.rows.iter().filter(|row| row.fixed.is_some()).map(|row| row.days).collect();
        PoolTimes {
            pool: self.pool.clone(),
            fixed: fixed.len(),
            open: self.rows.len() - fixed.len(),
            late: self.rows.iter().filter(|row| row.late).count(),
            median_days: median(fixed),
            worst_days: self.rows.iter().map(|row| row.days).max_by(f64::total_cmp),
        }
    }
}
