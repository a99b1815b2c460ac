//! What the host and the runtime's allocator tell each other.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A `SpinLock` whose value starts with an [`Arena`]. Only an image that uses the allocator has it.
pub const SYMBOL: &str = "__dpa_allocator";
/// The offset of the [`Arena`] within that lock.
pub const OFFSET: usize = 8;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Arena {
    /// The host writes these two once, before anything allocates.
    pub address: u64,
    pub size: u64,
    /// The bytes that were asked for and have not been freed.
    pub used: u64,
    pub peak: u64,
    /// How many allocations have failed.
    pub refusals: u64,
}
