//! The host halves of the programs in `device-examples`, one a module. They use `dpa-host` alone,
//! and cannot tell a card from the simulator.
//!
//! Each has a demonstration in `src/bin`, which runs on the simulator unless it is given a card:
//!
//! ```text
//! cargo run -p host-examples --bin hello
//! cargo run -p host-examples --bin hello -- --device mlx5_0
//! ```

#![forbid(unsafe_code)]

/// The image that the build script made of the device program `$name`.
macro_rules! elf {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".elf"))
    };
}

pub mod demo;
pub mod firewall;
pub mod flow_counter;
pub mod hello;
pub mod kv_cache;
pub mod nat;
pub mod rdma_allreduce;
pub mod rdma_link;
pub mod rdma_pingpong;
pub mod traffic;
