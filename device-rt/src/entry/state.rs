//! A thread's own state.

use core::mem::MaybeUninit;

use dpa_abi::manifest::{Kind, Need};
use zerocopy::FromZeros;

use super::slot::Slot;
use crate::thread::Thread;

/// Names a state's type and first value.
pub trait FirstValue {
    /// It is `Send` because activations may run on different execution units, and so that it
    /// cannot hold anything that belongs to one activation.
    type Type: Send + 'static;
    /// What each thread starts with.
    const VALUE: Self::Type;
}

/// The first value of a `#[state]` that names none.
pub const fn zeroed<T: FromZeros>() -> T {
    // SAFETY: that is what `FromZeros` promises.
    unsafe { core::mem::zeroed() }
}

/// The slot of a `#[state]` parameter.
#[repr(transparent)]
pub struct State<F: FirstValue>(MaybeUninit<F::Type>);

impl<F: FirstValue> State<F> {
    /// The argument.
    #[inline(always)]
    pub fn lend(&mut self) -> &mut F::Type {
        // SAFETY: only the stub has a `State`, and it runs `start` before the handler.
        unsafe { self.0.assume_init_mut() }
    }
}

impl<F: FirstValue> Slot for State<F> {
    const NEED: Need = Need::of(Kind::STATE);

    #[inline(always)]
    fn start(&mut self, _thread: &Thread) {
        // An assignment from a constant compiles to one `memset` or `memcpy` into the heap, where
        // passing it to a function could put it on the stack.
        self.0 = const { MaybeUninit::new(F::VALUE) };
    }
}
