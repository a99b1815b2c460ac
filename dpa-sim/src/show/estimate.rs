//! An estimate in words.

use std::time::Duration;

use serde::Serialize;

use crate::{Breakdown, Chip, Estimate, Misses, Model, Unmeasured};

use crate::show::text::{count, grouped, printable};
use crate::show::{BOLD, DIM};

pub const DISCLAIMER: &str = "not a measurement";

/// Formats a number to at most three significant digits, since the model is good for no more.
pub fn figure(value: f64) -> String {
    match value {
        ..0.0995 => format!("{value:.3}"),
        ..0.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => {
            let unit = 10_f64.powi((value.log10() as i32 - 2).max(0));
            grouped(((value / unit).round() * unit) as u64)
        }
    }
}

pub fn span([least, most]: [f64; 2]) -> String {
    format!("{} to {}", figure(least), figure(most))
}

/// What `--json` prints under `estimate`.
#[derive(Debug, Serialize)]
pub struct Estimated {
    #[serde(flatten)]
    pub estimate: Estimate,
    /// What would lift the limit.
    advice: Vec<String>,
    /// Why the figures may be further off than their range.
    caveats: Vec<String>,
}

impl Estimated {
    pub fn new(estimate: Estimate, chip: Chip, advice: Vec<String>) -> Self {
        let is_published = estimate.source.starts_with(&Model::default().source);
        let other_chip = (chip != Chip::BlueField3 && is_published).then(|| {
            format!("nobody has published timings of a {chip}, so these are a BlueField-3's")
        });
        let few_frames = estimate
            .traffic
            .filter(|it| it.frames < 100 * estimate.units as u64);
        let few_frames = few_frames
            .map(|_| "with so few frames for each thread, the caches are still cold".to_owned());
        let other_work = estimate
            .traffic
            .filter(|it| 2.0 * it.cycles_per_frame * (it.frames as f64) < estimate.cycles as f64);
        let other_work = other_work.map(|_| {
            "most cycles went to starting, polling or other work without a frame, which the rate leaves out".to_owned()
        });
        Self {
            advice,
            caveats: other_chip
                .into_iter()
                .chain(few_frames)
                .chain(other_work)
                .collect(),
            estimate,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (it, source) = (&self.estimate, printable(&self.estimate.source));
        let mut lines = vec![format!(
            "{BOLD}Estimate{BOLD:#} for a card, {DISCLAIMER} {DIM}(from {source}){DIM:#}"
        )];
        let mut add = |label: &str, text: String| {
            if !text.is_empty() {
                lines.push(format!("  {DIM}{label:<10}{DIM:#} {text}"));
            }
        };
        let all = format!(
            "{} ({})",
            figure(it.cycles as f64),
            span(it.cycles_range.map(|cycles| cycles as f64))
        );
        if let Some(traffic) = it.traffic {
            let (mpps, gbps) = (figure(traffic.mpps), figure(traffic.gbps));
            let ranges = [traffic.mpps_range, traffic.gbps_range].map(span);
            add(
                "rate",
                format!(
                    "{BOLD}{mpps} Mpps{BOLD:#} ({}), {gbps} Gbit/s ({})",
                    ranges[0], ranges[1]
                ),
            );
            let (each, range) = (
                figure(traffic.cycles_per_frame),
                span(traffic.cycles_per_frame_range),
            );
            add("cycles", format!("{each} a frame ({range}); {all} in all"));
        } else {
            let time = |seconds| format!("{:.1?}", Duration::from_secs_f64(seconds));
            let [least, most] = it.seconds_range.map(time);
            add("cycles", format!("{BOLD}{all}{BOLD:#}"));
            add("time", format!("{} ({least} to {most})", time(it.seconds)));
        }
        add("spent on", shares(it.breakdown));
        add("L1 misses", misses(it));
        let (threads, cores) = (
            count(it.units as u64, "thread"),
            count(it.cores as u64, "core"),
        );
        add("limit", format!("{}, with {threads} on {cores}", it.limit));
        self.advice
            .iter()
            .for_each(|advice| add("to lift it", advice.clone()));
        add("plus", unmeasured(it.unmeasured));
        self.caveats
            .iter()
            .for_each(|caveat| add("beware", caveat.clone()));
        lines
    }
}

fn shares(cycles: Breakdown) -> String {
    let mut causes = [
        (cycles.instructions, "issuing"),
        (cycles.taken_branches, "taken branches"),
        (cycles.multiplications, "multiplying and dividing"),
        (cycles.loads, "loads"),
        (cycles.stores, "stores"),
        (cycles.misses, "misses"),
        (cycles.fences_and_doorbells, "fences and doorbells"),
        (cycles.other, "the rest"),
    ];
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.0));
    let all = causes.iter().map(|cause| cause.0).sum::<u64>().max(1) as f64;
    let shares = causes.map(|(cycles, cause)| (100.0 * cycles as f64 / all, cause));
    let shown = shares.iter().filter(|share| share.0 >= 0.5);
    Vec::from_iter(shown.map(|(share, cause)| format!("{cause} {share:.0}%"))).join(", ")
}

fn misses(estimate: &Estimate) -> String {
    let Misses {
        l2,
        l3,
        dram,
        window,
        stores,
        ..
    } = estimate.misses;
    let kinds = [
        (l2, "loads from L2"),
        (l3, "from L3"),
        (dram, "from beyond L3"),
        (window, "through a window"),
        (stores, "stores"),
    ];
    let amount = |misses: u64| match estimate.traffic {
        Some(traffic) => format!("{:.2}", misses as f64 / traffic.frames as f64),
        None => grouped(misses),
    };
    let kinds = kinds.map(|(misses, kind)| (amount(misses), kind));
    let shown = kinds.iter().enumerate();
    let shown =
        shown.filter(|(place, (amount, _))| *place == 0 || !["0", "0.00"].contains(&&**amount));
    let list =
        Vec::from_iter(shown.map(|(_, (amount, kind))| format!("{amount} {kind}"))).join(", ");
    list + estimate.traffic.map_or("", |_| " a frame")
}

fn unmeasured(counts: Unmeasured) -> String {
    let kinds = [
        (counts.wake_ups, "wake-up"),
        (counts.retriggers, "retrigger"),
        (counts.system_calls, "system call"),
        (counts.atomics, "atomic"),
        (counts.read_fences, "read fence"),
        (counts.window_invalidations, "window invalidation"),
        (counts.nic_waits, "NIC wait"),
    ];
    let seen = kinds.iter().filter(|kind| kind.0 != 0);
    match Vec::from_iter(seen.map(|&(times, kind)| count(times, kind))).join(", ") {
        list if list.is_empty() => list,
        list => list + ", of unknown cost",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_figure_has_at_most_three_digits() {
        let figures = [0.0123, 0.456, 4.56, 99.96, 456.7, 1_234_567.0].map(super::figure);
        assert_eq!(figures, ["0.012", "0.46", "4.6", "100", "457", "1,230,000"]);
    }
}
