//! Writing headers with few stores.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Writes `header` at the start of `bytes`, in the widest aligned pieces; `None` if it does not fit.
///
/// An assignment would store each field by itself. Use this at a constant offset of a frame, where
/// the compiler knows the alignment: elsewhere it adds code for each alignment, and a test.
///
/// ```
/// use dpa_abi::packet::{Mac, put};
///
/// fn address(frame: &mut [u8], to: Mac, from: Mac) -> Option<()> {
///     put(frame, &[to, from]) // Two stores, in place of six.
/// }
/// ```
#[inline(always)]
#[must_use = "nothing is written if the header does not fit"]
pub fn put<H: IntoBytes + Immutable>(bytes: &mut [u8], header: &H) -> Option<()> {
    let (to, from) = (bytes.get_mut(..size_of::<H>())?, header.as_bytes());
    match to.as_ptr().addr() % 8 {
        0 => copy_aligned(to, from, 0),
        2 => copy_aligned(to, from, 6),
        4 => copy_aligned(to, from, 4),
        6 => copy_aligned(to, from, 2),
        _ => to.copy_from_slice(from),
    }
    Some(())
}

/// As `*place = header`, with the stores of [`put`].
#[inline(always)]
pub fn set<H: FromBytes + IntoBytes + Immutable>(place: &mut H, header: H) {
    put(place.as_mut_bytes(), &header).expect("it fits its own place");
}

/// Copies `from` to `to` in aligned pieces. `head` is the number of bytes before `to` reaches an
/// 8-byte boundary.
#[inline(always)]
fn copy_aligned(to: &mut [u8], from: &[u8], head: usize) {
    let mut rest = (to, from);
    if head & 2 != 0 {
        rest = copy_one::<u16>(rest);
    }
    if head & 4 != 0 {
        rest = copy_one::<u32>(rest);
    }
    for _ in 0..rest.1.len() / 8 {
        rest = copy_one::<u64>(rest);
    }
    copy_one::<u8>(copy_one::<u16>(copy_one::<u32>(rest)));
}

/// Copies one `W`, if there is that much left.
#[inline(always)]
fn copy_one<'a, W: FromBytes + IntoBytes + KnownLayout + 'a>(
    (to, from): (&'a mut [u8], &'a [u8]),
) -> (&'a mut [u8], &'a [u8]) {
    let Some((bytes, rest)) = from.split_at_checked(size_of::<W>()) else {
        return (to, from);
    };
    // Load two bytes at a time, the width of the fields. With a wider load the compiler could not
    // keep a header that was just built in registers.
    let pair = |index: usize| match (bytes.get(2 * index..).map(u16::read_from_prefix), bytes) {
        (Some(Ok((pair, _))), _) => u64::from(u16::from_le(pair)) << (16 * index),
        (_, &[only]) if index == 0 => only.into(),
        _ => 0,
    };
    let word = (pair(0) | pair(1) | pair(2) | pair(3)).to_le_bytes();
    let (Ok((word, _)), Ok((place, after))) = (W::read_from_prefix(&word), W::mut_from_prefix(to))
    else {
        unreachable!("the piece is aligned, and no wider than a word")
    };
    *place = word;
    (after, rest)
}
