//! How much memory a thread will take, worked out before any of it is allocated.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::Add;

/// The heap blocks and the host memory that some part of a program takes. Footprints add up.
///
/// With these a tool can refuse a configuration at once, rather than after starting half its threads.
/// libflexio's own few kilobytes for each thread are not counted.
///
/// ```no_run
/// # fn check(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// use dpa_host::{Footprint, PortConfig};
///
/// let handler = &program.manifest().handlers[0];
/// let thread = Footprint::of_thread(handler)
///     + Footprint::of_log_rings(program)
///     + Footprint::of_ports(&handler.parameters[0], &[PortConfig::default()], 0)?;
/// let limit = program.process().heap_info()?.limit;
/// assert!(thread.times(64).aligned_heap_bytes() <= limit as u64);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// How many heap blocks there are of each size.
    blocks: BTreeMap<u64, u64>,
    host: u64,
}

impl Footprint {
    /// One [`HeapBuffer`](crate::HeapBuffer) of each of these sizes.
    pub(crate) fn heap(sizes: impl IntoIterator<Item = usize>) -> Self {
        let block = |size: usize| Self {
            blocks: [(round_up(size.max(1) as u64, 64), 1)].into(),
            host: 0,
        };
        sizes.into_iter().map(block).sum()
    }

    /// One [`HostBuffer`](crate::HostBuffer), which has pages of its own.
    pub(crate) fn host(size: usize) -> Self {
        Self {
            blocks: BTreeMap::new(),
            host: round_up(size as u64, rustix::param::page_size() as u64),
        }
    }

    /// The footprint of `count` such parts.
    #[must_use]
    pub fn times(mut self, count: usize) -> Self {
        for bytes_or_blocks in self.blocks.values_mut().chain([&mut self.host]) {
            *bytes_or_blocks = bytes_or_blocks.saturating_mul(count as u64);
        }
        self
    }

    /// The bytes of host memory. A card pins them all.
    pub fn host_bytes(&self) -> u64 {
        self.host
    }

    /// The bytes of heap, as [`HeapInfo::requested`](crate::HeapInfo::requested) counts them.
    pub fn heap_bytes(&self) -> u64 {
        self.in_units_of(64)
    }

    /// The least heap that could hold the blocks, if each is aligned to its size rounded up to a power
    /// of two, as FlexIO 25.01 and the simulator do. A fragmented heap needs more.
    pub fn aligned_heap_bytes(&self) -> u64 {
        let needs = (6..u64::BITS).map(|log| self.in_units_of(1 << log));
        needs.max().unwrap_or(0)
    }

    /// The bytes of the blocks that are aligned to `unit` or more. No two of them can share a unit.
    fn in_units_of(&self, unit: u64) -> u64 {
        (self.blocks.range(unit / 2 + 1..))
            .map(|(&size, &count)| round_up(size, unit).saturating_mul(count))
            .fold(0, u64::saturating_add)
    }
}

fn round_up(size: u64, unit: u64) -> u64 {
    size.div_ceil(unit).saturating_mul(unit)
}

impl Add for Footprint {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for (size, count) in other.blocks {
            let total = self.blocks.entry(size).or_default();
            *total = total.saturating_add(count);
        }
        self.host = self.host.saturating_add(other.host);
        self
    }
}

impl Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_blocks_fit_in_the_room_that_alignment_leaves() {
        let large = Footprint::heap([9 << 20]).times(4);
        assert_eq!(large.heap_bytes(), 36 << 20);
        assert_eq!(large.aligned_heap_bytes(), 64 << 20);
        let with = |small| large.clone() + Footprint::heap([1 << 20]).times(small);
        assert_eq!(with(28).aligned_heap_bytes(), 64 << 20);
        assert_eq!(with(29).aligned_heap_bytes(), 65 << 20);
    }

    #[test]
    fn absurd_sizes_saturate() {
        let huge = (Footprint::heap([usize::MAX]) + Footprint::host(usize::MAX)).times(3);
        assert_eq!(
            [huge.aligned_heap_bytes(), huge.host_bytes()],
            [u64::MAX; 2]
        );
    }
}
