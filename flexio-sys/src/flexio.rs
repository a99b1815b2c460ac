//! The types of libflexio, as of FlexIO 25.01.

use std::ffi::{c_char, c_int, c_void};

use crate::constants::flexio::*;
use crate::describe::{Describe, Type};
use crate::padded::{CStruct, Padded, Sealed, write_fields};
use crate::rdma_core::{ibv_context, ibv_gid, ibv_pd};

/// An address in the memory of a DPA process.
pub type flexio_uintptr_t = u64;

/// Fills the zeroed argument buffer of an RPC, on the thread that called `flexio_process_call`.
///
/// `arguments` is that call's `va_list`, which travels as a pointer on x86_64 and aarch64.
pub type flexio_func_arg_pack_fn_t =
    unsafe extern "C" fn(argbuf: *mut c_void, arguments: *mut c_void);

opaque! {
    /// A device image and the functions registered in it.
    flexio_app;
    /// A queue of calls that run in the background.
    flexio_cmdq;
    /// A completion queue.
    flexio_cq;
    /// An event handler.
    flexio_event_handler;
    /// What the key of a device function points at. A key is any unique, stable address; it is never called.
    flexio_func_t;
    /// A memory key over the device heap.
    flexio_mkey;
    /// A stream of the text that the device prints.
    flexio_msg_stream;
    /// An outbox, through which a thread rings doorbells.
    flexio_outbox;
    /// A process on the DPA.
    flexio_process;
    /// A queue pair.
    flexio_qp;
    /// The execution units that a resources file grants.
    flexio_resources;
    /// A receive ring that queue pairs share.
    flexio_rmp;
    /// An Ethernet receive queue.
    flexio_rq;
    /// An Ethernet send queue.
    flexio_sq;
    /// A transport interface for sending.
    flexio_sq_tis;
    /// The thread of an event handler.
    flexio_thread;
    /// A transport domain.
    flexio_transport_domain;
    /// A user access region: the doorbell page of a process.
    flexio_uar;
    /// A window onto host memory.
    flexio_window;
}

