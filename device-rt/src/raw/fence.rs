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
    /// later heap loads see what the NIC wrote before the value of an earlier load.
    acquire = "fence r, r";
    /// the host sees earlier stores through a window.
    window_write_back = "fence o, o";
    /// later loads through a window see what the host has written.
    window_invalidate = "fence i, i";
    /// orders everything that goes through a window or the outbox.
    io = "fence io, io";
    /// orders everything.
    system = "fence iorw, iorw";
}
