//! An image built with `device-rt`, loaded, and driven by its manifest.

mod allocator;
mod argument;
mod block;
mod builder;
mod channels;
mod command_queue;
mod flow_table;
mod footprint;
mod function;
mod mailbox;
mod payload;
mod ports;
mod published;
mod reserve;
mod ring;
mod shared;
mod thread;
mod time;
mod transfer;
mod untyped;
mod waiting;
mod waker;
mod watch;
mod windows;

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock};

use dpa_abi::descriptor::ERROR_HANDLER;
use dpa_image::manifest::{EntryPoint, Manifest};

pub use allocator::AllocatorUsage;
pub use argument::{Argument, Arguments};
pub(crate) use argument::{Sealed, Supply};
pub use builder::{ThreadBuilder, ThreadConfig};
pub use command_queue::{CommandQueue, CommandQueueConfig};
pub use flow_table::{FlowEntry, FlowTable};
pub use footprint::Footprint;
pub use function::Function;
pub use payload::Payload;
pub use ports::FrameCounts;
pub use published::Published;
pub use ring::{FromDevice, RingConfig, ToDevice};
pub use shared::{Changeable, Changes, SharedSlice};
pub use thread::Thread;
pub use untyped::Untyped;
pub use waker::{Waker, Wakers};
pub(crate) use watch::Watch;

use crate::logs::Collector;
use crate::{App, AppConfig, Device, Error, Image, Process, Result, Route};

/// A loaded image whose manifest says what its handlers and functions need.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    manifest: Manifest,
    allocator: allocator::Allocator,
    caller: Mutex<Option<function::Caller>>,
    mailboxes: mailbox::Mailboxes,
    collector: Arc<Collector>,
    next_thread: AtomicU32,
    reserve: reserve::Reserve,
    overdue: Mutex<Vec<channels::Overdue>>,
    second_window: OnceLock<bool>,
    rdma_route: Mutex<Option<Route>>,
    timer: Mutex<Option<waiting::Timer>>,
    process: Process,
}

impl Program {
    /// Checks `image` and loads it onto `device`. Nothing runs yet.
    pub fn load(device: &Device, image: &Image) -> Result<Self> {
        Self::load_with(device, image, &AppConfig::default())
    }

    /// As [`load`](Self::load), with a signature or process attributes.
    pub fn load_with(device: &Device, image: &Image, config: &AppConfig) -> Result<Self> {
        let manifest = manifest_of(image)?;
        let name = manifest
            .handlers
            .iter()
            .chain(&manifest.functions)
            .next()
            .map_or("dpa", |entry| &entry.name);
        let app = App::for_model(device.api(), name, image, config, device.model_for(image))?;
        Self::new(Process::new(device, &app)?)
    }

    /// Drives a process that was made piece by piece, and has no thread yet.
    pub fn new(process: Process) -> Result<Self> {
        if process.app().image().symbol(ERROR_HANDLER).is_some() {
            process.set_error_handler(ERROR_HANDLER)?;
        }
        let this = Self::without_error_handler(process)?;
        this.0.reserve.make(this.process(), this.manifest());
        Ok(this)
    }

    fn without_error_handler(process: Process) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            manifest: manifest_of(process.app().image())?,
            allocator: allocator::Allocator::default(),
            caller: Mutex::default(),
            mailboxes: mailbox::Mailboxes::default(),
            collector: Collector::new(process.app())?,
            next_thread: AtomicU32::new(0),
            reserve: reserve::Reserve::default(),
            overdue: Mutex::default(),
            second_window: OnceLock::new(),
            rdma_route: Mutex::default(),
            timer: Mutex::default(),
            process,
        })))
    }

    /// The process underneath: for memory, queues made by hand, and core dumps.
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    /// The entry points, and what each takes.
    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// An error with all that is known of the crash, if the process has died.
    pub fn check(&self) -> Result<()> {
        self.explain(self.process().require_alive())
    }

    /// To be called before any of the program's own code runs.
    fn prepare(&self) -> Result<()> {
        self.prepare_allocator()?;
        self.prepare_logs()
    }

    /// The route to the function that has the program's queue pairs, once that has been chosen.
    pub(crate) fn chosen_rdma_route(&self) -> &Mutex<Option<Route>> {
        &self.0.rdma_route
    }

    pub(crate) fn collector(&self) -> &Arc<Collector> {
        &self.0.collector
    }

    /// Delivers what has been logged, and adds to a crash what its thread reported.
    pub(crate) fn explain<T>(&self, result: Result<T>) -> Result<T> {
        self.collector()
            .drain(matches!(result, Err(Error::Crashed(_))));
        result.map_err(|error| match error {
            Error::Crashed(crash) => Error::Crashed(
                self.0
                    .mailboxes
                    .report(crash.status)
                    .map_or(crash, |crash| Box::new(self.note_full_allocator(crash))),
            ),
            other => other,
        })
    }
}

fn manifest_of(image: &Image) -> Result<Manifest> {
    let missing = || {
        Error::MissingFromImage(
            "the image has no manifest, so it was not built with device-rt".into(),
        )
    };
    image.manifest()?.ok_or_else(missing)
}

fn find<'a>(what: &'static str, entries: &'a [EntryPoint], name: &str) -> Result<&'a EntryPoint> {
    entries
        .iter()
        .find(|entry| entry.name == name)
        .ok_or_else(|| Error::unknown(what, name, entries))
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(self.process()).finish()
    }
}
