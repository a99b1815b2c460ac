//! Turns the model's sums into an [`Estimate`].

use serde::Serialize;

use super::limits::Limit;
use super::meter::{Frames, Meter};
use super::tally::{Sum, Tally};

/// How the work so far would go on a card. **No card has checked it on this code.**
///
/// Each range is from the least to the most. With [`traffic`](Self::traffic), every field but
/// `cycles` covers only the activations that handle frames: starting, stopping and polling in vain
/// are left out.
///
/// ```no_run
/// # fn test(frames: Vec<Vec<u8>>) -> Result<(), dpa_sim::ConfigError> {
/// let mut config = dpa_sim::Config::default();
/// config.model = Some(dpa_sim::Model::default());
/// let simulator = dpa_sim::Simulator::new(config)?;
/// // Start a handler here.
/// simulator.exchange(frames);
/// let estimate = simulator.estimate().expect("there is a model");
/// if let Some(traffic) = estimate.traffic {
///     println!("{:.1?} Mpps, bound by {}", traffic.mpps_range, estimate.limit);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The cycles of all threads and calls together, if each had a core to itself.
    pub cycles: u64,
    /// Their range.
    pub cycles_range: [u64; 2],
    /// How long the work takes if it never has to wait for more, with cores shared and ceilings met.
    pub seconds: f64,
    /// Its range.
    pub seconds_range: [f64; 2],
    /// The rates, if frames came or went.
    #[serde(flatten)]
    pub traffic: Option<Traffic>,
    /// What decides the time.
    pub limit: Limit,
    /// Every limit, the tightest first.
    pub bounds: Vec<Bound>,
    /// How many execution units had work.
    pub units: usize,
    /// How many cores those are on.
    pub cores: usize,
    /// Where the cycles went.
    pub breakdown: Breakdown,
    /// The accesses that L1 did not serve.
    pub misses: Misses,
    /// What was given no cost.
    pub unmeasured: Unmeasured,
    /// The model's [source](crate::Model::source).
    pub source: String,
}

/// The most traffic like this run's that a card could take. Frames are those that threads took, or with
/// none, those sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// How many frames the estimate rests on.
    pub frames: u64,
    /// Millions of frames a second.
    pub mpps: f64,
    /// Their range.
    pub mpps_range: [f64; 2],
    /// Gbit/s of the frames' own bytes, without the FCS.
    pub gbps: f64,
    /// Their range.
    pub gbps_range: [f64; 2],
    /// What a frame takes a thread that has a core to itself.
    pub cycles_per_frame: f64,
    /// Its range.
    pub cycles_per_frame_range: [f64; 2],
    /// How many frames share the fixed cost of an activation.
    pub frames_per_activation: f64,
    /// The busiest unit's cycles, over the mean of those with frames.
    pub imbalance: f64,
}

/// What one limit would allow, if there were no other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Bound {
    /// The limit.
    pub limit: Limit,
    /// The least time for the work.
    pub seconds: f64,
    /// The same as a rate, if there is traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpps: Option<f64>,
}

/// Cycles by cause. Each instruction counts in `instructions` with the cost of an addition, and
/// with the rest of its cost in another field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Every instruction.
    pub instructions: u64,
    /// Taken branches, jumps, calls and returns.
    pub taken_branches: u64,
    /// Multiplications and divisions.
    pub multiplications: u64,
    /// Loads, as if they all hit L1.
    pub loads: u64,
    /// Stores, as if they all hit L1.
    pub stores: u64,
    /// The further cost of the loads and stores that missed L1.
    pub misses: u64,
    /// `fence w,w` and the outbox.
    pub fences_and_doorbells: u64,
    /// The other fences, atomics and the RTOS, as far as they have a cost.
    pub other: u64,
}

/// Loads that missed L1, by where their line was, and stores that did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Misses {
    /// In L2.
    pub l2: u64,
    /// In L3.
    pub l3: u64,
    /// In device memory beyond L3.
    pub dram: u64,
    /// Behind a window.
    pub window: u64,
    /// Stores, wherever their line was.
    pub stores: u64,
}

