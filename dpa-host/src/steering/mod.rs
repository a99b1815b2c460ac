//! Which frames reach which queue.

mod expression;
mod matching;
mod rule;
mod spread;
pub(crate) mod switch;

pub use matching::Match;
pub(crate) use rule::Rules;
pub use rule::{Dump, Rule};
pub use spread::{Spread, spread};
pub use switch::SwitchRules;
