//! One activation of a handler, from the RTOS's call to the system call that ends it.

use core::sync::atomic::Ordering;

use dpa_abi::mailbox;

use super::slot::{FrameCounts, Slot};
use crate::Next;
use crate::raw::{self, Ending, Entity, fence};
use crate::thread::Thread;
use crate::wake::flag::{
    DRAINING, FAST_PATH, HOST_BUFFERS, LOG_BACKLOG, REPORT_COUNTS, STARTED, STOP, WAKEABLE,
};

/// A thread's memory in the heap. Its address is the handler's argument.
#[repr(C)]
pub struct HandlerBlock<S> {
    thread: Thread,
    /// One for each parameter.
    pub slots: S,
}

/// Runs `handler` once and ends the activation. It never returns, but is not typed `!`: the
/// compiler would treat every path to such a call as cold, and scatter the common path.
///
/// # Safety
///
/// `block` is this thread's own, laid out by the host as the manifest says.
#[inline(always)]
pub unsafe fn activate<S: Slot>(block: *mut HandlerBlock<S>, handler: impl FnOnce(&mut S) -> Next) {
    // SAFETY: other threads reach only the atomics in `thread`, and no one else reaches the slots.
    let (thread, slots) = unsafe { (&(*block).thread, &mut (*block).slots) };
    thread.enter();
    if thread.wake_state.flags.load(Ordering::Relaxed) != FAST_PATH {
        attend_to_flags(thread, slots);
    }
    slots.begin();
    if S::BINDS_WINDOW && thread.descriptor().packet_key.0 != 0 {
        bind_packet_buffers::<S>(thread);
    }
    let next = handler(slots);

    let short_of_buffers = publish(thread, slots);
    if thread.recorder.is_pending() {
        return flush_and_end(thread, slots, next, short_of_buffers);
    }
    arm_and_end(thread, slots, next, short_of_buffers)
}

/// Flushes the logs and ends the activation. It has its own copy of `arm_and_end`, because a call
/// that returned to `activate` would make every activation save registers.
#[cold]
#[inline(never)]
fn flush_and_end<S: Slot>(thread: &Thread, slots: &mut S, next: Next, short: bool) {
    // SAFETY: the handler has returned.
    unsafe { thread.flush_records() };
    let next = if thread.stopping.get() {
        Next::Finish
    } else {
        next
    };
    arm_and_end(thread, slots, next, short)
}

/// Ends the activation as `next` asks. Before the thread sleeps, this arms its CQs.
#[inline(always)]
fn arm_and_end<S: Slot>(thread: &Thread, slots: &mut S, next: Next, short_of_buffers: bool) {
    if next == Next::Finish {
        thread
            .wake_state
            .flags
            .fetch_or(DRAINING, Ordering::Relaxed);
    } else if next == Next::Sleep {
        slots.arm(short_of_buffers);
        // A completion that arrived between the handler's last poll and the arming may raise no
        // event, so poll once more. The fence keeps that poll after the arming.
        fence::system();
        if !slots.has_work() {
            return raw::end_hot_activation(Ending::Reschedule);
        }
        core::hint::cold_path();
    }
    raw::end_hot_activation(Ending::Retrigger)
}

/// Hands the activation's work to the NIC. Returns whether any slot is short of receive buffers.
#[inline(always)]
fn publish<S: Slot>(thread: &Thread, slots: &mut S) -> bool {
    slots.release();
    if thread.descriptor().packet_key.0 != 0 {
        core::hint::cold_path();
        fence::window_release();
    }
    // This fence orders three things. WQEs and frames come before their doorbell. CQ doorbell
    // records come before RQ records, or a reposted buffer could complete into a CQ that still
    // looks full. And the handler's loads from a frame come before the RQ record that lets the NIC
    // overwrite it.
    fence::release();
    let short_of_buffers = slots.post();
    // The NIC is sure to see an RQ record only after this.
    fence::publish();
    short_of_buffers
}

/// The slow path: the first run, a wake-up, a stop and every other rare case, behind one test of
/// the flags.
#[cold]
#[inline(never)]
fn attend_to_flags<S: Slot>(thread: &Thread, slots: &mut S) {
    let flags = &thread.wake_state.flags;
    let packet_key = thread.descriptor().packet_key;
    if flags.load(Ordering::Relaxed) & STARTED == 0 {
        thread.wake_queue.start(&thread.wake_state);
        slots.start(thread);
        slots.map_buffers(packet_entity::<S>());
        flags.fetch_or(
            if packet_key.0 == 0 {
                STARTED
            } else {
                STARTED | HOST_BUFFERS
            },
            Ordering::Relaxed,
        );
    }
    if flags.load(Ordering::Relaxed) & WAKEABLE == 0 {
        thread.wake_queue.acknowledge(&thread.wake_state);
    }
    // Read the flags after the acknowledgement. A stop request that this load misses then finds the
    // thread wakeable, and wakes it again.
    let reasons = flags.load(Ordering::SeqCst);
    if reasons & REPORT_COUNTS != 0 {
        flags.fetch_and(!REPORT_COUNTS, Ordering::Relaxed);
        report_counts(thread, slots);
    }
    if reasons & DRAINING != 0 {
        drain(thread, slots);
    }
    if reasons & LOG_BACKLOG != 0 {
        // SAFETY: the handler has not started.
        unsafe { thread.retrigger_if_backlogged() };
    }
    if reasons & STOP != 0 {
        thread.stopping.set(true);
        // Only `flush_and_end` checks for a stop, which saves the fast path a test.
        thread.recorder.request_flush();
    }
    if reasons & HOST_BUFFERS != 0 && !S::BINDS_WINDOW {
        bind_packet_buffers::<S>(thread);
    }
}

/// The window entity for packet buffers in host memory. A card may have only the first entity, so
/// they use that unless the handler takes a window.
const fn packet_entity<S: Slot>() -> Entity {
    if S::WINDOWS == 0 {
        Entity::First
    } else {
        Entity::Second
    }
}

/// Must follow the last step that binds the first entity, and come before the handler.
fn bind_packet_buffers<S: Slot>(thread: &Thread) {
    // SAFETY: the handler has not started, and is not lent this entity: the host refuses packet
    // buffers in host memory for a handler that takes two windows.
    unsafe { raw::bind_window(packet_entity::<S>(), thread.descriptor().packet_key) };
}

/// Writes the frame counts to the mailbox. They are behind the handler's `&mut`, so only the thread
/// itself may read them.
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

/// Retriggers the thread until its last send has completed, and then finishes it, so that the host
/// can destroy the queues.
fn drain<S: Slot>(thread: &Thread, slots: &mut S) -> ! {
    slots.begin_drain();
    slots.begin();
    publish(thread, slots);
    if slots.is_sending() {
        raw::end_activation(Ending::Retrigger);
    }
    report_counts(thread, slots);
    // SAFETY: the handler is not running.
    unsafe { thread.report_final_state(mailbox::FINISHED) };
    raw::end_activation(Ending::Finish)
}
