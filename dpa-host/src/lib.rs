//! Loads programs onto the DPA of a BlueField-3 or a ConnectX, and runs them.
//!
//! ```no_run
//! use std::time::Duration;
//! use dpa_host::{Api, Device, Image, Match, PortConfig, Program};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let device = Device::open(Api::load()?, "mlx5_0")?;
//! let program = Program::load(&device, &Image::read("target/dpa/reflector.elf")?)?;
//! let thread = program.thread("reflector")?.port("port", &PortConfig::default())?.start()?;
//! thread.receive_queue("port")?.steer(&"udp-dport=7".parse::<Match>()?)?;
//! program.wait(Duration::from_secs(10))?;
//! thread.stop()?;
//! # Ok(()) }
//! ```
//!
//! The simulator gives an [`Api`] and a device name too, and nothing here knows which it has.
//!
//! A [`Program`] is an image built with `device-rt`, whose manifest says what each entry point
//! needs. Below it are libflexio's own objects, for any image: a [`Process`], its
//! [`EventHandler`]s, its memory and its queues.
//!
//! An [`Error`] has a variant for each cause that a caller can act on. A [`Footprint`] says beforehand
//! how much memory threads will take.
//!
//! Every handle keeps its parents alive, so they can be dropped in any order and a failure half
//! way leaves nothing behind. Handles can be sent between threads. The library starts none.

#![deny(unsafe_code)]

mod cause;
mod crash;
mod error;
pub mod logs;
#[expect(
    unsafe_code,
    reason = "these modules own the C objects; no other calls into C"
)]
mod objects;
mod port;
mod program;
pub mod rdma;
mod steering;
pub mod trace;

pub use cause::Cause;
pub use crash::{Crash, Panic, Status};
pub use dpa_abi::cqe::MiniFormat;
pub use dpa_abi::{
    Chip, CqNumber, DeviceAddress, Element, MemoryKey, Plain, QueueNumber, SpinLock,
};
pub use dpa_abi::{Instant, UnknownChip, packet};
/// The types that an [`Image`] and a [manifest](Program::manifest) are made of.
pub use dpa_image as image;
pub use dpa_image::Image;
pub use error::{Error, Result};
/// The C types that the `as_ptr` methods point to, and the functions of an [`Api`].
pub use flexio_sys as sys;
pub use flexio_sys::{Api, LoadError};
pub use objects::{
    Affinity, App, CompletionQueue, CqConfig, Device, EventHandler, HeapBuffer, HeapInfo, HeapKey,
    HostBuffer, Moderation, Process, Route,
};
pub use objects::{AppConfig, DevxUar, DmaBuf, ExportSizes, Link, LinkLayer, Resources, Version};
pub use port::{PacketBuffers, PortConfig, ReceiveQueue, SendQueue};
pub use program::{
    AllocatorUsage, Argument, Arguments, Changeable, Changes, FrameCounts, Function, Payload,
    Program, Published, SharedSlice, Thread, ThreadBuilder, ThreadConfig, Waker, Wakers,
};
pub use program::{CommandQueue, CommandQueueConfig, FromDevice, RingConfig, ToDevice, Untyped};
pub use program::{FlowEntry, FlowTable, Footprint};
pub use steering::{
    Dump, KernelRule, Match, Rss, RssConfig, Rule, RuleCounts, Spread, SwitchRules, spread,
};

/// Locks a mutex. Nothing that the library guards is left half changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
