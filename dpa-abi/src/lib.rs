//! Layouts that a DPA program and its host agree on.
//!
//! A crate of types shared by both sides depends on this one and marks them [`#[plain]`](plain).
//! [`packet`] has the headers of network protocols. [`cqe`], [`wqe`] and [`rtos`] are the hardware's own formats, for code that works below the safe
//! queues.

#![no_std]

extern crate self as dpa_abi;

#[macro_use]
mod codes;

#[doc(hidden)]
pub mod allocator;
mod chip;
#[doc(hidden)]
pub mod command;
pub mod cqe;
#[doc(hidden)]
pub mod descriptor;
#[doc(hidden)]
pub mod flow_table;
mod ids;
mod instant;
mod lock;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod mailbox;
#[doc(hidden)]
pub mod manifest;
pub mod packet;
mod plain;
#[doc(hidden)]
pub mod published;
pub mod rdma;
#[doc(hidden)]
pub mod ring;
pub mod rtos;
#[doc(hidden)]
pub mod text;
pub mod wqe;

pub use chip::{Chip, UnknownChip};
/// Makes a struct [`Plain`], so that it can pass between host and device.
///
/// The struct becomes `repr(C)` and `Copy`. Every field must be `Plain`, and there may be no
/// padding between or after them.
///
/// ```
/// #[dpa_abi::plain]
/// #[derive(Debug, PartialEq)]
/// pub struct Route {
///     pub address: [u8; 4],
///     pub next_hop: [u8; 6],
///     pub port: u16,
/// }
/// ```
pub use device_rt_macros::plain;
/// Makes a struct of plain fields and atomics an [`Element`] of shared slices.
///
/// Each field is [`Plain`], an `AtomicU32` or `AtomicU64`, an array of those, or another such
/// struct, with no padding. Threads read the plain fields, which never change, and use the atomics.
///
/// The host fills and reads elements through a plain twin, named as the struct with `Value` added,
/// which has an integer for each atomic. Any `derive` applies to the twin.
///
/// ```
/// use core::sync::atomic::{AtomicU32, AtomicU64};
///
/// #[dpa_abi::shared]
/// #[derive(Debug, PartialEq)]
/// pub struct Backend {
///     pub address: [u8; 4],
///     pub weight: AtomicU32,
///     pub packets: AtomicU64,
/// }
///
/// let first = BackendValue { address: [192, 0, 2, 1], weight: 10, packets: 0 };
/// ```
pub use device_rt_macros::shared;
pub use ids::{CqNumber, DeviceAddress, MemoryKey, QueueNumber};
pub use instant::Instant;
pub use lock::SpinLock;
pub use plain::{Element, Member, Plain};
#[doc(hidden)]
pub use plain::{Field, SealedElement, Shape};
/// The crate whose traits bound [`Plain`], zeroed state and the functions of [`packet`].
#[doc(no_inline)]
pub use zerocopy;
