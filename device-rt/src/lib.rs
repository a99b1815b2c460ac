//! The runtime for programs on the DPA, the RISC-V cores of NVIDIA's BlueField-3.
//!
//! ```
//! use device_rt::{Next, Port, event_handler};
//!
//! #[event_handler]
//! fn reflector(port: &mut Port) -> Next {
//!     port.receive(|mut frame| match frame.swap_macs() {
//!         Some(()) => frame.send(),
//!         None => frame.discard(),
//!     });
//!     Next::Sleep
//! }
//! ```
//!
//! A program is a `#![no_std]`, `#![no_main]` binary of [handlers](event_handler) and
//! [RPCs](rpc). Each names what it needs as parameters, and the host supplies them by name. A
//! handler does some work and returns. The runtime then publishes that work, rings the doorbells
//! and arms the queues, so safe code has no fence to forget.
//!
//! There are three layers: a [`Port`]; its parts, [`ReceiveQueue`], [`SendQueue`] and
//! [`CompletionQueue`]; and the hardware itself in [`raw`].
//!
//! The crate also compiles for a host, so that editors, clippy and rustdoc work. Nothing in it can
//! run there.

#![no_std]

extern crate self as device_rt;
// Gives a program that is only being checked on a host its panic handler.
#[cfg(not(target_os = "none"))]
extern crate std;

mod activation;
mod allocator;
mod command;
mod crash;
#[expect(private_bounds, reason = "only the entry stub may drive a slot")]
mod entry;
mod flow_table;
mod foreign;
mod frame;
pub mod log;
mod metadata;
mod port;
mod published;
mod queue;
pub mod raw;
pub mod rdma;
mod ring;
mod shared;
mod thread;
pub mod time;
mod wake;
mod window;

pub use activation::{Activation, Next};
pub use allocator::Allocator;
pub use crash::exit;
pub use dpa_abi as abi;
#[doc(inline)]
pub use dpa_abi::packet;
pub use dpa_abi::{Plain, SpinLock};
pub use flow_table::{FlowEntry, FlowTable, Flows, TableFull};
pub use frame::{Frame, Verdict};
pub use metadata::Metadata;
pub use port::Port;
pub use published::Published;
pub use queue::{
    Checksums, Completion, CompletionQueue, DmaBufFrame, DmaBufReceiveQueue, DmaBufSendQueue, Held,
    Part, Payload, Pool, ReceiveQueue, SendError, SendQueue,
};
pub use ring::{FromHost, RingFull, ToHost};
pub use time::{Clock, Timer};
pub use wake::Waker;
pub use window::{Binding, HostSlice, Window};

