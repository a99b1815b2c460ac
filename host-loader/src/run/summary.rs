//! A report in words.

use std::fmt;
use std::time::Duration;

use dpa_sim::{ThreadStats, Timing, Work};

use super::args::Args;
use super::report::{Drops, Frames, Report, Simulated};
use crate::terminal::{BOLD, DIM, GOOD};
use crate::text::{count, grouped};

/// With more threads than this, only the busiest and the idlest get a row.
const THREAD_ROWS: usize = 16;

pub(super) fn summary(report: &Report, args: &Args) -> String {
    let totals = report.frames;
    let interrupted = if report.interrupted {
        " (interrupted)"
    } else {
        ""
    };
    let mut lines = vec![format!("\n{BOLD}{totals}{BOLD:#}{interrupted}")];
    if let Some(run) = &report.simulated {
        lines.extend(drops(&run.drops, args));
        lines.extend(run.ended_by_linger.then(|| linger_note(&run.drops, args)));
    }
    lines.extend(report.recorded.lines());
    if let Some(run) = &report.simulated {
        lines.extend(costs(run));
        lines.extend(timing(&run.timing));
        lines.extend(threads(&run.threads));
        lines.extend(report.estimate.iter().flat_map(|estimate| estimate.lines()));
        lines.extend(
            report
                .profile
                .iter()
                .flat_map(|profile| profile.table("; --json has them all")),
        );
        lines.extend(run.allowed.line());
        if report.passed() {
            lines.push(match report.seeds_passed {
                None => format!("{GOOD}no findings{GOOD:#}"),
                Some(0) => "no seed ran to its end".to_owned(),
                Some(seeds) => format!("{GOOD}no findings{GOOD:#} with {}", count(seeds, "seed")),
            });
        }
    }
    if report.card_threads.len() > 1 {
        lines.push(heading(&["thread", "frames in", "frames out"]));
        let threads = report.card_threads.iter().zip(0..);
        lines.extend(threads.map(|(it, index)| row(&[index, it.packets_in, it.packets_out])));
    }
    lines.join("\n")
}

impl fmt::Display for Frames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (out, dropped) = (grouped(self.packets_out), grouped(self.dropped));
        write!(
            f,
            "{} in, {out} out, {dropped} dropped",
            count(self.packets_in, "frame")
        )
    }
}

/// One message for each thing that went wrong.
pub(super) fn failures(report: &Report) -> Vec<String> {
    let Some(run) = &report.simulated else {
        return Vec::from_iter(report.error.clone());
    };
    let mut failures: Vec<_> = run
        .findings
        .iter()
        .map(ToString::to_string)
        .chain(report.error.clone())
        .collect();
    if let (Some(passed), false) = (report.seeds_passed, failures.is_empty()) {
        let (seed, passed) = (run.seed, grouped(passed));
        failures.push(format!(
            "seed {seed} fails, after {passed} that passed: repeat it with --seed {seed}"
        ));
    }
    failures
}

fn drops(Drops { by_nic, by_handler }: &Drops, args: &Args) -> impl Iterator<Item = String> {
    let no_buffer_hint = if args.simulation.lossy {
        "raise --ring or lower --burst"
    } else {
        "the thread took no more"
    };
    let causes = [
        (*by_handler, "not sent on by the handler".to_owned(), ""),
        (
            by_nic.oversize,
            format!("longer than the MTU of {} bytes", args.ports.mtu),
            "raise --mtu",
        ),
        (
            by_nic.no_rule,
            "not steered to the program".to_owned(),
            if args.ports.leave.is_empty() {
                "see --match"
            } else {
                "see --match and --leave"
            },
        ),
        (
            by_nic.no_buffer,
            "found no free buffer".to_owned(),
            no_buffer_hint,
        ),
        (
            by_nic.queue_error,
            "arrived for a queue that had failed".to_owned(),
            "",
        ),
        (by_nic.by_rule, "dropped by a steering rule".to_owned(), ""),
        (
            by_nic.no_fdb_rule,
            "sent, but no switch rule led to the wire".to_owned(),
            "",
        ),
        (
            by_nic.sent_oversize,
            "sent, but too long for the wire".to_owned(),
            "raise --mtu",
        ),
    ];
    causes
        .into_iter()
        .filter(|cause| cause.0 > 0)
        .map(|(frames, cause, hint)| match hint {
            "" => format!("  {} {cause}", grouped(frames)),
            hint => format!("  {} {cause}: {hint}", grouped(frames)),
        })
}

