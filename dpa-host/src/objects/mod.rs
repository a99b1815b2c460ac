//! One owner for each kind of C object. Every call into C is made here.
//!
//! Two facts carry most of the `unsafe` blocks. A [`Handle`] is a live object until it is dropped.
//! And an owner declares its handle before its parents, so the handle is dropped first.

mod app;
pub(crate) mod cm;
mod completion_queue;
mod device;
pub(crate) mod devx;
mod dma_buf;
mod export;
pub(crate) mod flow;
mod handle;
mod handler;
mod heap;
mod host_buffer;
pub(crate) mod link;
mod owners;
mod pins;
mod process;
pub(crate) mod queue_pair;
mod resources;
mod route;
mod version;
pub(crate) mod work_queue;
mod writers;

pub use app::{App, AppConfig};
pub use completion_queue::{CompletionQueue, CqConfig, Moderation};
pub use device::Device;
pub use dma_buf::DmaBuf;
pub(crate) use dma_buf::DmaBufKeys;
pub use export::{DevxUar, ExportSizes};
use handle::{Borrowed, Calls, Handle, flexio, getter, owned, system};
pub use handler::{Affinity, EventHandler};
pub(crate) use heap::byte_range;
pub use heap::{HeapBuffer, HeapInfo, HeapKey};
pub use host_buffer::HostBuffer;
pub use link::{Link, LinkLayer};
pub(crate) use owners::{Memory, Owners, Queue};
pub use process::Process;
pub(crate) use process::{OtherThreads, RetainedId};
pub use resources::Resources;
pub use route::Route;
pub use version::Version;
