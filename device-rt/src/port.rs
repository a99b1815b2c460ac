//! A receive queue and a send queue that work as one.

use dpa_abi::MemoryKey;
use dpa_abi::descriptor::{MAX_WQE_BLOCKS, PORT_SEND_OFFSET};
use dpa_abi::manifest::{Kind, Need};

use crate::entry::slot::{Exclusive, FrameCounts, Slot};
use crate::queue::{Batch, ReceiveRing, Run, SendRing};
use crate::raw::{self, Entity};
use crate::shared::SliceSlot;
use crate::thread::Thread;
use crate::{Frame, SendQueue, Verdict};

/// Frames in and frames out, without a copy.
///
/// The port takes a frame only when it could also send it, so a verdict never fails: if the wire
/// is slow, frames wait in the receive ring and the thread sleeps.
///
/// ```
/// use device_rt::{Next, Port, event_handler};
///
/// /// Sends back what arrives, without its first 14 bytes.
/// #[event_handler]
/// fn unwrap(port: &mut Port) -> Next {
///     port.receive(|mut frame| match frame.pop(14) {
///         Some(()) => frame.send(),
///         None => frame.discard(),
///     });
///     Next::Sleep
/// }
/// ```
#[repr(C)]
pub struct Port {
    rx: ReceiveRing,
    /// The counter of the oldest frame that `tx` may still be sending in place.
    in_flight_from: u64,
    /// Puts `tx` at the offset where the host writes its descriptor.
    padding: [u8; PORT_SEND_OFFSET - size_of::<ReceiveRing>() - size_of::<u64>()],
    tx: SendRing,
    /// While the port holds fewer receive buffers than this, `tx` need not ask for a completion.
    signal_threshold: u64,
}

const _: () = assert!(core::mem::offset_of!(Port, tx) == PORT_SEND_OFFSET);

