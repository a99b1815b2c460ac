//! The device's end of libflexio's message streams: each message is one send on a queue pair.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU8, Ordering};

use device_rt::__private::foreign::end_process;
use device_rt::SpinLock;
use device_rt::abi::cqe::{self, Cqe};
use device_rt::abi::rtos::status;
use device_rt::abi::wqe::{Control, Data, Opcode, Segment};
use device_rt::abi::{CqNumber, MemoryKey, QueueNumber};
use device_rt::raw::{self, fence};
use volatile_register::{RO, WO};

use crate::outbox;
use crate::print::level;
use crate::thread::Metadata;

/// The largest message, with its NUL.
pub(crate) const CHUNK_BYTES: usize = 512;
/// The number of streams. As a stream id, this value means all of them.
const STREAMS: usize = 255;
const SYNCHRONOUS: u8 = 0;
const DATAGRAMS: u8 = 3;
const FAILED: u64 = u64::MAX;

/// The start of what libflexio writes for a stream. It stays valid until the stream is closed.
#[repr(C)]
struct Descriptor {
    queue: QueueNumber,
    cq: CqNumber,
    key: MemoryKey,
    device: u32,
    log_sq_depth: u8,
    log_cq_depth: u8,
    log_chunk_bytes: u8,
    mode: u8,
    for_other_modes: [u8; 5],
    id: u8,
    level: u8,
    transport: u8,
    for_other_transports: [u32; 3],
    sq: *mut [Segment; 4],
    chunks: *mut u8,
    cq_record: *const WO<u32>,
    cq_ring: *const Cqe,
}

const _: () = assert!(core::mem::offset_of!(Descriptor, cq_ring) == 64);

struct Queue {
    descriptor: *const Descriptor,
    sent: u16,
    completed: u16,
    cq_index: u32,
}

// SAFETY: the descriptor is in the heap, which every thread reaches.
unsafe impl Send for Queue {}

static QUEUES: [SpinLock<Queue>; STREAMS] =
    [const { SpinLock::new(Queue::new(core::ptr::null())) }; _];
/// Each stream's log level. That of a closed stream is [`level::NEVER`].
static LEVELS: [AtomicU8; STREAMS] = [const { AtomicU8::new(level::NEVER) }; _];

/// The queues of the streams that `id` names and that accept messages of `level`.
fn enabled_queues(id: c_int, level: u8) -> impl Iterator<Item = &'static SpinLock<Queue>> {
    let named = match id as usize {
        STREAMS => 0..STREAMS,
        id => id..id.saturating_add(1),
    };
    let is_enabled = move |limit: &AtomicU8| (1..=limit.load(Ordering::Relaxed)).contains(&level);
    named.filter_map(move |id| {
        QUEUES
            .get(id)
            .filter(|_| LEVELS.get(id).is_some_and(is_enabled))
    })
}

pub(crate) fn is_enabled(id: c_int, level: u8) -> bool {
    enabled_queues(id, level).next().is_some()
}

/// # Safety
///
/// The thread has libflexio's [`Metadata`].
pub(crate) unsafe fn send(id: c_int, level: u8, text: &[u8]) {
    for queue in enabled_queues(id, level) {
        // SAFETY: closing a stream clears its descriptor under this lock, before the host frees it.
        queue.with(|queue| unsafe {
            if let Some(descriptor) = queue.descriptor.as_ref() {
                queue.send(descriptor, text);
            }
        });
    }
}

impl Queue {
    const fn new(descriptor: *const Descriptor) -> Self {
        Self {
            descriptor,
            sent: 0,
            completed: 0,
            cq_index: 0,
        }
    }

    fn in_flight(&self) -> u32 {
        self.sent.wrapping_sub(self.completed).into()
    }

