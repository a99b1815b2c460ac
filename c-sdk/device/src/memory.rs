//! `memcpy` and `memchr`. The compiler's own library has the other `mem` functions.

use core::ffi::{c_int, c_void};
use core::ptr;

unsafe extern "C" {
    fn memmove(to: *mut c_void, from: *const c_void, size: usize) -> *mut c_void;
}

/// Copies `COUNT` values and advances both pointers. Volatile, or the compiler would call `memcpy` for it.
///
/// # Safety
///
/// Both pointers are aligned for `T`, and valid for `COUNT` values.
#[inline(always)]
unsafe fn copy_and_advance<T, const COUNT: usize>(to: &mut *mut c_void, from: &mut *const c_void) {
    for _ in 0..COUNT {
        // SAFETY: passed on from the caller.
        unsafe {
            to.cast::<T>()
                .write_volatile(from.cast::<T>().read_volatile());
            (*to, *from) = (to.byte_add(size_of::<T>()), from.byte_add(size_of::<T>()));
        }
    }
}

c_functions! {
    /// Copying frames is most of what many C handlers do, so aligned memory is copied 64 bytes at a time.
    fn memcpy(start: *mut c_void, source: *const c_void, size: usize) -> *mut c_void {
        if !(start.addr() | source.addr()).is_multiple_of(8) {
            return memmove(start, source, size);
        }
        let (mut to, mut from) = (start, source);
        let end_of_lines = source.byte_add(size & !63);
        while from != end_of_lines {
            copy_and_advance::<u64, 8>(&mut to, &mut from);
        }
        macro_rules! rest {
            ($($type:ty, $count:literal;)*) => {$(
                if size & (size_of::<$type>() * $count) != 0 {
                    copy_and_advance::<$type, $count>(&mut to, &mut from);
                }
            )*};
        }
        rest!(u64, 4; u64, 2; u64, 1; u32, 1; u16, 1; u8, 1;);
        start
    }

    fn memchr(bytes: *const u8, byte: c_int, size: usize) -> *const u8 {
        let mut pointers = (0..size).map(|index| bytes.add(index));
        pointers.find(|pointer| pointer.read() == byte as u8).unwrap_or(ptr::null())
    }
}
