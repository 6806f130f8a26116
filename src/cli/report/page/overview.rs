//! What a manager reads: the verdict, the pools, the trend, the oldest open fixes and the rounds under way.

use super::html::{self, counted, escape, number};
use crate::{
    cli::report::{
        Fleet,
        times::{Times, show_open_on},
    },
    report::{
        fixes::{FixRow, PoolFixes, median},
        fleet::Standing,
        rounds::{RoundState, RoundView},
    },
    rollout::{
        names::Pool,
        text::few,
        time::{DAY, after, between},
    },
};

const MOST_OPEN: usize = 10;
const MOST_COLUMNS: u32 = 14;

/// One sentence, and the state whose colour it has.
pub fn verdict(fleet: &Fleet) -> (Standing, String) {
    let of = |state: Standing| fleet.totals.states[state.as_str()];
    let all: usize = fleet.totals.states.values().sum();
    let troubled = fleet.packed.iter().filter(|packed| packed.0.node.needs_attention()).count();
    let mut parts = vec![match of(Standing::Current) {
        _ if all == 0 => "There are no nodes".into(),
        1 if all == 1 => "The one node is up to date".into(),
        current if current == all => format!("All {} nodes are up to date", number(all)),
        current => format!(
            "{} of {} {} up to date",
            number(current),
            counted(all, "node", "nodes"),
            if current == 1 { "is" } else { "are" }
        ),
    }];
    parts.extend((troubled > 0).then(|| counted(troubled, "needs an admin", "need an admin")));
    let late = fleet.times.as_ref().map_or(0, Times::late);
    if let Some(times) = &fleet.times {
        let oldest = times.rows().into_iter().find(|(_, row)| row.fixed.is_none());
        let age = oldest.map(|(_, row)| html::length(between(row.first_seen, times.period.now)));
        parts.extend(age.map(|age| format!("the oldest open fix has waited {age}")));
        parts.extend(times.period.within.map(|within| match late {
            0 => format!("no fix took over {}", html::length(within)),
            _ => format!("{} took over {}", counted(late, "fix", "fixes"), html::length(within)),
        }));
    }
    let last = parts.pop().unwrap_or_default();
    let sentence = if parts.is_empty() { format!("{last}.") } else { format!("{}, and {last}.", parts.join(", ")) };
    let state = match troubled + late {
        1.. => Standing::Failing,
        0 if of(Standing::Behind) > 0 => Standing::Behind,
        0 => Standing::Current,
    };
    (state, sentence)
}

pub fn pools(fleet: &Fleet) -> String {
    let times = fleet.times.as_ref().map(Times::by_pool);
    let mut titles = vec!["Pool", "#Nodes", "", "#Up to date", "#Behind", "#Failing", "#Silent", "#No daemon"];
    titles.extend(times.iter().flat_map(|_| ["#Open fixes", "#Median time to patch", "#Worst"]));
    let mut pools: Vec<_> = fleet.states.iter().collect();
    pools.sort_by_key(|(pool, _)| pool.is_none());
    let rows = pools.into_iter().map(|(pool, states)| {
        let counts = Standing::ALL.map(|state| (state.as_str(), states.get(&state).copied().unwrap_or(0)));
        let mut cells = html::word("name", pool.as_deref().unwrap_or("(no pool)"));
        cells += &(html::count("", states.values().sum()) + &html::bar(counts));
        cells.extend(counts.map(|(class, count)| html::count(class, count)));
        if let Some(times) = &times {
            let own = times.iter().find(|it| Some(&it.pool) == pool.as_ref());
            cells += &html::count("", own.map_or(0, |own| own.open));
            let days = [own.and_then(|own| own.median_days), own.and_then(|own| own.worst_days)];
            cells.extend(days.map(|days| html::figure(&days.map_or("·".into(), html::days))));
        }
        cells
    });
    html::section("Pools", &html::table(&titles, rows))
}