    /// # Safety
    ///
    /// `stream` is this queue's descriptor, and the stream is open.
    unsafe fn send(&mut self, stream: &Descriptor, text: &[u8]) {
        let depth = 1 << stream.log_sq_depth.min(stream.log_cq_depth);
        let slot = usize::from(self.sent) & ((1 << stream.log_sq_depth) - 1);
        let len = text.len().min((1 << stream.log_chunk_bytes) - 1);
        let control = Control {
            flags: Control::SIGNALLED,
            ..Control::new(Opcode::SEND, stream.queue, self.sent, 2)
        };
        // SAFETY: the slot's earlier send has completed, and the new WQE is published before the doorbell.
        unsafe {
            while self.poll_cq(stream) || self.in_flight() >= depth {}
            let chunk = stream.chunks.add(slot << stream.log_chunk_bytes);
            chunk.copy_from_nonoverlapping(text.as_ptr(), len);
            chunk.add(len).write(0);
            let data = Data {
                len: len as u32 + 1,
                key: stream.key,
                address: chunk as u64,
            };
            let wqe = stream.sq.add(slot).cast::<[Segment; 2]>();
            wqe.write([control.encode(), data.encode()]);
            self.sent = self.sent.wrapping_add(1);
            fence::publish();

            let selected = Metadata::current().map_or(Metadata::DEFAULT_DEVICE, |it| (*it).device);
            if selected != Metadata::DEFAULT_DEVICE {
                outbox::select_device(stream.device);
            }
            raw::ring_send(stream.queue, self.sent);
            if selected != Metadata::DEFAULT_DEVICE {
                outbox::select_device(selected);
            }
        }
    }

    /// Takes a completion, if there is one.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    unsafe fn poll_cq(&mut self, stream: &Descriptor) -> bool {
        let lap = self.cq_index >> stream.log_cq_depth;
        let slot = self.cq_index - (lap << stream.log_cq_depth);
        // SAFETY: the slot is in the ring, and is read only once its owner bit says that the NIC wrote it.
        unsafe {
            let cqe = stream.cq_ring.add(slot as usize);
            let owner = (*(&raw const (*cqe).0[63]).cast::<RO<u8>>()).read();
            if self.completed == self.sent || u32::from(owner & 1) != lap & 1 {
                return false;
            }
            fence::acquire();
            if (*cqe).opcode() != cqe::Opcode::SENT {
                end_process(status::QUEUE_FAILED);
            }
            self.completed = (*cqe).wqe_counter().wrapping_add(1);
            self.cq_index = (self.cq_index + 1) & 0xff_ffff;
            fence::release();
            (*stream.cq_record).write(self.cq_index.to_be());
        }
        true
    }
}

// libflexio calls these by name.
c_functions! {
    #[unsafe(link_section = ".text.dpa_entry.rpc_msg_stream_cfg")]
    fn rpc_msg_stream_cfg(descriptor: *const ()) -> u64 {
        let stream = &*descriptor.cast::<Descriptor>();
        match QUEUES.get(usize::from(stream.id)) {
            Some(queue) if stream.mode == SYNCHRONOUS && stream.transport != DATAGRAMS => {
                queue.with(|queue| *queue = Queue::new(stream));
                // Programs leave the default stream's level at 0, and still print.
                let is_unset = (stream.id, stream.level) == (0, level::NEVER);
                let level = if is_unset { level::INFO } else { stream.level };
                msg_stream_level_set(u64::from(level) << 8 | u64::from(stream.id))
            }
            _ => FAILED,
        }
    }

    #[unsafe(link_section = ".text.dpa_entry.rpc_msg_stream_close")]
    fn rpc_msg_stream_close(id: u64) -> u64 {
        let Some((queue, level)) = QUEUES.get(id as usize).zip(LEVELS.get(id as usize)) else {
            return FAILED;
        };
        level.store(level::NEVER, Ordering::Relaxed);
        // A handler that was destroyed in the middle of a print holds the lock for ever.
        let closed = queue.try_with(|queue| *queue = Queue::new(core::ptr::null()));
        closed.map_or(1 << 63, |()| 0)
    }

    #[unsafe(link_section = ".text.dpa_entry.msg_stream_level_set")]
    fn msg_stream_level_set(request: u64) -> u64 {
        let [id, level, ..] = request.to_le_bytes();
        match QUEUES.get(usize::from(id)).zip(LEVELS.get(usize::from(id))) {
            Some((queue, limit)) if queue.with(|queue| !queue.descriptor.is_null()) => {
                limit.store(level, Ordering::Relaxed);
                0
            }
            _ => FAILED,
        }
    }
}
