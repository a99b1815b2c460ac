//! What the simulator reports when a program breaks a rule of the hardware.

use std::fmt;

use serde::{Serialize, Serializer};

/// One broken rule. `docs/findings.md` explains each code.
///
/// ```no_run
/// # fn test(simulator: dpa_sim::Simulator) {
/// for finding in simulator.findings() {
///     // This prints the message, the backtrace and the help.
///     assert_eq!(finding.code, dpa_sim::Code::Misaligned, "{finding}");
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of mistake.
    pub code: Code,
    /// Whether it ended the device process.
    pub fatal: bool,
    /// What happened.
    pub message: String,
    /// The thread, as in `thread 1 (reflect)`.
    pub thread: Option<String>,
    /// The queue, as in `SQ 0x102`.
    pub queue: Option<String>,
    /// Where, innermost first. Empty if no instruction is to blame.
    pub backtrace: Vec<Location>,
    /// The other instructions that have a part in it, such as the second thread's in a race.
    pub notes: Vec<Note>,
    /// How to mend it.
    pub help: &'static str,
}

/// Something that a thread did, and that helps to explain a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// Who did what, as in `thread 2 (allocate) replaced it`.
    pub message: String,
    /// Where, innermost first. Of an instruction in the past, only the inlined callers are known.
    pub backtrace: Vec<Location>,
}

/// One frame of a backtrace. Its strings are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The instruction or, in a caller, the return address.
    pub pc: u64,
    /// The function.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether the function was inlined into that of the next frame.
    pub inlined: bool,
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $fatal:literal $help:literal)*) => {
        /// A kind of mistake. It prints and serialises as a name that never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The stable name, such as `unfenced-doorbell`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether it usually ends the device process. [`Finding::fatal`] says whether one did.
            pub fn is_fatal(self) -> bool {
                match self { $(Self::$variant => $fatal,)* }
            }

            pub(crate) fn help(self) -> &'static str {
                match self { $(Self::$variant => $help,)* }
            }
        }
    };
}

