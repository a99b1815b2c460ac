//! The types and constants of librdmacm, and those of libibverbs that only it needs.

use std::ffi::{c_int, c_uint, c_void};

use libc::sockaddr_storage;

use crate::{ibv_context, ibv_gid, ibv_mtu};

/// What an event reports.
pub type rdma_cm_event_type = c_uint;
/// A kind of connection, with port numbers of its own.
pub type rdma_port_space = c_uint;
/// The state of a queue pair.
pub type ibv_qp_state = c_uint;

opaque! {
    /// A queue pair made by libibverbs.
    ibv_qp;
    /// A path, as the subnet administrator describes it.
    ibv_sa_path_rec;
}

structs! {
    /// The channel on which the events of some connection identifiers arrive.
    struct rdma_event_channel {
        /// Readable while an event waits. It may be made non-blocking.
        fd: c_int,
    }

    /// The first fields of a connection identifier: a listener, or one end of a connection.
    struct rdma_cm_id {
        /// librdmacm's own context for the device, once the address has been resolved to one.
        verbs: *mut ibv_context,
        /// Its channel.
        channel: *mut rdma_event_channel,
        /// A pointer for the caller's own use.
        context: *mut c_void,
        /// Null, for a queue pair that is made elsewhere.
        qp: *mut ibv_qp,
        /// Its addresses.
        route: rdma_route,
        /// Its port space.
        ps: rdma_port_space,
        /// The device's port, from 1.
        port_num: u8,
    }

    /// The route between the two ends of a connection.
    struct rdma_route {
        /// The ends.
        addr: rdma_addr,
        /// The paths.
        path_rec: *mut ibv_sa_path_rec,
        /// Their number.
        num_paths: c_int,
    }

    /// The addresses of two ends.
    struct rdma_addr {
        /// This end's IP address and port.
        src_storage: sockaddr_storage,
        /// The peer's.
        dst_storage: sockaddr_storage,
        /// Their GIDs.
        addr: rdma_ib_addr,
    }

    /// The GIDs of two ends.
    struct rdma_ib_addr {
        /// This end's GID.
        sgid: ibv_gid,
        /// The peer's GID.
        dgid: ibv_gid,
        /// The partition, big-endian.
        pkey: u16,
    }

    /// An event, with only the fields that a connection uses.
    struct rdma_cm_event {
        /// The identifier that the event is for. A connection request brings a new one.
        id: *mut rdma_cm_id,
        /// The listener of a request.
        listen_id: *mut rdma_cm_id,
        /// What happened.
        event: rdma_cm_event_type,
        /// A negated errno, or InfiniBand's code for the reason of a rejection.
        status: c_int,
        /// The peer's parameters. The two read depths are given from this end's point of view.
        param: rdma_conn_param,
    }

    /// What one end tells the other.
    struct rdma_conn_param {
        /// The program's own bytes.
        private_data: *const c_void,
        /// Their number. They may arrive padded with zeros.
        private_data_len: u8,
        /// How many of the peer's reads and atomics this end serves at once.
        responder_resources: u8,
        /// How many reads and atomics this end may have outstanding.
        initiator_depth: u8,
        /// Whether it has end-to-end flow control.
        flow_control: u8,
        /// How often both ends retry a request. Only the client sets it.
        retry_count: u8,
        /// How often the peer tries again when no buffer is posted; 7 is for ever.
        rnr_retry_count: u8,
        /// Whether its receive ring is shared.
        srq: u8,
        /// Its queue pair.
        qp_num: u32,
    }

    /// The attributes of a change of state.
    struct ibv_qp_attr {
        /// The next state.
        qp_state: ibv_qp_state,
        /// The state that it is taken to be in.
        cur_qp_state: ibv_qp_state,
        /// The MTU.
        path_mtu: ibv_mtu,
        /// The state of migration to the alternate path.
        path_mig_state: c_uint,
        /// The Q_Key.
        qkey: u32,
        /// The first sequence number to receive, in its low 24 bits.
        rq_psn: u32,
        /// The first sequence number to send, in its low 24 bits.
        sq_psn: u32,
        /// The peer's queue pair.
        dest_qp_num: u32,
        /// The peer's rights.
        qp_access_flags: c_uint,
        /// The sizes of the rings.
        cap: ibv_qp_cap,
        /// The path.
        ah_attr: ibv_ah_attr,
        /// The alternate path.
        alt_ah_attr: ibv_ah_attr,
        /// The partition's index.
        pkey_index: u16,
        /// The alternate path's partition index.
        alt_pkey_index: u16,
        /// Whether a drained send ring raises an event.
        en_sqd_async_notify: u8,
        /// Whether the send ring is draining.
        sq_draining: u8,
        /// How many reads and atomics this end may have outstanding.
        max_rd_atomic: u8,
        /// How many of the peer's reads and atomics this end serves at once.
        max_dest_rd_atomic: u8,
        /// The code of a peer's wait when no buffer is posted.
        min_rnr_timer: u8,
        /// The port.
        port_num: u8,
        /// The code of the wait for an acknowledgement.
        timeout: u8,
        /// How often a request is repeated.
        retry_cnt: u8,
        /// How often it tries again when no buffer is posted.
        rnr_retry: u8,
        /// The port of the alternate path.
        alt_port_num: u8,
        /// The alternate path's time-out.
        alt_timeout: u8,
        /// The rate limit in kbit/s.
        rate_limit: u32,
    }

    /// The sizes of a queue pair's rings.
    struct ibv_qp_cap {
        /// Send requests.
        max_send_wr: u32,
        /// Receive requests.
        max_recv_wr: u32,
        /// Segments of a send.
        max_send_sge: u32,
        /// Segments of a receive.
        max_recv_sge: u32,
        /// Inline bytes.
        max_inline_data: u32,
    }

    /// A path to a port.
    struct ibv_ah_attr {
        /// The routing header.
        grh: ibv_global_route,
        /// The peer's local identifier, on InfiniBand.
        dlid: u16,
        /// The service level.
        sl: u8,
        /// The low bits of this port's local identifier.
        src_path_bits: u8,
        /// The code of the highest rate.
        static_rate: u8,
        /// Whether packets have a routing header.
        is_global: u8,
        /// This end's port.
        port_num: u8,
    }

    /// What goes into a routing header.
    struct ibv_global_route {
        /// The peer's GID.
        dgid: ibv_gid,
        /// The 20-bit flow label.
        flow_label: u32,
        /// The index of this end's GID.
        sgid_index: u8,
        /// The hop limit.
        hop_limit: u8,
        /// The traffic class.
        traffic_class: u8,
    }
}

