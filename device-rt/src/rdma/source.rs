//! The data of a request. An empty piece gets no segment: to the NIC a length of 0 is 2 GiB.

use core::cell::Cell;
use core::ops::Range;

use dpa_abi::rdma::MAX_MESSAGE_BYTES;
use dpa_abi::rdma::wqe::Inline;
use dpa_abi::wqe::Data;

use super::request::Wqe;
use super::{Message, Span};
use crate::Payload;

/// The most bytes that can go [`Inline`].
pub const MAX_INLINE: usize = 188;
/// The most [parts](Part) that one request can gather.
pub const MAX_PARTS: usize = 12;

/// What a send or a write can carry:
///
/// | Source | Where the NIC finds the bytes |
/// |---|---|
/// | `&[u8]`, `&[u8; N]` | in the request's own buffer, into which they are copied |
/// | [`Inline`] | in the WQE itself, which saves the NIC a fetch |
/// | [`Message`], [`Span`] | where they are |
/// | [`Part`], `[Part; N]` | in each part in turn |
pub trait Source: Body {}

/// The local memory of a [`Request`](super::Request): a [`Source`], an [`IntoBuffer`] or an
/// [`IntoSpan`]. No other type can implement it. Use it to write code that takes any request:
///
/// ```
/// use device_rt::rdma::{Body, PostError, Request};
///
/// fn post_in_order<B: Body, const HEAD: usize>(request: Request<B, HEAD>) -> Result<(), PostError> {
///     request.fenced().post()
/// }
/// ```
#[expect(
    private_bounds,
    reason = "sealed: the NIC trusts the segments that a body writes"
)]
pub trait Body: Encode {}

/// What a body needs of its WQE.
pub(super) struct Size {
    /// An upper bound, since empty pieces get no segment.
    pub(super) segments: usize,
    /// The bytes that it takes of the WQE's own buffer.
    pub(super) buffered: usize,
}

/// Writes the segments of a WQE that name local memory.
pub(super) trait Encode {
    /// Whether the NIC writes to that memory.
    const IS_INCOMING: bool = false;

    /// `None` if no WQE can hold it.
    fn size(&self) -> Option<Size>;

    fn write(self, wqe: &mut Wqe<'_>);
}

/// One piece of a gathered [`Source`]. Make it with `into()`, from bytes to copy, a [`Message`] or
/// a [`Span`].
///
/// ```
/// use device_rt::rdma::{Message, Part, PostError, RemoteAddress, Sender};
///
/// fn store(tx: &mut Sender, to: RemoteAddress, message: Message) -> Result<(), PostError> {
///     let len = (message.bytes().len() as u32).to_le_bytes();
///     tx.write(to, [Part::from(&len), message.into()]).post()
/// }
/// ```
pub struct Part<'a>(Piece<'a>);

enum Piece<'a> {
    Copy(&'a [u8]),
    Constant(Data),
    Message(Data, &'a Cell<u32>),
    Span(Span<'a>),
}

impl<'a> Part<'a> {
    /// Some of a payload, sent from where it is; `None` if `range` goes past the end.
    #[inline]
    pub fn payload(payload: &'a Payload, range: Range<usize>) -> Option<Self> {
        let bytes = payload
            .bytes()
            .get(range)
            .filter(|bytes| bytes.len() <= MAX_MESSAGE_BYTES)?;
        let data = Data {
            len: bytes.len() as u32,
            key: payload.rdma_key(),
            address: bytes.as_ptr() as u64,
        };
        Some(Self(Piece::Constant(data)))
    }

    #[inline(always)]
    fn buffered(&self) -> usize {
        if let Piece::Copy(bytes) = self.0 {
            bytes.len()
        } else {
            0
        }
    }
}

impl<'a> From<&'a [u8]> for Part<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Piece::Copy(bytes))
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Part<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Piece::Copy(bytes))
    }
}

impl<'a, T> From<Message<'a, T>> for Part<'a> {
    #[inline(always)]
    fn from(
        Message {
            bytes, info, key, ..
        }: Message<'a, T>,
    ) -> Self {
        let data = Data {
            len: bytes.len() as u32,
            key,
            address: bytes.as_ptr() as u64,
        };
        Self(Piece::Message(data, &info.refs))
    }
}