codes! {
    /// An access outside every allocation, or a store to read-only memory.
    BadAccess "bad-access" true
        "Check the pointer and the index, and free heap only after the threads that use it have stopped."
    /// An access that is not aligned to its size.
    Misaligned "misaligned" false
        "Access the field by bytes or by aligned pieces."
    /// A misaligned atomic, or a misaligned access that crosses a 64-byte line.
    SplitAccess "split-access" true
        "Access the field by bytes or by aligned pieces."
    /// Bytes that nothing has written decide a branch or an address, or are sent.
    Uninitialised "uninitialised" false
        "Write the memory first. New heap is not cleared, and the stack does not outlast an activation."
    /// More stack than a thread has.
    StackOverflow "stack-overflow" true
        "Keep large values in the heap, and avoid recursion."
    /// An instruction that the card lacks, or a breakpoint.
    IllegalInstruction "illegal-instruction" true
        "Build for rv64imac with at most Zbb, Zbs and Zbkb. A trap may also be a failed check that the compiler put in."
    /// A jump to where there is no code.
    BadJump "bad-jump" true
        "Look for an overwritten return address or function pointer."
    /// A handler returned to the RTOS.
    HandlerReturned "handler-returned" true
        "End every path with reschedule, retrigger or finish."
    /// A system call that does not exist, or that names what does not.
    BadSyscall "bad-syscall" true
        "Check the number and the arguments, and that the host has not destroyed what they name."
    /// An activation ran past the limit.
    Watchdog "watchdog" true
        "Bound the work of one activation, and retrigger to go on."
    /// Threads spin on locks that each other holds, or one on its own.
    Deadlock "deadlock" true "Take locks in the same order on every thread, and never one that the thread already holds."
    /// A thread stores a value made from one that another thread has since replaced.
    LostUpdate "lost-update" false "Make the change in one atomic operation, such as `fetch_add`, or hold one lock from the load to the store."
    /// A call from the host never got an execution unit.
    Starvation "starvation" false
        "Let the threads that hold the units reschedule or retrigger, or leave a unit free."
    /// A call from the host did not reply in time.
    CallTimeout "call-timeout" false
        "Keep calls short, and store the result and then the flag in the reply area."
    /// A send doorbell over stores that the NIC cannot see yet.
    UnfencedDoorbell "unfenced-doorbell" true
        "Put `fence w,w` between the stores and the doorbell, and also `fence o,o` for a frame in host memory."
    /// An arm or a posting of buffers that may overtake earlier stores.
    UnfencedRecord "unfenced-record" false
        "Put `fence w,w` before arming a CQ and before storing a receive counter."
    /// A thread slept, or ran on for long, with a doorbell record that no fence has published.
    UnpublishedRecord "unpublished-record" false
        "Put `fence w,w` after the last store to a doorbell record."
    /// The host or the NIC touched bytes that a thread had stored and not published.
    UnpublishedStore "unpublished-store" false
        "Put `fence w,w` after the stores, before handing the memory over."
    /// A read of a CQE or a frame that may be older than its ownership byte.
    UnfencedRead "unfenced-read" false
        "Read the CQE's ownership byte, then `fence r,r`, and only then the rest of it and the frame."
    /// A spin lock was released with no fence.
    UnfencedUnlock "unfenced-unlock" false
        "Put `fence rw,w` before the store that releases the lock, or use `Ordering::Release`."
    /// A WQE or its data changed before the send had completed.
    ChangedInFlight "changed-in-flight" false
        "Reuse or repost a buffer only after a completion has covered its send."
    /// More WQEs than the send ring holds.
    SqOverrun "sq-overrun" true
        "Ask for completions, count them, and post only while there is room."
    /// More buffers posted than the receive ring holds.
    RqOverposted "rq-overposted" true
        "The receive counter counts every WQE ever posted, in 16 bits, big-endian. Post each buffer once."
    /// A completion was due and the CQ had no free slot.
    CqOverrun "cq-overrun" true
        "Publish the consumer index no later than the buffers, and give the CQ room for all its queues."
    /// A consumer index that is not within a ring of the NIC's.
    BadConsumerIndex "bad-consumer-index" true
        "Keep the index as a free-running count of at least 24 bits, not as a slot."
    /// A malformed WQE.
    BadWqe "bad-wqe" false
        "Write the whole control segment, with the queue's number and the WQE's own index."
    /// A WQE whose key does not allow the access.
    BadKey "bad-key" false
        "Use a live key on the queue's protection domain that covers the whole buffer."
    /// A doorbell for a queue pair that cannot send.
    QpNotReady "qp-not-ready" true
        "Post only after the host has made the queue pair ready to send, and stop before it resets it."
    /// A queue pair's doorbell that its record does not agree with.
    StaleSendCounter "stale-send-counter" false
        "Store the send counter in the record's second word, then `fence w,w`, and only then ring."
    /// An RDMA request that the peer's keys or queue pair do not allow.
    RemoteAccess "remote-access" false
        "Stay inside the peer's region and the reads that it serves, and have the peer grant the right on both the key and the queue pair."
    /// A doorbell for a queue that the outbox does not reach.
    UnknownQueue "unknown-queue" true
        "Check the number, and choose the queue's device again in every activation."
    /// An outbox write without the wait before it.
    OutboxBusy "outbox-busy" false
        "Before every write, read UCTL until its busy bit is clear."
    /// An access to an outbox that is destroyed, or that is no 64-bit access to a register.
    BadOutboxAccess "bad-outbox-access" true
        "Use one 64-bit access at the register's offset, and destroy an outbox only after its threads."
    /// A request for an empty completion.
    EmptyCompletion "empty-completion" false
        "Wake the thread with system call 10, or with a signalled NOP on an SQ whose CQ names it."
    /// Completions wait for a thread that nothing will wake.
    LostWakeup "lost-wakeup" false
        "Arm the CQ before every reschedule, and then poll it once more."
    /// An event for a thread that was not yet runnable.
    EventBeforeRun "event-before-run" false
        "Call flexio_event_handler_run before installing rules or waking the thread."
    /// Frames wait for buffers that are not coming.
    ReceiveStall "receive-stall" false
        "Post consumed buffers again. If they are on loan to sends, ask for a completion and arm the send CQ."
    /// A window access with no key set.
    WindowUnbound "window-unbound" true
        "Choose the window and set its key in every activation."
    /// A window access that its key or region does not allow.
    BadWindowAccess "bad-window-access" true
        "Stay inside a live region on the window's protection domain, with a 64-byte start and length. Use no atomics."
    /// A change of window or key without its fences.
    WindowUnfenced "window-unfenced" false
        "Put `fence io,io` before setting a key and `fence o,o` after it, and `fence o,o` before choosing a window."
    /// A load through a window gave bytes that have since changed.
    WindowStale "window-stale" false
        "Put `fence i,i` before each load that must be fresh."
    /// Stores through a window were never written back, or not before an invalidation.
    WindowDirty "window-dirty" false
        "Put `fence o,o` after the stores, and before any `fence i,i`."
    /// The host and a thread wrote to the same 64-byte line.
    WindowLineShared "window-line-shared" false
        "Give what the host writes and what the device writes separate 64-byte lines."
    /// A queue's ring or record does not fit its allocation.
    BadQueueMemory "bad-queue-memory" false
        "Allocate 64 bytes for each CQE or send block, the stride for each receive WQE, and 8 for a record."
    /// Something was destroyed or freed while in use.
    StillInUse "still-in-use" false
        "Destroy rules, queues, keys, CQs and handlers in that order, then windows, outboxes, the heap and the process."
    /// An RDMA-CM identifier was destroyed with an event not acknowledged, which on a card never returns.
    UnacknowledgedEvent "unacknowledged-event" false
        "Call rdma_ack_cm_event for every event, before rdma_destroy_id."
    /// The host passed a handle or an address that is unknown or destroyed.
    BadHandle "bad-handle" false
        "Use each object only between its creation and its destruction."
    /// A heap copy on a dead process, which on a card may never return.
    DeadProcessCopy "dead-process-copy" false
        "Ask flexio_err_status_get first, and keep what must outlive a crash in host memory."
}

