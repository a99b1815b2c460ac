//! What a command queue's host, dispatcher and workers pass to one another.

pub const DISPATCHER: &str = "command_dispatcher";
pub const WORKER: &str = "command_worker";

/// One call of an RPC function.
#[crate::plain]
pub struct Task {
    /// The address of its stub.
    pub function: u64,
    /// What follows the [`Call`](crate::descriptor::Call) in its arguments.
    pub slots: [u64; 15],
}

/// The range of task numbers that one worker has been given. The worker is idle if `len` is 0.
#[crate::plain]
pub struct Batch {
    pub first: u64,
    pub len: u64,
}
