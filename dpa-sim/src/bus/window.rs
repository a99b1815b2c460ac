//! Windows onto host memory, and the cache between them and the host.
//!
//! A load gives the cached bytes until `fence i,i`, and the host is sure to see a store only after
//! `fence o,o`. Harsh hardware also evicts dirty lines early, writes whole lines back, and drops
//! dirty lines when it invalidates.

use rustc_hash::FxHashMap;

use super::{Choice, Layout, Stop, ThreadBus};
use crate::finding::Code;
use crate::keys::{Access, Backing, Buffer, Key, KeyNumber, Keys, Pd};
use crate::memory::{LINE, Unpublished, byte_mask, pieces};
use crate::report::Site;

type Bytes = [u8; LINE as usize];

/// Past this many lines, the clean ones are dropped.
const CAPACITY: usize = 4096;
/// No host has an address this high, so such a pointer is garbage rather than a window's.
const HOST_ADDRESS_BITS: u32 = 56;
/// A few stale loads may be a harmless race with the host. This many are a loop that waits.
const STALE_LOADS: u32 = 1000;

/// One of a thread's two window slots.
#[derive(Clone, Copy, Debug, Default)]
struct Entity {
    /// The window's id and protection domain, until the host destroys it.
    window: Option<(u16, Pd)>,
    /// The window that the thread selected, or `None` for the process's default.
    choice: Option<Choice>,
    key: Option<KeyNumber>,
    /// Whether `fence o,o` has followed the store of the key.
    is_fenced: bool,
}

#[derive(Debug)]
struct CachedLine {
    data: Bytes,
    /// What the host held when the line was fetched or written back.
    fetched: Bytes,
    /// The bytes that have been stored since the last write-back.
    dirty: u64,
    /// The dirty bytes that no eviction has written to the host yet.
    unwritten: u64,
    key: KeyNumber,
    entity: usize,
    writer: Site,
    was_loaded: bool,
    /// When it was fetched.
    epoch: Epoch,
}

impl CachedLine {
    /// Reloads the clean bytes from the host's `current` line.
    fn refresh(&mut self, current: &Bytes, now: Epoch) {
        let clean = (0..current.len()).filter(|byte| self.dirty >> byte & 1 == 0);
        clean.for_each(|byte| self.data[byte] = current[byte]);
        (self.fetched, self.epoch) = (*current, now);
    }

    /// Writes the bytes of `mask` to host memory.
    fn write(&mut self, address: u64, keys: &mut Keys, mut mask: u64) {
        self.unwritten = 0;
        let Some(Key {
            start,
            backing: Backing::Host(region),
            ..
        }) = keys.get_mut(self.key)
        else {
            return;
        };
        while mask != 0 {
            let from = mask.trailing_zeros() as usize;
            let len = (mask >> from).trailing_ones() as usize;
            let run = &self.data[from..from + len];
            region.memory.write((address - *start) as usize + from, run);
            self.fetched[from..from + len].copy_from_slice(run);
            mask &= !byte_mask(from, len);
        }
    }
}

/// How many activations a thread has begun, and how often it has seen new completions.
#[derive(Clone, Copy, Debug, Default)]
struct Epoch {
    activations: u64,
    completions: u64,
}

#[derive(Default)]
pub(crate) struct Windows {
    entities: [Entity; 2],
    /// By host address.
    lines: FxHashMap<u64, CachedLine>,
    dirty: Vec<u64>,
    now: Epoch,
    stale_loads: u32,
    /// How many activations in a row have ended with a store not written back.
    pub(crate) dirty_for: u32,
}

impl Windows {
    /// Starts an activation, with the default windows and no keys.
    pub(crate) fn reset(&mut self, default: (u16, Pd)) {
        self.choose(0, default, None);
        self.choose(1, default, None);
        self.now.activations += 1;
    }

    pub(crate) fn choose(&mut self, entity: usize, window: (u16, Pd), choice: Option<Choice>) {
        self.entities[entity] = Entity {
            window: Some(window),
            choice,
            ..Entity::default()
        };
    }

    pub(crate) fn choices(&self) -> [Option<Choice>; 2] {
        self.entities.map(|entity| entity.choice)
    }

