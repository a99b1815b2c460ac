//! What the simulator counts.

use std::collections::BTreeMap;

use derive_more::AddAssign;
use serde::Serialize;

use crate::finding::Code;

/// Counts since the simulator was made. They are exact, and say nothing of a card's speed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The work of all threads together, calls from the host included.
    pub total: Work,
    /// Frames that have left a wire for the card, whether or not they were then dropped.
    pub frames_in: u64,
    /// Frames put on a wire.
    pub frames_out: u64,
    /// Completions of every kind.
    pub completions: u64,
    /// The completions that were written as mini CQEs.
    pub mini_cqes: u64,
    /// Frames that the card dropped. Those that a handler chose not to send are not among them.
    pub drops: Drops,
    /// What queue pairs did.
    pub rdma: RdmaStats,
    /// Each event handler that there has been, in the order of creation.
    pub threads: Vec<ThreadStats>,
    /// How often each rule in [`Config::allow`](crate::Config::allow) was broken, and forgiven.
    pub allowed: BTreeMap<Code, u64>,
}

/// How long the traffic took in virtual time, which says nothing of a card's speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// From the first frame in to the last frame out; from the first out, if none came in before.
    pub elapsed_ns: u64,
    /// Each sent frame's time in the card; `None` if none could be traced to a received one.
    pub virtual_latency_ns: Option<Latency>,
    /// The instructions that polling threads retired after their last frame, while the simulator
    /// waited for more.
    pub linger_instructions: u64,
}

/// Percentiles of a time, in nanoseconds and to within 1%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// How many frames were measured.
    pub frames: u64,
    /// The median.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The longest.
    pub max: u64,
}

/// What queue pairs did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RdmaStats {
    /// Requests that ran to their end, good or bad. Those that were flushed are not among them.
    pub requests: u64,
    /// The bytes of the requests that a peer served.
    pub bytes: u64,
    /// Requests whose WQE wrapped round the end of its ring.
    pub wrapped: u64,
    /// Reliable requests that had to wait for the peer to post a buffer.
    pub receiver_not_ready: u64,
    /// Unreliable requests that no peer took.
    pub lost: u64,
}

/// What the host has set on a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePairSettings {
    /// Where it sends from, if it is connected over RoCE v2.
    pub udp_source_port: Option<u16>,
    /// How many reads and atomics it may have under way.
    pub reads_in_flight: u8,
    /// How many of its peer's reads and atomics it serves at once.
    pub reads_served: u8,
    /// The code of the delay that it asks for when no buffer is posted.
    pub rnr_timer: u8,
    /// As it was at creation. The simulated switch has no lanes or classes, so it changes nothing.
    pub isolate_vl_tc: bool,
}

/// What threads did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, AddAssign)]
#[non_exhaustive]
pub struct Work {
    /// Retired instructions.
    pub instructions: u64,
    /// Loads. An atomic counts as a load and as a store.
    pub loads: u64,
    /// Stores.
    pub stores: u64,
    /// The loads and stores that went through a window.
    pub window_accesses: u64,
    /// Fences.
    pub fences: u64,
    /// Taken branches, with jumps, calls and returns.
    pub taken_branches: u64,
    /// Send doorbells.
    pub doorbells: u64,
    /// Arms of a completion queue.
    pub arms: u64,
    /// Runs from the top of a handler.
    pub activations: u64,
    /// Frames written to receive buffers. They count for the thread that the CQ names.
    pub frames_delivered: u64,
    /// Frames in the WQEs that were rung.
    pub frames_sent: u64,
}

/// One event handler's work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ThreadStats {
    /// What `flexio_event_handler_get_id` gives.
    pub id: u32,
    /// The handler's name, or else that of its function.
    pub name: String,
    /// The execution unit that it last ran on.
    pub unit: Option<u32>,
    /// What it did.
    pub work: Work,
}

/// Dropped frames, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Drops {
    /// Arrived, and were longer than the port's limit or the receive buffer.
    pub oversize: u64,
    /// Arrived, and matched no receive rule.
    pub no_rule: u64,
    /// Arrived, and found no posted buffer.
    pub no_buffer: u64,
    /// Arrived for a queue that is in error, or for a dead process.
    pub queue_error: u64,
    /// Matched a rule that drops, in either direction.
    pub by_rule: u64,
    /// Were sent from the Arm side, and no FDB rule led them anywhere.
    pub no_fdb_rule: u64,
    /// Were sent, and were longer than the port's limit.
    pub sent_oversize: u64,
    /// Were sent by a program that ignores back-pressure, while 64 MiB lay uncollected.
    pub uncollected: u64,
}

impl Drops {
    /// All causes together.
    pub fn total(&self) -> u64 {
        let arriving = self.oversize + self.no_rule + self.no_buffer + self.queue_error;
        arriving + self.by_rule + self.no_fdb_rule + self.sent_oversize + self.uncollected
    }
}

/// What the host program has made and not yet destroyed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// The C type of each object, sorted.
    pub objects: Vec<&'static str>,
    /// Blocks of device heap, including those that were left in a destroyed process.
    pub heap_blocks: usize,
}

impl Live {
    /// Whether nothing is left.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.heap_blocks == 0
    }
}

/// Where a thread's work is counted: its place in [`Stats::threads`], if it is a handler.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Account(Option<usize>);

impl Account {
    /// 0 for the work outside handlers, such as calls, and from 1 for the handlers.
    pub(crate) fn index(self) -> usize {
        self.0.map_or(0, |index| index + 1)
    }
}

impl Stats {
    pub(crate) fn open_account(&mut self, id: u32, name: &str) -> Account {
        self.threads.push(ThreadStats {
            id,
            name: dpa_abi::text::escaped(name).to_string(),
            ..ThreadStats::default()
        });
        Account(Some(self.threads.len() - 1))
    }

    /// The counters of an account. Until [`Self::summed`], `total` holds only the work outside
    /// handlers.
    pub(crate) fn work(&mut self, account: Account) -> &mut Work {
        match account.0 {
            Some(index) => &mut self.threads[index].work,
            None => &mut self.total,
        }
    }

    pub(crate) fn count_activation(&mut self, account: Account, unit: u32) {
        self.work(account).activations += 1;
        if let Some(index) = account.0 {
            self.threads[index].unit = Some(unit);
        }
    }

    pub(crate) fn summed(&self) -> Self {
        let mut stats = self.clone();
        self.threads
            .iter()
            .for_each(|thread| stats.total += thread.work);
        stats
    }
}
