//! A receive-only port.

use super::{ReceiveRing, SendQueue};
use crate::Frame;
use crate::entry::slot::Exclusive;

/// A queue of received frames.
///
/// A frame's buffer goes back to the NIC after the handler has returned or, if the frame was
/// [forwarded](SendQueue::forward), once it has been sent.
///
/// ```
/// use device_rt::{Next, ReceiveQueue, SendQueue, event_handler};
///
/// #[event_handler]
/// fn bridge(from: &mut ReceiveQueue, to: &mut SendQueue) -> Next {
///     while let Some(frame) = from.receive_for(to) {
///         // There is room, so this fails only for a frame that can never be sent.
///         let _ = to.forward(frame);
///     }
///     Next::Sleep
/// }
/// ```
#[repr(transparent)]
pub struct ReceiveQueue(ReceiveRing);

impl ReceiveQueue {
    /// The next frame, if there is one and the activation's budget is not spent.
    #[inline]
    pub fn receive(&mut self) -> Option<Frame<'_>> {
        self.0.take()
    }

    /// The next frame, but only if `output` [has room](SendQueue::has_room). If it has none, frames
    /// wait in the ring and the thread sleeps until it has.
    #[inline]
    pub fn receive_for(&mut self, output: &mut SendQueue) -> Option<Frame<'_>> {
        if !output.has_room() {
            self.0.ignore_arrivals();
            return None;
        }
        self.receive()
    }

    /// While paused, the queue yields no frames and does not wake the thread. Frames wait in the
    /// ring, and the NIC drops those that do not fit.
    pub fn set_paused(&mut self, paused: bool) {
        self.0.set_paused(paused);
    }

    /// Whether the queue is [paused](Self::set_paused).
    pub fn is_paused(&self) -> bool {
        self.0.is_paused()
    }

    /// How many frames the NIC has reported as too long for a buffer.
    pub fn oversized(&self) -> u64 {
        self.0.oversized()
    }
}

impl Exclusive for ReceiveQueue {
    type Slot = ReceiveRing;

    #[inline(always)]
    fn lend(slot: &mut ReceiveRing) -> &mut Self {
        // SAFETY: `Self` is a transparent wrapper.
        unsafe { &mut *core::ptr::from_mut(slot).cast() }
    }
}