    pub(crate) fn note_destroyed(&mut self, id: u16) {
        for entity in &mut self.entities {
            entity.window.take_if(|window| window.0 == id);
        }
    }

    pub(super) fn note_completion(&mut self) {
        self.now.completions += 1;
    }

    fn dirty_lines(&self) -> impl Iterator<Item = (Unpublished, &CachedLine)> {
        self.dirty.iter().map(|address| {
            let line = &self.lines[address];
            let address = address + u64::from(line.dirty.trailing_zeros());
            (
                Unpublished {
                    address,
                    site: line.writer,
                },
                line,
            )
        })
    }

    /// A store through `entity` that has not been written back.
    pub(crate) fn dirty_through(&self, entity: usize) -> Option<Unpublished> {
        self.dirty_lines()
            .find(|(_, line)| line.entity == entity)
            .map(|(store, _)| store)
    }

    /// A store that has not been written back.
    pub(crate) fn first_dirty(&self) -> Option<Unpublished> {
        self.dirty_lines().next().map(|(store, _)| store)
    }

    /// A store to these bytes of the host that has not been written back.
    pub(crate) fn dirty_in(&self, address: u64, len: usize) -> Option<Unpublished> {
        pieces(address, if self.dirty.is_empty() { 0 } else { len }).find_map(|piece| {
            let line = self.lines.get(&piece.line_address())?;
            let dirty = line.dirty & piece.mask();
            (dirty != 0).then(|| Unpublished {
                address: piece.first_of(dirty),
                site: line.writer,
            })
        })
    }

    /// Writes back the dirty lines of the key `only`, or all of them.
    pub(crate) fn write_back(
        &mut self,
        keys: &mut Keys,
        only: Option<KeyNumber>,
        whole_lines: bool,
    ) {
        self.dirty.retain(|&address| {
            let line = self
                .lines
                .get_mut(&address)
                .expect("dirty lines stay cached");
            if only.is_some_and(|key| key != line.key) {
                return true;
            }
            let is_whole = whole_lines && line.unwritten != 0;
            line.write(
                address,
                keys,
                if is_whole { u64::MAX } else { line.unwritten },
            );
            line.dirty = 0;
            if !line.was_loaded {
                self.lines.remove(&address);
            }
            false
        });
    }

    /// Drops every clean byte.
    fn invalidate(&mut self, keys: &mut Keys) {
        self.stale_loads = 0;
        if self.lines.is_empty() {
            return;
        }
        self.lines.retain(|&address, line| {
            let current = (line.dirty != 0).then(|| fetch(keys.get_mut(line.key)?, address));
            if let Some(Some(current)) = current {
                line.refresh(&current, self.now);
            }
            line.dirty != 0
        });
    }

    /// The line that a load through an entity would read, with no effect on the cache.
    pub(crate) fn peek(&self, keys: &mut Keys, (entity, address): (usize, u64)) -> Option<Bytes> {
        let Entity { window, key, .. } = self.entities[entity];
        let address = address & !(LINE - 1);
        let line = Buffer {
            key: key?,
            address,
            len: LINE,
        };
        let key = keys.check(line, window?.1, Access::Read).ok()?;
        let cached = self.lines.get(&address).map(|line| line.data);
        cached.or_else(|| fetch(key, address))
    }

    fn cached(
        &mut self,
        address: u64,
        current: &Bytes,
        key: KeyNumber,
        entity: usize,
    ) -> &mut CachedLine {
        if self.lines.len() >= CAPACITY + 2 * self.dirty.len() {
            self.lines.retain(|_, line| line.dirty != 0);
        }
        self.lines.entry(address).or_insert_with(|| CachedLine {
            data: *current,
            fetched: *current,
            dirty: 0,
            unwritten: 0,
            key,
            entity,
            writer: Site::default(),
            was_loaded: false,
            epoch: self.now,
        })
    }
}

/// What the host holds in a line.
fn fetch(key: &Key, address: u64) -> Option<Bytes> {
    let Backing::Host(region) = &key.backing else {
        return None;
    };
    let mut bytes = [0; LINE as usize];
    region
        .memory
        .read((address - key.start) as usize, &mut bytes);
    Some(bytes)
}