impl Port {
    /// Lends each waiting frame to `handle`, in order, up to the activation's budget.
    #[inline(always)]
    pub fn receive(&mut self, mut handle: impl for<'f> FnMut(Frame<'f>) -> Verdict<'f>) {
        while self.receive_run(usize::MAX, &mut handle) {}
    }

    /// As [`receive`](Self::receive), for frames that may leave by `output`. It takes a frame only
    /// while `output` also has room for one.
    ///
    /// ```
    /// use device_rt::{Next, Port, SendQueue, Verdict, event_handler};
    ///
    /// /// Sends long frames on, and short ones back.
    /// #[event_handler]
    /// fn sort(port: &mut Port, long: &mut SendQueue) -> Next {
    ///     port.receive_for(long, |frame, long| {
    ///         if frame.len() < 1000 {
    ///             return frame.send();
    ///         }
    ///         let _ = long.forward(frame);
    ///         Verdict::DONE
    ///     });
    ///     Next::Sleep
    /// }
    /// ```
    #[inline(always)]
    pub fn receive_for(
        &mut self,
        output: &mut SendQueue,
        mut handle: impl for<'f> FnMut(Frame<'f>, &mut SendQueue) -> Verdict<'f>,
    ) {
        while output.has_room() {
            let limit = output.ring.room() / MAX_WQE_BLOCKS;
            if !self.receive_run(limit, &mut |frame| handle(frame, output)) {
                return;
            }
        }
        self.rx.ignore_arrivals();
    }

    /// As [`receive`](Self::receive), but [`Frame::send`] sends by `output`. `handle` also gets
    /// this port's own send queue, for replies, which may be [full](crate::SendError::Full). This
    /// costs about half as much as [`receive_for`](Self::receive_for) with
    /// [`forward`](SendQueue::forward).
    ///
    /// ```
    /// use device_rt::{Next, Port, event_handler};
    ///
    /// #[event_handler]
    /// fn wire(left: &mut Port, right: &mut Port) -> Next {
    ///     left.forward_to(right, |frame, _| frame.send());
    ///     right.forward_to(left, |frame, _| frame.send());
    ///     Next::Sleep
    /// }
    /// ```
    #[inline(always)]
    pub fn forward_to(
        &mut self,
        output: &mut Port,
        mut handle: impl for<'f> FnMut(Frame<'f>, &mut SendQueue) -> Verdict<'f>,
    ) {
        let (rx, replies, tx) = (&mut self.rx, SendQueue::lend(&mut self.tx), &mut output.tx);
        loop {
            let Some(run) = Self::scan(rx, tx, usize::MAX) else {
                return;
            };
            let key = rx.key_for(tx.buffers());
            let is_sending = tx.batch(
                #[inline(always)]
                |batch| {
                    // SAFETY: `scan` found the frames and the room. `lend_run` below keeps their
                    // buffers from being reposted.
                    unsafe {
                        Self::handle_run(
                            rx,
                            run,
                            batch,
                            Some(key),
                            #[inline(always)]
                            |frame| handle(frame, replies),
                        )
                    }
                },
            );
            if is_sending {
                // SAFETY: the batch has a frame, and the flag belongs to this thread's ring `rx`.
                unsafe { tx.end_forwarded_batch(rx.lend_run(rx.len_of(run))) };
            }
            if !rx.consume_run(run) {
                return;
            }
        }
    }

    /// Handles one run of frames, which wraps round no ring, so that the loop only increments
    /// pointers. Returns whether more frames may be waiting.
    #[inline(always)]
    fn receive_run(
        &mut self,
        limit: usize,
        handle: &mut impl for<'f> FnMut(Frame<'f>) -> Verdict<'f>,
    ) -> bool {
        let Some(run) = Self::scan(&mut self.rx, &mut self.tx, limit) else {
            return false;
        };
        self.tx.batch(
            // SAFETY: `scan` found the frames and the room. `post` reposts no buffer in flight.
            #[inline(always)]
            |batch| unsafe { Self::handle_run(&self.rx, run, batch, None, handle) },
        );
        self.rx.consume_run(run)
    }

    /// Finds the frames waiting in `rx` that fit one batch of `tx`, if any.
    #[inline(always)]
    fn scan(rx: &mut ReceiveRing, tx: &mut SendRing, most: usize) -> Option<Run> {
        let limit = most.min(rx.run_limit()).min(tx.batch_limit());
        if limit == 0 {
            core::hint::cold_path();
            if !tx.has_room_or_wake(1) {
                rx.ignore_arrivals();
            }
            return None;
        }
        rx.scan(limit)
    }

    /// Lends the frames of `run` to `handle`, and adds those that it sends to `batch`.
    ///
    /// # Safety
    ///
    /// The frames have been scanned and not yet lent, and the batch has room for all of them. `key`
    /// covers their buffers or, if it is `None`, the batch's own key does. The caller does not
    /// repost the buffers until the sends have completed.
    #[inline(always)]
    unsafe fn handle_run(
        rx: &ReceiveRing,
        run: Run,
        batch: &mut Batch,
        key: Option<MemoryKey>,
        mut handle: impl for<'f> FnMut(Frame<'f>) -> Verdict<'f>,
    ) {
        let stride = rx.buffers().stride as usize;
        let (mut cqe, mut buffer) = rx.head();
        let view = rx.view;
        rx.acquire_scanned();
        loop {
            buffer = raw::opaque(buffer);
            // SAFETY: each frame is lent once. The verdict's invariant lifetime proves that it came
            // from that frame, which the handler has given up.
            unsafe {
                let Verdict {
                    start,
                    len,
                    checksums,
                    ..
                } = handle(Frame::new(rx, cqe, buffer));
                if len != 0 {
                    batch.push(view.nic_address(start), len as u32, key, checksums as u8);
                } else {
                    raw::out_of_line();
                }
            }
            cqe = raw::opaque(cqe.wrapping_add(1));
            buffer = buffer.wrapping_add(stride);
            if cqe == run.end {
                break;
            }
        }
    }

    /// The port's send queue, for new frames and for frames from other ports.
    #[inline(always)]
    pub fn sender(&mut self) -> &mut SendQueue {
        SendQueue::lend(&mut self.tx)
    }

    /// While paused, the port yields no frames and they do not wake the thread. They wait in the
    /// ring, and the NIC drops those that do not fit. The port can still send.
    pub fn set_paused(&mut self, paused: bool) {
        self.rx.set_paused(paused);
    }

    /// Whether the port is [paused](Self::set_paused).
    pub fn is_paused(&self) -> bool {
        self.rx.is_paused()
    }

    /// How many frames the NIC has reported as too long for a buffer.
    pub fn oversized(&self) -> u64 {
        self.rx.oversized()
    }
}

