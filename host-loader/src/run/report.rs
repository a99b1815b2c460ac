//! What a run did. This is the object that `--json` prints, so scripts depend on its names.

use dpa_sim::{Finding, Simulator, ThreadStats, Timing, Work};
use serde::Serialize;

use super::plan::Plan;
use super::recorded::Recorded;
use crate::estimate::Estimated;
use crate::simulated::Allowed;
use crate::stop;
use crate::text::{count, grouped};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) backend: &'static str,
    handler: String,
    #[serde(flatten)]
    pub(super) frames: Frames,
    /// Whether a signal ended the run.
    pub(super) interrupted: bool,
    /// How the device program or the card failed. If neither did, the JSON has the first I/O error here.
    pub(super) error: Option<String>,
    pub(super) notices: Vec<String>,
    /// The seeds that passed, and the one that failed. One that was cut short is neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seeds_tried: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seeds_passed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) profile: Option<dpa_sim::show::profile::Sums>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) estimate: Option<Estimated>,
    #[serde(flatten)]
    pub(super) recorded: Recorded,
    #[serde(flatten)]
    pub(super) simulated: Option<Simulated>,
    /// A card's counts for each thread. The simulator has its own, and more.
    #[serde(rename = "threads", skip_serializing_if = "Vec::is_empty")]
    pub(super) card_threads: Vec<Frames>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Frames {
    pub(super) packets_in: u64,
    pub(super) packets_out: u64,
    pub(super) dropped: u64,
}

impl Frames {
    /// For when drops are not counted directly: they are taken to be the frames in less the frames out.
    pub(super) fn new(packets_in: u64, packets_out: u64) -> Self {
        Self {
            packets_in,
            packets_out,
            dropped: packets_in.saturating_sub(packets_out),
        }
    }

    pub(super) fn total(threads: &[Self]) -> Self {
        Self::new(
            threads.iter().map(|it| it.packets_in).sum(),
            threads.iter().map(|it| it.packets_out).sum(),
        )
    }
}

/// What only the simulator knows.
#[derive(Serialize)]
pub(super) struct Simulated {
    pub(super) seed: u64,
    pub(super) drops: Drops,
    #[serde(flatten)]
    pub(super) total: Work,
    #[serde(flatten)]
    pub(super) timing: Timing,
    /// Whether the run ended while threads still polled or waited for timers.
    pub(super) ended_by_linger: bool,
    /// Whether a signal, `--duration` or an output ended the run before it ended by itself.
    cut_short: bool,
    pub(super) completions: u64,
    pub(super) mini_cqes: u64,
    pub(super) findings: Vec<Finding>,
    /// Over all the seeds that were tried.
    pub(super) allowed: Allowed,
    pub(super) threads: Vec<ThreadStats>,
}

/// Dropped frames by cause.
#[derive(Serialize)]
pub(super) struct Drops {
    #[serde(flatten)]
    pub(super) by_nic: dpa_sim::Drops,
    /// How many fewer frames the handler sent than it was given.
    pub(super) by_handler: u64,
}

impl Report {
    pub(super) fn of_simulator(
        plan: &Plan<'_>,
        seed: u64,
        simulator: &Simulator,
        error: Option<String>,
        ended_by_linger: bool,
        cut_short: bool,
    ) -> Self {
        let stats = simulator.stats();
        let by_handler = stats
            .frames_in
            .saturating_sub(stats.frames_out + stats.drops.total());
        let dropped = stats.drops.total() + by_handler;
        let frames = Frames {
            dropped,
            ..Frames::new(stats.frames_in, stats.frames_out)
        };
        let simulated = Some(Simulated {
            seed,
            drops: Drops {
                by_nic: stats.drops,
                by_handler,
            },
            total: stats.total,
            timing: simulator.timing(),
            ended_by_linger,
            cut_short,
            completions: stats.completions,
            mini_cqes: stats.mini_cqes,
            findings: simulator.findings(),
            allowed: Allowed(stats.allowed),
            threads: stats.threads,
        });
        Self {
            backend: "simulator",
            frames,
            simulated,
            ..Self::of_card(plan, Vec::new(), error)
        }
    }

    pub(super) fn of_card(plan: &Plan<'_>, threads: Vec<Frames>, error: Option<String>) -> Self {
        Self {
            backend: "card",
            handler: plan.handler.clone(),
            frames: Frames::total(&threads),
            card_threads: threads,
            interrupted: stop::was_signalled(),
            error,
            notices: Vec::new(),
            seeds_tried: None,
            seeds_passed: None,
            recorded: Recorded::default(),
            profile: None,
            estimate: None,
            simulated: None,
        }
    }

    /// Records that `started` of the `wanted` seeds were run, of which this report is of the last.
    pub(super) fn count_seeds(&mut self, started: u64, wanted: u64) {
        let (failed, cut_short) = (!self.passed(), self.is_cut_short());
        let passed = started - u64::from(failed || cut_short);
        self.seeds_passed = Some(passed);
        self.seeds_tried = Some(passed + u64::from(failed));
        if let Some(run) = self
            .simulated
            .as_ref()
            .filter(|_| !failed && passed < wanted)
        {
            let next = run.seed.wrapping_add(u64::from(!cut_short));
            let fate = if cut_short {
                "cut short"
            } else {
                "not started"
            };
            self.notices.push(format!(
                "stopped with {} of {} passed: seed {next} was {fate}, so go on with --seed {next}",
                grouped(passed),
                count(wanted, "seed")
            ));
        }
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.simulated.iter().any(|run| run.cut_short)
    }

    /// Whether threads may have held frames when `--linger` expired.
    pub(super) fn may_have_lost_frames(&self) -> bool {
        self.simulated
            .iter()
            .any(|run| run.ended_by_linger && run.drops.by_handler != 0)
    }

    pub(super) fn passed(&self) -> bool {
        self.error.is_none() && self.simulated.iter().all(|run| run.findings.is_empty())
    }
}