fn differences(a: &Bytes, b: &Bytes) -> u64 {
    if a == b {
        0
    } else {
        (0..a.len()).fold(0, |mask, byte| mask | u64::from(a[byte] != b[byte]) << byte)
    }
}

impl Layout {
    /// The entity and the host address that a pointer stands for.
    pub(crate) fn window_target(&self, address: u64) -> Option<(usize, u64)> {
        let bits = self.window_log_size;
        let entity = (address >> bits) ^ u64::from(self.window_msbs);
        let host = address & ((1 << bits) - 1);
        (entity < 2 && host >> HOST_ADDRESS_BITS == 0).then_some((entity as usize, host))
    }
}

impl ThreadBus<'_> {
    pub(super) fn window_config_entity(&self, address: u64) -> Option<usize> {
        let register = |entity| {
            self.layout.window_config | (entity as u64) << self.layout.window_config_log_size
        };
        (0..2).find(|&entity| address == register(entity))
    }

    pub(super) fn set_window_key(&mut self, pc: u64, entity: usize, key: u32) -> Result<(), Stop> {
        if let Some(Unpublished { address, .. }) = self.view.windows.dirty_through(entity) {
            self.report_once(Code::WindowUnfenced, pc, || {
                format!("entity {entity} gets a new key while its store to {address:#x} is not written back")
            })?;
        }
        let entity = &mut self.view.windows.entities[entity];
        (entity.key, entity.is_fenced) = (Some(KeyNumber(key)), false);
        Ok(())
    }

    /// Checks an access, and gives its key and what the host holds in its line.
    fn check_window_access(
        &mut self,
        pc: u64,
        entity: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<(KeyNumber, Bytes), Stop> {
        if entity >= self.layout.windows {
            let message = format!("entity {entity} is used, and this card has only one window");
            return Err(self.fault(Code::BadWindowAccess, pc, message));
        }
        let Entity {
            window,
            key: Some(number),
            is_fenced,
            ..
        } = self.view.windows.entities[entity]
        else {
            let message = format!(
                "host address {address:#x} is accessed through entity {entity}, which has no key in this activation"
            );
            return Err(self.fault(Code::WindowUnbound, pc, message));
        };
        let Some((_, pd)) = window else {
            let message = format!("the window of entity {entity} is used after it was destroyed");
            return Err(self.fault(Code::BadWindowAccess, pc, message));
        };
        if !is_fenced {
            self.report_once(Code::WindowUnfenced, pc, || {
                format!("entity {entity} is used with no `fence o,o` since its key was set")
            })?;
        }
        let buffer = Buffer {
            key: number,
            address,
            len: size as u64,
        };
        let line = self.keys.check(buffer, pd, access).and_then(|key| {
            if key.is_dma_buf() {
                return Err(format!(
                    "{number} is over a dma-buf, which no window is known to reach"
                ));
            }
            if !(key.start | key.len).is_multiple_of(LINE) {
                let (start, len) = (key.start, key.len);
                return Err(format!(
                    "{number} covers {len} bytes at {start:#x}, and both must be multiples of 64"
                ));
            }
            fetch(key, address & !(LINE - 1))
                .ok_or_else(|| format!("{number} is not over host memory"))
        });
        let refuse = |why| {
            self.fault(
                Code::BadWindowAccess,
                pc,
                format!("a window access fails: {why}"),
            )
        };
        Ok((number, line.map_err(refuse)?))
    }

    pub(super) fn load_window(
        &mut self,
        pc: u64,
        entity: usize,
        address: u64,
        size: usize,
    ) -> Result<u64, Stop> {
        let (key, current) = self.check_window_access(pc, entity, address, size, Access::Read)?;
        let (line_address, offset) = (address & !(LINE - 1), (address % LINE) as usize);
        let now = self.view.windows.now;
        let line = self
            .view
            .windows
            .cached(line_address, &current, key, entity);
        line.was_loaded = true;
        let mut stale =
            differences(&line.fetched, &current) & byte_mask(offset, size) & !line.dirty;
        if stale != 0 && self.allowances.forgive(Code::WindowStale) {
            line.refresh(&current, now);
            stale = 0;
        }
        let mut value = [0; 8];
        value[..size].copy_from_slice(&line.data[offset..offset + size]);
        let epoch = line.epoch;

        let stamp = match self.keys.get_mut(key) {
            Some(Key {
                backing: Backing::Host(region),
                ..
            }) => region.stamps.get(&line_address).copied(),
            _ => None,
        };
        self.view.stamp = stamp.or(self.view.stamp);
        if stale != 0 {
            self.view.windows.stale_loads = self.view.windows.stale_loads.saturating_add(1);
            let why = if epoch.activations != now.activations {
                Some("was cached in an earlier activation, and has changed since")
            } else if stamp.is_some() && epoch.completions != now.completions {
                Some("was cached before the NIC wrote a frame there")
            } else {
                (self.view.windows.stale_loads >= STALE_LOADS)
                    .then_some("is polled in the cache, and the host has changed it")
            };
            if let Some(why) = why {
                self.report_once(Code::WindowStale, pc, || {
                    format!("host address {address:#x} {why}")
                })?;
            }
        }
        self.window_accesses += 1;
        Ok(if self.view.defect_effects.loses_window_loads {
            0
        } else {
            u64::from_le_bytes(value)
        })
    }

    pub(super) fn store_window(
        &mut self,
        pc: u64,
        entity: usize,
        address: u64,
        bytes: &[u8],
    ) -> Result<(), Stop> {
        let (key, current) =
            self.check_window_access(pc, entity, address, bytes.len(), Access::Write)?;
        let (line_address, offset) = (address & !(LINE - 1), (address % LINE) as usize);
        let dirty = &self.view.windows.dirty;
        if self.view.defect_effects.max_dirty_lines == Some(dirty.len())
            && !dirty.contains(&line_address)
        {
            return Ok(());
        }
        let writer = self.site(pc);
        let line = self
            .view
            .windows
            .cached(line_address, &current, key, entity);
        let was_clean = line.dirty == 0;
        line.data[offset..offset + bytes.len()].copy_from_slice(bytes);
        line.dirty |= byte_mask(offset, bytes.len());
        line.unwritten |= byte_mask(offset, bytes.len());
        (line.key, line.entity, line.writer) = (key, entity, writer);
        let is_evicted = self.rng.as_mut().is_some_and(|rng| rng.one_in(4));
        if is_evicted || self.allowances.has(Code::WindowDirty) {
            line.write(line_address, self.keys, line.unwritten);
        }
        if was_clean {
            self.view.windows.dirty.push(line_address);
        }
        self.window_accesses += 1;
        Ok(())
    }

    pub(super) fn invalidate_windows(&mut self, pc: u64) -> Result<(), Stop> {
        if let Some(Unpublished { address, .. }) = self.view.windows.first_dirty() {
            self.report_once(Code::WindowDirty, pc, || {
                format!("`fence i,i` may drop the store to host address {address:#x}, which is not written back")
            })?;
            if self.rng.is_some() {
                self.view.windows.lines.clear();
                self.view.windows.dirty.clear();
            }
        }
        self.view.windows.invalidate(self.keys);
        Ok(())
    }

    pub(super) fn write_windows_back(&mut self, pc: u64) -> Result<(), Stop> {
        for address in &self.view.windows.dirty {
            let line = &self.view.windows.lines[address];
            let Some(current) = self
                .keys
                .get_mut(line.key)
                .and_then(|key| fetch(key, *address))
            else {
                let message = format!(
                    "a store to host address {address:#x} is written back after {} was destroyed",
                    line.key
                );
                return Err(self.fault(Code::BadWindowAccess, pc, message));
            };
            // Whether a card writes the whole line is not known. If it does, these bytes are lost.
            let at_risk = differences(&line.fetched, &current) & !line.dirty;
            if at_risk != 0 {
                self.report_once(Code::WindowLineShared, pc, || {
                    let changed = address + u64::from(at_risk.trailing_zeros());
                    format!("the line at host address {address:#x} is written back, and {changed:#x} has changed since it was cached")
                })?;
            }
        }
        let whole_lines = self.rng.is_some() && !self.allowances.has(Code::WindowLineShared);
        self.view.windows.write_back(self.keys, None, whole_lines);
        self.view.windows.dirty_for = 0;
        self.view
            .windows
            .entities
            .iter_mut()
            .for_each(|entity| entity.is_fenced = true);
        Ok(())
    }
}
