//! The enums and macros of libflexio.

use std::ffi::{c_int, c_uint};

/// Zero for success. Failures come back negated, so compare with `-FLEXIO_STATUS_TIMEOUT` and the
/// like; only `flexio_version_set` fails with +1.
pub type flexio_status = c_int;
/// Whether completions are compressed.
pub type flexio_cqe_comp_type = c_uint;
/// What a mini-CQE holds.
pub type flexio_cqe_comp_format = c_uint;
/// What restarts the moderation timer.
pub type flexio_cq_period_mode = c_uint;
/// Whose memory an address names.
pub type flexio_memtype = c_uint;
/// How the entries of a receive ring are chained.
pub type flexio_wq_type = c_uint;
/// Whether the end of a received packet is padded.
pub type flexio_wq_end_pad_mode = c_uint;
/// How a thread is pinned.
pub type flexio_affinity_type = c_uint;
/// The service of a queue pair.
pub type flexio_qp_transport_type = c_uint;
/// The state of a queue pair.
pub type flexio_qp_state = c_uint;
/// The largest payload of an RDMA packet.
pub type flexio_qp_qpc_mtu = c_uint;
/// A generation of hardware.
pub type flexio_hw_model_id = c_uint;
/// How much the library prints on standard error.
pub type flexio_log_lvl = c_uint;
/// How the text of a message stream travels.
pub type flexio_msg_dev_sync_mode = c_uint;
/// How important a message of the device is.
pub type flexio_msg_dev_level = u8;
/// Whether a command queue runs its tasks.
pub type flexio_cmdq_state = c_uint;

