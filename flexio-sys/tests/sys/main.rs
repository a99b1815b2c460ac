//! Tests of the types, the table and the loader.

mod buffers;
mod layouts;
#[cfg(target_os = "linux")]
mod loading;
mod rdma_core;
#[cfg(target_os = "linux")]
mod sandbox;
mod table;
