//! The rules in [`Config::allow`](crate::Config::allow), and how often each has been broken.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::finding::Code;

pub(crate) struct Allowances(BTreeMap<Code, Cell<u64>>);

impl Allowances {
    pub(crate) fn new(codes: &[Code]) -> Self {
        Self(codes.iter().map(|&code| (code, Cell::new(0))).collect())
    }

    #[inline]
    pub(crate) fn has(&self, code: Code) -> bool {
        self.0.contains_key(&code)
    }

    /// Returns whether breaking the rule is allowed, and if so counts one breach.
    pub(crate) fn forgive(&self, code: Code) -> bool {
        let count = self.0.get(&code);
        count.map(|count| count.update(|count| count + 1)).is_some()
    }

    pub(crate) fn counts(&self) -> BTreeMap<Code, u64> {
        let counts = self.0.iter();
        counts.map(|(&code, count)| (code, count.get())).collect()
    }
}
