//! Where the instructions, accesses and fences went. Every one is counted; nothing is sampled.

use std::collections::BTreeMap;

use derive_more::AddAssign;
use serde::Serialize;

use crate::finding::Location;

/// What some code has done. An atomic counts as a load and as a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, AddAssign)]
#[non_exhaustive]
pub struct Cost {
    /// Retired instructions.
    pub instructions: u64,
    /// Loads.
    pub loads: u64,
    /// Stores.
    pub stores: u64,
    /// Fences.
    pub fences: u64,
    /// Taken branches, with jumps, calls and returns.
    pub taken_branches: u64,
    /// Under a [`Model`](crate::Model), the cycles on a core of its own; otherwise 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_cycles: u64,
    /// Under a model, the loads and stores that miss L1; otherwise 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_misses: u64,
}

/// The work of every thread since [`Simulator::start_profile`](crate::Simulator::start_profile).
///
/// ```no_run
/// # fn test(simulator: dpa_sim::Simulator, frames: Vec<Vec<u8>>) {
/// simulator.start_profile();
/// simulator.exchange(frames);
/// for cost in simulator.profile().functions().iter().take(5) {
///     let name = cost.function.as_deref().unwrap_or("?");
///     println!("{:>10} {name}", cost.own.instructions);
/// }
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// Each instruction that retired, once for each chain of calls that led to it.
    pub stacks: Vec<StackCost>,
}

/// The work of one instruction under one chain of calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackCost {
    /// The instruction and then the calls, innermost first, with the inlined functions.
    ///
    /// A recursive call appears once, and a function that ends by jumping to another is left out.
    pub frames: Vec<Location>,
    /// What it did there.
    pub cost: Cost,
}

/// The work of one function, in all the places that it was called from or inlined into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FunctionCost {
    /// Its name, if the image has one.
    pub function: Option<String>,
    /// The work of its own lines.
    pub own: Cost,
    /// That, and the work of all that it called or inlined.
    pub total: Cost,
}

/// The work of one source line, without what it called or inlined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LineCost {
    /// The source file, if the image has debug information.
    pub file: Option<String>,
    /// The line. Code that the compiler merged from several lines has none.
    pub line: Option<u32>,
    /// The function that holds it.
    pub function: Option<String>,
    /// What it did.
    pub cost: Cost,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Cost {
    /// What code is ranked by: its estimated cycles if there are any, or else its instructions.
    pub fn weight(&self) -> u64 {
        match self.estimated_cycles {
            0 => self.instructions,
            cycles => cycles,
        }
    }
}

impl Profile {
    /// All of it together.
    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.stacks.iter().for_each(|stack| total += stack.cost);
        total
    }

    /// By function, with the most [weight](Cost::weight) of its own first.
    pub fn functions(&self) -> Vec<FunctionCost> {
        let mut costs = BTreeMap::<_, (Cost, Cost)>::new();
        for StackCost { frames, cost } in &self.stacks {
            for (depth, Location { function, .. }) in frames.iter().enumerate() {
                let (own, total) = costs.entry(function).or_default();
                if depth == 0 {
                    *own += *cost;
                }
                if frames[..depth]
                    .iter()
                    .all(|inner| inner.function != *function)
                {
                    *total += *cost;
                }
            }
        }
        let mut functions =
            Vec::from_iter(
                costs
                    .into_iter()
                    .map(|(function, (own, total))| FunctionCost {
                        function: function.clone(),
                        own,
                        total,
                    }),
            );
        functions.sort_by_key(|function| std::cmp::Reverse(function.own.weight()));
        functions
    }

    /// By line, with the most [weight](Cost::weight) first.
    pub fn lines(&self) -> Vec<LineCost> {
        let mut costs = BTreeMap::<_, Cost>::new();
        for StackCost { frames, cost } in &self.stacks {
            if let Some(at) = frames.first() {
                *costs.entry((&at.file, at.line, &at.function)).or_default() += *cost;
            }
        }
        let mut lines =
            Vec::from_iter(
                costs
                    .into_iter()
                    .map(|((file, line, function), cost)| LineCost {
                        file: file.clone(),
                        line,
                        function: function.clone(),
                        cost,
                    }),
            );
        lines.sort_by_key(|line| std::cmp::Reverse(line.cost.weight()));
        lines
    }
}
