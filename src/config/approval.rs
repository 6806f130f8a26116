//! The file that carries finished rounds from `export` to `approve`. People review and edit it.

use super::text;
use crate::rollout::{
    names::{Pool, TargetId},
    pool::{Approval, FinishedRound},
    round::Version,
    text::one_line,
};
use jiff::Timestamp;
use serde::Deserialize;
use toml::Value;

const LIMIT: usize = 256 << 10;
const VERSION: u64 = 1;
const LONGEST_RELEASE: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u64,
    pool: String,
    #[serde(default)]
    round: Vec<Round>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Round {
    name: String,
    finished: String,
    release: Option<String>,
    #[serde(default)]
    packages: Vec<String>,
}

pub fn write_approval(pool: &Pool, rounds: &[FinishedRound]) -> String {
    let quoted = |text: &str| Value::from(one_line(text));
    let mut text = format!(
        "# What pool {pool} has finished. `host-upgrader approve FILE` lets a pool take exactly this.\n\
         version = {VERSION}\npool = {}\n",
        quoted(pool)
    );
    for FinishedRound { name, finished, release, packages } in rounds {
        text += &format!("\n[[round]]\nname = {}\nfinished = {finished:.0}\n", quoted(name));
        let lines: String = packages.iter().map(|line| format!("  {},\n", quoted(line))).collect();
        text +=
            &release.as_ref().map_or(format!("packages = [\n{lines}]\n"), |id| format!("release = {}\n", quoted(id)));
    }
    text
}

/// Keys in lower case, and times as text whether or not they were quoted.
fn plain(value: Value) -> Value {
    match value {
        Value::Table(table) => {
            Value::Table(table.into_iter().map(|(key, value)| (key.to_lowercase(), plain(value))).collect())
        }
        Value::Array(items) => Value::Array(items.into_iter().map(plain).collect()),
        Value::Datetime(time) => time.to_string().into(),
        other => other,
    }
}

/// `now` is when it is approved.
pub fn read_approval(bytes: Vec<u8>, now: Timestamp) -> Result<Approval, String> {
    if bytes.len() > LIMIT {
        return Err(format!("it is larger than the limit of {} KiB; remove its oldest rounds", LIMIT >> 10));
    }
    let text = text::decode(bytes)?;
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().map_or(0, |span| text.as_bytes()[..span.start].iter().filter(|byte| **byte == b'\n').count());
        format!("line {}: {}", line + 1, error.message())
    })?;
    let file: File = plain(table.into()).try_into().map_err(|error: toml::de::Error| {
        format!("{}; it should be as `host-upgrader export` writes it", error.to_string().trim().replace('\n', " "))
    })?;
    if file.version != VERSION {
        return Err(format!("it has version {}, and this host-upgrader reads only {VERSION}", file.version));
    }
    let pool = file.pool.trim().to_lowercase().parse().map_err(|why| format!("pool: {why}"))?;
    let read =
        |(index, round): (usize, Round)| read_round(round, now).map_err(|why| format!("round {}: {why}", index + 1));
    Ok(Approval {
        pool,
        approved: now,
        rounds: file.round.into_iter().enumerate().map(read).collect::<Result<_, _>>()?,
    })
}

fn read_round(Round { name, finished, release, packages }: Round, now: Timestamp) -> Result<FinishedRound, String> {
    let finished: Timestamp = finished.trim().parse().map_err(|_| {
        format!("finished = \"{finished}\" is not a time with its zone; write it as 2027-01-04T08:00:00Z")
    })?;
    let release = release.map(|release| release.trim().to_owned()).filter(|release| !release.is_empty());
    if release.is_some() != packages.is_empty() || release.as_ref().is_some_and(|id| id.len() > LONGEST_RELEASE) {
        return Err("it needs either one release or a list of packages".into());
    }
    let line = |line: &String| {
        let example = "write a name, an architecture and a version, as in \"openssl amd64 3.0.17-1\"";
        Version::parse(line)
            .map(|version| version.line().into())
            .ok_or_else(|| format!("\"{line}\" is no package; {example}"))
    };
    let packages = packages.iter().map(line).collect::<Result<_, _>>()?;
    let round = FinishedRound {
        name: one_line(&name),
        finished: finished.min(now),
        release: release.map(TargetId::new),
        packages,
    };
    round.list().map_err(|why| why.to_string())?;
    Ok(round)
}
