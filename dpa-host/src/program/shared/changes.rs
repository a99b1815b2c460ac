//! Changes to shared slices that are made together.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use dpa_abi::{Element, Plain};
use zerocopy::IntoBytes;

use super::parts::{self, Part, Sharing};
use super::{Changeable, SharedSlice};
use crate::error::require;
use crate::objects::byte_range;
use crate::program::transfer::Transfers;
use crate::{DeviceAddress, Error, Program, Result};

/// Changes to any elements of any of a program's shared slices, made by one call on the device.
///
/// Threads see them in the order in which they were added, not all at once. But changes to one
/// locked element that follow each other are made under one hold of its lock. A list of over a
/// megabyte, at 32 bytes a change besides its value, takes several calls.
///
/// ```no_run
/// use dpa_host::{Changes, Program, SharedSlice, SpinLock};
///
/// #[dpa_abi::plain]
/// struct Backend {
///     address: [u8; 4],
///     weight: u32,
///     packets: u64,
/// }
///
/// # fn drain(program: &Program, backends: &SharedSlice<SpinLock<Backend>>) -> dpa_host::Result<()> {
/// let mut changes = Changes::new(program);
/// for index in [3, 17, 40] {
///     changes.set_field(backends, index, |backend| &mut backend.weight, 0)?;
/// }
/// changes.apply()
/// # }
/// ```
#[must_use = "nothing changes until `apply`"]
pub struct Changes {
    transfers: Transfers,
    slices: HashSet<DeviceAddress>,
    program: Program,
}

impl Changes {
    /// An empty list.
    pub fn new(program: &Program) -> Self {
        Self {
            transfers: Transfers::default(),
            slices: HashSet::new(),
            program: program.clone(),
        }
    }

    /// Adds the replacement of an element's value.
    pub fn set<E: Changeable>(
        &mut self,
        slice: &SharedSlice<E>,
        index: usize,
        value: E::Value,
    ) -> Result<()> {
        self.write(slice, index, &[value])
    }

    /// Adds the replacement of the values of the elements at `start` and after.
    pub fn write<E: Changeable>(
        &mut self,
        slice: &SharedSlice<E>,
        start: usize,
        values: &[E::Value],
    ) -> Result<()> {
        self.check_and_keep(slice, start, values.len())?;
        for part in parts::of::<E>() {
            let operation = write_operation(&part)?;
            for run in SharedSlice::<E>::runs(0..values.len()) {
                let elements = start + run.start..start + run.end;
                let transfer = slice.transfer(operation, elements, &part.bytes);
                self.transfers.push(transfer, values[run].as_bytes());
            }
        }
        Ok(())
    }

    /// Adds the replacement of one field, which leaves the element's others as threads have them.
    ///
    /// `field` points at it in a dummy value, as `|backend| &mut backend.weight` does. It is any
    /// part of a locked element, or the atomics among the fields of a
    /// [`#[shared]`](dpa_abi::shared) one.
    pub fn set_field<E: Element, F: Plain>(
        &mut self,
        slice: &SharedSlice<E>,
        index: usize,
        field: impl FnOnce(&mut E::Value) -> &mut F,
        value: F,
    ) -> Result<()> {
        self.check_and_keep(slice, index, 1)?;
        let bytes = locate(field)?;
        let mut pieces = Vec::new();
        for part in parts::of::<E>() {
            let piece = part.bytes.start.max(bytes.start)..part.bytes.end.min(bytes.end);
            if !piece.is_empty() {
                require!(
                    part.sharing != Sharing::Atomic || piece == part.bytes,
                    "an atomic can only be changed whole"
                );
                pieces.push((write_operation(&part)?, piece));
            }
        }
        for (operation, piece) in pieces {
            let value = &value.as_bytes()[piece.start - bytes.start..][..piece.len()];
            let transfer = slice.transfer(operation, index..index + 1, &piece);
            self.transfers.push(transfer, value);
        }
        Ok(())
    }

    /// Makes the changes. Threads see them all once this has returned. After an error, the first
    /// few may have been made.
    pub fn apply(self) -> Result<()> {
        self.transfers.run(&self.program).map(drop)
    }

    fn check_and_keep<E: Element>(
        &mut self,
        slice: &SharedSlice<E>,
        start: usize,
        len: usize,
    ) -> Result<()> {
        require!(
            slice.program.process().is(self.program.process()),
            WrongOwner,
            "the slice belongs to another process"
        );
        byte_range::<E>(start, len, slice.len)?;
        if self.slices.insert(slice.memory.address()) {
            self.transfers.keep(slice.memory.keep());
        }
        Ok(())
    }
}

fn write_operation(part: &Part) -> Result<u64> {
    part.sharing.write().ok_or_else(|| {
        Error::WrongType(
            "threads read this field without a lock, so it cannot change: make it an atomic, or \
             put the element in a `SpinLock`"
                .into(),
        )
    })
}

/// The bytes of a `T` that `field` points at.
fn locate<T: Plain, F>(field: impl FnOnce(&mut T) -> &mut F) -> Result<Range<usize>> {
    let mut dummy = T::new_zeroed();
    let base = (&raw const dummy).addr();
    let offset = std::ptr::from_mut(field(&mut dummy))
        .addr()
        .wrapping_sub(base);
    require!(
        offset <= size_of::<T>() && size_of::<F>() <= size_of::<T>() - offset,
        "the closure must point at a field of the value that it is given"
    );
    Ok(offset..offset + size_of::<F>())
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
