//! The NIC's clock, read from the timestamp of a NOP's completion.

use dpa_abi::manifest::{Kind, Need};
use dpa_abi::{Instant, descriptor};

use crate::entry::slot::{Exclusive, Slot};
use crate::queue::CompletionRing;
use crate::thread::Thread;

/// The card's one clock. Its readings compare between activations, threads and execution units.
///
/// The host library supplies it automatically.
///
/// ```
/// use device_rt::time::{Duration, Instant};
/// use device_rt::{Clock, Next, Port, event_handler};
///
/// /// Passes at most one frame a second.
/// #[event_handler]
/// fn sample(port: &mut Port, clock: &mut Clock, #[state] quiet_until: &mut Instant) -> Next {
///     port.receive(|frame| {
///         if clock.recent() < *quiet_until {
///             return frame.discard();
///         }
///         *quiet_until = clock.recent() + Duration::from_secs(1);
///         frame.send()
///     });
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct Clock {
    descriptor: descriptor::Clock,
    completions: CompletionRing,
    /// This activation's latest reading.
    pub(super) reading: Option<Instant>,
}

impl Clock {
    /// # Safety
    ///
    /// The descriptor's queue has never been used, and is this clock's alone.
    pub(crate) unsafe fn new(descriptor: descriptor::Clock) -> Self {
        Self {
            descriptor,
            completions: CompletionRing::new(&descriptor.queue.cq),
            reading: None,
        }
    }

    /// Reads the clock. That asks the NIC and waits for its answer, which takes microseconds.
    pub fn now(&mut self) -> Instant {
        // SAFETY: `completions` is that queue's CQ, and each NOP is awaited here.
        unsafe { self.completions.post_nop(&self.descriptor.queue) };
        let timestamp = self.completions.await_nop();
        *self.reading.insert(self.instant_of(timestamp))
    }

    /// The latest reading of this activation. Only the first call asks the NIC, so it is cheap
    /// enough to call for each frame.
    #[inline]
    pub fn recent(&mut self) -> Instant {
        self.reading.unwrap_or_else(|| self.now())
    }

    #[inline]
    pub(super) fn instant_of(&self, timestamp: u64) -> Instant {
        Instant::from_nanos(match self.descriptor.scale {
            0 => (timestamp >> 32) * 1_000_000_000 + u64::from(timestamp as u32),
            scale => ((u128::from(timestamp) * u128::from(scale)) >> 32) as u64,
        })
    }
}

impl Slot for Clock {
    const NEED: Need = Need::of(Kind::CLOCK);

    fn start(&mut self, _thread: &Thread) {
        self.completions = CompletionRing::new(&self.descriptor.queue.cq);
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.reading = None;
    }
}

impl Exclusive for Clock {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}
