//! What a case costs: memory, and panics, even those that the C boundary catches.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
    static PANICS: Cell<u32> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get().saturating_add_unsigned(layout.size()));
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().saturating_sub_unsigned(layout.size()));
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Debug)]
pub(super) struct Cost {
    /// The most that was held at once.
    pub(super) bytes: isize,
    pub(super) panics: u32,
}

/// The simulator runs on its caller's thread, so other tests do not count.
pub(super) fn measure(case: impl FnOnce()) -> Cost {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            print(info);
        }));
    });
    HELD.set(0);
    PEAK.set(0);
    // The panic hook counts a panic, and the caller then fails with the seed.
    let _ = panic::catch_unwind(AssertUnwindSafe(case));
    Cost {
        bytes: PEAK.get(),
        panics: PANICS.take(),
    }
}

#[test]
fn the_meter_sees_memory_and_caught_panics() {
    let cost = measure(|| {
        drop(std::hint::black_box(vec![0_u8; 1 << 20]));
        panic::catch_unwind(|| panic!("on purpose")).unwrap_err();
    });
    assert!(cost.bytes >= 1 << 20 && cost.panics == 1, "{cost:?}");
}