structs! {
    /// A device image, for `flexio_app_create`. See also [`Padded::set_process_attributes`].
    struct flexio_app_attr {
        /// The device library versions that the image uses; at least one. The library keeps this pointer.
        flexio_dev_versions: *const u64,
        /// The number of those versions.
        flexio_dev_versions_len_size: usize,
        /// The version of the RTOS interface that the image uses.
        dpa_api_version: u64,
        /// At most [`FLEXIO_MAX_NAME_LEN`] bytes.
        app_name: *const c_char,
        /// The ELF file, which is copied.
        app_ptr: *const c_void,
        /// Its size in bytes.
        app_bsize: usize,
        /// The signature, which is copied, or null.
        sig_ptr: *const c_void,
        /// Its size in bytes.
        sig_bsize: usize,
    }

    /// What `flexio_app_get` searches for.
    struct flexio_app_select_attr {
        /// The app's name.
        app_name: *const c_char,
        /// [`FLEXIO_HW_MODEL_DEF`] tries the device's model, then each older one.
        hw_model_id: flexio_hw_model_id,
        /// The device.
        ibv_ctx: *mut ibv_context,
    }

    /// Options of `flexio_process_create`.
    struct flexio_process_attr {
        /// Null makes the process allocate its own.
        pd: *mut ibv_pd,
        /// Nonzero for programmable congestion control.
        en_pcc: c_int,
        /// Null, or a zero-padded buffer of 17 bytes or more: 16 are read whatever its length.
        name: *const c_char,
    }

    /// Where a thread may run.
    struct flexio_affinity {
        /// How `id` is read.
        r#type: flexio_affinity_type,
        /// An execution unit, or a group of them.
        id: u32,
    }

    /// An event handler, for `flexio_event_handler_create`.
    struct flexio_event_handler_attr {
        /// The key under which the entry point is registered.
        host_stub_func: *mut flexio_func_t,
        /// Nonzero needs NVIDIA's wrapper in the image.
        continuable: c_int,
        /// The entry point's argument, unless `flexio_event_handler_run` gives a nonzero one.
        arg: u64,
        /// The thread's local storage, or 0.
        thread_local_storage_daddr: flexio_uintptr_t,
        /// Where the thread may run.
        affinity: flexio_affinity,
        /// Null, or a zero-padded buffer of 17 bytes or more: 16 are read whatever its length.
        name: *const c_char,
    }

    /// Where a ring or a doorbell record lies.
    struct flexio_qmem {
        /// Device heap or host memory.
        memtype: flexio_memtype,
        /// The address in the heap. For host memory it is C's `humem_offset`, which shares its bytes.
        daddr: flexio_uintptr_t,
        /// For host memory, the DevX user memory object.
        umem_id: u32,
    }

    /// One end of `flexio_memcpy`.
    struct flexio_mem {
        /// Device heap or host memory.
        mem_type: flexio_memtype,
        /// The address in the heap. For host memory it is C's `haddr`, which shares its bytes.
        daddr: flexio_uintptr_t,
    }

    /// The state of a process's heap.
    struct flexio_heap_mem_info {
        /// Where the heap starts.
        base_addr: u64,
        /// The limit in bytes.
        size: usize,
        /// The bytes that callers hold.
        requested: usize,
        /// The bytes that the firmware has given.
        allocated: usize,
    }

    /// A completion queue, for `flexio_cq_create`.
    struct flexio_cq_attr {
        /// Log2 of the number of 64-byte entries.
        log_cq_depth: u8,
        /// What an event wakes: a `FLEXIO_CQ_ELEMENT_TYPE_` constant.
        element_type: u8,
        /// The thread to wake. C's `emulated_eqn` shares its bytes.
        thread: *mut flexio_thread,
        /// From `flexio_uar_get_id`.
        uar_id: u32,
        /// Null with a FlexIO UAR.
        uar_base_addr: *mut c_void,
        /// Whether completions are compressed.
        cqe_comp_type: flexio_cqe_comp_type,
        /// What a mini-CQE holds.
        cqe_comp_format: flexio_cqe_comp_format,
        /// What restarts the moderation timer.
        cq_period_mode: flexio_cq_period_mode,
        /// The moderation period in microseconds, at most 4095.
        cq_period: u16,
        /// The number of completions that ends a moderation period.
        cq_max_count: u16,
        /// Create the queue unarmed.
        no_arm: bool,
        /// Collapse: write every completion to entry 0.
        cc: bool,
        /// Nonzero lets the ring be overrun.
        overrun_ignore: u8,
        /// Nonzero keeps the queue armed.
        always_armed: u8,
        /// The ring, which the caller initialises.
        cq_ring_qmem: flexio_qmem,
        /// The doorbell record, in the heap.
        cq_dbr_daddr: flexio_uintptr_t,
    }

    /// What only a send queue has.
    struct flexio_wq_sq_attr {
        /// Nonzero allows several packets in one WQE.
        allow_multi_pkt_send_wqe: u8,
        /// Null makes the queue create its own.
        tis: *mut flexio_sq_tis,
    }

    /// What only a receive queue or an RMP has.
    struct flexio_wq_rq_attr {
        /// Only an RMP honours it; a receive queue is always cyclic.
        wq_type: flexio_wq_type,
        /// Whether the end of a packet is padded.
        end_pad_mode: flexio_wq_end_pad_mode,
        /// Null makes the queue create its own.
        td: *mut flexio_transport_domain,
        /// Nonzero keeps VLAN tags in the frame.
        vlan_strip_disable: u8,
    }

    /// A send queue, a receive queue or an RMP.
    struct flexio_wq_attr {
        /// Log2 of an entry's size in bytes; 0 for the default.
        log_wq_stride: u8,
        /// Log2 of the number of entries.
        log_wq_depth: u8,
        /// From `flexio_uar_get_id`; a receive queue needs none.
        uar_id: u32,
        /// Reported in completions. FlexIO 25.01 drops a receive queue's.
        user_index: u32,
        /// The protection domain of the keys that its WQEs name.
        pd: *mut ibv_pd,
        /// C's anonymous union of `sq` and `rq`.
        sq_or_rq: SqOrRq,
        /// The ring.
        wq_ring_qmem: flexio_qmem,
        /// The doorbell record; a send queue has none.
        wq_dbr_qmem: flexio_qmem,
    }

    /// A queue pair. `flexio_qp_create` reads up to `qp_wq_dbr_qmem`, and `flexio_qp_modify` the rest.
    struct flexio_qp_attr {
        /// RC, UC or UD.
        transport_type: flexio_qp_transport_type,
        /// From `flexio_uar_get_id`.
        uar_id: u32,
        /// Reported in completions.
        user_index: u32,
        /// The peer's rights, as `IBV_ACCESS_` flags.
        qp_access_mask: c_int,
        /// Ignored.
        ops_flag: c_int,
        /// The protection domain of the keys that it uses.
        pd: *mut ibv_pd,
        /// Log2 of the number of 64-byte send entries.
        log_sq_depth: c_int,
        /// Nonzero for a queue pair that only receives.
        no_sq: c_int,
        /// The completion queue of sends.
        sq_cqn: u32,
        /// Log2 of the number of 16-byte receive entries.
        log_rq_depth: c_int,
        /// A `FLEXIO_QP_QPC_RQ_TYPE_` constant.
        rq_type: c_int,
        /// The completion queue of receives.
        rq_cqn: u32,
        /// The shared receive ring, if `rq_type` asks for one.
        rmpqn: u32,
        /// The receive ring, followed at once by the send ring.
        qp_wq_buff_qmem: flexio_qmem,
        /// The doorbell record.
        qp_wq_dbr_qmem: flexio_qmem,
        /// The state to move to.
        next_state: flexio_qp_state,
        /// The peer's queue number.
        remote_qp_num: u32,
        /// The index of the local GID.
        gid_table_index: u8,
        /// Nonzero forces loopback.
        fl: u8,
        /// The peer's six bytes. Null is allowed only with `fl`, even on InfiniBand.
        dest_mac: *const u8,
        /// The peer's GID.
        rgid_or_rip: ibv_gid,
        /// The peer's LID, on InfiniBand.
        rlid: u16,
        /// The code of the delay that a receiver-not-ready reply asks for.
        min_rnr_nak_timer: u32,
        /// The largest payload of a packet.
        path_mtu: flexio_qp_qpc_mtu,
        /// How often an unanswered packet is sent again.
        retry_count: u8,
        /// The local port, from 1.
        vhca_port_num: u8,
        /// The first sequence number expected.
        next_rcv_psn: u32,
        /// The first sequence number sent.
        next_send_psn: u32,
        /// The UDP source port, on RoCE v2.
        udp_sport: u16,
        /// Nonzero adds a global route header, on InfiniBand.
        grh: u8,
        /// Log2 of the number of reads and atomics that the peer may have outstanding.
        log_rra_max: u8,
        /// Log2 of the number of reads and atomics that this side may have outstanding.
        log_sra_max: u8,
        /// Nonzero isolates the queue pair's traffic class.
        isolate_vl_tc: u8,
        /// The queue key, for UD.
        q_key: u32,
    }

    /// Which values `flexio_qp_modify` sends again at RTR and RTS.
    struct flexio_qp_attr_opt_param_mask {
        /// The peer's rights.
        qp_access_mask: bool,
        /// The receiver-not-ready delay.
        min_rnr_nak_timer: bool,
    }

    /// A memory key, for `flexio_device_mkey_create`.
    struct flexio_mkey_attr {
        /// The protection domain of the queues that use it.
        pd: *mut ibv_pd,
        /// The start of the range, which must lie in the heap.
        daddr: flexio_uintptr_t,
        /// Its size in bytes.
        len: usize,
        /// `IBV_ACCESS_` flags. Local read is always granted.
        access: c_int,
    }

    /// An outbox, for `flexio_outbox_create`.
    struct flexio_outbox_attr {
        /// Ignored.
        uar: *mut flexio_uar,
        /// Nonzero for programmable congestion control.
        en_pcc: u32,
    }

    /// A message stream, for `flexio_msg_stream_create`.
    struct flexio_msg_stream_attr {
        /// Ignored.
        uar: *mut flexio_uar,
        /// The size of the host's buffer: a power of two, from 2048.
        data_bsize: usize,
        /// How the text travels.
        sync_mode: flexio_msg_dev_sync_mode,
        /// A name, or null.
        stream_name: *const c_char,
        /// The device drops the messages above this level.
        level: flexio_msg_dev_level,
        /// Where the calls that manage the stream may run.
        mgmt_affinity: flexio_affinity,
        /// The kind of queue pair; 0 is RC. C's `tracer_mode` shares its bytes.
        transport_mode: u32,
        /// A tracer's `printf` formats.
        tracer_msg_formats: *const *mut c_char,
    }

    /// A command queue, for `flexio_cmdq_create`.
    struct flexio_cmdq_attr {
        /// How many threads run its tasks.
        workers: c_int,
        /// How many tasks a worker takes at once.
        batch_size: c_int,
        /// Whether tasks run from the start.
        state: flexio_cmdq_state,
    }
}

