//! Fences. On the DPA they also write caches back and invalidate them, so the fences of
//! `core::sync::atomic` are no substitute.
#![cfg_attr(not(target_os = "none"), allow(unused_unsafe))]

macro_rules! fences {
    ($($(#[$doc:meta])* $name:ident = $instruction:literal;)*) => {$(
        #[doc = concat!("`", $instruction, "`:")]
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: a fence changes no value. Without `nomem` it orders the compiler as well.
            unsafe { dpa_asm!($instruction, options(nostack, preserves_flags)) }
        }
    )*};
}

fences! {
    /// the NIC and the host see earlier heap stores, and see them before later ones.
    publish = "fence w, w";
    /// once a load has seen a write by the NIC, later heap loads see the NIC's earlier writes.
    acquire = "fence r, r";
    /// the host sees earlier stores through a window.
    window_write_back = "fence o, o";
    /// orders everything that goes through a window or the outbox.
    io = "fence io, io";
    /// orders everything.
    system = "fence iorw, iorw";
}

/// `fence o, o` and `fence i, i`: later loads through a window see what the host has written.
///
/// Invalidating alone may drop stores that have not been written back, such as the edits of a frame
/// in host memory.
#[inline(always)]
pub fn window_invalidate() {
    window_write_back();
    // SAFETY: every store has just been written back.
    unsafe { invalidate_clean() }
}

/// `fence i, i` alone.
///
/// # Safety
///
/// Every store through a window has been written back. Binding a window does that.
#[inline(always)]
pub(crate) unsafe fn invalidate_clean() {
    // SAFETY: with no dirty line to drop, it changes no value that the program has stored.
    unsafe { dpa_asm!("fence i, i", options(nostack, preserves_flags)) }
}

/// `fence rw, w`: as [`publish`], and it also orders earlier loads before later stores. Put it
/// before the store that gives the NIC back a buffer or a CQE that has been read.
#[inline(always)]
pub fn release() {
    // SAFETY: a fence changes no value. Without `nomem` it orders the compiler as well.
    unsafe { dpa_asm!("fence rw, w", options(nostack, preserves_flags)) }
}

/// `fence i, r`: once a load through a window has seen a store by the host, later heap loads see
/// what the host had put in the heap before it.
///
/// # Safety
///
/// As for [`invalidate_clean`], since this fence may invalidate the window's cache too.
#[inline(always)]
pub(crate) unsafe fn window_acquire() {
    // SAFETY: with no dirty line to drop, it changes no value that the program has stored.
    unsafe { dpa_asm!("fence i, r", options(nostack, preserves_flags)) }
}

/// `fence o, o` and `fence i, w`: what [`release`] does, for a frame in host memory.
#[inline(always)]
pub(crate) fn window_release() {
    window_write_back();
    // SAFETY: the fence may invalidate the window's cache, but every store has just been written
    // back.
    unsafe { dpa_asm!("fence i, w", options(nostack, preserves_flags)) }
}
