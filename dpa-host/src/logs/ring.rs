//! The host's end of one channel of one thread.

use std::mem::offset_of;

use dpa_abi::log::{Header, Record, Rings};
use zerocopy::IntoBytes;

use crate::objects::Memory;
use crate::{Footprint, HeapBuffer, HostBuffer, Process, Result};

/// How much deeper than the heap's ring the host's is. One of those parts is reserved for the records
/// that a thread flushes as it ends.
const HOST_FACTOR: usize = 4;
const IN_RANGE: &str = "the buffer holds a header and every record";

pub(super) struct Ring {
    heap: HeapBuffer<u8>,
    host: HostBuffer<u8>,
    host_depth: u64,
    taken: u64,
    /// The value of `taken` at the last call of [`is_stalled`](Self::is_stalled).
    taken_before: u64,
    abandoned: bool,
}

impl Ring {
    /// The bytes that a ring of `depth` records takes in the heap, and in host memory.
    fn sizes_for(depth: usize) -> [usize; 2] {
        let bytes = depth * size_of::<Record>();
        [bytes, size_of::<Header>() + HOST_FACTOR * bytes]
    }

    pub(super) fn footprint(depth: usize) -> Footprint {
        let [heap, host] = Self::sizes_for(depth);
        Footprint::heap([heap]) + Footprint::host(host)
    }

    pub(super) fn new(process: &Process, depth: usize) -> Result<Self> {
        let [heap, host] = Self::sizes_for(depth);
        Ok(Self {
            heap: HeapBuffer::zeroed(process, heap)?,
            host: HostBuffer::zeroed(process, host)?,
            host_depth: (HOST_FACTOR * depth) as u64,
            taken: 0,
            taken_before: 0,
            abandoned: false,
        })
    }

    pub(super) fn keep(&self) -> [Memory; 2] {
        [self.heap.keep(), self.host.keep()]
    }

    pub(super) fn descriptor(&self) -> Rings {
        Rings {
            heap: self.heap.address(),
            host: self.host.address(),
            key: self.host.key(),
            heap_mask: (self.heap.len() / size_of::<Record>() - 1) as u32,
            host_depth: self.host_depth,
        }
    }

    /// The bytes that it takes in the heap, and in host memory.
    pub(super) fn sizes(&self) -> [usize; 2] {
        [self.heap.len(), self.host.len()]
    }

    /// Passes on the records that have arrived, and frees their slots. Returns how many.
    pub(super) fn drain(&mut self, mut take: impl FnMut(&Record)) -> u64 {
        // Bounded by the depth, since a faulty program can write anything here.
        let sent = self.get(offset_of!(Header, sent));
        let arrived = sent.saturating_sub(self.taken).min(self.host_depth);
        let mut record = Record::default();
        for _ in 0..arrived {
            let place = (self.taken % self.host_depth) as usize * size_of::<Record>();
            let bytes = record.as_mut_bytes();
            self.host
                .read(size_of::<Header>() + place, bytes)
                .expect(IN_RANGE);
            self.taken += 1;
            take(&record);
        }
        if arrived != 0 {
            self.set(offset_of!(Header, taken), self.taken);
        }
        arrived
    }

    /// How many records the thread had to leave in the heap.
    pub(super) fn backlog(&self) -> u64 {
        match self.abandoned {
            true => 0,
            false => self.get(offset_of!(Header, backlog)),
        }
    }

    /// Whether there is a backlog, and the thread has sent none of it since the last call.
    pub(super) fn is_stalled(&mut self) -> bool {
        std::mem::replace(&mut self.taken_before, self.taken) == self.taken && self.backlog() != 0
    }

    /// Gives up on the backlog of a thread that will never run again, and says how long it was.
    pub(super) fn abandon(&mut self) -> u64 {
        let lost = self.backlog();
        self.abandoned = true;
        lost
    }

    pub(super) fn set_lossless(&self, lossless: bool) {
        self.set(offset_of!(Header, lossless), lossless.into());
    }

    fn get(&self, offset: usize) -> u64 {
        let mut word = 0u64;
        self.host.read(offset, word.as_mut_bytes()).expect(IN_RANGE);
        word
    }

    fn set(&self, offset: usize, word: u64) {
        self.host.write(offset, word.as_bytes()).expect(IN_RANGE);
    }
}
