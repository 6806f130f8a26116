//! What the contract scenarios need of a host with bootc and of its registry, from the stand-in and the real one.

mod real;
mod stand_in;

pub use real::Real;
pub use stand_in::{StandIn, booted_version};

use super::{AnyHost, Lab, Output, ostree::Flaw, proxy::Network};

/// The tag that hosts follow at first.
pub const STABLE: &str = "stable";
const SOURCE: (&str, &str) = ("etc/host-upgrader.d/source.toml", "update.source = 'bootc'\n");

pub trait Bootc: Sized {
    type Host: AnyHost;

    /// An empty registry.
    fn new() -> Self;
    /// Each image is built later than the last.
    fn publish(&self, tag: &'static str, version: &str, flaw: Option<Flaw>);
    fn copy_tag(&self, from: &'static str, to: &'static str);
    /// The full name of a tag.
    fn image(&self, tag: &str) -> String;
    fn set_network(&self, network: Network);
    /// A host that runs what `STABLE` names now. Without a lab it is standalone.
    fn install(&self, lab: Option<&Lab>) -> Self::Host;
    fn bootc(host: &Self::Host, arguments: &[&str]) -> Output;

    /// Such as "2.0 locked", "2.0 staged", "1.0 booted" and "0.9".
    fn deployments(host: &Self::Host) -> Vec<String> {
        let status = &Self::bootc(host, &["status", "--format=json"]).expect(0, "").json()["status"];
        let staged = if status["staged"]["downloadOnly"] == true { " locked" } else { " staged" };
        let describe = |(key, state)| Some(format!("{}{state}", status[key]["image"]["version"].as_str()?));
        [("staged", staged), ("booted", " booted"), ("rollback", "")].into_iter().filter_map(describe).collect()
    }
}
