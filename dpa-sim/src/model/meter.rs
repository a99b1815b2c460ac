//! The model's state in one simulator: the caches, each thread's sums, and the NIC's.

use std::collections::BTreeMap;
use std::ops::Range;

use super::caches::{L1, LINE, Level, Shared, Space};
use super::running::Poll;
use super::tally::{Sum, Tally};
use super::{FarMemory, Model};
use crate::config::{Config, Side};
use crate::ids::ProcessId;
use crate::stats::Account;

pub(crate) struct Meter {
    pub(super) model: Model,
    is_on_arm: bool,
    pub(super) units: u32,
    pub(super) shared: Shared,
    /// By execution unit.
    pub(super) l1s: Vec<L1>,
    /// By [`Account::index`].
    pub(super) lanes: Vec<Lane>,
    pub(super) nic: NicWork,
    /// Where each CQ's ring starts and ends.
    pub(super) rings: BTreeMap<(ProcessId, u64), u64>,
}

#[derive(Default)]
pub(super) struct NicWork {
    pub(super) received: Frames,
    /// How many of those threads have taken.
    pub(super) taken: u64,
    pub(super) sent: Frames,
    /// Receive buffers filled outside the heap.
    pub(super) far_buffers: u64,
    pub(super) heap_lines: u64,
    /// Of frames and of RDMA alike.
    pub(super) bytes_read: u64,
    pub(super) bytes_written: u64,
    /// The lines that it read from the heap.
    pub(super) reads: Tally,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Frames {
    pub(super) count: u64,
    pub(super) bytes: u64,
}

/// One handler, or all the calls from the host.
#[derive(Clone, Default)]
pub(super) struct Lane {
    /// The units that it may run on, if not all.
    pub(super) affinity: Option<Vec<u32>>,
    /// The latest activation.
    pub(super) current: Tally,
    has_frames: bool,
    /// Those before it.
    earlier: Tally,
    /// Of those, the ones that go with traffic.
    traffic: Tally,
    /// Those since the last frame, which go with traffic if another frame comes.
    between: Tally,

    pub(super) has_stored: bool,
    pub(super) has_stored_far: bool,
    pub(super) poll: Option<Poll>,
    asked_again: bool,
    /// The thousandths of a cycle by which the thread is ahead of its clock.
    pub(super) carry: u64,
}

impl Lane {
    /// A start, a stop, and polling that finds nothing do not limit a rate.
    pub(super) fn close_activation(&mut self) {
        let current = std::mem::take(&mut self.current);
        self.earlier += &current;
        if std::mem::take(&mut self.has_frames) {
            self.traffic += &std::mem::take(&mut self.between);
            self.traffic += &current;
        } else if current[Sum::WakeUps] != 0 && self.traffic[Sum::Instructions] != 0 {
            self.between += &current;
        }
        self.poll = None;
    }

    /// All its work and the part that goes with traffic, up to the last activation that was closed.
    pub(super) fn work(&self) -> (&Tally, &Tally) {
        (&self.earlier, &self.traffic)
    }
}

impl Meter {
    pub(crate) fn new(config: &Config) -> Option<Box<Self>> {
        let model = config.model.clone()?;
        let is_on_arm = config.side == Side::Arm && config.chip.has_arm_cores();
        let far = match is_on_arm {
            true => Level::ArmCache,
            false => Level::HostCache,
        };
        let units = config.execution_units;
        Some(Box::new(Self {
            is_on_arm,
            units,
            shared: Shared::new(&model, far),
            l1s: (0..units).map(|_| L1::new(&model)).collect(),
            lanes: vec![Lane::default()],
            nic: NicWork::default(),
            rings: BTreeMap::new(),
            model,
        }))
    }

    /// Forgets the work so far. The caches stay as they are.
    pub(crate) fn restart(&mut self) {
        self.nic = NicWork::default();
        for lane in &mut self.lanes {
            *lane = Lane {
                affinity: lane.affinity.take(),
                ..Lane::default()
            };
        }
    }