/// How often things happened for which the [`Model`](crate::Model) has no cost. A card takes time
/// over them that the estimate lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unmeasured {
    /// Activations of a thread that slept, and calls from the host.
    pub wake_ups: u64,
    /// Activations of a thread that asked to run again.
    pub retriggers: u64,
    /// System calls that return.
    pub system_calls: u64,
    /// Atomics, which are charged only as a load and a store.
    pub atomics: u64,
    /// Fences that order loads.
    pub read_fences: u64,
    /// Fences that dropped lines of a window. The misses that follow are charged.
    pub window_invalidations: u64,
    /// Loops that polled a completion queue until the NIC had written to it.
    pub nic_waits: u64,
}

/// Which end of the measurements' uncertainty is assumed, or their best guess.
#[derive(Clone, Copy, PartialEq)]
enum Case {
    Least,
    Likely,
    Most,
}

const EXTREMES: [Case; 2] = [Case::Least, Case::Most];

impl Meter {
    /// The frames that threads took or, with none, those that they sent.
    fn frames(&self) -> Option<Frames> {
        let Frames { count, bytes } = self.nic.received;
        // The frames that were taken are assumed to have the mean length of all that were received.
        let taken = self.nic.taken.min(count);
        let bytes = (u128::from(bytes) * u128::from(taken) / u128::from(count.max(1))) as u64;
        [
            Frames {
                count: taken,
                bytes,
            },
            self.nic.sent,
        ]
        .into_iter()
        .find(|frames| frames.count != 0)
    }

    fn margin(&self, work: &Tally, case: Case) -> f64 {
        let is_batched = self
            .frames()
            .is_some_and(|frames| frames.count > 2 * work[Sum::Doorbells]);
        let percent = if is_batched {
            self.model.batch_margin_percent
        } else {
            self.model.margin_percent
        };
        let margin = f64::from(percent) / 100.0;
        match case {
            Case::Least => 1.0 - margin,
            Case::Likely => 1.0,
            Case::Most => 1.0 + margin,
        }
    }

    /// The cycles that `work` takes on a core of its own.
    ///
    /// Only the sum of a fence's and a doorbell's cost has been measured, so the extremes give all
    /// of it to the rarer of the two, or to the more frequent.
    fn solo_cycles(&self, work: &Tally, case: Case) -> f64 {
        let (fences, doorbells) = (work[Sum::WriteFences], work[Sum::Doorbells]);
        let fence_and_doorbell = match (case, self.model.fence_and_doorbell) {
            (Case::Least, Some([least, _])) => u64::from(least) * fences.min(doorbells),
            (Case::Most, Some([_, most])) => u64::from(most) * fences.max(doorbells),
            _ => work[Sum::FenceAndDoorbellCycles],
        };
        (work.cycles(&self.model) - work[Sum::FenceAndDoorbellCycles] + fence_and_doorbell) as f64
    }

    /// Every limit with its seconds, the tightest first.
    fn bounds(&self, cores: &[Vec<Tally>], work: &Tally, case: Case) -> Vec<(Limit, f64)> {
        let uses_windows = |unit: &&Tally| unit[Sum::WindowReads] + unit[Sum::WindowWrites] != 0;
        let is_crowded = cores.iter().flatten().filter(uses_windows).count() > 1;
        let margin = match f64::from(self.model.crowded_window_percent) / 100.0 {
            more if is_crowded && case == Case::Most => self.margin(work, case).max(1.0 + more),
            _ => self.margin(work, case),
        };
        let times = cores
            .iter()
            .map(|units| self.core_time(units, |work| self.solo_cycles(work, case)));
        let (limit, cycles) = times
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or((Limit::Thread, 0.0));
        let mut bounds = vec![(limit, cycles / (f64::from(self.model.clock_mhz) * 1e6))];
        bounds.extend(
            self.bandwidth_limits(work)
                .iter()
                .filter(|bound| bound.1 > 0.0),
        );
        for (limit, seconds) in &mut bounds {
            // Nothing is faster than the wire.
            *seconds *= if *limit == Limit::Wire {
                margin.max(1.0)
            } else {
                margin
            };
        }
        bounds.sort_by(|a, b| b.1.total_cmp(&a.1));
        bounds
    }

