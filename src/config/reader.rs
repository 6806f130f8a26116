//! Reads keys one by one, collecting every mistake with its file and line, and noting each value as it goes.

use super::{
    Mistakes, Shown,
    document::{Document, Given, Layer, MOST_MISTAKES, Place, Shape, quoted},
    policy::takes,
    text::Found,
    values::Setting,
};
use crate::rollout::text::{one_line, suggestion};

const MOST_ITEMS: usize = 1000;
const KURED: [(&str, &str); 8] = [
    ("concurrency", "it is rollout.max-unavailable"),
    ("lock-ttl", "a slot never expires: see rollout.reclaim-after"),
    ("period", "it is update.schedule"),
    ("reboot-days", "it is window.allow"),
    ("start-time", "it is window.allow"),
    ("end-time", "it is window.allow"),
    ("reboot-sentinel", "it is update.sentinel"),
    ("force-reboot", "it is drain.force"),
];

#[derive(Default)]
pub struct Reader {
    document: Document,
    section: &'static str,
    known: Vec<(&'static str, &'static str)>,
    shown: Vec<Shown>,
}

impl Reader {
    pub fn new(found: &Found) -> Self {
        Self { document: Document::new(found), ..Self::default() }
    }

    pub fn section(&mut self, name: &'static str) {
        self.section = name;
    }

    /// Every setting of a key, the one that counts last. Those it replaces are checked too.
    fn settings(&mut self, key: &'static str) -> Vec<Given> {
        self.known.push((self.section, key));
        let is_it = |given: &&Given| given.section == self.section && given.key.as_deref() == Some(key);
        let mut all: Vec<_> = self.document.given.iter().filter(is_it).cloned().collect();
        let section = self.section;
        let is_refused = |given: &mut Given| given.place.layer == Layer::PoolPolicy && !takes(section, key);
        for given in all.extract_if(.., is_refused).collect::<Vec<_>>() {
            self.complain(
                &given.place,
                key,
                "cannot be set by a pool policy; set it in /etc/host-upgrader.toml on each host",
            );
        }
        for pair in all
            .windows(2)
            .filter(|pair| (pair[0].place.layer, &pair[0].place.file) == (pair[1].place.layer, &pair[1].place.file))
        {
            self.complain(&pair[1].place, key, &format!("is also set on line {}; keep one", pair[0].place.line));
        }
        all
    }

    /// For a mistake that is on no one line.
    pub fn refuse(&mut self, problem: String) {
        self.document.mistakes.push((Place::default(), problem));
    }

    fn complain(&mut self, place: &Place, key: &str, problem: &str) {
        if !self.document.garbled.contains(place) {
            self.document.mistakes.push((place.clone(), format!("{}.{key} {problem}", self.section)));
        }
    }

    fn parse<T: Setting>(&mut self, place: &Place, key: &str, text: &str) -> Option<T> {
        let shown = if T::IS_SECRET { "(not shown)".into() } else { quoted(text) };
        T::parse(text).map_err(|why| self.complain(place, key, &format!("= {shown}: {}", one_line(&why)))).ok()
    }

    fn print(&mut self, key: &'static str, value: &toml::Value, given: &[Given]) {
        let place = given.last().map(|given| &given.place);
        self.shown.push(Shown {
            section: self.section,
            key,
            value: value.to_string(),
            origin: place.map(|place| format!("{}:{}", place.file, place.line)),
            is_from_policy: place.is_some_and(|place| place.layer == Layer::PoolPolicy),
        });
    }

    /// `None` for the word `none`, in any letter case.
    fn one<T: Setting>(&mut self, key: &'static str, default: &str, none: Option<&str>) -> Option<T> {
        let is_none = |text: &str| none.is_some_and(|none| text.trim().eq_ignore_ascii_case(none));
        let mut value = (!is_none(default)).then(|| T::parse(default).expect("defaults are valid"));
        let settings = self.settings(key);
        for given in &settings {
            match &given.shape {
                Shape::One(text) if is_none(text) => value = None,
                Shape::One(text) => value = self.parse(&given.place, key, text).or(value),
                Shape::Many(_) | Shape::Nested => {
                    self.complain(&given.place, key, &format!("takes one value, as in \"{default}\""))
                }
            }
        }
        self.print(key, &value.as_ref().map_or_else(|| none.unwrap_or_default().into(), T::show), &settings);
        value
    }

