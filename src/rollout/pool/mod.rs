//! What the nodes of a pool share, in its Lease.

mod bell;
mod emergency;
mod kexec;
mod newer;
mod orders;
pub mod pause;
mod proofs;
mod queue;
pub mod record;
pub mod ring;
mod rounds;
mod runs;
mod slots;
mod soak;
mod survey;
mod watch;

pub use self::{
    bell::*, emergency::*, kexec::*, newer::*, orders::*, pause::*, proofs::*, queue::*, record::*, ring::*, rounds::*,
    runs::*, slots::*, soak::*, survey::*, watch::*,
};
