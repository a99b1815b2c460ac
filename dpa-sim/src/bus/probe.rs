//! Running a copy of a thread ahead, with no effect, to learn whether it waits for a lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::cpu::{self, AfterStore, Atomic, Bus, Code, Counter, Exit, Fence, Hart};
use crate::memory::{self, Hold, Memory};

/// A thread spins on a lock word that is held, and would take it if it were free.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) lock: u64,
    pub(crate) hold: Hold,
    /// Whether only a change of that word can end the loop: it counts no tries, and tests no other
    /// flag.
    pub(crate) is_endless: bool,
}

/// A bus that reads the process's memory, and keeps its own stores to itself.
#[derive(Clone)]
struct Probe<'a> {
    memory: &'a Memory,
    stack: Range<u64>,
    /// The bytes that differ from those in memory.
    changed: BTreeMap<u64, u8>,
    /// How often each address was read, for the addresses that other threads can write.
    reads: BTreeMap<u64, u32>,
    /// The last word that an atomic found zero, and set.
    taken: Option<u64>,
    /// The addresses that the thread has stored zero to. It does not wait for a lock among them,
    /// since it takes and releases that one.
    cleared: BTreeSet<u64>,
}

/// What the thread at `hart` waits for, judged by its next `steps` instructions.
pub(crate) fn waits_for(
    code: &mut Code,
    hart: &Hart,
    memory: &Memory,
    stack: Range<u64>,
    steps: u64,
) -> Option<Wait> {
    let mut probe = Probe {
        memory,
        stack,
        changed: BTreeMap::new(),
        reads: BTreeMap::new(),
        taken: None,
        cleared: BTreeSet::new(),
    };
    let mut run = |hart: &mut Hart, probe: &mut Probe<'_>, steps| {
        cpu::run(code, hart, probe, steps).exit == Exit::Budget
    };
    // The first iterations of a loop may differ from the rest, so this first run only shows whether
    // a lock is read at all.
    let mut hart = hart.clone();
    run(&mut hart, &mut probe, steps).then_some(())?;
    probe
        .reads
        .retain(|&address, &mut count| count > 1 && memory.hold(address).is_some());
    if probe.reads.is_empty() {
        return None;
    }

    probe.reads.clear();
    let (start, changed, mut repeats) = (hart.clone(), probe.changed.clone(), false);
    for _ in 0..steps {
        run(&mut hart, &mut probe, 1).then_some(())?;
        repeats |= hart == start && probe.changed == changed;
    }
    let is_endless = repeats && probe.reads.len() == 1;
    probe.reads.keys().find_map(|&lock| {
        let hold = memory
            .hold(lock)
            .filter(|_| !probe.cleared.contains(&lock))?;
        let (mut hart, mut freed) = (hart.clone(), probe.clone());
        freed.write(lock, hold.size, 0).ok()?;
        freed.taken = None;
        (0..steps)
            .map_while(|_| run(&mut hart, &mut freed, 1).then_some(freed.taken))
            .any(|taken| taken == Some(lock))
            .then_some(Wait {
                lock,
                hold,
                is_endless,
            })
    })
}

/// Ends a probe. The thread reads the time or something other than plain memory, so its next steps
/// cannot be predicted.
#[derive(PartialEq, Eq)]
struct Unknown;

impl Probe<'_> {
    fn in_memory(&self, address: u64, size: usize) -> Result<[u8; 8], Unknown> {
        let mut bytes = [0; 8];
        self.memory
            .peek(address, &mut bytes[..size])
            .map_err(|_| Unknown)?;
        Ok(bytes)
    }

    fn write(&mut self, address: u64, size: usize, value: u64) -> Result<(), Unknown> {
        if value << (64 - 8 * size) == 0 {
            self.cleared.insert(address);
        }
        let bytes = self
            .in_memory(address, size)?
            .into_iter()
            .zip(value.to_le_bytes());
        for (address, (old, new)) in (address..).zip(bytes).take(size) {
            if old == new {
                self.changed.remove(&address);
            } else {
                self.changed.insert(address, new);
            }
        }
        Ok(())
    }
}

impl Bus for Probe<'_> {
    type Stop = Unknown;

    #[inline(never)]
    fn load<const N: usize>(&mut self, _: u64, address: u64) -> Result<u64, Unknown> {
        let mut bytes = self.in_memory(address, N)?;
        for (at, &byte) in self.changed.range(address..address + N as u64) {
            bytes[(at - address) as usize] = byte;
        }
        if !self.stack.contains(&address) && !memory::CODE.contains(&address) {
            *self.reads.entry(address).or_default() += 1;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    fn store<const N: usize>(
        &mut self,
        _: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Unknown> {
        self.write(address, N, value).map(|()| AfterStore::Continue)
    }

    fn atomic<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        op: Atomic,
    ) -> Result<u64, Unknown> {
        if let Atomic::FailedStore = op {
            return Ok(0);
        }
        let old = self.load::<N>(pc, address)?;
        if let Some(new) = op.stored::<N>(old) {
            if old == 0 && new != 0 {
                self.taken = Some(address);
            }
            self.write(address, N, new)?;
        }
        Ok(old)
    }

    fn fence(&mut self, _: u64, _: Fence) -> Result<(), Unknown> {
        Ok(())
    }

    fn counter(&mut self, _: u64, _: Counter, _: u64) -> Result<u64, Unknown> {
        Err(Unknown)
    }

    fn set_sp(&mut self, _: u64, _: u64) -> Result<(), Unknown> {
        Ok(())
    }
}