    pub fn get<T: Setting>(&mut self, key: &'static str, default: &str) -> T {
        self.one(key, default, None).expect("there is a default")
    }

    pub fn unless<T: Setting>(&mut self, key: &'static str, word: &str) -> Option<T> {
        self.one(key, word, Some(word))
    }

    pub fn or_empty<T: Setting>(&mut self, key: &'static str, default: &str) -> Option<T> {
        self.one(key, default, Some(""))
    }

    pub fn optional<T: Setting>(&mut self, key: &'static str) -> Option<T> {
        self.or_empty(key, "")
    }

    pub fn list<T: Setting>(&mut self, key: &'static str, default: &[&str]) -> Vec<T> {
        let mut values: Vec<T> = default.iter().map(|text| T::parse(text).expect("defaults are valid")).collect();
        let settings = self.settings(key);
        for given in &settings {
            match &given.shape {
                Shape::One(text) => values = self.parse(&given.place, key, text).into_iter().collect(),
                Shape::Many(items) if items.len() <= MOST_ITEMS => {
                    values = items.iter().filter_map(|(place, text)| self.parse(place, key, text)).collect();
                }
                Shape::Many(_) | Shape::Nested => {
                    self.complain(&given.place, key, &format!("takes a list of up to {MOST_ITEMS} quoted values"));
                }
            }
        }
        self.print(key, &toml::Value::Array(values.iter().map(T::show).collect()), &settings);
        values
    }

    fn unknown(&self, Given { section, key, .. }: &Given) -> Option<String> {
        let sections = || self.known.iter().map(|(section, _)| *section);
        let is_known_section = sections().any(|known| known == section);
        let hint =
            |found: Option<String>| found.unwrap_or_else(|| "; `host-upgrader config --example` lists them all".into());
        let Some(key) = key else {
            return (!is_known_section)
                .then(|| format!("unknown section {}{}", quoted(section), hint(suggestion(section, sections()))));
        };
        if self.known.contains(&(section, key)) || !is_known_section && !section.is_empty() {
            return None;
        }
        let elsewhere =
            self.known.iter().find(|(_, known)| known == key).map(|(home, _)| format!("; it belongs under [{home}]"));
        let as_in_kured = KURED
            .iter()
            .find(|(flag, _)| flag == key)
            .map(|(_, advice)| format!("; that is kured's, and here {advice}"));
        let siblings =
            self.known.iter().filter(|(home, _)| home == section || section.is_empty()).map(|(_, known)| *known);
        let name = if section.is_empty() { key.clone() } else { format!("{section}.{key}") };
        Some(format!(
            "unknown key {}{}",
            quoted(&name),
            hint(elsewhere.or(as_in_kured).or_else(|| suggestion(key, siblings)))
        ))
    }

    /// Every key with its value, if nothing was wrong.
    pub fn finish(self) -> Result<Vec<Shown>, Mistakes> {
        let unknown = self
            .document
            .given
            .iter()
            .filter(|given| !self.document.garbled.contains(&given.place))
            .filter_map(|given| Some((given.place.clone(), self.unknown(given)?)));
        let mut mistakes: Vec<_> = self.document.mistakes.iter().cloned().chain(unknown.take(MOST_MISTAKES)).collect();
        if mistakes.is_empty() {
            return Ok(self.shown);
        }
        mistakes.sort_by(|a, b| a.0.cmp(&b.0));
        mistakes.dedup();
        let lines = mistakes.into_iter().take(MOST_MISTAKES).map(|(place, problem)| match place.line {
            0 => problem,
            line => format!("{}:{line}: {problem}", place.file),
        });
        Err(Mistakes(lines.collect()))
    }
}
