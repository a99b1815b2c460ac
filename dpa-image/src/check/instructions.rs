//! Checks for instructions that the card lacks, or that it is better to avoid.

use std::collections::HashSet;

use super::Check;
use super::decode::{self, Instruction, Op};
use super::functions::{Function, FunctionId, Functions};
use super::report::Problems;
use super::scan::Scan;
use crate::{Chip, Image};

pub(super) fn check(
    image: &Image,
    chip: Chip,
    functions: &Functions<'_>,
    scans: &[Scan],
    problems: &mut Problems,
) {
    let routines = image
        .symbols()
        .iter()
        .filter(|symbol| is_soft_float(&symbol.name));
    let soft_float: HashSet<FunctionId> = routines
        .filter_map(|symbol| functions.starting_at(symbol.address))
        .collect();

    for (id, (function, scan)) in functions.iter().zip(scans).enumerate() {
        check_code(function, chip, problems);
        let is_library =
            soft_float.contains(&id) || function.symbol.name.contains("compiler_builtins");
        let call = scan
            .calls
            .iter()
            .find(|call| soft_float.contains(&call.callee));
        if let Some(call) = call.filter(|_| !is_library) {
            problems.warning(
                Check::SoftFloat,
                format_args!(
                    "`{}` uses floating point, which the card does slowly in software (`{}`)",
                    function.name(),
                    functions[call.callee].name()
                ),
            );
        }
    }
}

/// Reports the function's first instruction of each kind that is missing or risky.
fn check_code(function: &Function<'_>, chip: Chip, problems: &mut Problems) {
    let mut reported = Vec::new();
    for Instruction { address, word, op } in decode::instructions(function.code, function.start()) {
        let op = match op {
            Op::Reservation { .. } => Op::Reservation { rd: decode::ZERO },
            Op::ShiftAdd { .. } if !chip.has_zba() => Op::Lacking("a Zba instruction"),
            Op::Lacking(_) | Op::Custom => op,
            _ => continue,
        };
        if reported.contains(&op) {
            continue;
        }
        reported.push(op);
        let name = function.name();
        match op {
            Op::Lacking(what) => problems.error(
                Check::Instructions,
                format_args!("`{name}` uses {what}, which {chip} lacks ({word:#x} at {address:#x})"),
            ),
            Op::Custom => problems.warning(
                Check::Instructions,
                format_args!(
                    "`{name}` uses a custom instruction that {chip} is not known to have \
                     ({word:#x} at {address:#x})"
                ),
            ),
            _ => problems.warning(
                Check::LrSc,
                format_args!(
                    "`{name}` uses lr/sc (at {address:#x}), which may not be dependable on the card; \
                     use 32- or 64-bit swap and add in place of compare-exchange and narrow atomics"
                ),
            ),
        }
    }
}

/// Whether this is one of the compiler's routines such as `__adddf3` and `__fixunssfdi`.
fn is_soft_float(name: &str) -> bool {
    const OPERATIONS: [&str; 18] = [
        "add", "sub", "mul", "div", "neg", "powi", "cmp", "unord", "eq", "ne", "lt", "le", "gt",
        "ge", "extend", "trunc", "fixuns", "fix",
    ];
    let Some(name) = name.strip_prefix("__") else {
        return false;
    };
    let is_float = |mode: &str| {
        ["hf", "sf", "df", "tf"]
            .iter()
            .any(|float| mode.starts_with(float))
    };
    let from_integer = name.strip_prefix("floatun").or(name.strip_prefix("float"));
    OPERATIONS
        .iter()
        .any(|operation| name.strip_prefix(operation).is_some_and(is_float))
        || from_integer
            .and_then(|modes| modes.get(2..))
            .is_some_and(is_float)
}