fn costs(run: &Simulated) -> Vec<String> {
    let Work {
        instructions,
        loads,
        stores,
        fences,
        doorbells,
        frames_delivered,
        frames_sent,
        ..
    } = run.total;
    let frames = if frames_delivered > 0 {
        frames_delivered
    } else {
        frames_sent
    };
    if frames == 0 {
        return vec![count(instructions, "instruction")];
    }
    let linger_instructions = run.timing.linger_instructions;
    let [each, loads, stores, fences, doorbells] = [
        instructions - linger_instructions,
        loads,
        stores,
        fences,
        doorbells,
    ]
    .map(|total| total as f64 / frames as f64);
    let mut lines = vec![match linger_instructions {
        0 => format!(
            "{BOLD}{each:.1} instructions{BOLD:#} a frame, with {loads:.1} loads, {stores:.1} stores, {fences:.2} fences \
             and {doorbells:.2} doorbells {DIM}(start and stop included){DIM:#}"
        ),
        _ => format!(
            "{BOLD}{each:.1} instructions{BOLD:#} a frame {DIM}(start, stop and polling included, but not the {} after the last frame){DIM:#}",
            grouped(linger_instructions)
        ),
    }];
    if run.mini_cqes > 0 {
        lines.push(format!(
            "{} of {} were compressed",
            grouped(run.mini_cqes),
            count(run.completions, "completion")
        ));
    }
    lines
}

fn linger_note(drops: &Drops, args: &Args) -> String {
    let advice = match drops.by_handler {
        0 => String::new(),
        _ => format!(
            ". If they still had frames to send, raise --linger from {}",
            args.simulation.linger.as_secs_f64()
        ),
    };
    format!("  the wait for threads that never rest ran out, and ended the run{advice}")
}

fn timing(timing: &Timing) -> Option<String> {
    let time = |nanos: u64| format!("{:.1?}", Duration::from_nanos(nanos));
    let in_card = timing.virtual_latency_ns.map(|latency| {
        let [p50, p99, max] = [latency.p50, latency.p99, latency.max].map(time);
        format!("; a frame was in the card for {p50} (median), {p99} (99%) and {max} at most")
    });
    (timing.elapsed_ns > 0).then(|| {
        format!(
            "{} of virtual time{}",
            time(timing.elapsed_ns),
            in_card.unwrap_or_default()
        )
    })
}

fn threads(threads: &[ThreadStats]) -> Vec<String> {
    if threads.len() < 2 {
        return Vec::new();
    }
    let thread_row = |&(index, work): &(u64, Work)| {
        row(&[
            index,
            work.frames_delivered,
            work.frames_sent,
            work.activations,
            work.instructions,
        ])
    };
    let mut threads: Vec<(u64, Work)> = (0..)
        .zip(threads.iter().map(|thread| thread.work))
        .collect();
    let mut lines = vec![heading(&[
        "thread",
        "frames in",
        "frames out",
        "activations",
        "instructions",
    ])];
    if threads.len() <= THREAD_ROWS {
        lines.extend(threads.iter().map(thread_row));
    } else {
        threads.sort_by_key(|(_, work)| std::cmp::Reverse(work.instructions));
        let (ends, between) = (THREAD_ROWS / 2, threads.len() - THREAD_ROWS);
        lines.extend(threads[..ends].iter().map(thread_row));
        lines.push(format!("{DIM}  ... {between} more, between the busiest and the idlest; --json has them all{DIM:#}"));
        lines.extend(threads[ends + between..].iter().map(thread_row));
    }
    let used = threads
        .iter()
        .filter(|(_, work)| work.frames_delivered > 0)
        .count();
    if (1..threads.len()).contains(&used) {
        let all = threads.len();
        lines.push(format!("  {used} of {all} threads got frames: a flow stays on one thread (see --flows and --spread)"));
    }
    lines
}

fn heading(names: &[&str]) -> String {
    format!(
        "{DIM}{}{DIM:#}",
        columns(names.iter().map(ToString::to_string))
    )
}

fn row(numbers: &[u64]) -> String {
    columns(numbers.iter().copied().map(grouped))
}

fn columns(cells: impl Iterator<Item = String>) -> String {
    cells
        .enumerate()
        .map(|(column, cell)| format!("{cell:>0$}", if column == 0 { 8 } else { 16 }))
        .collect()
}
