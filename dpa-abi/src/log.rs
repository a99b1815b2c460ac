//! Logs and traces, from the call in the program's source to the host's memory.
//!
//! Each call is a [`Site`] in a section that is not loaded. When it runs it adds a [`Record`] to a
//! ring in the heap, overwriting the oldest. At the end of the activation the thread copies as many
//! records as fit to a larger ring in host memory, which starts with a [`Header`].
//!
//! Stored images depend on these layouts. A change needs a new [`FORMAT`].

use core::sync::atomic::AtomicU32;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::manifest::FORMAT;
use crate::{DeviceAddress, MemoryKey};

pub const SECTION: &str = ".dpa.log";
pub const MAX_VALUES: usize = 6;

/// A thread has separate rings for each channel, so that a flood of trace events overwrites no log
/// message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Log = 0,
    Trace = 1,
}

/// One call in the source. Its offset in [`SECTION`] is its id.
#[repr(C)]
pub struct Site<const N: usize> {
    /// The call does nothing while this is 0. Only the host changes it.
    switch: &'static AtomicU32,
    head: SiteHead,
    /// The module's path, the file's path and a JSON object, with a NUL between them.
    text: [u8; N],
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SiteHead {
    pub format: u32,
    pub line: u32,
    pub text_len: u32,
}

impl<const N: usize> Site<N> {
    pub const fn new(switch: &'static AtomicU32, line: u32, text: &str) -> Self {
        let head = SiteHead {
            format: FORMAT as u32,
            line,
            text_len: N as u32,
        };
        let text = *text.as_bytes().first_chunk().unwrap();
        Self { switch, head, text }
    }
}

/// One run of a site. It fills a cache line.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    /// A site's id, or [`GAP`](Self::GAP).
    pub site: u32,
    /// A [`Type`] for each value, the first in the lowest [`Type::BITS`].
    pub types: u32,
    pub cycles: u64,
    /// A span's last value is the cycle at which it began.
    pub values: [u64; MAX_VALUES],
}

impl Record {
    /// The `site` of a gap marker, whose first value is the number of records that were
    /// overwritten.
    pub const GAP: u32 = 0;

    /// The piece of a formatted message that this is, if it is one. The message goes on in the next
    /// record, until a NUL.
    pub fn text(&self) -> Option<&[u8]> {
        let first = Type(self.types & ((1 << Type::BITS) - 1));
        (first == Type::TEXT).then_some(self.values.as_bytes())
    }
}

/// How to read a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type(pub u32);

impl Type {
    pub const BITS: usize = 4;

    pub const UNSIGNED: Self = Self(0);
    /// Sign-extended, as the next three are.
    pub const I8: Self = Self(1);
    pub const I16: Self = Self(2);
    pub const I32: Self = Self(3);
    pub const I64: Self = Self(4);
    pub const BOOL: Self = Self(5);
    pub const CHAR: Self = Self(6);
    /// The first octet is the lowest byte, here and in a MAC address.
    pub const IPV4: Self = Self(7);
    pub const MAC: Self = Self(8);
    /// Text in the image: its address in the low half, and its length in the high half.
    pub const STR: Self = Self(9);
    /// Eight bytes of a message that the device has formatted. See [`Record::text`].
    pub const TEXT: Self = Self(10);
}

/// The two rings of one channel of one thread. All zeros if the image has no site of that channel.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rings {
    pub heap: DeviceAddress,
    /// The host address of a [`Header`], which the records follow.
    pub host: u64,
    pub key: MemoryKey,
    /// The depth of the heap's ring, less one. Both depths are powers of two.
    pub heap_mask: u32,
    /// More than the heap ring's depth plus one gap marker, since that much is reserved for the
    /// thread's final flush.
    pub host_depth: u64,
}

/// Host and device each write a cache line of their own, since writing a line back may overwrite
/// all of it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// How many records the device has written.
    pub sent: u64,
    /// How many records it had to leave in the heap.
    pub backlog: u64,
    device_reserved: [u64; 6],
    /// How many records the host has read.
    pub taken: u64,
    /// 1 if the handler must not run while there is a backlog.
    pub lossless: u64,
    host_reserved: [u64; 6],
}
