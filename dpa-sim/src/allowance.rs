//! The rules that the user has let the card forgive, and how often it did.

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

    /// Counts one breach of the rule, if that is allowed.
    pub(crate) fn forgive(&self, code: Code) -> bool {
        let count = self.0.get(&code);
        count.map(|count| count.update(|count| count + 1)).is_some()
    }

    pub(crate) fn counts(&self) -> BTreeMap<Code, u64> {
        let counts = self.0.iter();
        counts.map(|(&code, count)| (code, count.get())).collect()
    }
}
