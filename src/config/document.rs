//! The files as TOML: every key with its place, and the lines that do not parse.

use super::text::Found;
use crate::rollout::text::one_line;
use std::collections::BTreeSet;
use toml::de::{DeTable, DeValue};

pub const MOST_MISTAKES: usize = 100;
/// In all files together.
const MOST_KEYS: usize = 10_000;
const LARGE: usize = 64 << 10;

#[derive(Default)]
pub struct Document {
    pub given: Vec<Given>,
    pub mistakes: Vec<(Place, String)>,
    pub garbled: BTreeSet<Place>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    #[default]
    Host,
    PoolPolicy,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub layer: Layer,
    pub file: String,
    pub line: usize,
}

#[derive(Clone)]
pub struct Given {
    /// Empty for a key above every section.
    pub section: String,
    /// `None` for the section's own header.
    pub key: Option<String>,
    pub place: Place,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    One(String),
    Many(Vec<(Place, String)>),
    Nested,
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(
            i64::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| number.to_string(), |n| n.to_string()),
        ),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(date) => Some(date.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// Any line with a URL in it may hold a secret.
pub fn quoted(text: &str) -> String {
    if text.contains("://") { "(not shown)".into() } else { format!("`{:.120}`", one_line(text)) }
}

/// Going on after a mistake takes memory for each further one, so a large file is refused at its first.
fn parse(text: &str) -> (DeTable<'_>, Vec<toml::de::Error>) {
    if text.len() > LARGE {
        return DeTable::parse(text)
            .map_or_else(|error| (DeTable::new(), vec![error]), |it| (it.into_inner(), Vec::new()));
    }
    let (table, errors) = DeTable::parse_recoverable(text);
    (table.into_inner(), errors)
}

impl Document {
    pub fn new(found: &Found) -> Self {
        let mistakes = found.mistakes.iter().map(|mistake| (Place::default(), mistake.clone())).collect();
        let mut document = Self { mistakes, ..Self::default() };
        found.files.iter().for_each(|file| document.add_file(Layer::Host, &file.name, &file.text));
        found.policy.iter().for_each(|file| document.add_file(Layer::PoolPolicy, &file.name, &file.text));
        document
    }

    fn add_file(&mut self, layer: Layer, name: &str, text: &str) {
        let ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let place =
            |offset: usize| Place { layer, file: name.into(), line: ends.partition_point(|&end| end < offset) + 1 };
        let (table, errors) = parse(text);
        for error in errors.iter().take(MOST_MISTAKES) {
            let place = place(error.span().map_or(0, |span| span.start));
            // What else is wrong with the line is only an echo of this.
            if !self.garbled.insert(place.clone()) {
                continue;
            }
            let line = text.lines().nth(place.line - 1).unwrap_or_default();
            let is_bare = line.split_once('=').is_some_and(|(_, value)| !value.contains(['"', '\'']));
            let hint = if is_bare || line.contains(['“', '”', '‘', '’']) {
                "; put the value in straight double quotes"
            } else {
                ""
            };
            // A URL may lack its scheme here, and what follows its host is the secret part.
            let shown = line.split_once('/').map_or_else(|| line.into(), |(start, _)| format!("{start}/…"));
            self.mistakes.push((place, format!("{} in {}{hint}", error.message(), quoted(&shown))));
        }
        let shape = |value: &DeValue| match value {
            DeValue::Array(items) => {
                let items = items.iter().map(|item| Some((place(item.span().start), scalar(item.get_ref())?)));
                items.collect::<Option<_>>().map_or(Shape::Nested, Shape::Many)
            }
            other => scalar(other).map_or(Shape::Nested, Shape::One),
        };
        let known = self.given.len();
        for (outer, value) in &table {
            let (name, at) = (outer.get_ref().to_lowercase(), place(outer.span().start));
            let Some(keys) = value.get_ref().as_table() else {
                self.given.push(Given { section: String::new(), key: Some(name), place: at, shape: Shape::Nested });
                continue;
            };
            self.given.push(Given { section: name.clone(), key: None, place: at, shape: Shape::Nested });
            self.given.extend(keys.iter().map(|(key, value)| Given {
                section: name.clone(),
                key: Some(key.get_ref().to_lowercase()),
                place: place(key.span().start),
                shape: shape(value.get_ref()),
            }));
        }
        if self.given.len() > MOST_KEYS {
            self.given.truncate(known);
            let problem =
                format!("{} brings the configuration to more than {MOST_KEYS} keys; is it the right file?", name);
            self.mistakes.push((Place::default(), problem));
        }
    }
}
