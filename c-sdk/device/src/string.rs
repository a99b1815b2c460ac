//! The `str` functions of `string.h`, except `strlen`, which the compiler's own library has.

use core::ffi::c_int;
use core::{ptr, slice};

/// The bytes before the NUL, or the first `max_len`.
///
/// # Safety
///
/// Those bytes stay as they are while the result is used.
pub(crate) unsafe fn c_str_at_most<'a>(text: *const u8, max_len: usize) -> &'a [u8] {
    // SAFETY: passed on from the caller. Nothing beyond the NUL is read.
    unsafe {
        let len = (0..max_len).take_while(|&index| text.add(index).read() != 0);
        slice::from_raw_parts(text, len.count())
    }
}

/// # Safety
///
/// As for [`c_str_at_most`].
pub(crate) unsafe fn c_str<'a>(text: *const u8) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    unsafe { c_str_at_most(text, usize::MAX) }
}

/// Writes `bytes`, and then `nuls` zeros.
///
/// # Safety
///
/// There is room for both.
unsafe fn put(to: *mut u8, bytes: &[u8], nuls: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        to.copy_from(bytes.as_ptr(), bytes.len());
        to.add(bytes.len()).write_bytes(0, nuls);
    }
}

fn pointer_or_null(text: *const u8, index: Option<usize>) -> *const u8 {
    index.map_or(ptr::null(), |index| text.wrapping_add(index))
}

c_functions! {
    fn strcpy(to: *mut u8, from: *const u8) -> *mut u8 {
        put(to, c_str(from), 1);
        to
    }

    fn strncpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
        let from = c_str_at_most(from, size);
        put(to, from, size - from.len());
        to
    }

    fn strcat(to: *mut u8, from: *const u8) -> *mut u8 {
        strncat(to, from, usize::MAX)
    }

    fn strncat(to: *mut u8, from: *const u8, max_len: usize) -> *mut u8 {
        put(to.add(c_str(to).len()), c_str_at_most(from, max_len), 1);
        to
    }

    fn strcmp(first: *const u8, second: *const u8) -> c_int {
        strncmp(first, second, usize::MAX)
    }

    fn strcoll(first: *const u8, second: *const u8) -> c_int {
        strcmp(first, second)
    }

    fn strncmp(first: *const u8, second: *const u8, max_len: usize) -> c_int {
        let mut pairs = (0..max_len).map(|index| (first.add(index).read(), second.add(index).read()));
        let end = pairs.find(|&(first, second)| first != second || first == 0);
        end.map_or(0, |(first, second)| c_int::from(first) - c_int::from(second))
    }

    fn strchr(text: *const u8, byte: c_int) -> *const u8 {
        crate::memory::memchr(text, byte, c_str(text).len() + 1)
    }

    fn strrchr(text: *const u8, byte: c_int) -> *const u8 {
        pointer_or_null(text, (0..=c_str(text).len()).rfind(|&index| text.add(index).read() == byte as u8))
    }

    fn strspn(text: *const u8, set: *const u8) -> usize {
        let is_listed = |byte: &&u8| !strchr(set, (**byte).into()).is_null();
        c_str(text).iter().take_while(is_listed).count()
    }

    fn strcspn(text: *const u8, set: *const u8) -> usize {
        let is_other = |byte: &&u8| strchr(set, (**byte).into()).is_null();
        c_str(text).iter().take_while(is_other).count()
    }

    fn strpbrk(text: *const u8, set: *const u8) -> *const u8 {
        pointer_or_null(text, Some(strcspn(text, set)).filter(|&index| text.add(index).read() != 0))
    }

    fn strstr(text: *const u8, part: *const u8) -> *const u8 {
        let len = c_str(part).len();
        pointer_or_null(text, (0..=c_str(text).len()).find(|&index| strncmp(text.add(index), part, len) == 0))
    }
}
