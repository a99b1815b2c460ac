//! Queue pairs, between two simulated cards.

mod cm;
mod failures;
pub(crate) mod load;
mod operations;
mod script;
mod settings;
mod setup;
mod sharing;
mod unreliable;
mod wqes;