impl Code {
    /// Whether a card might forgive it, so that [`Config::allow`](crate::Config::allow) may have it.
    pub fn can_be_allowed(self) -> bool {
        matches!(
            self,
            Self::Misaligned
                | Self::Uninitialised
                | Self::Watchdog
                | Self::UnfencedDoorbell
                | Self::UnfencedRecord
                | Self::UnpublishedRecord
                | Self::UnpublishedStore
                | Self::UnfencedRead
                | Self::UnfencedUnlock
                | Self::ChangedInFlight
                | Self::CqOverrun
                | Self::StaleSendCounter
                | Self::OutboxBusy
                | Self::EventBeforeRun
                | Self::WindowUnfenced
                | Self::WindowStale
                | Self::WindowDirty
                | Self::WindowLineShared
                | Self::StillInUse
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// How many frames of a note are printed.
const NOTE_FRAMES: usize = 3;

/// Several lines: what happened, to whom, the backtrace, the notes and the help.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.code, self.message)?;
        for subject in [&self.thread, &self.queue].into_iter().flatten() {
            write!(f, "\n  on {subject}")?;
        }
        for location in &self.backtrace {
            write!(f, "\n  in {location}")?;
        }
        for note in &self.notes {
            write!(f, "\n  note: {}", note.message)?;
            // Frames inlined from `core` only say that the access is an atomic, so they are
            // skipped.
            let is_inlined_from_core = |at: &&Location| {
                at.inlined
                    && at
                        .file
                        .as_ref()
                        .is_some_and(|file| file.contains("/library/core/"))
            };
            for location in note
                .backtrace
                .iter()
                .skip_while(is_inlined_from_core)
                .take(NOTE_FRAMES)
            {
                write!(f, "\n    in {location}")?;
            }
        }
        write!(f, "\n  help: {}", self.help)
    }
}

/// As in `parse at src/main.rs:10`, with the address standing in for what is unknown.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, &self.file) {
            (None, None) => write!(f, "{:#x}", self.pc)?,
            (None, Some(file)) => write!(f, "{:#x} at {file}", self.pc)?,
            (Some(function), None) => write!(f, "{function} at {:#x}", self.pc)?,
            (Some(function), Some(file)) => write!(f, "{function} at {file}")?,
        }
        if let (Some(_), Some(line)) = (&self.file, self.line) {
            write!(f, ":{line}")?;
        }
        Ok(())
    }
}