/// Makes a function the entry point of a DPA thread.
///
/// The function runs once when the host starts the thread, and then whenever one of its queues has
/// work or someone [wakes](Waker) it. It may also run with nothing to do. It returns [`Next`], and
/// takes any of these:
///
/// | Parameter | What it is |
/// |---|---|
/// | `&mut Port`, `&mut [Port]` | [ports](Port) that receive and send |
/// | `&mut ReceiveQueue`, `&mut SendQueue` | a [receive-only](ReceiveQueue) or [send-only](SendQueue) port |
/// | `&mut Pool` | a receive-only port whose frames can be [held](Pool) across activations |
/// | `&mut DmaBufReceiveQueue`, `&mut DmaBufSendQueue` | ports that [receive into](DmaBufReceiveQueue) or [send from](DmaBufSendQueue) a GPU's memory |
/// | `&mut CompletionQueue` | [completions](CompletionQueue) of queues that are driven through [`raw`] |
/// | `&mut QueuePair`, `&mut [QueuePair]`, `&Region<T>` | [RDMA](rdma) |
/// | `#[state] x: &mut T` | this thread's own `T`, starting as all zeros |
/// | `#[state(FIRST)] x: &mut T` | the same, starting as the constant `FIRST` |
/// | `T` | a [`Plain`] value that the host chose for this thread |
/// | `&[T]` | a shared slice of `Plain` values, atomics, [`#[shared]`](macro@shared) structs or [`SpinLock`]s |
/// | `&Published<T>` | a [table](Published) that the host replaces while threads read it |
/// | `&FlowTable<K, V>` | a [hash table](FlowTable) whose entries expire |
/// | `&Payload` | [bytes](Payload) that can be sent without a copy |
/// | `&HostSlice<T>`, `&mut Window` | [host memory](HostSlice), and up to two [windows](Window) on it |
/// | `&mut FromHost<T>`, `&mut ToHost<T>` | rings of messages [from](FromHost) and [to](ToHost) the host |
/// | `&Waker`, `&[Waker]` | [other threads](Waker) |
/// | `&mut Clock`, `&mut Timer` | the [time](Clock) that all threads share, and [wake-ups](Timer) at a time |
/// | `&Activation` | the thread's [index and work budget](Activation) |
///
/// State lives in the heap and is built there, so it may be far larger than the 8 KiB stack.
///
/// ```
/// use device_rt::{Next, ReceiveQueue, event_handler};
///
/// #[event_handler]
/// fn count(rx: &mut ReceiveQueue, #[state] by_length: &mut [u64; 2048]) -> Next {
///     while let Some(frame) = rx.receive() {
///         by_length[frame.len().min(2047)] += 1;
///     }
///     Next::Sleep
/// }
/// ```
pub use device_rt_macros::event_handler;

/// Lets the host call a function.
///
/// It takes [`Plain`] values, shared slices, host memory, windows and wakers, as a
/// [handler](event_handler) does, and returns a `Plain` value. It can reach nothing that belongs
/// to one thread, because it runs beside the handlers, and goes on running if the host gives up on
/// it.
///
/// ```
/// #[device_rt::rpc]
/// fn sum(values: &[u32], start: u64) -> u64 {
///     values.iter().fold(start, |sum, &value| sum + u64::from(value))
/// }
/// ```
pub use device_rt_macros::rpc;

/// Has the RTOS run a function once if the process dies of a fault or a panic.
///
/// It takes nothing, and what it logs is lost, since the RTOS passes it nothing that is documented. It can
/// gather what matters into a static, which the core dump then holds. An image has at most one.
///
/// ```
/// use core::sync::atomic::{AtomicU64, Ordering};
///
/// static DIED_AT: AtomicU64 = AtomicU64::new(0);
///
/// #[device_rt::error_handler]
/// fn note_the_time() {
///     DIED_AT.store(device_rt::time::micros(), Ordering::Relaxed);
/// }
/// ```
pub use device_rt_macros::error_handler;

/// Makes a struct [`Plain`]; [`dpa_abi::plain`] for a crate that depends on `device-rt` alone.
pub use device_rt_macros::device_plain as plain;

/// Lets threads share a struct of plain fields and atomics; [`dpa_abi::shared`] for a crate that
/// depends on `device-rt` alone.
pub use device_rt_macros::device_shared as shared;

/// What the macros expand to. None of it is a stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::__manifest as manifest;
    pub use crate::command::{dispatch, work};
    pub use crate::entry::error_handler::after_error;
    pub use crate::entry::handler::{HandlerBlock, activate};
    pub use crate::entry::manifest::{handler, parameter, rpc};
    pub use crate::entry::rpc::{RpcBlock, serve};
    pub use crate::entry::slot::{Exclusive, Pair, Shared, Value, body};
    pub use crate::entry::state::{FirstValue, State, ZeroedState};
    pub use crate::queue::{ReceiveRing, SendRing};
    pub use crate::rdma::group::Group;
    pub use crate::shared::SliceSlot;

    pub mod foreign {
        pub use crate::foreign::*;
    }

    pub mod log {
        pub use crate::log::site::*;
    }
}
