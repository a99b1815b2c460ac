//! A profile as a tree of calls.

use std::collections::BTreeMap;

use crate::{Cost, Profile};

use super::names::UNKNOWN;

/// A function under one chain of callers.
#[derive(Default)]
pub(super) struct Node {
    /// Its cost, including that of its children.
    pub(super) cost: Cost,
    /// By name, and by whether they were inlined.
    pub(super) children: BTreeMap<(String, bool), Node>,
}

impl Node {
    /// The root, whose children are the entry points.
    pub(super) fn of(profile: &Profile) -> Self {
        let mut root = Self::default();
        for stack in &profile.stacks {
            let mut node = &mut root;
            node.cost += stack.cost;
            for frame in stack.frames.iter().rev() {
                let name = frame.function.as_deref().unwrap_or(UNKNOWN).to_owned();
                node = node.children.entry((name, frame.inlined)).or_default();
                node.cost += stack.cost;
            }
        }
        root
    }

    /// The number of levels, this one included.
    pub(super) fn height(&self) -> usize {
        1 + self.children.values().map(Self::height).max().unwrap_or(0)
    }

    /// A line such as `outer;inner 42` for each chain that has instructions, or estimated cycles, of its own.
    pub(super) fn folded(&self) -> String {
        let mut text = String::new();
        self.fold(&mut Vec::new(), &mut text);
        text
    }

    fn fold(&self, chain: &mut Vec<String>, text: &mut String) {
        let below = self.children.values().map(|child| child.cost.weight());
        let own = self.cost.weight() - below.sum::<u64>();
        if own > 0 {
            *text += &format!("{} {own}\n", chain.join(";"));
        }
        for ((name, _), child) in &self.children {
            // The name of an array type has a semicolon.
            chain.push(name.replace(';', ","));
            child.fold(chain, text);
            chain.pop();
        }
    }
}
