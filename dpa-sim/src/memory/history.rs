//! The recent stores of threads, so that a load can miss them as RVWMO allows.
//!
//! Memory always holds the last value that was stored. RVWMO has one order in which all accesses
//! take effect, and a [`Moment`] is a place in it. A store takes effect after it has run: when a
//! fence demands it, when another thread first sees it, or when it has grown old. A load may take
//! effect before it runs, and then undoes the stores that come later in that order.

use std::collections::VecDeque;

use super::{Flow, LINE, LineId};
use crate::clock;
use crate::ids::ThreadId;
use crate::report::Site;

/// For how long a store can be missed. It is two of the longest turns.
const LATENESS: u64 = clock::MILLISECOND;
/// How many stores are remembered.
const CAPACITY: usize = 1 << 14;
/// How many stores to one word can be missed. It bounds the work of a load.
const DEPTH: u8 = 32;

/// A place in the order in which accesses take effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

const NOT_YET: Moment = Moment(u64::MAX);

/// A store's place in the order in which stores ran. The default is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(u64);

/// Some bytes of one aligned word of eight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub(crate) line: LineId,
    word: u8,
    bytes: u8,
}

impl Cell {
    pub(crate) const NONE: Self = Self {
        line: LineId::ABSENT,
        word: 0,
        bytes: 0,
    };

    /// Of an aligned access.
    #[inline(always)]
    pub(crate) fn new(line: LineId, address: u64, size: usize) -> Self {
        Self {
            line,
            word: (address % LINE / 8) as u8,
            bytes: (u8::MAX >> (8 - size)) << (address % 8),
        }
    }

    /// Where the word is in its line.
    pub(crate) fn offset(self) -> usize {
        usize::from(self.word % 8) * 8
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        (self.line, self.word) == (other.line, other.word) && self.bytes & other.bytes != 0
    }

    fn covers(self, other: Self) -> bool {
        self.bytes & other.bytes == other.bytes
    }

    /// The bits of the word that it has.
    pub(crate) fn bits(self) -> u64 {
        (u64::MAX >> (64 - 8 * self.bytes.count_ones())) << (8 * self.bytes.trailing_zeros())
    }
}

/// A store, as its thread made it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Store {
    pub(crate) site: Site,
    pub(crate) cell: Cell,
    /// The whole word, as it was before.
    pub(crate) old: u64,
    pub(crate) changes: bool,
    pub(crate) is_atomic: bool,
    /// Of its value and its address.
    pub(crate) flow: Flow,
}

struct Entry {
    store: Store,
    /// The virtual time of the turn in which it ran.
    time: u64,
    effect: Moment,
    /// The store to the same word before it.
    previous: Serial,
    /// How many stores to the word, up to this one, could be missed when it ran. It is 0 once no
    /// load can miss this one, or any before it.
    depth: u8,
    /// Whether another thread has stored to the word before.
    is_shared: bool,
}

impl Entry {
    fn involves_others(&self, thread: ThreadId) -> bool {
        self.is_shared || self.store.site.thread != thread
    }
}

#[derive(Clone, Copy, Default)]
struct LineHistory {
    /// The last store to each word.
    last: [Serial; 8],
    /// No load of the line takes effect earlier.
    settled: Moment,
    /// The last store, to any line, before the NIC or the host wrote this one.
    overwritten: Serial,
}

/// What a load gets.
pub(crate) struct Reading {
    /// The whole word. Only the load's own bytes are right.
    pub(crate) word: u64,
    /// Its `ready` is when the load takes effect.
    pub(crate) flow: Flow,
    /// The load knows nothing of the stores to its bytes after this one.
    pub(crate) up_to: Serial,
    /// The latest store by another thread that the load may have observed.
    pub(crate) observed: Serial,
}

#[derive(Default)]
pub(crate) struct History {
    entries: VecDeque<Entry>,
    /// How many stores came before the first entry.
    forgotten: u64,
    /// How many stores have grown too old to be missed.
    aged: u64,
    /// By the index of the line.
    lines: Vec<LineHistory>,
    now: Moment,
    time: u64,
}

impl History {
    pub(crate) fn now(&self) -> Moment {
        self.now
    }

