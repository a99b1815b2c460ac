//! Finds the deepest chain of calls from each entry point.

use std::collections::HashSet;

use super::entry_points::Resolved;
use super::functions::{FunctionId, Functions};
use super::report::Problems;
use super::scan::{Call, Scan};
use super::{Check, EntryReport, Frame, STACK_LIMIT, StackUse, Unbounded, UnboundedCause};

/// How `dpacc` names the stubs through which the dispatcher reaches an RPC's function.
const UNPACK_STUB_PREFIX: &str = "_dpacc_flexio_dev_arg_unpack_";
/// The most frames, and the most unbounded functions, listed for an entry point.
const MAX_LISTED: usize = 128;
/// How many of those a one-line message names.
const MAX_NAMED: usize = 8;

pub(super) struct CallGraph<'a> {
    functions: &'a Functions<'a>,
    scans: &'a [Scan],
    nodes: Vec<Node>,
    /// The unpack stub with the largest frame, if any has one.
    largest_stub: Option<FunctionId>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    visit: Visit,
    /// The stack that the function and its callees need, ignoring recursive calls.
    depth: u64,
    deepest_call: Option<Call>,
    is_recursive: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Visit {
    #[default]
    NotYet,
    Open,
    Done,
}

impl<'a> CallGraph<'a> {
    pub(super) fn new(functions: &'a Functions<'a>, scans: &'a [Scan]) -> Self {
        let is_stub = |&id: &FunctionId| {
            scans[id].frame > 0 && functions[id].symbol.name.starts_with(UNPACK_STUB_PREFIX)
        };
        let largest_stub = (0..scans.len())
            .filter(is_stub)
            .max_by_key(|&id| scans[id].frame);
        let nodes = vec![Node::default(); scans.len()];
        let mut graph = Self {
            functions,
            scans,
            nodes,
            largest_stub,
        };
        (0..scans.len()).for_each(|root| graph.measure(root));
        graph
    }

    /// A depth-first search with an explicit stack, since a crafted image could make it arbitrarily
    /// deep.
    fn measure(&mut self, root: FunctionId) {
        let scans = self.scans;
        let mut path = vec![(root, scans[root].calls.iter())];
        while let Some((id, calls)) = path.last_mut() {
            let id = *id;
            if self.nodes[id].visit == Visit::Done {
                return;
            }
            self.nodes[id].visit = Visit::Open;
            let Some(&Call { callee, .. }) = calls.next() else {
                self.finish(id);
                path.pop();
                continue;
            };
            match self.nodes[callee].visit {
                Visit::NotYet => path.push((callee, scans[callee].calls.iter())),
                Visit::Open => self.nodes[callee].is_recursive = true,
                Visit::Done => {}
            }
        }
    }

    fn finish(&mut self, id: FunctionId) {
        let Scan {
            frame, ref calls, ..
        } = self.scans[id];
        let mut node = Node {
            visit: Visit::Done,
            depth: frame,
            ..self.nodes[id]
        };
        for &call in calls
            .iter()
            .filter(|call| self.nodes[call.callee].visit == Visit::Done)
        {
            let own = if call.keeps_frame { frame } else { 0 };
            let depth = own.saturating_add(self.nodes[call.callee].depth);
            if depth > node.depth {
                (node.depth, node.deepest_call) = (depth, Some(call));
            }
        }
        self.nodes[id] = node;
    }

