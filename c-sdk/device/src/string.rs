//! The `str` functions of `string.h`, but for `strlen`, which the compiler's own library has.

use core::ffi::c_int;
use core::{ptr, slice};

/// The bytes before the NUL, or the first `most`.
///
/// # Safety
///
/// Those bytes stay as they are while the result is used.
pub(crate) unsafe fn prefix<'a>(text: *const u8, most: usize) -> &'a [u8] {
    // SAFETY: passed on from the caller. Nothing beyond the NUL is read.
    unsafe {
        let len = (0..most).take_while(|&index| text.add(index).read() != 0);
        slice::from_raw_parts(text, len.count())
    }
}

/// # Safety
///
/// As for [`prefix`].
pub(crate) unsafe fn whole<'a>(text: *const u8) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    unsafe { prefix(text, usize::MAX) }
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

fn place(text: *const u8, index: Option<usize>) -> *const u8 {
    index.map_or(ptr::null(), |index| text.wrapping_add(index))
}

c_functions! {
    fn strcpy(to: *mut u8, from: *const u8) -> *mut u8 {
        put(to, whole(from), 1);
        to
    }

    fn strncpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
        let from = prefix(from, size);
        put(to, from, size - from.len());
        to
    }

    fn strcat(to: *mut u8, from: *const u8) -> *mut u8 {
        strncat(to, from, usize::MAX)
    }

    fn strncat(to: *mut u8, from: *const u8, most: usize) -> *mut u8 {
        put(to.add(whole(to).len()), prefix(from, most), 1);
        to
    }

    fn strcmp(first: *const u8, second: *const u8) -> c_int {
        strncmp(first, second, usize::MAX)
    }

    fn strcoll(first: *const u8, second: *const u8) -> c_int {
        strcmp(first, second)
    }

    fn strncmp(first: *const u8, second: *const u8, most: usize) -> c_int {
        let mut pairs = (0..most).map(|index| (first.add(index).read(), second.add(index).read()));
        let end = pairs.find(|&(first, second)| first != second || first == 0);
        end.map_or(0, |(first, second)| c_int::from(first) - c_int::from(second))
    }

    fn strchr(text: *const u8, letter: c_int) -> *const u8 {
        crate::memory::memchr(text, letter, whole(text).len() + 1)
    }

    fn strrchr(text: *const u8, letter: c_int) -> *const u8 {
        place(text, (0..=whole(text).len()).rfind(|&index| text.add(index).read() == letter as u8))
    }

    fn strspn(text: *const u8, letters: *const u8) -> usize {
        let is_listed = |byte: &&u8| !strchr(letters, (**byte).into()).is_null();
        whole(text).iter().take_while(is_listed).count()
    }

    fn strcspn(text: *const u8, letters: *const u8) -> usize {
        let is_other = |byte: &&u8| strchr(letters, (**byte).into()).is_null();
        whole(text).iter().take_while(is_other).count()
    }

    fn strpbrk(text: *const u8, letters: *const u8) -> *const u8 {
        place(text, Some(strcspn(text, letters)).filter(|&index| text.add(index).read() != 0))
    }

    fn strstr(text: *const u8, part: *const u8) -> *const u8 {
        let len = whole(part).len();
        place(text, (0..=whole(text).len()).find(|&index| strncmp(text.add(index), part, len) == 0))
    }
}
