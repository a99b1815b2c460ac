//! Turns sums of work into a time, allowing for threads that share a core and for the chip's
//! bandwidth limits.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::meter::{Frames, Meter};
use super::tally::{Sum, Tally};

/// A frame's FCS, its preamble, and the gap after it.
const FRAMING_BYTES: u64 = 24;
/// A thread that takes this many times as long as it would alone is held back by its core.
const CONTENDED_SLOWDOWN: f64 = 1.25;

/// Something that bounds a rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// The busiest thread's own time.
    Thread,
    /// The instructions of threads that share a core.
    CoreInstructions,
    /// The stores of threads that share a core.
    CoreStores,
    /// Reads of L2.
    L2,
    /// Reads of L3.
    L3,
    /// Reads or writes of device memory beyond L3.
    Dram,
    /// Reads or writes through windows.
    Window,
    /// The NIC's writes into the heap.
    NicToHeap,
    /// The frames that the NIC receives into host memory.
    NicToHost,
    /// The speed of the ports.
    Wire,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Thread => "the busiest thread",
            Self::CoreInstructions => "the instructions of a shared core",
            Self::CoreStores => "the stores of a shared core",
            Self::L2 => "the bandwidth of L2",
            Self::L3 => "the bandwidth of L3",
            Self::Dram => "the bandwidth beyond L3",
            Self::Window => "the bandwidth of windows",
            Self::NicToHeap => "the NIC's writes into the heap",
            Self::NicToHost => "the NIC's rate into host memory",
            Self::Wire => "the wire",
        })
    }
}

/// How many times as long each of `threads` takes as it would alone, if it needs the core for the
/// share `demand` of that time. This is mean-value analysis of a closed queue with one server.
fn slowdown(threads: f64, demand: f64) -> f64 {
    let (mut queue, mut before, mut time) = (0.0, 1.0, 1.0);
    for customers in 1..=threads.ceil() as u32 {
        let response = demand * (1.0 + queue);
        (before, time) = (time, 1.0 - demand + response);
        queue = f64::from(customers) * response / time;
    }
    time - (time - before) * (threads.ceil() - threads)
}

impl Meter {
    /// Places threads on execution units, and gives the work of each unit, grouped by core. A
    /// thread takes the first of its units that has the fewest threads, since a card seems to fill
    /// one core before the next.
    pub(super) fn place<'a>(
        &self,
        threads: impl Iterator<Item = (Option<&'a [u32]>, &'a Tally)>,
    ) -> Vec<Vec<Tally>> {
        let all = Vec::from_iter(0..self.units);
        let mut threads =
            Vec::from_iter(threads.map(|(units, work)| (units.unwrap_or(&all), work)));
        threads.sort_by_key(|(units, _)| units.len());
        let mut units = BTreeMap::<u32, (usize, Tally)>::new();
        for (choices, work) in threads {
            let load = |unit: &&u32| units.get(unit).map_or(0, |unit| unit.0);
            if let Some(&unit) = choices.iter().min_by_key(load) {
                let (count, total) = units.entry(unit).or_default();
                *count += 1;
                *total += work;
            }
        }
        let mut cores = BTreeMap::<u32, Vec<Tally>>::new();
        for (unit, (_, work)) in units {
            let core = cores.entry(unit / self.model.units_per_core);
            core.or_default().push(work);
        }
        cores.into_values().collect()
    }

    /// The cycles until a core's last thread is done, given each thread's time on a core of its own.
    pub(super) fn core_time(
        &self,
        units: &[Tally],
        solo_cycles: impl Fn(&Tally) -> f64,
    ) -> (Limit, f64) {
        let (model, all) = (&self.model, units.iter().sum::<Tally>());
        let longest = units.iter().map(&solo_cycles).fold(0.0, f64::max);
        let total: f64 = units.iter().map(&solo_cycles).sum();
        let stores = (all[Sum::Stores] * u64::from(model.core_store))
            .max(all[Sum::WindowStores] * u64::from(model.core_window_store));
        let demand = stores.max(all[Sum::Instructions]) as f64;
        // Unequal threads count as fewer that are all as busy as the busiest.
        let factor = slowdown(total / longest, (demand / total).min(1.0));
        let limit = match factor < CONTENDED_SLOWDOWN {
            true => Limit::Thread,
            false if stores > all[Sum::Instructions] => Limit::CoreStores,
            false => Limit::CoreInstructions,
        };
        (limit, longest * factor)
    }

    /// The least seconds in which each shared part of the chip can do its share of `work`.
    pub(super) fn bandwidth_limits(&self, work: &Tally) -> [(Limit, f64); 7] {
        let (model, nic, far) = (&self.model, &self.nic, self.far_memory());
        let time = |count: u64, millions: u32| count as f64 / (f64::from(millions) * 1e6);
        let reads = |sum| work[sum] + nic.reads[sum];
        let beyond_l3 = reads(Sum::DramReads);
        let beyond_l2 = reads(Sum::L3Reads) + beyond_l3;
        let dram = time(beyond_l3, model.dram_read_rate)
            .max(time(work[Sum::DramWrites], model.dram_write_rate));
        let window = time(work[Sum::WindowReads], far.read_rate)
            .max(time(work[Sum::WindowWrites], far.write_rate));
        let framed = |frames: Frames| frames.bytes + frames.count * FRAMING_BYTES;
        let wire =
            (framed(nic.received).max(framed(nic.sent))).max(nic.bytes_read.max(nic.bytes_written));
        [
            (
                Limit::L2,
                time(reads(Sum::L2Reads) + beyond_l2, model.l2_rate),
            ),
            (Limit::L3, time(beyond_l2, model.l3_rate)),
            (Limit::Dram, dram),
            (Limit::Window, window),
            (Limit::NicToHeap, time(nic.heap_lines, model.nic_heap_rate)),
            (Limit::NicToHost, time(nic.far_buffers, far.receive_rate)),
            (Limit::Wire, time(8 * wire, 1000 * model.wire_gbps)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::slowdown;

    #[test]
    fn threads_slow_each_other_from_not_at_all_to_the_core_s_limit() {
        assert_eq!(slowdown(1.0, 0.5), 1.0);
        assert_eq!(slowdown(2.0, 0.5), 1.25);
        assert_eq!(slowdown(1.5, 0.5), 1.125);
        assert!((slowdown(16.0, 0.5) - 8.0).abs() < 1e-6);
        assert_eq!(slowdown(16.0, 0.0), 1.0);
    }
}
