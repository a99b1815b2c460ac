//! What the checks found, as data and as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::EntryKind;
use crate::Versions;

/// The outcome of [`Image::check`](crate::Image::check).
///
/// ```no_run
/// # fn main() -> Result<(), dpa_image::Error> {
/// use dpa_image::{Image, check::EntryPoint};
///
/// // A C program has no manifest, so its entry points have to be named.
/// let report = Image::read("echo.elf")?.check(&[EntryPoint::handler("echo")]);
/// for problem in report.errors() {
///     eprintln!("{problem}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct Report {
    /// What the image takes in the card's memory.
    pub sizes: Sizes,
    /// What it says it was built for.
    pub versions: Versions,
    /// [`STACK_LIMIT`](super::STACK_LIMIT).
    pub stack_limit: u64,
    /// The entry points that were found.
    pub entry_points: Vec<EntryReport>,
    /// Errors first, then warnings.
    pub problems: Vec<Problem>,
}

/// Bytes of the card's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sizes {
    /// Code and constants.
    pub code: u64,
    /// Variables with a value in the file.
    pub data: u64,
    /// Variables that start as zero.
    pub zeroed: u64,
}

/// One entry point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EntryReport {
    /// Its symbol.
    pub name: String,
    /// How it is started.
    pub kind: EntryKind,
    /// Its address.
    pub address: u64,
    /// Its worst-case use of the stack.
    pub stack: StackUse,
}

/// Worst-case use of the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StackUse {
    /// An upper bound if `unbounded` is empty; otherwise the most that could be accounted for.
    pub bytes: u64,
    /// The deepest chain of calls, outermost first.
    pub chain: Vec<Frame>,
    /// The reachable functions that may use more.
    pub unbounded: Vec<Unbounded>,
}

/// One function of a chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// The function, as the source spells it.
    pub function: String,
    /// What it adds to the chain: nothing, if it ends by jumping to the next.
    pub bytes: u64,
}

/// A function whose use of the stack has no known bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unbounded {
    /// The function, as the source spells it.
    pub function: String,
    /// Why.
    pub cause: UnboundedCause,
    /// Whether only a panic reaches it, as with the formatting of the panic's message. That ends
    /// the process in any case, so it draws no warning.
    pub only_in_panic: bool,
}

/// Why stack use has no known bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnboundedCause {
    /// The function calls itself, directly or not.
    Recursion,
    /// It calls through a pointer.
    IndirectCall,
    /// It moves the stack pointer by an amount known only when it runs.
    DynamicFrame,
    /// It calls an address that is in no function.
    UnknownCallee,
}

/// Something wrong with the image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Whether the image must not be loaded.
    pub severity: Severity,
    /// The check that found it.
    pub check: Check,
    /// What is wrong, in one line.
    pub message: String,
}

/// How grave a [`Problem`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The image must not be loaded.
    Error,
    /// The image may be loaded.
    Warning,
}

/// One of the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Check {
    /// Segments lie in the card's code and data regions, and need no start-up code.
    Segments,
    /// Code and data fit their regions.
    Size,
    /// libflexio can register each entry point, and no symbol is undefined.
    Symbols,
    /// The card has every instruction.
    Instructions,
    /// Each entry point's stack is within the limit.
    Stack,
    /// Floating point, which runs in software.
    SoftFloat,
    /// `lr` and `sc`, which are not known to be dependable on the card.
    LrSc,
}

impl Report {
    /// Whether no problem is an error.
    pub fn passed(&self) -> bool {
        self.errors().next().is_none()
    }

    /// The problems that forbid loading.
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems
            .iter()
            .filter(|problem| problem.severity == Severity::Error)
    }

    /// The other problems.
    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.problems
            .iter()
            .filter(|problem| problem.severity == Severity::Warning)
    }
}

/// Several lines, with no newline after the last.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sizes { code, data, zeroed } = self.sizes;
        write!(f, "{code} bytes of code, {data} of data, {zeroed} zeroed")?;
        for entry in &self.entry_points {
            write!(f, "\n{entry}")?;
            for Frame { function, bytes } in &entry.stack.chain {
                write!(f, "\n  {bytes:>6}  {function}")?;
            }
            for unbounded in &entry.stack.unbounded {
                write!(f, "\n       ?  {unbounded}")?;
            }
        }
        self.problems
            .iter()
            .try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

/// One line, without the chain.
impl fmt::Display for EntryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind, name, stack, ..
        } = self;
        let (before, after) = match stack.unbounded.iter().all(|u| u.only_in_panic) {
            true if stack.unbounded.is_empty() => ("", ""),
            true => ("", " (a panic may take more)"),
            false => ("at least ", ""),
        };
        write!(
            f,
            "{kind} {name}: {before}{} of {} bytes of stack{after}",
            stack.bytes,
            super::STACK_LIMIT
        )
    }
}

impl fmt::Display for Unbounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.cause {
            UnboundedCause::Recursion => "is recursive",
            UnboundedCause::IndirectCall => "calls through a pointer",
            UnboundedCause::DynamicFrame => "has a frame of variable size",
            UnboundedCause::UnknownCallee => "calls an address that is in no function",
        };
        let when = if self.only_in_panic {
            ", in a panic"
        } else {
            ""
        };
        write!(f, "{} {cause}{when}", self.function)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.severity {
            Severity::Error => write!(f, "error: {}", self.message),
            Severity::Warning => write!(f, "warning: {}", self.message),
        }
    }
}

/// Collects problems, and only counts those past the first few of each kind.
#[derive(Default)]
pub(super) struct Problems(BTreeMap<(Severity, Check), (Vec<String>, usize)>);

impl Problems {
    const MAX_OF_A_KIND: usize = 32;

    pub(super) fn error(&mut self, check: Check, message: fmt::Arguments<'_>) {
        self.add(Severity::Error, check, message);
    }

    pub(super) fn warning(&mut self, check: Check, message: fmt::Arguments<'_>) {
        self.add(Severity::Warning, check, message);
    }

    fn add(&mut self, severity: Severity, check: Check, message: fmt::Arguments<'_>) {
        let (messages, omitted) = self.0.entry((severity, check)).or_default();
        if messages.len() < Self::MAX_OF_A_KIND {
            messages.push(message.to_string());
        } else {
            *omitted += 1;
        }
    }

    pub(super) fn into_sorted(self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for ((severity, check), (messages, omitted)) in self.0 {
            let rest = (omitted > 0).then(|| format!("and {omitted} more of that kind"));
            let messages = messages.into_iter().chain(rest);
            problems.extend(messages.map(|message| Problem {
                severity,
                check,
                message,
            }));
        }
        problems
    }
}
