//! The costliest functions and lines, for the terminal.

use crate::{Cost, LineCost};

use super::Sums;
use super::names::{UNKNOWN, short_file, short_function};
use crate::show::DIM;
use crate::show::text::grouped;

const ROWS: usize = 12;
const COLUMNS: &str = "  instructions   share       loads      stores     fences";

const ESTIMATED_COLUMNS: &str =
    "   est. cycles   share   L1 misses  instructions      taken     fences";

impl Sums {
    /// `hint` follows the count of the rows that are left out.
    pub fn table(&self, hint: &str) -> Vec<String> {
        let all: u64 = self.lines.iter().map(|line| line.cost.weight()).sum();
        let is_estimated = self
            .lines
            .iter()
            .any(|line| line.cost.estimated_cycles != 0);
        let share = |cost: Cost| 100.0 * cost.weight() as f64 / all.max(1) as f64;
        let cells = |cost: Cost| {
            let [instructions, loads, stores, fences] =
                [cost.instructions, cost.loads, cost.stores, cost.fences].map(grouped);
            let share = share(cost);
            if is_estimated {
                let [cycles, misses, taken] = [
                    cost.estimated_cycles,
                    cost.estimated_misses,
                    cost.taken_branches,
                ]
                .map(grouped);
                return format!(
                    "{cycles:>14} {share:>6.1}% {misses:>11} {instructions:>13} {taken:>10} {fences:>10}"
                );
            }
            format!("{instructions:>14} {share:>6.1}% {loads:>11} {stores:>11} {fences:>10}")
        };

        let functions = self.functions.iter().filter(|it| it.own.instructions > 0);
        let functions = functions.map(|it| {
            let name = short_function(it.function.as_deref().unwrap_or(UNKNOWN));
            let row = format!("{} {:>10.1}%  {name}", cells(it.own), share(it.total));
            (it.own, row)
        });
        let lines = self.lines.iter();
        let lines = lines.map(|it| (it.cost, format!("{}  {}", cells(it.cost), place(it))));
        let columns = if is_estimated {
            ESTIMATED_COLUMNS
        } else {
            COLUMNS
        };
        let mut table = section(
            &format!("{columns}  with calls  function"),
            functions.collect(),
            cells,
            hint,
        );
        table.extend(section(
            &format!("{columns}  line"),
            lines.collect(),
            cells,
            hint,
        ));
        table
    }
}

/// The first rows, and then a few more that have fences, since a fence costs far more than its one
/// instruction.
fn section(
    heading: &str,
    rows: Vec<(Cost, String)>,
    cells: impl Fn(Cost) -> String,
    hint: &str,
) -> Vec<String> {
    let mut lines = vec![format!("\n{DIM}{heading}{DIM:#}")];
    let (mut rest, mut hidden) = (Cost::default(), 0);
    for (cost, row) in rows {
        let room = if cost.fences > 0 {
            ROWS + ROWS / 2
        } else {
            ROWS
        };
        if lines.len() <= room {
            lines.push(row);
        } else {
            rest += cost;
            hidden += 1;
        }
    }
    if hidden > 0 {
        lines.push(format!("{DIM}{}  {hidden} more{hint}{DIM:#}", cells(rest)));
    }
    lines
}

fn place(at: &LineCost) -> String {
    let function = short_function(at.function.as_deref().unwrap_or(UNKNOWN));
    match (at.file.as_deref().map(short_file), at.line) {
        (Some(file), Some(line)) => format!("{file}:{line} {DIM}{function}{DIM:#}"),
        _ => format!("(no line) {DIM}{function}{DIM:#}"),
    }
}