constants! {
    rdma_cm_event_type {
        /// The address has been resolved to a device.
        RDMA_CM_EVENT_ADDR_RESOLVED = 0;
        /// The address could not be resolved.
        RDMA_CM_EVENT_ADDR_ERROR = 1;
        /// There is a path to the peer.
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2;
        /// There is no path to the peer.
        RDMA_CM_EVENT_ROUTE_ERROR = 3;
        /// A client asks for a connection.
        RDMA_CM_EVENT_CONNECT_REQUEST = 4;
        /// The server has accepted, and waits for `rdma_establish`.
        RDMA_CM_EVENT_CONNECT_RESPONSE = 5;
        /// The connection could not be made.
        RDMA_CM_EVENT_CONNECT_ERROR = 6;
        /// The peer does not answer.
        RDMA_CM_EVENT_UNREACHABLE = 7;
        /// The peer, or its kernel, rejected the request.
        RDMA_CM_EVENT_REJECTED = 8;
        /// The client has confirmed.
        RDMA_CM_EVENT_ESTABLISHED = 9;
        /// The connection has ended.
        RDMA_CM_EVENT_DISCONNECTED = 10;
        /// The device is being removed, and the identifier must be destroyed.
        RDMA_CM_EVENT_DEVICE_REMOVAL = 11;
        /// The interface's hardware address has changed, as when a bond fails over.
        RDMA_CM_EVENT_ADDR_CHANGE = 14;
        /// The queue pair's number may be used again.
        RDMA_CM_EVENT_TIMEWAIT_EXIT = 15;
    }
    rdma_port_space {
        /// Reliable connections.
        RDMA_PS_TCP = 0x106;
    }
    ibv_qp_state {
        /// Initialised.
        IBV_QPS_INIT = 1;
        /// Ready to receive.
        IBV_QPS_RTR = 2;
        /// Ready to send.
        IBV_QPS_RTS = 3;
    }
    c_int {
        /// `qp_state` is set.
        IBV_QP_STATE = 1;
        /// `qp_access_flags` is set.
        IBV_QP_ACCESS_FLAGS = 1 << 3;
        /// `pkey_index` is set.
        IBV_QP_PKEY_INDEX = 1 << 4;
        /// `port_num` is set.
        IBV_QP_PORT = 1 << 5;
        /// `ah_attr` is set.
        IBV_QP_AV = 1 << 7;
        /// `path_mtu` is set.
        IBV_QP_PATH_MTU = 1 << 8;
        /// `timeout` is set.
        IBV_QP_TIMEOUT = 1 << 9;
        /// `retry_cnt` is set.
        IBV_QP_RETRY_CNT = 1 << 10;
        /// `rnr_retry` is set.
        IBV_QP_RNR_RETRY = 1 << 11;
        /// `rq_psn` is set.
        IBV_QP_RQ_PSN = 1 << 12;
        /// `max_rd_atomic` is set.
        IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13;
        /// `min_rnr_timer` is set.
        IBV_QP_MIN_RNR_TIMER = 1 << 15;
        /// `sq_psn` is set.
        IBV_QP_SQ_PSN = 1 << 16;
        /// `max_dest_rd_atomic` is set.
        IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17;
        /// `dest_qp_num` is set.
        IBV_QP_DEST_QPN = 1 << 20;
    }
}
