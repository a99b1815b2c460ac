//! The types of libibverbs and libmlx5.

use std::ffi::{c_int, c_void};

use crate::constants::rdma_core::*;

opaque! {
    /// An open device.
    ibv_context;
    /// An entry of the device list.
    ibv_device;
    /// A firmware object made through DevX, such as the TIR of a receive queue.
    mlx5dv_devx_obj;
    /// What a steering rule does with a frame.
    mlx5dv_dr_action;
    /// A steering domain: receive, transmit or the embedded switch.
    mlx5dv_dr_domain;
    /// A mask and a priority, shared by rules.
    mlx5dv_dr_matcher;
    /// A value under a matcher's mask, and its actions.
    mlx5dv_dr_rule;
    /// A table of matchers.
    mlx5dv_dr_table;
}

structs! {
    /// A protection domain.
    struct ibv_pd {
        /// Its device.
        context: *mut ibv_context,
        /// The kernel's number for it.
        handle: u32,
    }

    /// A registered region of host memory.
    struct ibv_mr {
        /// Its device.
        context: *mut ibv_context,
        /// Its protection domain.
        pd: *mut ibv_pd,
        /// Its start.
        addr: *mut c_void,
        /// Its size in bytes.
        length: usize,
        /// The kernel's number for it.
        handle: u32,
        /// The key for local queues and windows.
        lkey: u32,
        /// The key for peers.
        rkey: u32,
    }

    /// A global identifier: the address of a port.
    #[repr(align(8))]
    #[derive(PartialEq, Eq)]
    struct ibv_gid {
        /// The bytes, in network order.
        raw: [u8; 16],
    }

    /// An entry of a port's GID table.
    struct ibv_gid_entry {
        /// The address.
        gid: ibv_gid,
        /// Its index in the table.
        gid_index: u32,
        /// Its port, from 1.
        port_num: u32,
        /// An `IBV_GID_TYPE_` constant.
        gid_type: u32,
        /// The index of its network interface, or 0.
        ndev_ifindex: u32,
    }

    /// The state of a port, as far as the exported `ibv_query_port` is sure to fill it.
    struct ibv_port_attr {
        /// The logical state.
        state: ibv_port_state,
        /// The largest MTU that it supports.
        max_mtu: ibv_mtu,
        /// The MTU in use.
        active_mtu: ibv_mtu,
        /// The number of entries in the GID table.
        gid_tbl_len: c_int,
        /// Capability flags.
        port_cap_flags: u32,
        /// The largest message in bytes.
        max_msg_sz: u32,
        /// Packets with a bad partition key.
        bad_pkey_cntr: u32,
        /// Packets with a bad queue key.
        qkey_viol_cntr: u32,
        /// The number of entries in the partition table.
        pkey_tbl_len: u16,
        /// The local identifier, on InfiniBand.
        lid: u16,
        /// The subnet manager's local identifier.
        sm_lid: u16,
        /// The LID mask count.
        lmc: u8,
        /// The code of the number of virtual lanes.
        max_vl_num: u8,
        /// The subnet manager's service level.
        sm_sl: u8,
        /// The code of the subnet's propagation delay.
        subnet_timeout: u8,
        /// How the subnet manager initialised the port.
        init_type_reply: u8,
        /// The code of the link's width.
        active_width: u8,
        /// The code of the link's speed.
        active_speed: u8,
        /// The physical state.
        phys_state: u8,
        /// An `IBV_LINK_LAYER_` constant.
        link_layer: u8,
        /// Port flags.
        flags: u8,
    }

    /// Options of `mlx5dv_open_device`.
    struct mlx5dv_context_attr {
        /// [`MLX5DV_CONTEXT_FLAGS_DEVX`], or 0.
        flags: u32,
        /// Which later fields are set; 0.
        comp_mask: u64,
    }

    /// The head of a mask or a value. [`MatchParameters`](crate::MatchParameters) adds the buffer.
    struct mlx5dv_flow_match_parameters {
        /// The size of the buffer in bytes: a multiple of 4, at most 448.
        match_sz: usize,
        /// Where the buffer starts.
        match_buf: [u64; 0],
    }

    /// A doorbell page allocated through DevX. It is not a `flexio_uar`.
    struct mlx5dv_devx_uar {
        /// The doorbell register.
        reg_addr: *mut c_void,
        /// The start of the page.
        base_addr: *mut c_void,
        /// The firmware's number for it.
        page_id: u32,
        /// Its offset in the device file.
        mmap_off: i64,
        /// Which later fields are set.
        comp_mask: u64,
    }

    /// The sizes in bytes of the buffers that exporting an object fills.
    struct mlx5dv_export_sizes {
        /// For a virtio access region.
        var_attrs_size: u32,
        /// For DevX user memory.
        devx_umem_attrs_size: u32,
        /// For a DevX object.
        devx_obj_attrs_size: u32,
    }
}
