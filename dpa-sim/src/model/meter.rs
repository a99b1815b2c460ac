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
    pub(super) threads: Vec<ThreadWork>,
    pub(super) nic: NicWork,
    /// Where each CQ's ring starts and ends.
    pub(super) rings: BTreeMap<(ProcessId, u64), u64>,
}

#[derive(Default)]
pub(super) struct NicWork {
    pub(super) received: Frames,
    /// How many of the received frames threads have consumed.
    pub(super) taken: u64,
    pub(super) sent: Frames,
    /// Receive buffers filled outside the heap.
    pub(super) far_buffers: u64,
    pub(super) heap_lines: u64,
    /// The bytes that the NIC read and wrote, for frames and for RDMA alike.
    pub(super) bytes_read: u64,
    pub(super) bytes_written: u64,
    /// The lines that the NIC read from the heap.
    pub(super) reads: Tally,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Frames {
    pub(super) count: u64,
    pub(super) bytes: u64,
}

/// The work of one handler, or of all the calls from the host.
#[derive(Clone, Default)]
pub(super) struct ThreadWork {
    /// The units that it may run on, if not all.
    pub(super) affinity: Option<Vec<u32>>,
    /// The work of the latest activation.
    pub(super) current: Tally,
    /// Whether the latest activation has consumed or sent a frame.
    has_frames: bool,
    /// The work of all earlier activations.
    earlier: Tally,
    /// The part of `earlier` that counts towards the frame rate.
    traffic: Tally,
    /// The work of the wake-ups since the last frame. It joins `traffic` if another frame comes.
    between: Tally,

    pub(super) has_stored: bool,
    pub(super) has_stored_far: bool,
    pub(super) poll: Option<Poll>,
    is_retriggered: bool,
    /// The thousandths of a cycle by which the thread is ahead of its clock.
    pub(super) carry: u64,
}

impl ThreadWork {
    /// Adds the latest activation to the sums. Starting, stopping and polling that finds nothing do
    /// not limit a frame rate, so they stay out of `traffic`.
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

    /// All the work, and the part that counts towards the frame rate, up to the last activation
    /// that was closed.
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
            threads: vec![ThreadWork::default()],
            nic: NicWork::default(),
            rings: BTreeMap::new(),
            model,
        }))
    }

    /// Forgets the work so far. The caches stay as they are.
    pub(crate) fn restart(&mut self) {
        self.nic = NicWork::default();
        for thread in &mut self.threads {
            *thread = ThreadWork {
                affinity: thread.affinity.take(),
                ..ThreadWork::default()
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
        if account.index() == self.threads.len() {
            self.threads.push(ThreadWork {
                affinity,
                ..ThreadWork::default()
            });
        }
    }

    pub(crate) fn add_cq(&mut self, process: ProcessId, ring: Range<u64>) {
        self.rings.insert((process, ring.start), ring.end);
    }

    /// Gives the time until the first instruction, in nanoseconds.
    #[inline(never)]
    pub(crate) fn begin_activation(&mut self, account: Account) -> u64 {
        let thread = &mut self.threads[account.index()];
        thread.close_activation();
        let (kind, cost) = match std::mem::take(&mut thread.is_retriggered) {
            true => (Sum::Retriggers, self.model.retrigger),
            false => (Sum::WakeUps, self.model.wake_up),
        };
        let cycles = u64::from(cost.unwrap_or(0));
        thread.current[Sum::Activations] += 1;
        thread.current[kind] += 1;
        thread.current[Sum::OtherCycles] += cycles;
        cycles * 1000 / u64::from(self.model.clock_mhz)
    }

    /// The activation ends by asking to run again.
    pub(crate) fn retrigger(&mut self, account: Account) {
        self.threads[account.index()].is_retriggered = true;
    }

    /// The host or the loader writes device memory. That fills the caches as the NIC's writes do.
    #[inline(never)]
    pub(crate) fn host_writes(&mut self, process: ProcessId, range: Range<u64>) {
        // Lines before this would be evicted from every cache by the end of the write.
        let start = range.end.saturating_sub(2 * self.shared.device_capacity());
        let start = start.max(range.start);
        for line in lines(start, range.end - start) {
            self.shared.external_write(Space::Device(process), line);
        }
    }

    #[inline(never)]
    pub(crate) fn nic_writes_cqe(&mut self, process: ProcessId, address: u64) {
        self.nic.heap_lines += 1;
        self.shared
            .external_write(Space::Device(process), address / LINE);
    }

    #[inline(never)]
    pub(crate) fn nic_writes(&mut self, space: Space, address: u64, len: u64) {
        let lines = lines(address, len);
        self.nic.bytes_written += len;
        match space {
            Space::Device(_) => self.nic.heap_lines += lines.end - lines.start,
            Space::Far => self.nic.far_buffers += 1,
        }
        lines.for_each(|line| self.shared.external_write(space, line));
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
        self.threads[account.index()].has_frames = true;
    }

    #[inline(never)]
    pub(crate) fn frames_sent(&mut self, account: Account, lengths: impl Iterator<Item = usize>) {
        for bytes in lengths {
            self.threads[account.index()].has_frames = true;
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
