//! What the nodes of a pool share, in its Lease.

pub mod newer;
pub mod pause;
pub mod proofs;
pub mod queue;
pub mod record;
pub mod rounds;
pub mod slots;