impl Slot for Port {
    const NEED: Need = Need::of(Kind::PORT);

    fn start(&mut self, thread: &Thread) {
        self.rx.start(thread);
        self.tx.start(thread);
        self.tx.allow_batches(self.rx.buffers().key);
        self.signal_threshold = self.rx.depth() / 8 + 1;
    }

    fn map_buffers(&mut self, entity: Entity) {
        self.rx.map_buffers(entity);
        self.tx.map_buffers(entity);
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        self.rx.count_frames(counts);
        self.tx.count_frames(counts);
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.rx.begin();
        if let Some(taken_at_signal) = self.tx.reap() {
            self.in_flight_from = taken_at_signal;
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        self.rx.release();
        let taken = self.rx.taken();
        // Skip the signal while few buffers are in flight: asking for a completion and taking it
        // would be a fifth of the work for a lone frame.
        if self.tx.has_nothing_to_restore() && taken - self.in_flight_from < self.signal_threshold {
            return;
        }
        if self.tx.needs_doorbell() {
            self.tx.signal(taken);
        } else if self.tx.has_unsignalled() {
            core::hint::cold_path();
            // SAFETY: a WQE is left unsignalled only while most of the ring is free.
            unsafe { self.tx.push_nop() };
            self.tx.signal(taken);
        }
    }

    fn begin_drain(&mut self) {
        self.signal_threshold = 0;
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        if !self.tx.ring_doorbell() {
            self.in_flight_from = self.rx.taken();
        }
        self.rx.repost(self.in_flight_from)
    }

    #[inline(always)]
    fn arm(&mut self, short_of_buffers: bool) {
        self.rx.arm(short_of_buffers);
        self.tx.arm(short_of_buffers);
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.rx.has_work() || self.tx.has_work()
    }

    #[inline(always)]
    fn is_sending(&self) -> bool {
        self.tx.is_sending()
    }
}

impl Exclusive for Port {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &mut Self) -> &mut Self {
        slot
    }
}

impl Exclusive for [Port] {
    type Slot = SliceSlot<Port>;

    #[inline(always)]
    fn lend(slot: &mut Self::Slot) -> &mut Self {
        // SAFETY: the host laid these ports out for this slot alone, at the manifest's stride.
        unsafe { &mut *slot.as_ptr() }
    }
}

impl Slot for SliceSlot<Port> {
    const NEED: Need = Need {
        stride: size_of::<Port>(),
        ..Need::of(Kind::PORTS)
    };

    fn start(&mut self, thread: &Thread) {
        <[Port]>::lend(self)
            .iter_mut()
            .for_each(|port| port.start(thread));
    }

    fn map_buffers(&mut self, entity: Entity) {
        <[Port]>::lend(self)
            .iter_mut()
            .for_each(|port| port.map_buffers(entity));
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        self.elements()
            .iter()
            .for_each(|port| port.count_frames(counts));
    }

    fn begin(&mut self) {
        <[Port]>::lend(self).iter_mut().for_each(Port::begin);
    }

    fn release(&mut self) {
        <[Port]>::lend(self).iter_mut().for_each(Port::release);
    }

    fn begin_drain(&mut self) {
        <[Port]>::lend(self).iter_mut().for_each(Port::begin_drain);
    }

    fn post(&mut self) -> bool {
        <[Port]>::lend(self)
            .iter_mut()
            .fold(false, |short, port| port.post() | short)
    }

    fn arm(&mut self, short_of_buffers: bool) {
        <[Port]>::lend(self)
            .iter_mut()
            .for_each(|port| port.arm(short_of_buffers));
    }

    fn has_work(&self) -> bool {
        self.elements().iter().any(Port::has_work)
    }

    fn is_sending(&self) -> bool {
        self.elements().iter().any(Port::is_sending)
    }
}