/// The anonymous union in [`flexio_wq_attr`]. Make it from either member with `into()`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct SqOrRq([*mut c_void; 3]);

impl SqOrRq {
    /// Reads it as the attributes of a send queue.
    pub fn sq(&self) -> flexio_wq_sq_attr {
        // SAFETY: the struct fits, and any bits are valid for it.
        unsafe { self.0.as_ptr().cast::<flexio_wq_sq_attr>().read() }
    }

    /// Reads it as the attributes of a receive queue or an RMP.
    pub fn rq(&self) -> flexio_wq_rq_attr {
        // SAFETY: the struct fits, and any bits are valid for it.
        unsafe { self.0.as_ptr().cast::<flexio_wq_rq_attr>().read() }
    }

    fn holding<T: CStruct>(member: T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut union = Self::default();
        // SAFETY: the member fits, as asserted.
        unsafe { write_fields(&member, union.0.as_mut_ptr().cast()) };
        union
    }
}

impl From<flexio_wq_sq_attr> for SqOrRq {
    fn from(sq: flexio_wq_sq_attr) -> Self {
        Self::holding(sq)
    }
}

impl From<flexio_wq_rq_attr> for SqOrRq {
    fn from(rq: flexio_wq_rq_attr) -> Self {
        Self::holding(rq)
    }
}