    pub(super) fn far_memory(&self) -> &FarMemory {
        match self.is_on_arm {
            true => &self.model.arm,
            false => &self.model.host,
        }
    }

    pub(crate) fn add_thread(&mut self, account: Account, affinity: Option<Vec<u32>>) {
        if account.index() == self.lanes.len() {
            self.lanes.push(Lane {
                affinity,
                ..Lane::default()
            });
        }
    }

    pub(crate) fn add_cq(&mut self, process: ProcessId, ring: Range<u64>) {
        self.rings.insert((process, ring.start), ring.end);
    }

    /// Gives the time until the first instruction, in nanoseconds.
    #[inline(never)]
    pub(crate) fn begin_activation(&mut self, account: Account) -> u64 {
        let lane = &mut self.lanes[account.index()];
        lane.close_activation();
        let (kind, cost) = match std::mem::take(&mut lane.asked_again) {
            true => (Sum::Retriggers, self.model.retrigger),
            false => (Sum::WakeUps, self.model.wake_up),
        };
        let cycles = u64::from(cost.unwrap_or(0));
        lane.current[Sum::Activations] += 1;
        lane.current[kind] += 1;
        lane.current[Sum::OtherCycles] += cycles;
        cycles * 1000 / u64::from(self.model.clock_mhz)
    }

    /// The activation ends by asking to run again.
    pub(crate) fn retrigger(&mut self, account: Account) {
        self.lanes[account.index()].asked_again = true;
    }

    /// The host or the loader writes device memory, which goes the way of the NIC's writes.
    #[inline(never)]
    pub(crate) fn host_writes(&mut self, process: ProcessId, range: Range<u64>) {
        // What lies further back would have left every cache by the end.
        let start = range.end.saturating_sub(2 * self.shared.reach());
        let start = start.max(range.start);
        for line in lines(start, range.end - start) {
            self.shared.land(Space::Device(process), line);
        }
    }

    #[inline(never)]
    pub(crate) fn nic_writes_cqe(&mut self, process: ProcessId, address: u64) {
        self.nic.heap_lines += 1;
        self.shared.land(Space::Device(process), address / LINE);
    }

    #[inline(never)]
    pub(crate) fn nic_writes(&mut self, space: Space, address: u64, len: u64) {
        let lines = lines(address, len);
        self.nic.bytes_written += len;
        match space {
            Space::Device(_) => self.nic.heap_lines += lines.end - lines.start,
            Space::Far => self.nic.far_buffers += 1,
        }
        lines.for_each(|line| self.shared.land(space, line));
    }

    #[inline(never)]
    pub(crate) fn nic_reads(&mut self, space: Space, address: u64, len: u64) {
        self.nic.bytes_read += len;
        if space != Space::Far {
            for line in lines(address, len) {
                let entry = self.shared.entry(space, line);
                self.nic.reads[read_from(self.shared.fetch(space, entry))] += 1;
            }
        }
    }

    pub(crate) fn frame_received(&mut self, bytes: u64) {
        self.nic.received.count += 1;
        self.nic.received.bytes += bytes;
    }

    /// A thread has freed the completions of `count` frames.
    pub(crate) fn frames_taken(&mut self, account: Account, count: usize) {
        self.nic.taken += count as u64;
        self.lanes[account.index()].has_frames = true;
    }

    #[inline(never)]
    pub(crate) fn frames_sent(&mut self, account: Account, lengths: impl Iterator<Item = usize>) {
        for bytes in lengths {
            self.lanes[account.index()].has_frames = true;
            self.nic.sent.count += 1;
            self.nic.sent.bytes += bytes as u64;
        }
    }
}

fn lines(address: u64, len: u64) -> Range<u64> {
    match len {
        0 => 0..0,
        _ => address / LINE..address.saturating_add(len).div_ceil(LINE),
    }
}

pub(super) fn read_from(level: Level) -> Sum {
    match level {
        Level::L2 => Sum::L2Reads,
        Level::L3 => Sum::L3Reads,
        _ => Sum::DramReads,
    }
}
