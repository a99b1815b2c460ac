//! Copying a thread's log and trace records from its rings in the heap to those in host memory.

use core::cell::Cell;
use core::sync::atomic::Ordering;

use dpa_abi::descriptor;
use dpa_abi::log::{Channel, Header, Record, Rings};

use crate::raw::{self, Ending, Entity, fence};
use crate::thread::Thread;
use crate::wake::flag::LOG_BACKLOG;

/// The part of a thread's block that logs and traces use.
pub(crate) struct Recorder {
    /// Some record has not gone to the host.
    pending: Cell<bool>,
    channels: [Counts; 2],
}

struct Counts {
    /// The records ever written to the heap ring.
    written: Cell<u64>,
    /// Those that the host has been sent, or has been told were overwritten.
    reported: Cell<u64>,
    /// The records and gap markers ever written to the host's ring.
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

    /// Returns where to write the next record. In a full ring that overwrites the oldest.
    #[inline(always)]
    pub(super) fn claim(&self, descriptor: &descriptor::Thread, channel: Channel) -> *mut Record {
        let written = &self.channels[channel as usize].written;
        self.pending.set(true);
        heap_record(
            &descriptor.rings[channel as usize],
            written.replace(written.get() + 1),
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

    /// Gives the host all the remaining records, using the room in its ring that was reserved for
    /// this.
    ///
    /// # Safety
    ///
    /// As for [`open_mailbox`](Self::open_mailbox), and the thread will make no more.
    pub(crate) unsafe fn flush_last_records(&self) {
        // SAFETY: passed on from the caller.
        unsafe { self.flush(true) };
    }

    /// Flushes, and retriggers the thread if a lossless ring still has a backlog, which the handler
    /// could overwrite. Spinning instead would starve the other threads of the execution unit.
    ///
    /// # Safety
    ///
    /// The handler has not started.
    pub(crate) unsafe fn retrigger_if_backlogged(&self) {
        self.wake_state
            .flags
            .fetch_and(!LOG_BACKLOG, Ordering::Relaxed);
        // SAFETY: passed on from the caller.
        if unsafe { self.flush(false) } {
            raw::end_activation(Ending::Retrigger);
        }
    }

    /// Returns whether a lossless ring still has a backlog, so that the handler must not run.
    #[cold]
    #[inline(never)]
    unsafe fn flush(&self, last: bool) -> bool {
        let (mut pending, mut must_wait) = (false, false);
        for (counts, rings) in self.recorder.channels.iter().zip(&self.descriptor().rings) {
            if counts.has_backlog() {
                // SAFETY: a record was written, so the rings exist. The caller promises that the
                // first entity is free.
                let lossless = unsafe { counts.send(rings, last) };
                pending |= counts.has_backlog();
                must_wait |= counts.has_backlog() && lossless;
            }
        }
        // A command queue's task flushes in the middle of an activation. Keep `pending` set during
        // a stop, since only the flushing end of an activation checks for one.
        self.recorder.pending.set(pending || self.stopping.get());
        if must_wait {
            self.wake_state
                .flags
                .fetch_or(LOG_BACKLOG, Ordering::Relaxed);
        }
        must_wait
    }
}

impl Counts {
    fn has_backlog(&self) -> bool {
        self.reported.get() != self.written.get()
    }

    /// Copies records to the host. Returns whether the host has made this channel lossless.
    ///
    /// # Safety
    ///
    /// `rings` are this channel's, and nothing else is using the first entity.
    unsafe fn send(&self, rings: &Rings, last: bool) -> bool {
        let heap_depth = u64::from(rings.heap_mask) + 1;
        let reserved = if last { 0 } else { heap_depth + 1 };
        let (written, mut reported, mut sent) =
            (self.written.get(), self.reported.get(), self.sent.get());
        // SAFETY: each index is masked to its ring. The host reads no record beyond `sent`, and is
        // done with those before `taken`.
        unsafe {
            raw::bind_window(Entity::First, rings.key);
            let header = raw::window_pointer(Entity::First, rings.host).cast::<Header>();
            let records = header.add(1).cast::<Record>();
            fence::invalidate_clean();
            let end = (&raw const (*header).taken).read_volatile() + rings.host_depth - reserved;
            let lossless = (&raw const (*header).lossless).read_volatile() != 0;

            while reported < written && sent < end {
                let place = records.add((sent & (rings.host_depth - 1)) as usize);
                let overwritten = (written - reported).saturating_sub(heap_depth);
                if overwritten == 0 {
                    place.write(heap_record(rings, reported).read());
                } else {
                    ((*place).site, (*place).values[0]) = (Record::GAP, overwritten);
                }
                reported += overwritten.max(1);
                sent += 1;
            }
            fence::window_write_back();
            (&raw mut (*header).backlog).write_volatile(written - reported);
            (&raw mut (*header).sent).write_volatile(sent);
            fence::window_write_back();
            self.reported.set(reported);
            self.sent.set(sent);
            lossless
        }
    }
}
