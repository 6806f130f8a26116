//! The report as one HTML page that loads nothing, and can be read without its script.

use super::{Fleet, Question, columns::COLUMNS};
use crate::{
    cli::output,
    report::fleet::{Fix, Standing},
    rollout::time::{DAY, between, show_instant},
};
use html_escape::encode_safe as escape;

/// Up to so many days.
const AGES: [(u32, &str); 4] =
    [(1, "under a day"), (7, "1 to 7 days"), (30, "7 to 30 days"), (u32::MAX, "over 30 days")];
/// A longer cell is folded.
const LONGEST_OPEN: usize = 60;

fn bars(rows: &[(&str, &str, usize)]) -> String {
    let most = rows.iter().map(|(.., count)| *count).max().unwrap_or(0).max(1);
    let bar = |(class, label, count): &(&str, &str, usize)| {
        format!(
            "<span>{label}</span><div><i class={class} style=width:{}%></i></div><b>{count}</b>",
            (100 * count).div_ceil(most)
        )
    };
    format!("<div class=bars>{}</div>", rows.iter().map(bar).collect::<String>())
}

fn cell(text: &str) -> String {
    match text.char_indices().nth(LONGEST_OPEN) {
        Some(_) => {
            format!("<td><details><summary>{}…</summary>{}</details>", escape(&format!("{text:.30}")), escape(text))
        }
        None => format!("<td>{}", escape(text)),
    }
}

pub fn print(fleet: &Fleet, question: &Question) {
    let totals = &fleet.totals;
    let states = Standing::ALL.map(|state| (state.as_str(), state.as_str(), totals.states[state.as_str()]));
    let late: Vec<_> =
        fleet.packed.iter().map(|packed| &packed.0.node).filter(|node| node.state != Standing::Current).collect();
    let bucket = |since| AGES.iter().position(|(days, _)| between(since, totals.time) < DAY * *days);
    let count = |index| late.iter().filter(|node| node.since.and_then(bucket) == index).count();
    let ages = AGES.iter().enumerate().map(|(index, (_, label))| ("behind", *label, count(Some(index))));
    let ages: Vec<_> = ages.chain([("unmanaged", "unknown", count(None))]).collect();
    let subject = match &question.fix {
        Some(Fix::Package(globs)) => format!("Who lacks a fix for {}", globs.join(", ")),
        Some(Fix::Cve(id)) => format!("Who lacks the fix for {id}"),
        None => "Operating system updates".into(),
    };
    let is_shown = |index: usize| question.fix.is_some() || COLUMNS[index].0 != "fix";
    let titles = (0..COLUMNS.len())
        .filter(|index| is_shown(*index))
        .map(|index| format!("<th><button>{}</button>", COLUMNS[index].1));
    let options = Standing::ALL.map(|state| format!("<option>{}", state.as_str()));
    let (current, all) = (totals.states[Standing::Current.as_str()], totals.states.values().sum::<usize>());
    output::raw(&format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>{subject}</title><style>{style}</style>\n<h1>{subject}</h1><p>Cluster {context}, at {time}. {sentences}\n\
         <main><section><h2>{current} of {all} Nodes are current</h2>{states}</section>\n\
         <section><h2>For how long the rest have not been</h2>{ages}</section></main>\n\
         <p><input type=search placeholder='Filter by any text' aria-label=Filter> \
         <select aria-label=State><option value=''>every state{options}</select> <output></output>\n\
         <table><thead><tr>{titles}<tbody>\n",
        subject = escape(&subject),
        style = include_str!("page.css"),
        context = escape(&totals.context),
        time = show_instant(totals.time),
        sentences = fleet.sentences().join(" "),
        states = bars(&states),
        ages = bars(&ages),
        options = options.concat(),
        titles = titles.collect::<String>(),
    ));
    for row in fleet.rows() {
        let cells = row.cells();
        let cells = cells.iter().enumerate().filter(|(index, _)| is_shown(*index)).map(|(_, text)| cell(text));
        output::raw(&format!("<tr class={}>{}\n", row.node.state.as_str(), cells.collect::<String>()));
    }
    output::raw(&format!("</table><script>{}</script></html>\n", include_str!("page.js")));
}
