//! A *slot* is the memory behind one parameter of an entry point. The *stub*, which the entry macro
//! generates, takes every slot through the same steps around the user's function.

use dpa_abi::Plain;
use dpa_abi::manifest::{Kind, Need};

use crate::raw::Entity;
use crate::thread::Thread;

/// The frames that a thread's ports have dealt with.
#[derive(Default)]
pub(crate) struct FrameCounts {
    pub(crate) received: u64,
    pub(crate) sent: u64,
}

/// The steps of an activation, in the order in which the stub takes them. Most slots need none.
///
/// A slot starts as the host's descriptor followed by zeros, so that must be a valid value.
pub(crate) trait Slot {
    /// What the manifest asks the host to put in the slot.
    const NEED: Need;
    /// Whether an RPC may take it: it is safe to use beside other threads, and needs no steps.
    const IN_RPC: bool = false;
    /// How many window entities it takes.
    const WINDOWS: usize = 0;
    /// Whether its steps bind the first entity, while the handler is not running.
    const BINDS_WINDOW: bool = false;
    /// How many bytes of first values `start` writes.
    const FIRST_VALUE_BYTES: usize = 0;

    /// Once, before the handler first runs.
    fn start(&mut self, _thread: &Thread) {}

    /// Follows `start`. Packet buffers in host memory are reached through `entity`.
    fn map_buffers(&mut self, _entity: Entity) {}

    /// Adds the slot's frames to `counts`, when the host asks and before the thread finishes.
    fn count_frames(&self, _counts: &mut FrameCounts) {}

    /// Before the handler: takes send completions and renews the budget.
    fn begin(&mut self) {}

    /// After the handler: writes CQ doorbell records and signals WQEs. A publishing fence follows.
    fn release(&mut self) {}

    /// Rings doorbells and reposts buffers. A publishing fence follows. Returns whether so many
    /// receive buffers are on loan to sends that their completion is worth waking for.
    fn post(&mut self) -> bool {
        false
    }

    /// Before the thread sleeps: arms CQs. `short_of_buffers` is whether any slot's `post` returned
    /// true.
    fn arm(&mut self, _short_of_buffers: bool) {}

    /// After the arming and a full fence: whether there is work already, so that the thread must
    /// not sleep.
    fn has_work(&self) -> bool {
        false
    }

    /// The handler will not run again. From now on, `release` must leave no WQE unsignalled.
    fn begin_drain(&mut self) {}

    /// Whether the thread has to wait for the NIC before it may finish.
    fn is_sending(&self) -> bool {
        false
    }
}

/// Inside an `impl Slot`, passes the listed steps on to the slot in one field, as in
/// `delegate_steps!(ring: begin, arm)`.
macro_rules! delegate_steps {
    ($field:tt: $($step:ident),+) => { $(delegate_steps!(@$step $field);)+ };
    (@start $field:tt) => {
        fn start(&mut self, thread: &$crate::thread::Thread) {
            self.$field.start(thread);
        }
    };
    (@map_buffers $field:tt) => {
        fn map_buffers(&mut self, entity: $crate::raw::Entity) {
            self.$field.map_buffers(entity);
        }
    };
    (@count_frames $field:tt) => {
        fn count_frames(&self, counts: &mut $crate::entry::slot::FrameCounts) {
            self.$field.count_frames(counts);
        }
    };
    (@begin $field:tt) => {
        #[inline(always)]
        fn begin(&mut self) {
            self.$field.begin();
        }
    };
    (@release $field:tt) => {
        #[inline(always)]
        fn release(&mut self) {
            self.$field.release();
        }
    };
    (@post $field:tt) => {
        #[inline(always)]
        fn post(&mut self) -> bool {
            self.$field.post()
        }
    };
    (@arm $field:tt) => {
        #[inline(always)]
        fn arm(&mut self, short_of_buffers: bool) {
            self.$field.arm(short_of_buffers);
        }
    };
    (@has_work $field:tt) => {
        #[inline(always)]
        fn has_work(&self) -> bool {
            self.$field.has_work()
        }
    };
    (@is_sending $field:tt) => {
        #[inline(always)]
        fn is_sending(&self) -> bool {
            self.$field.is_sending()
        }
    };
}
pub(crate) use delegate_steps;

