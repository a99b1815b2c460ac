//! An allocator over heap that the host sizes.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use dpa_abi::SpinLock;
use dpa_abi::allocator::Arena;
use talc::{ErrOnOom, Span, Talc};

/// The allocator for `Vec`, `Box`, `BTreeMap` and the rest of `alloc`.
///
/// All threads and calls share one arena, under one lock. The host chooses its size, which is
/// 1 MiB by default. When it is full, `try_reserve` gives an error, and any other allocation ends
/// the process with a report that says so.
///
/// ```
/// extern crate alloc;
/// use alloc::vec::Vec;
/// use device_rt::{Allocator, Next, ReceiveQueue, event_handler};
///
/// #[global_allocator]
/// static ALLOCATOR: Allocator = Allocator::new();
///
/// #[event_handler]
/// fn keep(rx: &mut ReceiveQueue, #[state(Vec::new())] lengths: &mut Vec<usize>) -> Next {
///     while let Some(frame) = rx.receive() {
///         if lengths.try_reserve(1).is_ok() {
///             lengths.push(frame.len());
///         }
///     }
///     Next::Sleep
/// }
/// # fn main() {}
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Allocator;

impl Allocator {
    /// All instances share one arena.
    pub const fn new() -> Self {
        Self
    }
}

#[repr(C)]
struct State {
    arena: Arena,
    is_claimed: bool,
    talc: Talc<ErrOnOom>,
}

/// The linker drops this from an image that never allocates, which tells the host to make no arena.
#[cfg_attr(target_os = "none", unsafe(export_name = "__dpa_allocator"))]
static STATE: SpinLock<State> = SpinLock::new(State {
    arena: Arena {
        address: 0,
        size: 0,
        used: 0,
        peak: 0,
        refusals: 0,
    },
    is_claimed: false,
    talc: Talc::new(ErrOnOom),
});

const _: () = assert!(align_of::<State>() == dpa_abi::allocator::OFFSET);

impl State {
    fn allocate(&mut self, layout: Layout) -> *mut u8 {
        if !self.is_claimed && self.arena.size != 0 {
            let span =
                Span::from_base_size(self.arena.address as *mut u8, self.arena.size as usize);
            // SAFETY: the host keeps this memory for the allocator alone, until the process ends.
            self.is_claimed = unsafe { self.talc.claim(span) }.is_ok();
        }
        // SAFETY: `GlobalAlloc`'s callers never ask for zero bytes.
        let block = unsafe { self.talc.malloc(layout) };
        match block {
            Ok(_) => self.count(0, layout.size()),
            Err(()) => self.arena.refusals += 1,
        }
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`].
    unsafe fn resize_in_place(&mut self, block: *mut u8, layout: Layout, new_size: usize) -> bool {
        // SAFETY: passed on from the caller.
        unsafe {
            let block = NonNull::new_unchecked(block);
            if new_size <= layout.size() {
                self.talc.shrink(block, layout, new_size);
            } else if self.talc.grow_in_place(block, layout, new_size).is_err() {
                return false;
            }
        }
        self.count(layout.size(), new_size);
        true
    }

    fn count(&mut self, old_size: usize, new_size: usize) {
        self.arena.used = self.arena.used - old_size as u64 + new_size as u64;
        self.arena.peak = self.arena.peak.max(self.arena.used);
    }
}

// SAFETY: one thread at a time reaches `Talc`, and gives it only the blocks that it gave out, with
// their layouts. On a host, where a program is only checked, the system's allocator stands in.
unsafe impl GlobalAlloc for Allocator {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        #[cfg(not(target_os = "none"))]
        if IS_ON_HOST {
            // SAFETY: passed on from the caller.
            return unsafe { std::alloc::System.alloc(layout) };
        }
        STATE.with(|state| state.allocate(layout))
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        #[cfg(not(target_os = "none"))]
        if IS_ON_HOST {
            // SAFETY: passed on from the caller.
            return unsafe { std::alloc::System.dealloc(block, layout) };
        }
        STATE.with(|state| {
            state.count(layout.size(), 0);
            // SAFETY: the caller vouches that the block is live, with this layout.
            unsafe { state.talc.free(NonNull::new_unchecked(block), layout) }
        });
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block, its layout and the new size.
        unsafe {
            if !IS_ON_HOST && STATE.with(|state| state.resize_in_place(block, layout, new_size)) {
                return block;
            }
            // The copy may be long, so it is made without the lock.
            let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

const IS_ON_HOST: bool = cfg!(not(target_os = "none"));
