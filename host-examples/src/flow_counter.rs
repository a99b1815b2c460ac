//! Runs `flow-counter` on many threads, and reads the heaviest flows from their table.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;

pub use device_examples::flow::{Flow, FlowCount};
use device_examples::flow::{Volume, uncounted};
use dpa_host::{
    FlowEntry, FlowTable, Match, PortConfig, Program, Result, SharedSlice, Spread, Thread,
};

/// The device half.
pub const ELF: &[u8] = elf!("flow-counter");

/// The frames that are in no flow's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uncounted {
    /// Those that are not IP, or are [opaque](dpa_host::packet::Opaque).
    pub no_flow: u64,
    /// Those whose flow found no room in the table.
    pub no_room: u64,
}

/// Running threads and their table.
#[derive(Debug)]
pub struct FlowCounter {
    _threads: Vec<Thread>,
    table: FlowTable<Flow, Volume>,
    uncounted: SharedSlice<AtomicU64>,
}

impl FlowCounter {
    /// Starts threads that share `frames`. Give the table twice as many `entries` as there are flows.
    pub fn start(
        program: &Program,
        frames: &Match,
        threads: usize,
        entries: usize,
    ) -> Result<Self> {
        let table = FlowTable::new(program, entries)?;
        let uncounted = SharedSlice::zeroed(program, uncounted::LEN)?;
        let start = |_| {
            program
                .thread("flow_counter")?
                .port("rx", &PortConfig::default())?
                .bind("table", &table)?
                .bind("uncounted", &uncounted)?
                .start()
        };
        let threads: Vec<Thread> = (0..threads).map(start).collect::<Result<_>>()?;
        let queues = threads.iter().flat_map(Thread::receive_queues);
        dpa_host::spread(frames, Spread::SourceAddress, queues)?;
        Ok(Self {
            _threads: threads,
            table,
            uncounted,
        })
    }

    /// Up to `most` flows, from that with the most bytes down. Counting goes on meanwhile.
    pub fn heaviest(&self, most: usize) -> Result<Vec<FlowCount>> {
        let count = |FlowEntry::<Flow, Volume> { key, value, .. }| FlowCount {
            flow: key,
            frames: value.frames,
            bytes: value.bytes,
        };
        let mut flows = Vec::from_iter(self.table.entries()?.into_iter().map(count));
        flows.sort_by_key(|count| (Reverse(count.bytes), count.flow));
        flows.truncate(most);
        Ok(flows)
    }

    /// What the table leaves out.
    pub fn uncounted(&self) -> Result<Uncounted> {
        let counts = self.uncounted.to_vec()?;
        Ok(Uncounted {
            no_flow: counts[uncounted::NO_FLOW],
            no_room: counts[uncounted::NO_ROOM],
        })
    }
}
