//! One activation of a handler, from the RTOS's call to the system call that ends it.

use core::sync::atomic::Ordering;

use dpa_abi::mailbox;

use super::slot::{FrameCounts, Slot};
use crate::Next;
use crate::raw::{self, Ending, Entity, fence};
use crate::thread::Thread;
use crate::wake::attention::{CALM, COUNT, DRAINING, HELD, HOST_BUFFERS, STARTED, STOP, WAKEABLE};

/// A thread's memory in the heap. Its address is the handler's argument.
#[repr(C)]
pub struct HandlerBlock<S> {
    thread: Thread,
    /// One for each parameter.
    pub slots: S,
}

/// Runs `handler` once and ends the activation. It never returns, but its type does not say so: the
/// compiler takes all that leads to such an end for cold, and lays the common path out in pieces.
///
/// # Safety
///
/// `block` is this thread's own, laid out by the host as the manifest says.
#[inline(always)]
pub unsafe fn activate<S: Slot>(block: *mut HandlerBlock<S>, handler: impl FnOnce(&mut S) -> Next) {
    // SAFETY: other threads reach only the atomics in `thread`, and no one else reaches the slots.
    let (thread, slots) = unsafe { (&(*block).thread, &mut (*block).slots) };
    thread.enter();
    if thread.bell.attention.load(Ordering::Relaxed) != CALM {
        attend(thread, slots);
    }
    slots.begin();
    if S::BINDS_WINDOW && thread.descriptor().packet_key.0 != 0 {
        bind_packet_buffers::<S>(thread);
    }
    let next = handler(slots);

    let short_of_buffers = publish(thread, slots);
    if thread.recorder.is_pending() {
        return flush_and_conclude(thread, slots, next, short_of_buffers);
    }
    conclude(thread, slots, next, short_of_buffers)
}

/// A copy of the ending, because a call that returned would cost every activation its registers.
#[cold]
#[inline(never)]
fn flush_and_conclude<S: Slot>(thread: &Thread, slots: &mut S, next: Next, short: bool) {
    // SAFETY: the handler has returned.
    unsafe { thread.flush_records() };
    let next = if thread.stopping.get() {
        Next::Finish
    } else {
        next
    };
    conclude(thread, slots, next, short)
}

#[inline(always)]
fn conclude<S: Slot>(thread: &Thread, slots: &mut S, next: Next, short_of_buffers: bool) {
    if next == Next::Finish {
        thread.bell.attention.fetch_or(DRAINING, Ordering::Relaxed);
    } else if next == Next::Sleep {
        slots.arm(short_of_buffers);
        // A completion may have come between the handler's last look and the arm, and nothing
        // promises an event for it. The fence keeps this look after the arm.
        fence::system();
        if !slots.has_work() {
            return raw::end_hot_activation(Ending::Reschedule);
        }
        core::hint::cold_path();
    }
    raw::end_hot_activation(Ending::Retrigger)
}

/// Hands the activation's work to the NIC.
#[inline(always)]
fn publish<S: Slot>(thread: &Thread, slots: &mut S) -> bool {
    slots.release();
    if thread.descriptor().packet_key.0 != 0 {
        core::hint::cold_path();
        fence::window_release();
    }
    // WQEs and frames before their doorbell. CQ records before the RQ records too, or a reposted
    // buffer could complete into a CQ that still looks full. And the handler's loads of a frame
    // before the record that lets the NIC write the next one there.
    fence::release();
    let short_of_buffers = slots.post();
    // The NIC is sure to see an RQ record only after this.
    fence::publish();
    short_of_buffers
}

/// Everything that is rare, behind one test of one word.
#[cold]
#[inline(never)]
fn attend<S: Slot>(thread: &Thread, slots: &mut S) {
    let attention = &thread.bell.attention;
    let packet_key = thread.descriptor().packet_key;
    if attention.load(Ordering::Relaxed) & STARTED == 0 {
        thread.wake_queue.start(&thread.bell);
        slots.start(thread);
        slots.map_buffers(packet_entity::<S>());
        attention.fetch_or(
            if packet_key.0 == 0 {
                STARTED
            } else {
                STARTED | HOST_BUFFERS
            },
            Ordering::Relaxed,
        );
    }
    if attention.load(Ordering::Relaxed) & WAKEABLE == 0 {
        thread.wake_queue.acknowledge(&thread.bell);
    }
    // Read after the acknowledgement: a stop that this misses finds the thread wakeable.
    let reasons = attention.load(Ordering::SeqCst);
    if reasons & COUNT != 0 {
        attention.fetch_and(!COUNT, Ordering::Relaxed);
        report_counts(thread, slots);
    }
    if reasons & DRAINING != 0 {
        drain(thread, slots);
    }
    if reasons & HELD != 0 {
        // SAFETY: the handler has not started.
        unsafe { thread.yield_to_backlog() };
    }
    if reasons & STOP != 0 {
        thread.stopping.set(true);
        // Only the ending that flushes looks for a stop, which spares the other a test.
        thread.recorder.request_flush();
    }
    if reasons & HOST_BUFFERS != 0 && !S::BINDS_WINDOW {
        bind_packet_buffers::<S>(thread);
    }
}

/// A card may have only the first entity, so packet buffers take that unless the handler does.
const fn packet_entity<S: Slot>() -> Entity {
    if S::WINDOWS == 0 {
        Entity::First
    } else {
        Entity::Second
    }
}

/// Comes after the last step that binds the first entity, and before the handler.
fn bind_packet_buffers<S: Slot>(thread: &Thread) {
    // SAFETY: the handler has not started, and is not lent this entity: the host refuses such
    // buffers for one that takes two windows.
    unsafe { raw::bind_window(packet_entity::<S>(), thread.descriptor().packet_key) };
}

/// The counters are behind the handler's `&mut`, so only the thread itself may read them.
fn report_counts<S: Slot>(thread: &Thread, slots: &S) {
    let mut counts = FrameCounts::default();
    slots.count_frames(&mut counts);
    // SAFETY: the handler is not running, and the host only reads the mailbox.
    unsafe {
        let mailbox = thread.open_mailbox();
        (&raw mut (*mailbox).received).write_volatile(counts.received);
        (&raw mut (*mailbox).sent).write_volatile(counts.sent);
        fence::window_write_back();
        let reports = &raw mut (*mailbox).reports;
        reports.write_volatile(reports.read_volatile() + 1);
    }
    fence::window_write_back();
}

/// Polls until the last send has completed, so that the host can take the queues away.
fn drain<S: Slot>(thread: &Thread, slots: &mut S) -> ! {
    slots.wind_down();
    slots.begin();
    publish(thread, slots);
    if slots.is_sending() {
        raw::end_activation(Ending::Retrigger);
    }
    report_counts(thread, slots);
    // SAFETY: the handler is not running.
    unsafe { thread.announce(mailbox::FINISHED) };
    raw::end_activation(Ending::Finish)
}
