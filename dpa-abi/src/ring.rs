//! A ring in host memory: a [`Header`], then the messages.
//!
//! Counters count messages from 0 and never wrap. Message `n` lies at `n % depth`. The protocol is
//! the same in both directions: the host sets a limit, and the device counts up to it.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::descriptor::descriptors;
use crate::{DeviceAddress, MemoryKey};

descriptors! {
    /// Host and device each write a cache line of their own, since a window may write back a whole
    /// line.
    pub struct Header {
        /// From the host: how many messages the device may have received, or sent.
        pub limit: u64,
        pub host_reserved: [u64; 7],
        /// From the device: how many messages it has received, or sent.
        pub count: u64,
        /// From the device: the host must wake the thread when it raises the limit to this value.
        pub wake_at: u64,
        pub device_reserved: [u64; 6],
    }

    /// What the host writes into the parameter's slot.
    pub struct Ring {
        /// The host address of the header.
        pub host: u64,
        /// Room for `depth` messages in the heap, where the handler reads or writes them.
        pub mirror: DeviceAddress,
        /// A power of two.
        pub depth: u64,
        pub key: MemoryKey,
        /// How long the device polls after a message before it sleeps, in microseconds.
        pub linger: u32,
    }
}
