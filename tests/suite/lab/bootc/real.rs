//! The real bootc in a guest, which is installed and served as one with rpm-ostree is.

use super::{Bootc, SOURCE, STABLE};
use crate::lab::{
    Lab, Output,
    guest::{self, Guest},
    ostree::{self, Flaw, Ostree, Place, Release},
    proxy::Network,
};

const REPOSITORY: &str = "os";

pub struct Real(ostree::Real);

impl Bootc for Real {
    type Host = Guest;

    fn new() -> Self {
        Self(ostree::Real::serving(guest::system("LAB_BOOTC")))
    }

    fn publish(&self, tag: &'static str, version: &str, flaw: Option<Flaw>) {
        let release = Place::Image(REPOSITORY, tag).release(version);
        self.0.publish(&Release { flaw, label: Some("containers.bootc=1"), ..release });
    }

    fn copy_tag(&self, from: &'static str, to: &'static str) {
        self.0.copy_tag(Place::Image(REPOSITORY, from), Place::Image(REPOSITORY, to));
    }

    fn image(&self, tag: &str) -> String {
        format!("{}:{tag}", self.0.repository(REPOSITORY))
    }

    fn set_network(&self, network: Network) {
        self.0.set_network(network);
    }

    fn install(&self, lab: Option<&Lab>) -> Guest {
        let host = self.0.install(Place::Image(REPOSITORY, STABLE), lab);
        host.write(SOURCE.0, SOURCE.1);
        host
    }

    fn bootc(host: &Guest, arguments: &[&str]) -> Output {
        host.execute(&[&["bootc"], arguments].concat())
    }
}
