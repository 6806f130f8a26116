//! The parts of the page. Text becomes markup only here, and is always escaped.

use crate::rollout::{
    text::one_line,
    time::{DAY, HOUR, MINUTE},
};
use jiff::Timestamp;
use std::time::Duration;

/// A longer cell is folded.
const LONGEST_OPEN: usize = 90;

pub fn escape(text: &str) -> String {
    html_escape::encode_safe(&one_line(text)).into()
}

/// 5,000
pub fn number(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// "1 node", "2 fixes"
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{} {}", number(count), if count == 1 { one } else { many })
}

pub fn date(instant: Timestamp) -> String {
    instant.strftime("%-d %b %Y").to_string()
}

/// In its largest unit.
pub fn length(duration: Duration) -> String {
    let count = |unit: Duration| (duration.as_secs() / unit.as_secs()) as usize;
    match (count(DAY), count(HOUR), count(MINUTE)) {
        (0, 0, 0) => "under a minute".into(),
        (0, 0, minutes) => counted(minutes, "minute", "minutes"),
        (0, hours, _) => counted(hours, "hour", "hours"),
        (days, ..) => counted(days, "day", "days"),
    }
}

pub fn days(days: f64) -> String {
    if days < 0.1 { "under 2 hours".into() } else { format!("{days:.1} days") }
}

pub fn text(text: &str) -> String {
    match text.char_indices().nth(LONGEST_OPEN) {
        Some(_) => {
            format!("<td><details><summary>{}…</summary>{}</details>", escape(&format!("{text:.60}")), escape(text))
        }
        None => format!("<td>{}", escape(text)),
    }
}

/// It stays on one line, and has the colour of its class.
pub fn word(class: &str, text: &str) -> String {
    format!("<td class='word {class}'>{}", escape(text))
}

/// A zero is left out, so that the rest stand out.
pub fn count(class: &str, count: usize) -> String {
    if count == 0 { "<td class=figure>·".into() } else { format!("<td class='figure {class}'>{}", number(count)) }
}

pub fn figure(text: &str) -> String {
    format!("<td class=figure>{}", escape(text))
}

/// It is sorted by its length, and not by its words.
pub fn age(duration: Option<Duration>, suffix: &str) -> String {
    duration.map_or("<td>".into(), |it| format!("<td class=word data-order={}>{}{suffix}", it.as_secs(), length(it)))
}

/// Its parts have these classes and sizes.
pub fn bar(parts: impl IntoIterator<Item = (&'static str, usize)>) -> String {
    let parts = parts.into_iter().filter(|(_, size)| *size > 0);
    format!(
        "<td><div class=bar>{}</div>",
        parts.map(|(class, size)| format!("<i class={class} style=flex:{size}></i>")).collect::<String>()
    )
}

/// A title that begins with `#` is of figures.
pub fn table(titles: &[&str], rows: impl IntoIterator<Item = String>) -> String {
    let title =
        |title: &&str| title.strip_prefix('#').map_or(format!("<th>{title}"), |it| format!("<th class=figure>{it}"));
    let rows: String = rows.into_iter().map(|cells| format!("<tr>{cells}\n")).collect();
    format!("<table><thead><tr>{}<tbody>\n{rows}</table>", titles.iter().map(title).collect::<String>())
}

pub fn section(title: &str, body: &str) -> String {
    format!("<section><h2>{}</h2>{body}</section>\n", escape(title))
}

pub fn note(text: &str) -> String {
    format!("<p class=note>{}</p>", escape(text))
}