/// A type that an entry point can take as `&T`.
#[diagnostic::on_unimplemented(
    message = "an entry point cannot take `&{Self}`",
    note = "take a `#[plain]` type by value, or a slice of it as `&[T]`; queues and windows are `&mut`"
)]
pub trait Shared {
    /// The memory behind it.
    type Slot: Slot;
    /// The argument.
    fn lend(slot: &Self::Slot) -> &Self;
}

/// A type that an entry point can take as `&mut T`.
#[diagnostic::on_unimplemented(
    message = "the host cannot supply `&mut {Self}`",
    note = "if this is the thread's own state, mark the parameter `#[state]`"
)]
pub trait Exclusive {
    /// The memory behind it.
    type Slot: Slot;
    /// The argument.
    fn lend(slot: &mut Self::Slot) -> &mut Self;
}

/// A parameter passed by value.
#[repr(transparent)]
pub struct Value<T>(T);

impl<T: Plain> Value<T> {
    /// The argument.
    #[inline(always)]
    pub fn get(&self) -> T {
        self.0
    }
}

impl<T: Plain> Slot for Value<T> {
    const NEED: Need = Need::shaped(Kind::VALUE, T::SHAPE);
    const IN_RPC: bool = true;
}

/// Returns `body`. Passing a closure through it fixes the argument's type as `&mut S` for any
/// lifetime, so that the closure cannot keep the borrow.
#[inline(always)]
pub fn body<S, R, F: FnOnce(&mut S) -> R>(body: F) -> F {
    body
}

/// A list of slots: one, then a `Pair` or `()`.
#[repr(C)]
pub struct Pair<A, B> {
    /// The first slot.
    pub first: A,
    /// The others.
    pub rest: B,
}

impl Slot for () {
    const NEED: Need = Need::of(Kind::STATE);
    const IN_RPC: bool = true;
}

impl<A: Slot, B: Slot> Slot for Pair<A, B> {
    const NEED: Need = panic!("a list of slots is not a parameter");
    const IN_RPC: bool = A::IN_RPC && B::IN_RPC;
    const WINDOWS: usize = A::WINDOWS + B::WINDOWS;
    const BINDS_WINDOW: bool = A::BINDS_WINDOW || B::BINDS_WINDOW;
    const FIRST_VALUE_BYTES: usize = A::FIRST_VALUE_BYTES + B::FIRST_VALUE_BYTES;

    #[inline(always)]
    fn start(&mut self, thread: &Thread) {
        self.first.start(thread);
        self.rest.start(thread);
    }

    #[inline(always)]
    fn map_buffers(&mut self, entity: Entity) {
        self.first.map_buffers(entity);
        self.rest.map_buffers(entity);
    }

    #[inline(always)]
    fn count_frames(&self, counts: &mut FrameCounts) {
        self.first.count_frames(counts);
        self.rest.count_frames(counts);
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.first.begin();
        self.rest.begin();
    }

    #[inline(always)]
    fn release(&mut self) {
        self.first.release();
        self.rest.release();
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        self.first.post() | self.rest.post()
    }

    #[inline(always)]
    fn arm(&mut self, short_of_buffers: bool) {
        self.first.arm(short_of_buffers);
        self.rest.arm(short_of_buffers);
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.first.has_work() || self.rest.has_work()
    }

    #[inline(always)]
    fn begin_drain(&mut self) {
        self.first.begin_drain();
        self.rest.begin_drain();
    }

    #[inline(always)]
    fn is_sending(&self) -> bool {
        self.first.is_sending() || self.rest.is_sending()
    }
}
