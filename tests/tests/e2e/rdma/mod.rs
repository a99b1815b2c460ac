//! Queue pairs, between two simulated cards.

mod failures;
mod load;
mod operations;
mod script;
mod setup;
mod sharing;
mod unreliable;
mod wqes;
