//! Numbers that must not be mistaken for one another.
#![allow(
    unnameable_types,
    reason = "zerocopy's derives make hidden types, which the lint sees only inside a local macro"
)]

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Plain, Shape};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable)]
        #[repr(transparent)]
        pub struct $name(pub $raw);

        // SAFETY: it is transparent.
        unsafe impl Plain for $name {
            const SHAPE: Shape = <$raw as Plain>::SHAPE;
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

id! {
    /// The 24-bit number of a completion queue.
    CqNumber(u32)
}
id! {
    /// The 24-bit number of a send queue, a receive queue or a queue pair.
    QueueNumber(u32)
}
id! {
    /// The key under which the NIC may reach a range of memory.
    MemoryKey(u32)
}
id! {
    /// An address in the DPA's memory.
    DeviceAddress(u64)
}

impl DeviceAddress {
    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}
