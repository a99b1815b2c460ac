//! Tracks which cache holds each line. The data itself is in the `memory` module.
//!
//! The shared caches evict a random line, which moves to the next level.

use rustc_hash::FxHashMap;

use super::Model;
use crate::ids::ProcessId;
use crate::rng::Rng;

pub(super) const LINE: u64 = 64;
/// The lines of a page are recorded side by side, so that one look-up serves them all.
const PAGE_LINES: u64 = 256;
/// One of [L1's kept lines](Model::l1_kept_lines) can be evicted once this many lines have been
/// filled since its last use.
const MAX_IDLE_FILLS: u64 = 128;

/// The address space of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Device(ProcessId),
    /// The host program's memory, on the Arm cores or on a host. Threads reach it through windows.
    Far,
}

/// Where a line was found, after L1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Level {
    L2,
    L3,
    ArmCache,
    HostCache,
    #[default]
    Dram,
}

/// A line's place in [`Shared::lines`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry(u32);

#[derive(Clone, Copy, Default)]
struct Line {
    slot: u32,
    /// Counts the NIC's writes. A copy in L1 is good only while this stays the same.
    version: u16,
    level: Level,
}

struct Cache {
    slots: Vec<Entry>,
    vacant: Vec<u32>,
    capacity: usize,
}

/// All the caches beyond L1.
pub(super) struct Shared {
    pages: FxHashMap<(Space, u64), u32>,
    lines: Vec<Line>,
    /// By [`Level`].
    caches: [Cache; 4],
    /// The cache that holds the lines of [`Space::Far`].
    far: Level,
    /// Separate from the card's generator, so that using the model changes none of a harsh seed's
    /// choices.
    rng: Rng,
}

impl Shared {
    pub(super) fn new(model: &Model, far: Level) -> Self {
        let sizes = [
            model.l2_kib,
            model.l3_kib,
            model.arm.cache_kib,
            model.host.cache_kib,
        ];
        Self {
            pages: FxHashMap::default(),
            lines: Vec::new(),
            caches: sizes.map(|kib| Cache {
                slots: Vec::new(),
                vacant: Vec::new(),
                capacity: kib as usize * (1024 / LINE as usize),
            }),
            far,
            rng: Rng::new(0),
        }
    }

    /// How many bytes of device memory they can hold together.
    pub(super) fn device_capacity(&self) -> u64 {
        let lines = self.caches[..Level::HostCache as usize].iter();
        lines.map(|cache| cache.capacity as u64 * LINE).sum()
    }

    #[inline]
    pub(super) fn entry(&mut self, space: Space, line: u64) -> Entry {
        let page = self.pages.entry((space, line / PAGE_LINES));
        let first = *page.or_insert_with(|| {
            let first = self.lines.len();
            self.lines
                .resize(first + PAGE_LINES as usize, Line::default());
            first as u32
        });
        Entry(first + (line % PAGE_LINES) as u32)
    }

    #[inline]
    fn version(&self, entry: Entry) -> u16 {
        self.lines[entry.0 as usize].version
    }

    /// Brings a line to the nearest cache that may hold it, and says where it was.
    #[inline]
    pub(super) fn fetch(&mut self, space: Space, entry: Entry) -> Level {
        let Line { slot, level, .. } = self.lines[entry.0 as usize];
        let nearest = match space {
            Space::Device(_) => Level::L2,
            Space::Far => self.far,
        };
        if level != nearest {
            if let Some(cache) = self.caches.get_mut(level as usize) {
                cache.vacant.push(slot);
            }
            self.insert(nearest, entry);
        }
        level
    }

    /// A write by the NIC or the host. It brings the line to the nearest shared cache, and
    /// invalidates it in every L1.
    #[inline]
    pub(super) fn external_write(&mut self, space: Space, line: u64) {
        let entry = self.entry(space, line);
        self.fetch(space, entry);
        let version = &mut self.lines[entry.0 as usize].version;
        *version = version.wrapping_add(1);
    }

    fn insert(&mut self, mut level: Level, mut entry: Entry) {
        loop {
            let line = &mut self.lines[entry.0 as usize];
            line.level = level;
            let Some(cache) = self.caches.get_mut(level as usize) else {
                return;
            };
            if let Some(slot) = cache.vacant.pop() {
                (line.slot, cache.slots[slot as usize]) = (slot, entry);
                return;
            } else if cache.slots.len() < cache.capacity {
                line.slot = cache.slots.len() as u32;
                return cache.slots.push(entry);
            }
            line.slot = self.rng.below(cache.capacity as u64) as u32;
            entry = std::mem::replace(&mut cache.slots[line.slot as usize], entry);
            level = match level {
                Level::L2 => Level::L3,
                Level::L3 => Level::ArmCache,
                _ => Level::Dram,
            };
        }
    }
}

#[derive(Clone, Copy)]
struct Way {
    line: u64,
    entry: Entry,
    version: u16,
    /// The value of [`L1::fills`] when the line was last used.
    used: u64,
}

/// The data cache of one execution unit.
pub(super) struct L1 {
    /// The first `kept` ways hold lines for as long as they are used. Other lines stream through
    /// the rest.
    ways: Vec<Way>,
    kept: usize,
    /// For the low bits of a line, the way that it is most likely in.
    hints: [u8; 256],
    /// How many lines have been brought in.
    fills: u64,
    /// Which of the ways after the kept ones was filled last.
    streamed: usize,
    may_have_empty_ways: bool,
    process: Option<ProcessId>,
}

