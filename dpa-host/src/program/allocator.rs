//! The heap behind a program's `device_rt::Allocator`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dpa_abi::allocator::{Arena, OFFSET, SYMBOL};
use dpa_abi::descriptor::{Control, Transfer};
use zerocopy::{FromBytes, IntoBytes};

use super::transfer::Transfers;
use crate::error::{require, require_within};
use crate::{Crash, DeviceAddress, Error, Footprint, HeapBuffer, Program, Result, lock};

const DEFAULT_SIZE: usize = 1 << 20;
/// The allocator keeps about a kilobyte for itself.
const MIN_SIZE: usize = 4 << 10;
/// The start of Rust's panic message for a failed allocation.
const OUT_OF_MEMORY: &str = "memory allocation of ";

#[derive(Default)]
pub(super) struct Allocator {
    stage: Mutex<Stage>,
    /// The installed size. It is outside `stage`'s lock, since a crash report needs it while that lock
    /// is held.
    size: AtomicUsize,
}

#[derive(Default)]
enum Stage {
    #[default]
    Unsized,
    Sized(HeapBuffer<u8>),
    Installed,
}

impl Allocator {
    fn size(&self) -> usize {
        match &*lock(&self.stage) {
            Stage::Unsized => DEFAULT_SIZE,
            Stage::Sized(memory) => memory.len(),
            Stage::Installed => self.size.load(Relaxed),
        }
    }
}

impl Footprint {
    /// The program's `device_rt::Allocator`, at its [size](Program::size_allocator); nothing if it has none.
    pub fn of_allocator(program: &Program) -> Self {
        Self::heap(program.find_allocator().map(|_| program.0.allocator.size()))
    }
}

/// What a program has allocated, in bytes. The allocator's own records are not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocatorUsage {
    /// All that it can allocate from.
    pub size: usize,
    /// What it holds now.
    pub used: usize,
    /// The most that it has held.
    pub peak: usize,
    /// How many allocations have failed.
    pub refusals: u64,
}

impl Program {
    /// Gives the program's `device_rt::Allocator` this many bytes of the heap, instead of 1 MiB. It
    /// must come before the first thread starts or function is called.
    pub fn size_allocator(&self, bytes: usize) -> Result<()> {
        self.require_allocator()?;
        require_within!(
            "bytes",
            bytes,
            MIN_SIZE..=usize::MAX,
            "the allocator needs at least {MIN_SIZE} bytes, not {bytes}"
        );
        let mut stage = lock(&self.0.allocator.stage);
        require!(
            !matches!(*stage, Stage::Installed),
            WrongState,
            "the allocator must be sized before the program first runs anything"
        );
        // The heap may not have room for an earlier choice too.
        *stage = Stage::Unsized;
        *stage = Stage::Sized(self.explain(HeapBuffer::uninitialised(self.process(), bytes))?);
        Ok(())
    }

    /// How full the program's `device_rt::Allocator` is. This is a call on the device.
    pub fn allocator_usage(&self) -> Result<AllocatorUsage> {
        let (state, mut transfers) = (self.require_allocator()?, Transfers::default());
        let read = of_arena(Control::READ_LOCKED, state, size_of::<Arena>());
        let place = transfers.push(read, &[]);
        let done = transfers.run(self)?;
        let arena = Arena::read_from_bytes(done.values(&place)).expect("an arena was read");
        Ok(AllocatorUsage {
            size: self.0.allocator.size(),
            used: arena.used as usize,
            peak: arena.peak as usize,
            refusals: arena.refusals,
        })
    }

    /// To be called before any of the program's own code runs.
    pub(super) fn prepare_allocator(&self) -> Result<()> {
        let mut stage = lock(&self.0.allocator.stage);
        if let Stage::Installed = *stage {
            return Ok(());
        }
        if let Some(state) = self.find_allocator() {
            if let Stage::Unsized = *stage {
                let memory = HeapBuffer::uninitialised(self.process(), DEFAULT_SIZE);
                *stage = Stage::Sized(self.explain(memory)?);
            }
            if let Stage::Sized(memory) = &*stage {
                self.install_allocator(state, memory)?;
            }
        }
        *stage = Stage::Installed;
        Ok(())
    }

    fn install_allocator(&self, state: DeviceAddress, memory: &HeapBuffer<u8>) -> Result<()> {
        let (span, mut transfers) = (
            [memory.address().0, memory.len() as u64],
            Transfers::default(),
        );
        let write = of_arena(Control::WRITE_LOCKED, state, size_of_val(&span));
        transfers.push(write, span.as_bytes());
        transfers.keep(memory.keep());
        // Statics may point into it for as long as the process lives, even if this call times out.
        self.process().retain([memory.keep()].into_iter().collect());
        transfers.run(self)?;
        self.0.allocator.size.store(memory.len(), Relaxed);
        Ok(())
    }

    /// Adds the allocator's size to a crash that it caused.
    pub(super) fn note_full_allocator(&self, mut crash: Crash) -> Crash {
        let is_cause = |panic: &crate::Panic| panic.message.starts_with(OUT_OF_MEMORY);
        crash.full_allocator = Some(self.0.allocator.size.load(Relaxed))
            .filter(|&size| size != 0 && crash.panic.as_ref().is_some_and(is_cause));
        crash
    }

    fn find_allocator(&self) -> Option<DeviceAddress> {
        let symbol = self.process().app().image().symbol(SYMBOL)?;
        Some(DeviceAddress(symbol.address))
    }

    fn require_allocator(&self) -> Result<DeviceAddress> {
        let missing = "the program allocates nothing from `device_rt::Allocator`";
        (self.find_allocator()).ok_or_else(|| Error::MissingFromImage(missing.into()))
    }
}

/// A transfer of the first `size` bytes of the allocator's [`Arena`].
fn of_arena(operation: u64, state: DeviceAddress, size: usize) -> Transfer {
    Transfer {
        value_offset: OFFSET as u32,
        value_size: size as u32,
        ..Transfer::words(operation, state, 1)
    }
}
