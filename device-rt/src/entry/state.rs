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

/// The slot of a `#[state]` that names no first value. The host zeroes it, since a thread could not
/// zero a large one before the watchdog ended the process.
#[repr(transparent)]
pub struct ZeroedState<T>(T);

impl<T> ZeroedState<T> {
    /// The argument.
    #[inline(always)]
    pub fn lend(&mut self) -> &mut T {
        &mut self.0
    }
}

// `Send` and `'static` for the reasons that `FirstValue` gives.
impl<T: FromZeros + Send + 'static> Slot for ZeroedState<T> {
    const NEED: Need = Need::of(Kind::STATE);
}

/// The slot of a `#[state(FIRST)]` parameter.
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
    const FIRST_VALUE_BYTES: usize = size_of::<Self>();

    #[inline(always)]
    fn start(&mut self, _thread: &Thread) {
        // An assignment from a constant compiles to one `memset` or `memcpy` into the heap, where
        // passing it to a function could put it on the stack.
        self.0 = const { MaybeUninit::new(F::VALUE) };
    }
}