impl Describe for SqOrRq {
    const TYPE: Type = Type::Union(&[
        ("sq", flexio_wq_sq_attr::LAYOUT),
        ("rq", flexio_wq_rq_attr::LAYOUT),
    ]);
}

/// [`flexio_app_attr`] as FlexIO 26.04 reads it.
///
/// No header declares the two fields: their offsets come from that library's machine code, and
/// their names are ours. Not a stable interface: use [`Padded::set_process_attributes`].
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct AppAttrWithProcessAttributes {
    /// What FlexIO 25.01 reads.
    pub base: flexio_app_attr,
    /// The process-attributes blob, which is copied.
    pub process_attributes_ptr: *const c_void,
    /// Its size in bytes; 0 for none.
    pub process_attributes_bsize: usize,
}

impl Padded<flexio_app_attr> {
    /// Passes the process-attributes blob of FlexIO 26.04. FlexIO 25.01 ignores it.
    ///
    /// Only the address is stored, so `blob` must live until `flexio_app_create` returns.
    pub fn set_process_attributes(&mut self, blob: &[u8]) {
        // SAFETY: the buffer is aligned, larger than the longer struct, and zero beyond the shorter.
        let attr = unsafe { &mut *self.as_mut_ptr().cast::<AppAttrWithProcessAttributes>() };
        attr.process_attributes_ptr = blob.as_ptr().cast();
        attr.process_attributes_bsize = blob.len();
    }
}
