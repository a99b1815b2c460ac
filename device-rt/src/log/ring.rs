//! A thread's records, from its rings in the heap to those in host memory.

use core::cell::Cell;
use core::sync::atomic::Ordering;

use dpa_abi::descriptor;
use dpa_abi::log::{Channel, Header, Record, Rings};

use crate::raw::{self, Ending, Entity, fence};
use crate::thread::Thread;
use crate::wake::attention::HELD;

/// The part of a thread's block that logs and traces use.
pub(crate) struct Recorder {
    /// Some record has not gone to the host.
    pending: Cell<bool>,
    channels: [Counts; 2],
}

struct Counts {
    made: Cell<u64>,
    /// Those that went to the host, as themselves or in a gap.
    reported: Cell<u64>,
    /// The records and gaps in the host's ring, ever.
    sent: Cell<u64>,
}

impl Recorder {
    #[inline(always)]
    pub(crate) fn is_pending(&self) -> bool {
        self.pending.get()
    }

    pub(crate) fn request_flush(&self) {
        self.pending.set(true);
    }

    /// The place of the next record, which is that of the oldest.
    #[inline(always)]
    pub(super) fn claim(&self, descriptor: &descriptor::Thread, channel: Channel) -> *mut Record {
        let made = &self.channels[channel as usize].made;
        self.pending.set(true);
        heap_record(
            &descriptor.rings[channel as usize],
            made.replace(made.get() + 1),
        )
    }
}

#[inline(always)]
fn heap_record(rings: &Rings, index: u64) -> *mut Record {
    (rings.heap.0 as *mut Record).wrapping_add((index & u64::from(rings.heap_mask)) as usize)
}

impl Thread {
    /// Gives the host the records that it has room for.
    ///
    /// # Safety
    ///
    /// As for [`open_mailbox`](Self::open_mailbox).
    #[inline(always)]
    pub(crate) unsafe fn flush_records(&self) {
        if self.recorder.is_pending() {
            // SAFETY: passed on from the caller.
            unsafe { self.flush(false) };
        }
    }

    /// Gives the host all the records, in the room that was kept for this.
    ///
    /// # Safety
    ///
    /// As for [`open_mailbox`](Self::open_mailbox), and the thread will make no more.
    pub(crate) unsafe fn flush_last_records(&self) {
        // SAFETY: passed on from the caller.
        unsafe { self.flush(true) };
    }

    /// Ends the activation if a lossless ring still has a backlog, which the handler could overwrite.
    /// Waiting inside the handler instead would starve the unit's other threads.
    ///
    /// # Safety
    ///
    /// The handler has not started.
    pub(crate) unsafe fn yield_to_backlog(&self) {
        self.bell.attention.fetch_and(!HELD, Ordering::Relaxed);
        // SAFETY: passed on from the caller.
        if unsafe { self.flush(false) } {
            raw::end_activation(Ending::Retrigger);
        }
    }

    /// Returns whether the thread is held.
    #[cold]
    #[inline(never)]
    unsafe fn flush(&self, last: bool) -> bool {
        let (mut pending, mut held) = (false, false);
        for (counts, rings) in self.recorder.channels.iter().zip(&self.descriptor().rings) {
            if counts.has_backlog() {
                // SAFETY: a record was made, so the rings exist; the caller frees the entity.
                let lossless = unsafe { counts.send(rings, last) };
                pending |= counts.has_backlog();
                held |= counts.has_backlog() && lossless;
            }
        }
        // A task flushes in the middle of an activation, whose end must still notice a stop.
        self.recorder.pending.set(pending || self.stopping.get());
        if held {
            self.bell.attention.fetch_or(HELD, Ordering::Relaxed);
        }
        held
    }
}

impl Counts {
    fn has_backlog(&self) -> bool {
        self.reported.get() != self.made.get()
    }

    /// Copies records to the host. Returns whether it wants none lost.
    ///
    /// # Safety
    ///
    /// `rings` are this channel's, and nothing else is using the first entity.
    unsafe fn send(&self, rings: &Rings, last: bool) -> bool {
        let heap_depth = u64::from(rings.heap_mask) + 1;
        let kept_free = if last { 0 } else { heap_depth + 1 };
        let (made, mut reported, mut sent) =
            (self.made.get(), self.reported.get(), self.sent.get());
        // SAFETY: each index is masked to its ring. The host reads no record beyond `sent`, and is
        // done with those before `taken`.
        unsafe {
            raw::bind_window(Entity::First, rings.key);
            let header = raw::window_pointer(Entity::First, rings.host).cast::<Header>();
            let records = header.add(1).cast::<Record>();
            fence::invalidate_clean();
            let end = (&raw const (*header).taken).read_volatile() + rings.host_depth - kept_free;
            let lossless = (&raw const (*header).lossless).read_volatile() != 0;

            while reported < made && sent < end {
                let place = records.add((sent & (rings.host_depth - 1)) as usize);
                let overwritten = (made - reported).saturating_sub(heap_depth);
                if overwritten == 0 {
                    place.write(heap_record(rings, reported).read());
                } else {
                    ((*place).site, (*place).values[0]) = (Record::GAP, overwritten);
                }
                reported += overwritten.max(1);
                sent += 1;
            }
            fence::window_write_back();
            (&raw mut (*header).backlog).write_volatile(made - reported);
            (&raw mut (*header).sent).write_volatile(sent);
            fence::window_write_back();
            self.reported.set(reported);
            self.sent.set(sent);
            lossless
        }
    }
}
