//! The interface of the DPA's operating system, as of FlexIO 25.01. `docs/hardware.md` gives the
//! evidence for it.

/// The rate of the cycle counter on a BlueField-3.
pub const CYCLES_PER_SECOND: u64 = 1_800_000_000;

/// The block that `tp` points to.
#[derive(Debug)]
#[repr(C)]
#[non_exhaustive]
pub struct ThreadContext {
    version: u32,
    /// The outbox that each activation starts with.
    pub default_outbox: u16,
    /// The window that entity 0 starts with.
    pub default_window: u16,
    /// The address of the outbox's registers.
    pub outbox_base: u64,
    /// Where the congestion-control tables start.
    pub per_app_table_base: u64,
    /// Where entity 0's memory key is stored.
    pub window_config_base: u64,
    /// A pointer that the program may replace. `device-rt` keeps its thread block here.
    pub metadata: u64,
    /// The latest recoverable error, or 0.
    pub errno: u32,
    /// Log2 of the distance between those tables.
    pub per_app_table_shift: u8,
    /// Log2 of the distance between the window entities' key registers.
    pub window_config_log_size: u8,
    /// The window that entity 1 starts with.
    pub default_secondary_window: u16,
    /// The top bits of a pointer into entity 0.
    pub window_msbs: u8,
    /// Log2 of the size of one window entity's address range.
    pub window_log_size: u8,
    reserved: [u8; 14],
}

const _: () = assert!(size_of::<ThreadContext>() == 64);

/// What `flexio_process_call` hands to `flexio_hw_rpc`. The packed arguments follow it.
#[derive(Debug)]
#[repr(C)]
#[non_exhaustive]
pub struct RpcRequest {
    /// The key of the reply area.
    pub reply_key: crate::MemoryKey,
    /// The window to reach it through.
    pub window: u32,
    /// The host address of the reply area: a flag, then the result.
    pub reply_address: u64,
    /// The function to call, with the address of the arguments and `function`.
    pub unpack: u64,
    unused: u64,
    /// The function that the host named.
    pub function: u64,
}

const _: () = assert!(size_of::<RpcRequest>() == 40);

/// System call numbers.
pub mod syscall {
    /// Ends the activation. The argument is 0 to sleep, 1 to finish, 2 to run again.
    pub const END_ACTIVATION: u64 = 0;
    /// Chooses an outbox.
    pub const SET_OUTBOX: u64 = 2;
    /// Chooses the window of entity 0.
    pub const SET_WINDOW: u64 = 3;
    /// Ends the process with a status.
    pub const EXIT_PROCESS: u64 = 4;
    /// Points the outbox at another device.
    pub const SET_OUTBOX_DEVICE: u64 = 5;
    /// Chooses the window of entity 1.
    pub const SET_SECOND_WINDOW: u64 = 7;
    /// Names the NIC's counters to sample, with 0 and three more arguments, or samples them, with 1.
    pub const NIC_COUNTERS: u64 = 9;
    /// Activates a thread. The arguments are 1 and its activation id.
    pub const ACTIVATE: u64 = 10;
    /// Rings a send queue of another device. The arguments are the device, the queue and the index.
    pub const CROSS_DEVICE_DOORBELL: u64 = 11;
}

/// Offsets of the outbox's registers. Each is one little-endian 64-bit access.
pub mod outbox {
    /// Read only. No register may be written while bit 0 is set.
    pub const CONTROL: usize = 0x000;
    /// Arms a CQ: its number in bits 0-23, the consumer index in bits 32-55.
    pub const ARM_CQ: usize = 0x100;
    /// Rings a send queue: the producer index in bits 0-15, its number in bits 32-55.
    pub const SEND: usize = 0x1c0;
}

/// Process statuses that `device-rt` ends with. 128 to 255 belong to the program, and the runtime
/// reserves these among them.
pub mod status {
    /// Rust code panicked.
    pub const PANIC: u8 = 0xff;
    /// A queue that cannot recover reported an error.
    pub const QUEUE_FAILED: u8 = 0xfe;
    /// A system call was refused.
    pub const SYSTEM_CALL_FAILED: u8 = 0xfd;
}
