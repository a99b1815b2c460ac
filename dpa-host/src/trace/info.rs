//! What a trace has allocated, and what it has used.

use std::fmt;

use super::Summary;
use crate::{Program, lock};

/// The state of a trace. It prints as one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Whether events and spans are being recorded.
    pub is_recording: bool,
    /// How many rings there are: one for each thread, and one for calls.
    pub rings: usize,
    /// The heap that they take.
    pub heap_bytes: usize,
    /// The host memory that they take.
    pub host_bytes: usize,
    /// The most records that the host has found waiting in one ring. Up to
    /// [`ring`](super::TraceConfig::ring), none can have been dropped.
    pub peak_records: u64,
    /// The size that the file would have if it were finished now.
    pub file_bytes: u64,
    /// The most that it may have.
    pub max_bytes: u64,
    /// The records that have reached the host.
    pub records: Summary,
}

impl Program {
    pub(super) fn trace_info(&self) -> Info {
        let collector = self.collector();
        collector.drain(false);
        let writer = lock(&collector.trace).as_ref().map(super::Writer::info);
        let mut info = Info {
            is_recording: collector.is_tracing(),
            ..writer.unwrap_or_default()
        };
        for [heap, host] in collector.trace_ring_sizes() {
            info.rings += 1;
            info.heap_bytes += heap;
            info.host_bytes += host;
        }
        info
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_recording {
            "recording"
        } else {
            "stopped"
        };
        let Summary {
            written,
            dropped,
            over_limit,
        } = self.records;
        write!(
            f,
            "{state}; records: {written} written, {dropped} dropped, {over_limit} over the limit; "
        )?;
        write!(f, "file: {} of {} bytes; ", self.file_bytes, self.max_bytes)?;
        write!(
            f,
            "rings: {} in {} bytes of heap and {} of host memory, the fullest had {}",
            self.rings, self.heap_bytes, self.host_bytes, self.peak_records
        )
    }
}
