//! What the RDMA tests and their programs share.

use dpa_abi::plain;
use dpa_abi::rdma::RemoteRegion;

/// One thing for `rdma-script` to do.
#[plain]
pub struct Step {
    /// An [`op`]; 0 ends the script.
    pub op: u8,
    /// Which of the handler's queue pairs.
    pub link: u8,
    /// A [`source`].
    pub source: u8,
    /// Any of the [`flag`]s.
    pub flags: u8,
    /// For [`flag::IMMEDIATE`].
    pub immediate: u32,
    /// 0 for none.
    pub tag: u64,
    /// Only its address and its key matter.
    pub remote: RemoteRegion,
    /// A range's start and end, or whatever the operation says.
    pub operands: [u64; 2],
    /// Where the bytes to copy or to inline come from.
    pub bytes: [u8; 256],
}

/// What a step does.
pub mod op {
    /// Sends the source.
    pub const SEND: u8 = 1;
    /// Writes the source.
    pub const WRITE: u8 = 2;
    /// Reads into the source's span or, if it has none, into the request's buffer.
    pub const READ: u8 = 3;
    /// Adds the first operand.
    pub const FETCH_ADD: u8 = 4;
    /// Swaps the first operand for the second.
    pub const COMPARE_SWAP: u8 = 5;
    /// Tries to read, and then to change, the first byte of the source's region.
    pub const TOUCH: u8 = 6;
    /// Pauses receiving unless the first operand is 0.
    pub const PAUSE: u8 = 7;
    /// From now on, writes this link's messages one after another through the first operand's link.
    pub const FORWARD: u8 = 8;
    /// Stores the second operand, big-endian, at the first.
    pub const POKE: u8 = 9;
    /// Prints the block at the first operand.
    pub const PEEK: u8 = 10;
    /// Rings the doorbell with the first operand, behind the runtime's back.
    pub const RING: u8 = 11;
}

/// Where a step's data is.
pub mod source {
    /// In the step, to be copied.
    pub const COPY: u8 = 0;
    /// In the step, to go inline.
    pub const INLINE: u8 = 1;
    /// In the heap region.
    pub const HEAP: u8 = 2;
    /// In the host region.
    pub const HOST: u8 = 3;
    /// In the step, the heap region, the host region and the payload, with an empty part among them.
    pub const GATHER: u8 = 4;
    /// In the heap region, one part for each of twelve bytes.
    pub const TWELVE: u8 = 5;
}

/// A step's options.
pub mod flag {
    /// With the immediate.
    pub const IMMEDIATE: u8 = 1;
    /// Fenced.
    pub const FENCED: u8 = 2;
    /// Solicited.
    pub const SOLICITED: u8 = 4;
}

/// A line of the script's journal, padded with zeros.
pub type Line = [u8; 320];

/// The most bytes that one operation of `rdma-stress` moves.
pub const MOST: usize = 188;

/// What one operation of `rdma-stress` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A send of so many inline bytes.
    Inline(usize),
    /// A send of so many bytes, in five parts.
    Gather(usize),
    /// A write of so many inline bytes, with an immediate.
    Write(usize),
    /// A read of so many bytes.
    Read(usize),
    /// A fetch-and-add.
    Add,
}

impl Shape {
    /// The shape of operation `number`.
    pub fn of(number: u32) -> Self {
        let mixed = number.wrapping_mul(0x9e37_79b9) >> 8;
        let len = (mixed >> 3) as usize % (MOST + 1);
        match mixed % 8 {
            0..=2 => Self::Inline(len),
            3 => Self::Gather(len.max(5)),
            4 | 5 => Self::Write(len),
            6 => Self::Read(len),
            _ => Self::Add,
        }
    }
}

/// The bytes that operation `number` moves are those of a table of `0, 1, 2...` from here on.
pub fn start_of(number: u32) -> usize {
    number as usize % 64
}
