//! What the nodes of a pool share, in its Lease.

pub mod bell;
pub mod emergency;
pub mod newer;
pub mod orders;
pub mod pause;
pub mod proofs;
pub mod queue;
pub mod record;
pub mod ring;
pub mod rounds;
pub mod runs;
pub mod slots;
pub mod survey;
