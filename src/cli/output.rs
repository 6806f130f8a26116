//! Printing. Text from the cluster is made harmless here, and colour is used only on a terminal.

use crate::{
    base::clock,
    rollout::{
        format::encode_output,
        text::one_line,
        time::{DAY, MINUTE, between, show_duration},
    },
};
use jiff::Timestamp;
use serde::Serialize;
use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good = 32,
    Notable = 33,
    Bad = 31,
    Heading = 1,
}

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// A reader that has gone away, such as `head`, ends the command quietly.
pub fn raw(text: &str) {
    let mut stdout = io::stdout();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        if error.kind() == io::ErrorKind::BrokenPipe {
            std::process::exit(0);
        }
        complain("error", &format!("cannot write the output: {error}"));
        std::process::exit(1);
    }
}

pub fn say(line: &str) {
    raw(&(one_line(line) + "\n"));
}

pub fn complain(level: &str, line: &str) {
    writeln!(io::stderr(), "{level}: {}", one_line(line)).ok();
}

pub fn json(value: &impl Serialize) {
    raw(&(encode_output(value) + "\n"));
}

pub fn paint(tone: Tone, text: &str) -> String {
    let text = one_line(text);
    let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_terminal() && wanted { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text }
}

/// Aligned columns. The last is not padded, so it may be long.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [header.map(Into::into)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// As precise as is useful.
pub fn rounded(duration: Duration) -> String {
    let unit = if duration >= DAY {
        3600
    } else if duration >= 10 * MINUTE {
        60
    } else {
        1
    };
    show_duration(Duration::from_secs(duration.as_secs() / unit * unit))
}

pub fn ago(instant: Timestamp) -> String {
    rounded(between(instant, clock::wall()))
}
