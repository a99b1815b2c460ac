//! The types of the `published` program.

/// The entries of every ring, and the buffers of every queue.
pub const DEPTH: usize = 128;
/// The multiplications in one turn of [`Job::MULTIPLY`].
pub const MULTIPLIES: u64 = 2048;
/// The frames behind one doorbell of [`Job::GATHER`].
pub const BATCH: u64 = 16;
/// The header bytes that [`Job::GATHER`] puts before its payload.
pub const HEADER: usize = 46;

/// What one thread is to run: once to warm the caches, and once to be measured.
#[dpa_abi::plain]
#[derive(Default)]
pub struct Job {
    /// Which kernel.
    pub kernel: u64,
    /// Its buffer, or its [`Queues`].
    pub address: u64,
    /// The buffer's length.
    pub bytes: u64,
    /// The key of a buffer in host memory, or 0.
    pub key: u64,
    /// The turns of its outer loop, for each of the two runs.
    pub turns: [u64; 2],
    /// A word in which the host says which run may begin, counting from 1.
    pub go: u64,
    /// A word in which the thread says which run it has finished.
    pub done: u64,
}

#[expect(missing_docs, reason = "each has the name of its kernel")]
impl Job {
    pub const HASH: u64 = 0;
    pub const MULTIPLY: u64 = 1;
    pub const SHARE: u64 = 2;
    pub const CHASE: u64 = 3;
    pub const READ_LINES: u64 = 4;
    pub const READ_WORDS: u64 = 5;
    pub const WRITE_WORDS: u64 = 6;
    pub const SEND: u64 = 7;
    pub const GATHER: u64 = 8;
}

/// A thread's queues. As in the published kernels, these fields are loaded and stored anew for
/// every frame.
#[dpa_abi::plain]
#[derive(Default)]
#[expect(missing_docs, reason = "these are the usual parts of mlx5 queues")]
pub struct Queues {
    pub cq_ring: u64,
    pub cq_record: u64,
    pub cq_number: u64,
    pub cq_index: u64,
    pub cqe: u64,
    pub cq_owner: u64,
    pub mask: u64,
    pub rq_ring: u64,
    pub rq_record: u64,
    pub sq_ring: u64,
    pub sq_number: u64,
    pub sq_index: u64,
    /// Where the NIC finds the buffers to send from.
    pub buffers: u64,
    pub buffer_index: u64,
    pub key: u64,
    /// From the NIC's address of a buffer to the thread's; 0 in the heap.
    pub to_window: u64,
    pub in_host_memory: u64,
    /// The length of a frame, or of a payload.
    pub length: u64,
    pub payload: u64,
    pub macs: [u8; 12],
    pub thread: u32,
}