constants! {
    u64 {
        /// 25.01, the release whose layouts these are: `year << 24 | month << 16 | patch`.
        FLEXIO_CURRENT_VERSION = 0x1901_0000;
    }
    u32 {
        /// The shift of a version's year.
        FLEXIO_VER_MAJOR_OFFS = 24;
        /// The shift of a version's month.
        FLEXIO_VER_MINOR_OFFS = 16;
    }
    usize {
        /// The longest name of an app or a function, in bytes.
        FLEXIO_MAX_NAME_LEN = 256;
    }
    flexio_status {
        /// The call succeeded.
        FLEXIO_STATUS_SUCCESS = 0;
        /// The call failed; the reason is on standard error.
        FLEXIO_STATUS_FAILED = 1;
        /// An RPC gave no reply in about six seconds.
        FLEXIO_STATUS_TIMEOUT = 2;
        /// The process died during an RPC.
        FLEXIO_STATUS_FATAL_ERR = 3;
    }
    u8 {
        /// An event wakes a DPA thread.
        FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD = 0;
        /// Declared, but `flexio_cq_create` refuses it.
        FLEXIO_CQ_ELEMENT_TYPE_EXT_EQ = 2;
        /// An event wakes nobody; the DPA can still poll.
        FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ = 8;
        /// An event raises an emulated interrupt.
        FLEXIO_CQ_ELEMENT_TYPE_DPA_MSIX_EMULATED_CQ = 9;
    }
    flexio_cqe_comp_type {
        /// Every completion is a whole entry.
        FLEXIO_CQE_COMP_NONE = 0;
        /// Compression, in the enhanced layout.
        FLEXIO_CQE_COMP_ENABLE = 2;
    }
    flexio_cqe_comp_format {
        /// Length and hash.
        FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_HASH = 0;
        /// Length and checksum.
        FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_CKSUM = 1;
        /// Length and flow tag.
        FLEXIO_CQE_FORMAT_RESP_FLOW_TAG = 2;
        /// Length, checksum and stride index.
        FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_CKSUM_STRIDE_INDEX = 3;
        /// Length and header types.
        FLEXIO_CQE_FORMAT_RESP_L3_L4_INFO = 4;
    }
    flexio_cq_period_mode {
        /// An event restarts the timer.
        FLEXIO_CQ_PERIOD_MODE_EVENT = 0;
        /// A completion restarts the timer.
        FLEXIO_CQ_PERIOD_MODE_CQE = 1;
    }
    flexio_memtype {
        /// The device heap.
        FLEXIO_MEMTYPE_DPA = 0;
        /// Host memory.
        FLEXIO_MEMTYPE_HOST = 1;
    }
    flexio_wq_type {
        /// Each entry names the next.
        FLEXIO_WQ_TYPE_LINKED_LIST = 0;
        /// Entries are used in order.
        FLEXIO_WQ_TYPE_CYCLIC = 1;
    }
    flexio_wq_end_pad_mode {
        /// No padding.
        FLEXIO_WQ_END_PAD_NONE = 0;
        /// Padding to an aligned end.
        FLEXIO_WQ_END_PAD_ALIGN = 1;
    }
    flexio_affinity_type {
        /// Any execution unit.
        FLEXIO_AFFINITY_NONE = 0;
        /// One execution unit.
        FLEXIO_AFFINITY_STRICT = 1;
        /// Any execution unit of a group.
        FLEXIO_AFFINITY_GROUP = 2;
    }
    flexio_qp_transport_type {
        /// Reliable connected.
        FLEXIO_QPC_ST_RC = 0;
        /// Unreliable connected.
        FLEXIO_QPC_ST_UC = 1;
        /// Unreliable datagram.
        FLEXIO_QPC_ST_UD = 2;
    }
    flexio_qp_state {
        /// Reset.
        FLEXIO_QP_STATE_RST = 0;
        /// Initialised.
        FLEXIO_QP_STATE_INIT = 1;
        /// Ready to receive.
        FLEXIO_QP_STATE_RTR = 2;
        /// Ready to send.
        FLEXIO_QP_STATE_RTS = 3;
        /// Failed; only a reset leaves this state.
        FLEXIO_QP_STATE_ERR = 6;
    }
    flexio_qp_qpc_mtu {
        /// 256 bytes.
        FLEXIO_QP_QPC_MTU_BYTES_256 = 1;
        /// 512 bytes.
        FLEXIO_QP_QPC_MTU_BYTES_512 = 2;
        /// 1024 bytes.
        FLEXIO_QP_QPC_MTU_BYTES_1K = 3;
        /// 2048 bytes.
        FLEXIO_QP_QPC_MTU_BYTES_2K = 4;
        /// 4096 bytes.
        FLEXIO_QP_QPC_MTU_BYTES_4K = 5;
    }
    c_int {
        /// The queue pair has its own receive ring.
        FLEXIO_QP_QPC_RQ_TYPE_REGULAR = 0;
        /// It uses the shared ring that `rmpqn` names.
        FLEXIO_QP_QPC_RQ_TYPE_SRQ_RMP_XRC_SRQ_XRQ = 1;
        /// It has no receive ring.
        FLEXIO_QP_QPC_RQ_TYPE_ZERO_SIZE_RQ = 3;
    }
    flexio_hw_model_id {
        /// Whatever the device is.
        FLEXIO_HW_MODEL_DEF = 0;
        /// ConnectX-7.
        FLEXIO_HW_MODEL_CX7 = 1;
        /// BlueField-3.
        FLEXIO_HW_MODEL_BF3 = 2;
        /// ConnectX-8.
        FLEXIO_HW_MODEL_CX8 = 3;
        /// ConnectX-9.
        FLEXIO_HW_MODEL_CX9 = 4;
        /// Unknown hardware, or an error.
        FLEXIO_HW_MODEL_NA = 0xffff;
    }
    flexio_log_lvl {
        /// Errors only.
        FLEXIO_LOG_LVL_ERR = 0;
        /// Warnings too.
        FLEXIO_LOG_LVL_WARN = 1;
        /// Notices too.
        FLEXIO_LOG_LVL_INFO = 2;
        /// Everything.
        FLEXIO_LOG_LVL_DBG = 3;
    }
    flexio_msg_dev_sync_mode {
        /// Each message is sent as it is printed.
        FLEXIO_MSG_DEV_SYNC_MODE_SYNC = 0;
        /// Messages gather in a ring of the host until it is flushed.
        FLEXIO_MSG_DEV_SYNC_MODE_ASYNC = 1;
        /// The same as [`FLEXIO_MSG_DEV_SYNC_MODE_SYNC`].
        FLEXIO_MSG_DEV_SYNC_MODE_BATCH = 2;
        /// The device sends arguments, and the host formats them.
        FLEXIO_MSG_DEV_SYNC_MODE_TRACER = 3;
    }
    flexio_msg_dev_level {
        /// Never printed.
        FLEXIO_MSG_DEV_NO_PRINT = 0;
        /// Always printed. It is a level of messages, and not of streams.
        FLEXIO_MSG_DEV_ALWAYS_PRINT = 1;
        /// An error.
        FLEXIO_MSG_DEV_ERROR = 2;
        /// A warning.
        FLEXIO_MSG_DEV_WARN = 3;
        /// A notice.
        FLEXIO_MSG_DEV_INFO = 4;
        /// A detail.
        FLEXIO_MSG_DEV_DEBUG = 5;
    }
    flexio_cmdq_state {
        /// Tasks wait for `flexio_cmdq_state_running`.
        FLEXIO_CMDQ_STATE_PENDING = 0;
        /// Tasks run as they are added.
        FLEXIO_CMDQ_STATE_RUNNING = 1;
    }
}
