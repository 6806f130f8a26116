//! The report as one HTML page that loads nothing, and can be read without its script.

mod html;
mod overview;

use super::{Fleet, Question, columns::Row};
use crate::{
    cli::output,
    report::{
        fleet::{Fix, Standing},
        pool::reason_in,
        rounds::RoundView,
    },
    rollout::{names::Pool, time::between},
};
use html::escape;
use jiff::Timestamp;

/// With more, paper gets only the first.
const MOST_PRINTED: usize = 200;

fn node_row(row: &Row, now: Timestamp) -> String {
    let [name, pool, state, running, kernel, .., lacks] =
        row.brief(now).map(|cell| if cell == "-" { String::new() } else { cell });
    let (node, state) = (&row.node, state.split(' ').next().unwrap_or_default().to_owned());
    let age = |instant: Option<Timestamp>, suffix| html::age(instant.map(|instant| between(instant, now)), suffix);
    let status = node.status.as_deref().filter(|_| node.state != Standing::Current);
    let cells = [
        html::word("name", &name),
        html::word("", &pool),
        html::word(&state, &state),
        age(node.since, ""),
        html::text(
            &[running, kernel.replace("->", "→")]
                .into_iter()
                .filter(|it| !it.is_empty())
                .collect::<Vec<_>>()
                .join(", "),
        ),
        html::text(&lacks),
        html::text(&if node.state == Standing::Current { String::new() } else { row.cves() }),
        age(node.last_check, " ago"),
        html::text(&status.map(reason_in).unwrap_or_default()),
    ];
    format!("<tr data-state={state}>{}\n", cells.concat())
}

fn print_nodes(fleet: &Fleet) {
    let titles = ["Node", "Pool", "State", "For", "Runs", "Lacks", "CVE ids", "Last check", "Status"];
    let titles = titles.map(|title| format!("<th><button>{title}</button>")).concat();
    let options = Standing::ALL.map(|state| format!("<option>{}", state.as_str())).concat();
    let is_long = fleet.packed.len() > MOST_PRINTED;
    let paper = format!("<p class='note paper'>On paper, only the first {MOST_PRINTED} are listed.</p>");
    output::raw(&format!(
        "<section id=nodes><h2>Nodes</h2>{}<p class=controls><input type=search placeholder='Filter by any text' aria-label=Filter> \
         <select aria-label=State><option value=''>every state{options}</select> <output></output></p>\n\
         <table><thead><tr>{titles}<tbody>\n",
        if is_long { &paper } else { "" },
    ));
    fleet.rows().for_each(|row| output::raw(&node_row(&row, fleet.totals.time)));
    output::raw("</table></section>\n");
}

pub fn print(fleet: &Fleet, rounds: &[(Pool, RoundView)], question: &Question) {
    let subject = escape(&match &question.fix {
        Some(Fix::Package(globs)) => format!("Who lacks a fix for {}", globs.join(", ")),
        Some(Fix::Cve(id)) => format!("Who lacks the fix for {id}"),
        None => "Operating system updates".into(),
    });
    let (state, verdict) = overview::verdict(fleet);
    let verdict = fleet.sentences().get(1).cloned().unwrap_or(verdict);
    let period = fleet.times.as_ref().map(|times| format!(" · fixes since {}", html::date(times.period.start)));
    output::raw(&format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>{subject}</title><style>{style}</style>\n<header class={state}><h1>{verdict}</h1>\n\
         <p class=note>{subject} · cluster {context} · {time}{period}</p></header>\n",
        style = include_str!("page.css"),
        state = state.as_str(),
        verdict = escape(&verdict),
        context = escape(&fleet.totals.context),
        time = fleet.totals.time.strftime("%-d %b %Y, %H:%M UTC"),
        period = period.unwrap_or_default(),
    ));
    output::raw(&overview::pools(fleet));
    if let Some(times) = &fleet.times {
        output::raw(&[overview::trend(times), overview::oldest_open(times), overview::rounds(rounds)].concat());
        let gaps: String = times.gaps().iter().map(|gap| html::note(gap)).collect();
        output::raw(&if gaps.is_empty() { gaps } else { html::section("What this report does not know", &gaps) });
    }
    print_nodes(fleet);
    fleet.times.iter().filter(|_| question.since.is_some()).for_each(|times| output::raw(&overview::every_fix(times)));
    output::raw(&format!("<script>{}</script></html>\n", include_str!("page.js")));
}