impl<'a> From<Span<'a>> for Part<'a> {
    #[inline(always)]
    fn from(span: Span<'a>) -> Self {
        Self(Piece::Span(span))
    }
}

impl Source for Part<'_> {}
impl Body for Part<'_> {}
impl Encode for Part<'_> {
    #[inline(always)]
    fn size(&self) -> Option<Size> {
        Some(Size {
            segments: 1,
            buffered: self.buffered(),
        })
    }

    #[inline(always)]
    fn write(self, wqe: &mut Wqe<'_>) {
        match self.0 {
            Piece::Copy(bytes) if !bytes.is_empty() => {
                let buffer = wqe.put_buffer(bytes.len());
                // SAFETY: the buffer is free, and large enough for all that `size` counted.
                unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            }
            Piece::Constant(data) if data.len != 0 => wqe.put(data.encode()),
            Piece::Message(data, refs) if data.len != 0 => wqe.put_message(data, refs),
            Piece::Span(span) if span.data.len != 0 => wqe.put_span(span.data, &span.usage.readers),
            _ => {}
        }
    }
}

impl<const N: usize> Source for [Part<'_>; N] {}
impl<const N: usize> Body for [Part<'_>; N] {}
impl<const N: usize> Encode for [Part<'_>; N] {
    #[inline(always)]
    fn size(&self) -> Option<Size> {
        const { assert!(N <= MAX_PARTS, "a request has at most twelve parts") };
        Some(Size {
            segments: N,
            buffered: self.iter().map(Part::buffered).sum(),
        })
    }

    #[inline(always)]
    fn write(self, wqe: &mut Wqe<'_>) {
        self.into_iter().for_each(|part| part.write(wqe));
    }
}

/// Implements [`Source`] for types that convert to one [`Part`], of which `$buffered` bytes are
/// copied.
macro_rules! single_parts {
    ($([$($generics:tt)*] $type:ty, |$source:pat_param| $buffered:expr;)*) => {$(
        impl<$($generics)*> Source for $type {}
        impl<$($generics)*> Body for $type {}
        impl<$($generics)*> Encode for $type {
            #[inline(always)]
            fn size(&self) -> Option<Size> {
                let $source = self;
                Some(Size { segments: 1, buffered: $buffered })
            }

            #[inline(always)]
            fn write(self, wqe: &mut Wqe<'_>) {
                Part::from(self).write(wqe);
            }
        }
    )*};
}

single_parts! {
    [] &[u8], |bytes| bytes.len();
    [const N: usize] &[u8; N], |_| N;
    [T] Message<'_, T>, |_| 0;
    [] Span<'_>, |_| 0;
}

impl Source for Inline<'_> {}
impl Body for Inline<'_> {}
impl Encode for Inline<'_> {
    #[inline(always)]
    fn size(&self) -> Option<Size> {
        (self.0.len() <= MAX_INLINE).then(|| Size {
            segments: self.segments(),
            buffered: 0,
        })
    }

    #[inline(always)]
    fn write(self, wqe: &mut Wqe<'_>) {
        self.encode(|segment| wqe.put(segment));
    }
}

/// The [`Body`] of a [`read`](super::Sender::read) or an atomic, whose result arrives in the
/// request's own buffer.
pub struct IntoBuffer(pub(super) usize);

impl Body for IntoBuffer {}
impl Encode for IntoBuffer {
    const IS_INCOMING: bool = true;

    #[inline(always)]
    fn size(&self) -> Option<Size> {
        Some(Size {
            segments: 1,
            buffered: self.0,
        })
    }

    #[inline(always)]
    fn write(self, wqe: &mut Wqe<'_>) {
        if self.0 != 0 {
            wqe.put_buffer(self.0);
        }
    }
}

/// The [`Body`] of a [`read_into`](super::Sender::read_into), whose result arrives in a [`Span`].
pub struct IntoSpan<'a>(pub(super) Span<'a>);

impl Body for IntoSpan<'_> {}
impl Encode for IntoSpan<'_> {
    const IS_INCOMING: bool = true;

    #[inline(always)]
    fn size(&self) -> Option<Size> {
        self.0.size()
    }

    #[inline(always)]
    fn write(self, wqe: &mut Wqe<'_>) {
        if self.0.data.len != 0 {
            wqe.put_span(self.0.data, &self.0.usage.writers);
        }
    }
}