    pub(crate) fn last(&self) -> Serial {
        Serial(self.forgotten + self.entries.len() as u64)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Lets every thread see every store.
    pub(crate) fn clear(&mut self) {
        (self.forgotten, self.aged) = (self.last().0, self.last().0);
        self.entries.clear();
    }

    /// Moves on to the virtual time `time`.
    pub(crate) fn age(&mut self, time: u64) {
        self.time = time;
        while self
            .entry(Serial(self.aged + 1))
            .is_some_and(|entry| entry.time + LATENESS < time)
        {
            self.aged += 1;
            self.settle(Serial(self.aged));
        }
    }

    #[inline]
    fn index(&self, serial: Serial) -> usize {
        serial.0.wrapping_sub(self.forgotten + 1) as usize
    }

    #[inline]
    fn entry(&self, serial: Serial) -> Option<&Entry> {
        self.entries.get(self.index(serial))
    }

    #[inline]
    fn line_mut(&mut self, line: LineId) -> &mut LineHistory {
        if self.lines.len() <= line.index() {
            self.lines.resize(line.index() + 1, LineHistory::default());
        }
        &mut self.lines[line.index()]
    }

    #[inline]
    fn last_to(&self, cell: Cell) -> Serial {
        let line = self.lines.get(cell.line.index());
        line.map_or(Serial(0), |line| line.last[cell.offset() / 8])
    }

    /// The stores to the word of `cell`, last first.
    fn chain(&self, cell: Cell) -> impl Iterator<Item = (Serial, &Entry)> {
        let mut next = self.last_to(cell);
        std::iter::from_fn(move || {
            let entry = self.entry(next)?;
            Some((std::mem::replace(&mut next, entry.previous), entry))
        })
    }

    /// The stores to `cell` that a load may miss, last first.
    fn recent(&self, cell: Cell) -> impl Iterator<Item = &Entry> {
        let entries = self.chain(cell).map(|(_, entry)| entry);
        entries
            .take_while(|entry| entry.depth != 0)
            .filter(move |entry| entry.store.cell.overlaps(cell))
    }

    /// Has a store take effect, after the earlier ones to its bytes. Gives the moment that it did.
    pub(crate) fn commit(&mut self, serial: Serial) -> Moment {
        let index = self.index(serial);
        let Some(entry) = self.entries.get(index) else {
            return Moment::default();
        };
        if entry.effect == NOT_YET {
            self.commit_from(entry.previous, entry.store.cell.bytes);
            self.now.0 += 1;
            self.entries[index].effect = self.now;
        }
        self.entries[index].effect
    }

    fn commit_from(&mut self, mut serial: Serial, mut bytes: u8) -> Moment {
        let mut latest = Moment::default();
        while bytes != 0
            && let Some(entry) = self.entry(serial).filter(|entry| entry.depth != 0)
        {
            let (stored, previous) = (entry.store.cell.bytes, entry.previous);
            if stored & bytes != 0 {
                latest = latest.max(self.commit(serial));
            }
            (serial, bytes) = (previous, bytes & !stored);
        }
        latest
    }

    /// Lets no load miss this store, or an earlier one to its word.
    fn settle(&mut self, mut serial: Serial) {
        while let Some(entry) = self.entry(serial).filter(|entry| entry.depth != 0) {
            let (line, previous, index) =
                (entry.store.cell.line, entry.previous, self.index(serial));
            let effect = self.commit(serial);
            self.entries[index].depth = 0;
            let line = self.line_mut(line);
            line.settled = line.settled.max(effect);
            serial = previous;
        }
    }

    /// Notes a write that every load sees at once, as the NIC's and the host's are.
    #[inline(never)]
    pub(crate) fn overwrite(&mut self, line: LineId) {
        self.now.0 += 1;
        *self.line_mut(line) = LineHistory {
            last: Default::default(),
            settled: self.now,
            overwritten: self.last(),
        };
    }

    /// Notes a store that has run, and has yet to take effect.
    pub(crate) fn push(&mut self, store: Store) -> Serial {
        if self.entries.len() == CAPACITY {
            self.settle(Serial(self.forgotten + 1));
            self.entries.pop_front();
            self.forgotten += 1;
            self.aged = self.aged.max(self.forgotten);
        }
        let serial = Serial(self.last().0 + 1);
        let last = &mut self.line_mut(store.cell.line).last[store.cell.offset() / 8];
        let previous = std::mem::replace(last, serial);
        let (mut depth, is_shared) = self.entry(previous).map_or((0, false), |entry| {
            (entry.depth, entry.involves_others(store.site.thread))
        });
        if depth == DEPTH {
            self.settle(previous);
            depth = 0;
        }
        self.entries.push_back(Entry {
            store,
            time: self.time,
            effect: NOT_YET,
            previous,
            depth: depth + 1,
            is_shared,
        });
        serial
    }

    /// A load that misses nothing. Memory holds `word`.
    pub(crate) fn read_latest(&mut self, cell: Cell, word: u64, thread: ThreadId) -> Reading {
        let last = self.last_to(cell);
        let effect = self.commit_from(last, cell.bytes);
        let mut reading = self.unchanged(cell, word, effect);
        if self
            .entry(last)
            .is_some_and(|entry| entry.involves_others(thread))
        {
            reading.observed = last;
        }
        reading
    }

    #[inline]
    fn unchanged(&self, cell: Cell, word: u64, earliest: Moment) -> Reading {
        let line = self.lines.get(cell.line.index());
        let (settled, observed) = line
            .map(|line| (line.settled, line.overwritten))
            .unwrap_or_default();
        Reading {
            word,
            flow: Flow::at(earliest.max(settled)),
            up_to: self.last(),
            observed,
        }
    }

    /// A load that takes effect no sooner than `earliest`. Memory holds `word`. If the load may miss
    /// some stores, `choose` is given their number and says how many it does.
    #[inline]
    pub(crate) fn read(
        &mut self,
        cell: Cell,
        word: u64,
        thread: ThreadId,
        earliest: Moment,
        choose: impl FnOnce(usize) -> usize,
    ) -> Reading {
        let mut reading = self.unchanged(cell, word, earliest);
        if self.entry(self.last_to(cell)).is_none() {
            return reading;
        }
        let (earliest, mut missable, mut is_pieced) = (reading.flow.ready, 0, false);
        for entry in self.recent(cell) {
            is_pieced = !entry.store.cell.covers(cell);
            if is_pieced || entry.store.site.thread == thread || entry.effect <= earliest {
                break;
            }
            missable += 1;
        }
        if is_pieced {
            let mut reading = self.read_latest(cell, word, thread);
            reading.flow.ready = reading.flow.ready.max(earliest);
            return reading;
        }

        let mut missed = if missable == 0 { 0 } else { choose(missable) };
        let mut source = None;
        for (serial, entry) in self.chain(cell) {
            let Entry { store, depth, .. } = entry;
            if !store.cell.overlaps(cell) {
                if *depth == 0 {
                    // The source is further back than is worth looking.
                    reading.observed = if entry.involves_others(thread) {
                        serial
                    } else {
                        reading.observed
                    };
                    break;
                }
            } else if missed > 0 {
                (reading.word, reading.up_to) = (store.old, Serial(serial.0 - 1));
                missed -= 1;
            } else {
                let is_own = store.site.thread == thread;
                if is_own {
                    reading.flow = reading.flow.join(store.flow);
                } else {
                    reading.observed = serial;
                }
                // A thread sees its own plain stores before they take effect.
                source = (!is_own || store.is_atomic).then_some(serial);
                break;
            }
        }
        if let Some(serial) = source {
            reading.flow.ready = reading.flow.ready.max(self.commit(serial));
        }
        reading
    }

    /// Whether the last store to `cell` is another thread's, and could still land on top of a new one.
    pub(crate) fn can_be_overtaken(&self, cell: Cell, thread: ThreadId) -> bool {
        self.recent(cell)
            .next()
            .is_some_and(|Entry { store, effect, .. }| {
                *effect == NOT_YET
                    && store.site.thread != thread
                    && !store.is_atomic
                    && store.cell.covers(cell)
            })
    }

    /// Whether a thread other than `thread` is remembered to have stored to the word of `cell`.
    #[inline]
    pub(crate) fn is_contended(&self, cell: Cell, thread: ThreadId) -> bool {
        self.entry(self.last_to(cell))
            .is_some_and(|entry| entry.involves_others(thread))
    }

    /// The first store by which another thread has changed `cell`, after both `since` and the last
    /// change by `thread`.
    pub(crate) fn first_change(
        &self,
        cell: Cell,
        since: Serial,
        thread: ThreadId,
    ) -> Option<(Serial, Site)> {
        let later = self.chain(cell).take_while(|&(serial, _)| serial > since);
        later
            .filter(|(_, entry)| entry.store.changes && entry.store.cell.overlaps(cell))
            .map(|(serial, entry)| (serial, entry.store.site))
            .take_while(|(_, site)| site.thread != thread)
            .last()
            .filter(|_| since.0 >= self.forgotten)
    }
}
