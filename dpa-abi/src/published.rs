//! A double-buffered table: threads read one *side* while the host fills the other.
//!
//! A reader increments the reader count of the current version's side, and then reads the version
//! again. The host stores the next version, and then reads the counts. All four accesses are
//! sequentially consistent, so either the host sees the reader or the reader sees the new version.

use core::sync::atomic::AtomicU64;

/// How many cache lines the reader counts are spread over, so that few threads write each.
pub const STRIPES: usize = 16;

#[derive(Debug)]
#[repr(C, align(64))]
pub struct Head {
    pub version: AtomicU64,
    /// The address and the length of each side's rows. They change only while the side is not
    /// current and its last readers have left.
    pub rows: [[AtomicU64; 2]; 2],
    pub readers: [Readers; STRIPES],
}

/// One cache line's reader counts, one for each side.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Readers(pub [AtomicU64; 2]);

pub const fn side_of(version: u64) -> usize {
    (version % 2) as usize
}
