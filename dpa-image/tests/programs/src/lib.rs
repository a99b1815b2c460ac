//! What `faulty` and its twin `good` share.
#![no_std]

use core::hint::black_box;

/// Defines functions that the linker keeps, each under its own name.
#[macro_export]
macro_rules! entry_points {
    ($($(#[$attribute:meta])* fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = concat!(".text.dpa_entry.", stringify!($name)))]
        extern "C" fn $name($($arg: $type),*) $(-> $result)? $body
    )*};
}

/// Adds a record to the manifest.
#[macro_export]
macro_rules! manifest {
    ($record:literal) => {
        const _: () = {
            const LINE: &[u8] = concat!($record, "\n").as_bytes();
            #[used]
            #[unsafe(link_section = ".dpa.manifest.record")]
            static RECORD: [u8; LINE.len()] = *LINE.first_chunk().unwrap();
        };
    };
}

/// Holds `N` bytes of stack while `inner` runs.
#[inline(never)]
pub fn hold<const N: usize>(inner: impl FnOnce()) {
    let mut buffer = [0_u8; N];
    black_box(&mut buffer);
    inner();
    black_box(&buffer);
}

/// A `match` that is compiled to a jump table.
#[inline(always)]
pub fn switch(selector: u64) {
    match selector {
        0 => hold::<100>(|| {}),
        1 => hold::<200>(|| {}),
        2 => hold::<300>(|| {}),
        3 => hold::<400>(|| {}),
        4 => hold::<500>(|| {}),
        5 => hold::<600>(|| {}),
        6 => hold::<700>(|| {}),
        _ => {}
    }
}

entry_points! {
    fn flexio_hw_rpc(function: extern "C" fn()) {
        let mut buffer = [0_u8; 1000];
        black_box(&mut buffer);
        function();
        black_box(&buffer);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    black_box::<fn()>(|| {})();
    loop {}
}