    pub(super) fn check(&self, entry: Resolved, problems: &mut Problems) -> EntryReport {
        let stack = self.stack_use(&entry);
        let Resolved {
            name,
            kind,
            function,
            ..
        } = entry;
        if stack.bytes > STACK_LIMIT {
            let frames = stack
                .chain
                .iter()
                .map(|f| format!("{} ({})", f.function, f.bytes));
            problems.error(
                Check::Stack,
                format_args!(
                    "`{name}` needs {} bytes of stack, and a thread has {STACK_LIMIT}: {}",
                    stack.bytes,
                    abridge(frames, " -> ")
                ),
            );
        } else if stack.unbounded.iter().any(|u| !u.only_in_panic) {
            let causes = stack.unbounded.iter().filter(|u| !u.only_in_panic);
            let causes = abridge(causes.map(Unbounded::to_string), "; ");
            problems.warning(
                Check::Stack,
                format_args!(
                    "`{name}` needs at least {} bytes of stack: {causes}",
                    stack.bytes
                ),
            );
        }
        EntryReport {
            name,
            kind,
            address: self.functions[function].start(),
            stack,
        }
    }

    fn stack_use(&self, entry: &Resolved) -> StackUse {
        let callers = entry
            .dispatcher
            .into_iter()
            .flat_map(|d| [Some(d), self.largest_stub]);
        let mut chain: Vec<Frame> = callers.flatten().map(|id| self.frame(id, true)).collect();
        let own = self.nodes[entry.function].depth;
        let mut bytes = chain
            .iter()
            .fold(own, |sum, frame| sum.saturating_add(frame.bytes));
        chain.extend(self.deepest_chain(entry.function));
        // The dispatcher's other calls, such as for the reply, may go deeper than the RPC's
        // function.
        if let Some(dispatcher) = entry.dispatcher.filter(|&id| self.nodes[id].depth > bytes) {
            bytes = self.nodes[dispatcher].depth;
            chain = self.deepest_chain(dispatcher).collect();
        }
        StackUse {
            bytes,
            chain,
            unbounded: self.unbounded(entry),
        }
    }

    fn deepest_chain(&self, root: FunctionId) -> impl Iterator<Item = Frame> {
        let call = |id: FunctionId| self.nodes[id].deepest_call;
        std::iter::successors(Some(root), move |&id| Some(call(id)?.callee))
            .take(MAX_LISTED)
            .map(move |id| self.frame(id, call(id).is_none_or(|call| call.keeps_frame)))
    }

    fn frame(&self, id: FunctionId, is_kept: bool) -> Frame {
        let bytes = if is_kept { self.scans[id].frame } else { 0 };
        Frame {
            function: self.functions[id].name().to_owned(),
            bytes,
        }
    }

    /// Finds the functions with no bound among all that the entry point reaches: first outside
    /// panics, then inside them.
    fn unbounded(&self, entry: &Resolved) -> Vec<Unbounded> {
        let mut found = Vec::new();
        let mut pending: Vec<_> = entry
            .dispatcher
            .into_iter()
            .chain([entry.function])
            .collect();
        let mut seen: HashSet<FunctionId> = pending.iter().copied().collect();
        let mut panics = Vec::new();
        for only_in_panic in [false, true] {
            pending.append(&mut panics);
            while let Some(id) = pending.pop().filter(|_| found.len() < MAX_LISTED) {
                let function = &self.functions[id];
                if !only_in_panic && function.starts_panic() {
                    panics.push(id);
                    continue;
                }
                let recursion = self.nodes[id]
                    .is_recursive
                    .then_some(UnboundedCause::Recursion);
                for cause in self.scans[id].unbounded.iter().copied().chain(recursion) {
                    // The dispatcher's call through a pointer is the one to this entry point.
                    if (Some(id), cause) != (entry.dispatcher, UnboundedCause::IndirectCall) {
                        let function = function.name().to_owned();
                        found.push(Unbounded {
                            function,
                            cause,
                            only_in_panic,
                        });
                    }
                }
                let callees = self.scans[id].calls.iter().map(|call| call.callee);
                pending.extend(callees.filter(|&callee| seen.insert(callee)));
            }
        }
        found
    }
}

fn abridge(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut named: Vec<String> = items.by_ref().take(MAX_NAMED).collect();
    named.extend(items.next().map(|_| "...".to_owned()));
    named.join(separator)
}
