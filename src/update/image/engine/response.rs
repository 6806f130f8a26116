//! The update server's last answer. update_engine keeps it in a file, and over D-Bus says only "error".

use crate::host::places::Places;

const FILE: &str = "var/lib/update_engine/prefs/full-response";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Response {
    /// The release that it offered.
    pub version: Option<String>,
    pub refusal: Option<Refusal>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nebraska has a release for this host, and its rollout policy says "later".
    NotYet(String),
    /// Nebraska has seen this host download, and not seen it finish. The error that follows clears that.
    InProgress,
    Other(String),
}

impl Response {
    pub fn last(places: &Places) -> Self {
        places.read(FILE).and_then(|text| Self::parse(&text)).unwrap_or_default()
    }

    fn parse(text: &str) -> Option<Self> {
        let document = roxmltree::Document::parse(text).ok()?;
        let attribute = |element, name| {
            let mut elements = document.descendants().filter(|node| node.has_tag_name(element));
            elements.find_map(|node| node.attribute(name))
        };
        let errors = [attribute("app", "status"), attribute("updatecheck", "status")];
        let refusal = errors.into_iter().flatten().find(|status| status.starts_with("error")).map(Refusal::of);
        Some(Self { version: attribute("manifest", "version").map(Into::into), refusal })
    }
}

impl Refusal {
    fn of(status: &str) -> Self {
        let not_yet = |meaning| Self::NotYet(format!("{meaning} ({status})"));
        match status {
            "error-updatesDisabled" => not_yet("its group's updates are off, or it is outside office hours"),
            "error-maxUpdatesPerPeriodLimitReached" => not_yet("its group has had its updates for this period"),
            "error-maxConcurrentUpdatesLimitReached" => not_yet("too many hosts of its group are updating"),
            "error-maxTimedOutUpdatesLimitReached" => not_yet("too many updates of its group have timed out"),
            "error-updateInProgressOnInstance" => Self::InProgress,
            _ => Self::Other(status.chars().take(80).collect()),
        }
    }
}
