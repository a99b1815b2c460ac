//! Protection domains and memory keys.

use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::host_memory::HostMemory;
use crate::ids::ProcessId;
use crate::ids::Stamp;
use crate::numbers::Numbers;

/// A protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pd {
    pub(crate) device: usize,
    pub(crate) number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyNumber(pub(crate) u32);

impl KeyNumber {
    /// The key of the segment that ends a short list in a receive WQE.
    pub(crate) const END_OF_LIST: Self = Self(0x100);
}

impl fmt::Display for KeyNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:#x}", self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) pd: Pd,
    pub(crate) start: u64,
    pub(crate) len: u64,
    /// `IBV_ACCESS_*` flags.
    pub(crate) access: i32,
    pub(crate) backing: Backing,
}

#[derive(Debug)]
pub(crate) enum Backing {
    Heap(ProcessId),
    Host(HostRegion),
}

#[derive(Debug)]
pub(crate) struct HostRegion {
    pub(crate) memory: HostMemory,
    /// The stamp of the frame that the NIC last wrote to each line, by the line's address.
    pub(crate) stamps: FxHashMap<u64, Stamp>,
}

impl Backing {
    pub(crate) fn host(memory: HostMemory) -> Self {
        Self::Host(HostRegion {
            memory,
            stamps: FxHashMap::default(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A range of memory, as a WQE or a window names it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) key: KeyNumber,
    pub(crate) address: u64,
    pub(crate) len: u64,
}

#[derive(Default)]
pub(crate) struct Keys(FxHashMap<KeyNumber, Key>);

impl Keys {
    pub(crate) fn get_mut(&mut self, number: KeyNumber) -> Option<&mut Key> {
        self.0.get_mut(&number)
    }

    pub(crate) fn insert(&mut self, key: Key, numbers: &mut Numbers) -> KeyNumber {
        let number = KeyNumber(numbers.take(|number| self.0.contains_key(&KeyNumber(number))));
        self.0.insert(number, key);
        number
    }

    pub(crate) fn remove(&mut self, number: KeyNumber) {
        self.0.remove(&number);
    }

    /// The keys that reach into a block of a process's heap, and what each covers.
    pub(crate) fn over(
        &self,
        process: ProcessId,
        block: &Range<u64>,
    ) -> Vec<(KeyNumber, Range<u64>)> {
        (self.0.iter())
            .filter(|(_, key)| matches!(key.backing, Backing::Heap(owner) if owner == process))
            .map(|(&number, key)| (number, key.start..key.start + key.len))
            .filter(|(_, key)| key.start < block.end && block.start < key.end)
            .collect()
    }

    /// The key of `buffer`, if it allows the access from `pd`; else why not.
    #[inline]
    pub(crate) fn check(
        &mut self,
        buffer: Buffer,
        pd: Pd,
        access: Access,
    ) -> Result<&mut Key, String> {
        match self.0.get_mut(&buffer.key) {
            None => Err(format!("{} is unknown or destroyed", buffer.key)),
            Some(key) if key.pd == pd && key.covers(buffer) && key.allows(access) => Ok(key),
            Some(key) => Err(key.objection(buffer, pd)),
        }
    }
}

impl Key {
    #[inline]
    pub(crate) fn is_dma_buf(&self) -> bool {
        matches!(&self.backing, Backing::Host(region) if matches!(region.memory, HostMemory::DmaBuf(..)))
    }

    #[inline]
    fn covers(&self, Buffer { address, len, .. }: Buffer) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset <= self.len && len <= self.len - offset
    }

    #[inline]
    fn allows(&self, access: Access) -> bool {
        access == Access::Read || self.access & flexio_sys::IBV_ACCESS_LOCAL_WRITE != 0
    }

    #[cold]
    #[inline(never)]
    fn objection(&self, buffer: Buffer, pd: Pd) -> String {
        let Buffer { key, address, len } = buffer;
        if self.pd != pd {
            format!("{key} belongs to another protection domain")
        } else if !self.covers(buffer) {
            let (start, size) = (self.start, self.len);
            format!("{key} covers {size} bytes at {start:#x}, not {len} bytes at {address:#x}")
        } else {
            format!("{key} does not allow local writes")
        }
    }
}