/// The median of what was fixed in each week, or in each longer step of a long period.
pub fn trend(times: &Times) -> String {
    let (period, rows) = (times.period, times.rows());
    let span = between(period.start, period.now).as_secs().div_ceil(DAY.as_secs()).max(1) as u32;
    let step = if span <= MOST_COLUMNS { 1 } else { 7 * span.div_ceil(7 * MOST_COLUMNS) };
    let column = |back: u32| {
        let start = period.now.checked_sub(DAY * step * (back + 1)).unwrap_or(period.start);
        let is_in = |row: &&FixRow| row.fixed.is_some_and(|it| start < it && it <= after(start, DAY * step));
        (start, median(rows.iter().map(|(_, row)| *row).filter(is_in).map(|row| row.days).collect()))
    };
    let columns: Vec<_> = (0..span.div_ceil(step)).rev().map(column).collect();
    let Some(highest) = columns.iter().filter_map(|(_, days)| *days).max_by(f64::total_cmp) else {
        return html::section("Time to patch", &html::note("No fix has reached every node in this period."));
    };
    let draw = |(start, days): &(jiff::Timestamp, Option<f64>)| {
        let is_late = days.zip(period.within).is_some_and(|(days, within)| days > within.div_duration_f64(DAY));
        let (class, height) = (if is_late { "failing" } else { "plain" }, 8.0 * days.unwrap_or(0.0) / highest.max(0.1));
        let bar = days.map(|days| format!("<b>{days:.1}</b><i class={class} style=height:{height:.2}em></i>"));
        format!(
            "<div>{}<span>{}</span></div>",
            bar.unwrap_or_default(),
            start.strftime(if step < 28 { "%-d %b" } else { "%b %Y" })
        )
    };
    let each = if step == 7 { "week".into() } else { counted(step as usize, "day", "days").replace("1 day", "day") };
    let legend = format!("Median days from the first sight of a fix until every node had it, for each {each}.");
    let chart = format!("<div class=trend>{}</div>", columns.iter().map(draw).collect::<String>());
    html::section("Time to patch", &(html::note(&legend) + &chart))
}

fn fix_cells(row: &FixRow) -> String {
    let severity = row.severity.map(|severity| severity.to_string()).unwrap_or_default();
    [
        html::word("name", &row.cve.map_or("no known id".into(), String::from)),
        html::word(&severity, &severity),
        html::text(&few(&row.packages)),
        html::word("", &row.pool),
        html::word("", &html::date(row.first_seen)),
    ]
    .concat()
}

fn days_cell(row: &FixRow) -> String {
    match row.late {
        true => format!("<td class='figure failing'>{}, late", html::days(row.days)),
        false => html::figure(&html::days(row.days)),
    }
}

pub fn oldest_open(times: &Times) -> String {
    let open: Vec<_> = times.rows().into_iter().filter(|(_, row)| row.fixed.is_none()).collect();
    if open.is_empty() {
        return html::section("Oldest open fixes", &html::note("No fix is open."));
    }
    let row = |(pool, row): &(&PoolFixes, &FixRow)| {
        fix_cells(row) + &days_cell(row) + &html::text(&show_open_on(&pool.open_on(row)))
    };
    let titles = ["Fix", "Severity", "Packages", "Pool", "First seen", "#Open for", "Open on"];
    let more = open.len().checked_sub(MOST_OPEN).filter(|more| *more > 0);
    let more = more.map(|more| html::note(&counted(more, "newer fix is open too.", "newer fixes are open too.")));
    html::section(
        "Oldest open fixes",
        &(html::table(&titles, open.iter().take(MOST_OPEN).map(row)) + &more.unwrap_or_default()),
    )
}

pub fn every_fix(times: &Times) -> String {
    let row = |(_, row): (_, &FixRow)| {
        fix_cells(row)
            + &row.fixed.map_or(html::word("behind", "open"), |at| html::word("", &html::date(at)))
            + &days_cell(row)
    };
    let titles = ["Fix", "Severity", "Packages", "Pool", "First seen", "Fixed everywhere", "#Took"];
    html::section("Every fix", &html::table(&titles, times.rows().into_iter().rev().map(row)))
}

pub fn rounds(rounds: &[(Pool, RoundView)]) -> String {
    if rounds.is_empty() {
        return html::section("Rounds under way", &html::note("No update is rolling out."));
    }
    let row = |(pool, round): &(Pool, RoundView)| {
        let (class, state) = match round.state {
            RoundState::Trying | RoundState::AwaitingBoot => ("behind", "a first node tries it"),
            RoundState::Soaking => ("behind", "a first node runs it"),
            RoundState::Proven => ("current", "rolling out"),
            RoundState::Banned => ("failing", "banned"),
        };
        let (done, all) = (round.nodes_with_it, round.nodes_in_pool);
        let progress = html::bar([(class, done), ("rest", all - done)]);
        let count = format!("<td class=figure>{} of {}", escape(&number(done)), number(all));
        [html::word("name", pool), html::text(&round.subject()), html::word(class, state), progress, count].concat()
    };
    html::section("Rounds under way", &html::table(&["Pool", "Update", "State", "", "#Nodes"], rounds.iter().map(row)))
}
