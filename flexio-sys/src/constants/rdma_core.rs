//! The enums and macros of libibverbs and libmlx5.

use std::ffi::{c_int, c_uint};

/// The vport that stands for the wire. No public header names it.
pub const VPORT_WIRE: u16 = 0xffff;
/// The vport of the Arm cores' own function. No public header names it.
pub const VPORT_ECPF: u16 = 0xfffe;

/// The largest payload of an RDMA packet.
pub type ibv_mtu = c_uint;
/// The logical state of a port.
pub type ibv_port_state = c_uint;
/// Which traffic a steering domain sees.
pub type mlx5dv_dr_domain_type = c_uint;

constants! {
    c_int {
        /// The device may write.
        IBV_ACCESS_LOCAL_WRITE = 1;
        /// A peer may write.
        IBV_ACCESS_REMOTE_WRITE = 2;
        /// A peer may read.
        IBV_ACCESS_REMOTE_READ = 4;
        /// A peer may use atomics.
        IBV_ACCESS_REMOTE_ATOMIC = 8;
        /// Writes may be reordered. Needs `ibv_reg_mr_iova2`.
        IBV_ACCESS_RELAXED_ORDERING = 1 << 20;
    }
    u32 {
        /// InfiniBand.
        IBV_GID_TYPE_IB = 0;
        /// RoCE over Ethernet.
        IBV_GID_TYPE_ROCE_V1 = 1;
        /// RoCE over UDP.
        IBV_GID_TYPE_ROCE_V2 = 2;
    }
    ibv_mtu {
        /// 256 bytes.
        IBV_MTU_256 = 1;
        /// 512 bytes.
        IBV_MTU_512 = 2;
        /// 1024 bytes.
        IBV_MTU_1024 = 3;
        /// 2048 bytes.
        IBV_MTU_2048 = 4;
        /// 4096 bytes.
        IBV_MTU_4096 = 5;
    }
    ibv_port_state {
        /// No state.
        IBV_PORT_NOP = 0;
        /// The link is down.
        IBV_PORT_DOWN = 1;
        /// The link is up, but not configured.
        IBV_PORT_INIT = 2;
        /// Configured, but not sending.
        IBV_PORT_ARMED = 3;
        /// Carrying traffic.
        IBV_PORT_ACTIVE = 4;
        /// Active, and recovering from an error.
        IBV_PORT_ACTIVE_DEFER = 5;
    }
    u8 {
        /// Not reported.
        IBV_LINK_LAYER_UNSPECIFIED = 0;
        /// InfiniBand.
        IBV_LINK_LAYER_INFINIBAND = 1;
        /// Ethernet.
        IBV_LINK_LAYER_ETHERNET = 2;
    }
    u32 {
        /// Fail unless the context can use DevX.
        MLX5DV_CONTEXT_FLAGS_DEVX = 1;
    }
    mlx5dv_dr_domain_type {
        /// What the function receives.
        MLX5DV_DR_DOMAIN_TYPE_NIC_RX = 0;
        /// What the function sends.
        MLX5DV_DR_DOMAIN_TYPE_NIC_TX = 1;
        /// Everything in the embedded switch.
        MLX5DV_DR_DOMAIN_TYPE_FDB = 2;
    }
    u32 {
        /// Wait for queued changes.
        MLX5DV_DR_DOMAIN_SYNC_FLAGS_SW = 1;
        /// Flush the hardware's cache.
        MLX5DV_DR_DOMAIN_SYNC_FLAGS_HW = 2;
        /// Free cached memory.
        MLX5DV_DR_DOMAIN_SYNC_FLAGS_MEM = 4;
    }
    u32 {
        /// A BlueFlame page.
        MLX5DV_UAR_ALLOC_TYPE_BF = 0;
        /// A non-cached page, which the whole context may share.
        MLX5DV_UAR_ALLOC_TYPE_NC = 1;
        /// A non-cached page of its own; rdma-core 44 lacks it.
        MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED = 1 << 31;
    }
}
