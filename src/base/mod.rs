//! What the modules that may not import one another have in common. It imports only `rollout`'s types.

pub mod bounded;
pub mod clock;
pub mod secret;
pub mod settings;
pub mod task;