    pub(crate) fn estimate(&self) -> Estimate {
        let model = &self.model;
        let mut threads = self.threads.clone();
        threads
            .iter_mut()
            .for_each(|thread| thread.close_activation());
        let all: Tally = threads.iter().map(|thread| thread.work().0).sum();
        let has_traffic = threads
            .iter()
            .any(|thread| thread.work().1[Sum::Instructions] != 0);
        let frames = self.frames().filter(|_| has_traffic);

        let threads = threads.iter().map(|thread| {
            let (all, traffic) = thread.work();
            (thread.affinity.as_deref(), frames.map_or(all, |_| traffic))
        });
        let cores = self.place(threads.filter(|(_, work)| work[Sum::Instructions] != 0));
        let units = || cores.iter().flatten();
        let work: Tally = units().sum();
        let bounds = self.bounds(&cores, &work, Case::Likely);
        let (limit, seconds) = bounds[0];
        let seconds_range = EXTREMES.map(|end| self.bounds(&cores, &work, end)[0].1);
        let cycles_range =
            |work| EXTREMES.map(|end| self.solo_cycles(work, end) * self.margin(work, end));

        let traffic = frames.map(|frames| {
            let (count, cycles) = (frames.count as f64, work.cycles(model) as f64);
            let (millions, gigabits) = (count / 1e6, frames.bytes as f64 * 8e-9);
            let range = |amount: f64| [amount / seconds_range[1], amount / seconds_range[0]];
            let busiest = units().map(|unit| unit.cycles(model)).max().unwrap_or(0);
            Traffic {
                frames: frames.count,
                mpps: millions / seconds,
                mpps_range: range(millions),
                gbps: gigabits / seconds,
                gbps_range: range(gigabits),
                cycles_per_frame: cycles / count,
                cycles_per_frame_range: cycles_range(&work).map(|cycles| cycles / count),
                frames_per_activation: count / work[Sum::Activations].max(1) as f64,
                imbalance: busiest as f64 * units().count() as f64 / cycles,
            }
        });
        let bound = |(limit, seconds)| Bound {
            limit,
            seconds,
            mpps: frames.map(|frames| frames.count as f64 / 1e6 / seconds),
        };
        let unless = |cost: Option<u32>, sum| cost.map_or(work[sum], |_| 0);
        Estimate {
            cycles: all.cycles(model),
            cycles_range: cycles_range(&all).map(|cycles| cycles.round() as u64),
            seconds,
            seconds_range,
            traffic,
            limit,
            bounds: bounds.into_iter().map(bound).collect(),
            units: units().count(),
            cores: cores.len(),
            breakdown: Breakdown {
                instructions: work[Sum::Instructions] * u64::from(model.instruction),
                taken_branches: work[Sum::BranchCycles],
                multiplications: work[Sum::MultiplyCycles],
                loads: work[Sum::LoadCycles],
                stores: work[Sum::StoreCycles],
                misses: work[Sum::MissCycles],
                fences_and_doorbells: work[Sum::FenceAndDoorbellCycles],
                other: work[Sum::OtherCycles],
            },
            misses: Misses {
                l2: work[Sum::L2Reads],
                l3: work[Sum::L3Reads],
                dram: work[Sum::DramReads],
                window: work[Sum::WindowReads],
                stores: work[Sum::StoreMisses],
            },
            unmeasured: Unmeasured {
                wake_ups: unless(model.wake_up, Sum::WakeUps),
                retriggers: unless(model.retrigger, Sum::Retriggers),
                system_calls: unless(model.system_call, Sum::SystemCalls),
                atomics: unless(model.atomic, Sum::Atomics),
                read_fences: unless(model.read_fence, Sum::ReadFences),
                window_invalidations: unless(model.window_invalidation, Sum::WindowInvalidations),
                nic_waits: work[Sum::Waits],
            },
            source: model.source.clone(),
        }
    }
}
