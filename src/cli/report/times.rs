//! `report --since`: how long each fix took, and where it is still open.

use super::{Question, csv_line};
use crate::{
    cli::output,
    kube::{cluster::Cluster, error::Error},
    report::{
        fixes::{Census, FixRow, Log, OpenOn, Period, PoolFixes, PoolTimes},
        fleet::Fix,
    },
    rollout::{
        format::harmless_json,
        names::{NodeName, Pool},
        text::{few, matches_any, one_line},
        time::DAY,
    },
};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeMap;

/// The page shows this much without `--since`.
const USUAL_DAYS: u32 = 90;
/// A cell of a spreadsheet holds no more.
const MOST_NAMES: usize = 100;

pub struct Times {
    pub period: Period,
    pub pools: Vec<PoolFixes>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    row: &'a FixRow,
    #[serde(flatten)]
    open_on: OpenOn<'a>,
}

pub fn show_days(days: Option<f64>) -> String {
    days.map_or("-".into(), |days| format!("{days:.1}"))
}

pub fn show_open_on(OpenOn { nodes, unknown_nodes }: &OpenOn<'_>) -> String {
    let unknown = (!unknown_nodes.is_empty()).then(|| format!("unknown for {}", few(unknown_nodes)));
    [(!nodes.is_empty()).then(|| few(nodes)), unknown].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

impl Times {
    pub async fn read(cluster: &Cluster, censuses: BTreeMap<Pool, Census>, question: &Question) -> Result<Self, Error> {
        let now = cluster.now();
        let start = now.checked_sub(question.since.unwrap_or(USUAL_DAYS * DAY)).unwrap_or(Timestamp::MIN);
        let period = Period { start, now, within: question.within };
        let is_meant = |row: &FixRow| match &question.fix {
            // An open update without ids may be the one.
            Some(Fix::Cve(id)) => row.cve.map_or(row.fixed.is_none(), |cve| cve == *id),
            Some(Fix::Package(globs)) => {
                row.packages.iter().any(|package| matches_any(globs, package.split(' ').next().unwrap_or_default()))
            }
            None => true,
        };
        let mut pools = Vec::new();
        for (pool, census) in censuses {
            let log = cluster.with_pool(pool.clone()).fix_log().await?.map(|stored| Log::whole(&stored.entries));
            let mut fixes = PoolFixes::new(pool, log, census, period);
            fixes.rows.retain(is_meant);
            pools.push(fixes);
        }
        Ok(Self { period, pools })
    }

    /// The oldest first.
    pub fn rows(&self) -> Vec<(&PoolFixes, &FixRow)> {
        let mut rows: Vec<_> =
            self.pools.iter().flat_map(|pool| pool.rows.iter().map(move |row| (pool, row))).collect();
        rows.sort_by_key(|(_, row)| row.first_seen);
        rows
    }

    pub fn by_pool(&self) -> Vec<PoolTimes> {
        self.pools.iter().map(PoolFixes::times).collect()
    }

    pub fn gaps(&self) -> Vec<String> {
        self.pools.iter().flat_map(|pool| pool.gaps.clone()).collect()
    }

    pub fn late(&self) -> usize {
        self.by_pool().iter().map(|pool| pool.late).sum()
    }

    pub fn print_table(&self) {
        let day = |instant: Timestamp| instant.strftime("%F").to_string();
        let row = |(pool, row): (&PoolFixes, &FixRow)| {
            [
                row.cve.map_or("-".into(), String::from),
                row.severity.map_or("-".into(), |severity| severity.to_string()),
                row.pool.to_string(),
                few(&row.packages),
                day(row.first_seen),
                row.fixed.map_or("open".into(), day),
                show_days(Some(row.days)) + if row.late { " late" } else { "" },
                show_open_on(&pool.open_on(row)),
            ]
        };
        let header = ["CVE", "SEVERITY", "POOL", "PACKAGES", "FIRST SEEN", "FIXED", "DAYS", "OPEN ON"];
        output::raw(&format!("\n{}", output::table(header, self.rows().into_iter().map(row))));
        let totals = self.by_pool().into_iter().map(|it| {
            let [fixed, open, late] = [it.fixed, it.open, it.late].map(|count| count.to_string());
            let late = if self.period.within.is_some() { late } else { "-".into() };
            [it.pool.to_string(), fixed, open, late, show_days(it.median_days), show_days(it.worst_days)]
        });
        let header = ["POOL", "FIXED", "OPEN", "LATE", "MEDIAN DAYS", "WORST DAYS"];
        output::raw(&format!("\n{}\n", output::table(header, totals)));
        self.gaps().iter().for_each(|gap| output::say(gap));
    }

    /// Further fields of an object that is being printed.
    pub fn print_json(&self) {
        let (start, pools, gaps) = (self.period.start, self.by_pool(), self.gaps());
        let [start, pools, gaps] = [harmless_json(&start), harmless_json(&pools), harmless_json(&gaps)];
        output::raw(&format!(",\"since\":{start},\"pools\":{pools},\"gaps\":{gaps},\"fixes\":["));
        for (index, (pool, row)) in self.rows().into_iter().enumerate() {
            let listed = Listed { row, open_on: pool.open_on(row) };
            output::raw(&format!("{}{}", if index == 0 { "" } else { "," }, harmless_json(&listed)));
        }
        output::raw("]");
    }

    pub fn print_csv(&self) {
        let header =
            ["cve", "severity", "pool", "packages", "first_seen", "fixed", "days", "late", "nodes", "unknown_nodes"];
        output::raw(&csv_line(header.map(Into::into)));
        let names = |nodes: &[&NodeName]| {
            let more =
                nodes.len().checked_sub(MOST_NAMES).filter(|more| *more > 0).map(|more| format!("and {more} more"));
            nodes.iter().take(MOST_NAMES).map(ToString::to_string).chain(more).collect::<Vec<_>>().join(", ")
        };
        for (pool, row) in self.rows() {
            let open_on = pool.open_on(row);
            output::raw(&csv_line([
                row.cve.map(String::from).unwrap_or_default(),
                row.severity.map(|severity| severity.to_string()).unwrap_or_default(),
                row.pool.to_string(),
                one_line(&row.packages.iter().cloned().collect::<Vec<_>>().join(", ")),
                format!("{:.0}", row.first_seen),
                row.fixed.map(|fixed| format!("{fixed:.0}")).unwrap_or_default(),
                show_days(Some(row.days)),
                row.late.to_string(),
                names(&open_on.nodes),
                names(&open_on.unknown_nodes),
            ]));
        }
        self.gaps().iter().for_each(|gap| output::complain("warning", gap));
    }
}
