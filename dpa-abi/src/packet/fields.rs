//! Numbers and addresses in network byte order, aligned to two bytes.
#![allow(
    unnameable_types,
    reason = "zerocopy's derives make hidden types, which the lint sees only inside a local macro"
)]

use zerocopy::transmute;

use crate::{Plain, Shape};

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident: $value:ty, $to_wire:expr, $from_wire:expr;)*) => {$(
        wire_types! {
            $(#[$doc])*
            pub struct $name([u16; size_of::<$value>() / 2]);
        }

        impl $name {
            /// The field that holds `value`.
            #[inline(always)]
            pub const fn new(value: $value) -> Self {
                Self(transmute!($to_wire(value)))
            }

            /// The value.
            #[inline(always)]
            pub const fn get(self) -> $value {
                $from_wire(transmute!(self.0))
            }
        }

        // SAFETY: it is so many bytes, in the order of the wire.
        unsafe impl Plain for $name {
            const SHAPE: Shape = <[u8; size_of::<$value>()]>::SHAPE;
        }
    )*};
}

fields! {
    /// A 16-bit number.
    Be16: u16, u16::to_be, u16::from_be;
    /// A 32-bit number.
    Be32: u32, u32::to_be, u32::from_be;
    /// An Ethernet address.
    Mac: [u8; 6], core::convert::identity, core::convert::identity;
    /// An IPv4 address.
    Ipv4Address: [u8; 4], core::convert::identity, core::convert::identity;
    /// An IPv6 address.
    Ipv6Address: [u8; 16], core::convert::identity, core::convert::identity;
}

impl Be16 {
    /// The two bytes as the machine loads them, which is all that a checksum needs.
    #[inline(always)]
    pub(super) const fn native(self) -> u16 {
        self.0[0]
    }

    #[inline(always)]
    pub(super) const fn from_native(bytes: u16) -> Self {
        Self([bytes])
    }
}

impl Mac {
    /// Whether this names a group of stations, as the broadcast address does.
    #[inline(always)]
    pub const fn is_multicast(self) -> bool {
        self.get()[0] & 1 != 0
    }
}