impl L1 {
    const EMPTY: u64 = u64::MAX;
    /// Marks the lines of [`Space::Far`]. No address has as many bits.
    const FAR: u64 = 1 << 62;

    pub(super) fn new(model: &Model) -> Self {
        let empty = Way {
            line: Self::EMPTY,
            entry: Entry::default(),
            version: 0,
            used: 0,
        };
        Self {
            ways: vec![empty; model.l1_lines as usize],
            kept: model.l1_kept_lines as usize,
            hints: [0; 256],
            fills: 0,
            streamed: 0,
            may_have_empty_ways: true,
            process: None,
        }
    }

    /// Forgets the lines of any other process.
    pub(super) fn switch_to(&mut self, process: ProcessId) {
        if self.process.replace(process) != Some(process) {
            self.drop_lines(|_| true);
        }
    }

    /// Drops the lines of host memory, and returns whether there were any.
    pub(super) fn drop_window_lines(&mut self) -> bool {
        self.drop_lines(|line| line & Self::FAR != 0)
    }

    fn drop_lines(&mut self, which: impl Fn(u64) -> bool) -> bool {
        let mut any = false;
        for way in &mut self.ways {
            if way.line != Self::EMPTY && which(way.line) {
                (way.line, any) = (Self::EMPTY, true);
            }
        }
        self.may_have_empty_ways |= any;
        any
    }

    /// Accesses a line. Gives `None` for a hit, and for a miss the level that held the line.
    #[inline(always)]
    pub(super) fn access(&mut self, shared: &mut Shared, space: Space, line: u64) -> Option<Level> {
        let tag = line | if space == Space::Far { Self::FAR } else { 0 };
        let way = &mut self.ways[usize::from(self.hints[tag as u8 as usize])];
        if way.line == tag && way.version == shared.version(way.entry) {
            way.used = self.fills;
            return None;
        }
        self.search(shared, space, tag)
    }

    #[inline(never)]
    fn search(&mut self, shared: &mut Shared, space: Space, tag: u64) -> Option<Level> {
        let hint = tag as u8 as usize;
        let found = self.ways.iter().position(|way| way.line == tag);
        if let Some(index) = found {
            let way = &mut self.ways[index];
            (self.hints[hint], way.used) = (index as u8, self.fills);
            let version = shared.version(way.entry);
            let is_stale = std::mem::replace(&mut way.version, version) != version;
            return is_stale.then(|| shared.fetch(space, way.entry));
        }
        let (entry, index) = (
            shared.entry(space, tag & !Self::FAR),
            self.victim(&mut shared.rng),
        );
        self.fills += 1;
        self.hints[hint] = index as u8;
        self.ways[index] = Way {
            line: tag,
            entry,
            version: shared.version(entry),
            used: self.fills,
        };
        Some(shared.fetch(space, entry))
    }

    fn victim(&mut self, rng: &mut Rng) -> usize {
        if self.may_have_empty_ways {
            match self.ways.iter().position(|way| way.line == Self::EMPTY) {
                Some(index) => return index,
                None => self.may_have_empty_ways = false,
            }
        }
        if self.kept == 0 {
            return rng.below(self.ways.len() as u64) as usize;
        }
        let mut kept = self.ways[..self.kept].iter();
        kept.position(|way| self.fills - way.used > MAX_IDLE_FILLS)
            .unwrap_or_else(|| {
                self.streamed += 1;
                if self.kept + self.streamed == self.ways.len() {
                    self.streamed = 0;
                }
                self.kept + self.streamed
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caches() -> (L1, Shared, Space) {
        let model = Model::default();
        let shared = Shared::new(&model, Level::HostCache);
        (L1::new(&model), shared, Space::Device(ProcessId::default()))
    }

    /// The share of a sweep over `lines`, after many like it, that is found in `level`.
    fn share(lines: u64, level: Option<Level>) -> f64 {
        let (mut l1, mut shared, space) = caches();
        let mut sweep = || {
            let found = (0..lines).filter(|&line| l1.access(&mut shared, space, line) == level);
            found.count() as f64 / lines as f64
        };
        (0..8).map(|_| sweep()).last().unwrap()
    }

    #[test]
    fn a_sweep_keeps_half_of_l1_and_spills_from_each_cache_to_the_next() {
        assert_eq!([16, 32, 64].map(|n| share(n, None)), [1.0, 0.25, 0.125]);
        let mib = |mib: f64| (mib * 16384.0) as u64;
        assert!(share(mib(1.5), Some(Level::L2)) > 0.99);
        assert!((0.5..0.6).contains(&share(mib(2.0), Some(Level::L2))));
        assert_eq!(share(mib(4.5), Some(Level::ArmCache)), 0.0);
        assert!(share(mib(8.0), Some(Level::ArmCache)) > 0.7);
    }

    #[test]
    fn a_write_by_the_nic_moves_a_line_from_l1_to_the_nearest_shared_cache() {
        let (mut l1, mut shared, heap) = caches();
        for (space, level) in [(heap, Level::L2), (Space::Far, Level::HostCache)] {
            assert_eq!(l1.access(&mut shared, space, 7), Some(Level::Dram));
            assert_eq!(l1.access(&mut shared, space, 7), None);
            shared.external_write(space, 7);
            assert_eq!(l1.access(&mut shared, space, 7), Some(level));
        }
        assert!(l1.drop_window_lines());
        assert_eq!(l1.access(&mut shared, heap, 7), None);
        assert!(l1.access(&mut shared, Space::Far, 7).is_some());
    }
}
