//! Which frames reach which queue.

mod expression;
mod matching;
mod rss;
mod rule;
mod spread;
pub(crate) mod switch;

pub use matching::Match;
pub use rss::{Rss, RssConfig};
pub(crate) use rule::Rules;
pub use rule::{Dump, KernelRule, Rule, RuleCounts};
pub use spread::{Spread, spread};
pub use switch::SwitchRules;
