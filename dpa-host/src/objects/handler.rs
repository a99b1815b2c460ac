//! A DPA thread.

use std::fmt;
use std::sync::{Arc, Mutex};

use flexio_sys::{
    FLEXIO_AFFINITY_GROUP, FLEXIO_AFFINITY_NONE, FLEXIO_AFFINITY_STRICT, Padded, flexio_affinity,
    flexio_event_handler, flexio_event_handler_attr, flexio_thread,
};

use super::pins::Pin;
use super::process::RawProcess;
use super::{Borrowed, Handle, Memory, flexio, getter, owned};
use crate::{Error, Process, Result, lock};

/// Where a thread may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Affinity {
    /// On any execution unit.
    #[default]
    Any,
    /// On this execution unit.
    Unit(u32),
    /// On any unit of this group, which `dpaeumgmt` has made.
    Group(u32),
    /// On a unit that no other thread of this [`Device`](crate::Device) is pinned to, of each core in
    /// turn, since threads that share a core slow each other. The first such thread is not pinned.
    /// Nor is one for which the function has no unit left.
    Spread,
}

/// A DPA thread that runs one function of the image on each event.
///
/// For an image built with `device-rt`, [`Program::thread`](crate::Program::thread) makes this and
/// all that it needs.
#[derive(Clone)]
pub struct EventHandler {
    pub(super) raw: Arc<RawThread>,
    process: Process,
}

pub(super) struct RawThread {
    handle: Handle<flexio_event_handler>,
    thread: Borrowed<flexio_thread>,
    id: u32,
    /// What the thread may touch for as long as it exists.
    memory: Mutex<Vec<Memory>>,
    _pin: Option<Pin>,
    _process: Arc<RawProcess>,
}

impl EventHandler {
    /// Makes a thread for the function `symbol`, which takes one `u64`.
    pub fn new(process: &Process, symbol: &str, affinity: Affinity) -> Result<Self> {
        let (device, create) = (process.device(), |affinity, pin: &mut _| {
            Self::create(process, symbol, affinity, pin)
        });
        match affinity {
            Affinity::Spread => loop {
                let mut pin = device.pins().next(device.chip());
                let Some(unit @ 1..) = pin.as_ref().map(|pin| pin.unit) else {
                    return create(Affinity::Any, &mut pin);
                };
                // No call gives the partition's size. It shows only when a unit outside it is refused.
                match create(Affinity::Unit(unit), &mut pin) {
                    Err(error @ Error::Flexio { .. }) => {
                        log::debug!(
                            "no thread is pinned to execution unit {unit} or above: {error}"
                        );
                        pin.into_iter().for_each(Pin::was_refused);
                    }
                    outcome => return outcome,
                }
            },
            Affinity::Unit(unit) => create(affinity, &mut Some(device.pins().hold(unit))),
            _ => create(affinity, &mut None),
        }
    }

    /// Takes `pin` if it succeeds.
    fn create(
        process: &Process,
        symbol: &str,
        affinity: Affinity,
        pin: &mut Option<Pin>,
    ) -> Result<Self> {
        let (r#type, id) = match affinity {
            Affinity::Any | Affinity::Spread => (FLEXIO_AFFINITY_NONE, 0),
            Affinity::Unit(unit) => (FLEXIO_AFFINITY_STRICT, unit),
            Affinity::Group(group) => (FLEXIO_AFFINITY_GROUP, group),
        };
        // The library reads 16 bytes of the name, whatever its length.
        let mut name = [0u8; 17];
        name.iter_mut()
            .zip(symbol.bytes().take(16))
            .for_each(|(place, byte)| *place = byte);
        let mut attr = Padded::new(flexio_event_handler_attr {
            host_stub_func: process.app().key(symbol, 0)?,
            affinity: flexio_affinity { r#type, id },
            name: name.as_ptr().cast(),
            ..Default::default()
        });
        // SAFETY: the key is registered in the process's app, and the name is copied.
        let handle = unsafe {
            owned!(process.calls(), flexio_event_handler_create(process.as_ptr(), attr.as_mut_ptr(); out), flexio_event_handler_destroy)
        }?;
        let raw = Arc::new(RawThread {
            thread: getter!(handle, flexio_event_handler_get_thread)?,
            id: getter!(handle, flexio_event_handler_get_id)?,
            handle,
            memory: Mutex::default(),
            _pin: pin.take(),
            _process: process.raw().clone(),
        });
        Ok(Self {
            raw,
            process: process.clone(),
        })
    }

    /// Lets events wake the thread, with `argument` for its function. This itself wakes nothing, so
    /// steer traffic to it afterwards: an event that comes earlier may be lost.
    pub fn run(&self, argument: u64) -> Result<()> {
        let handle = &self.raw.handle;
        // SAFETY: the handler is live.
        unsafe {
            flexio!(
                handle.calls,
                flexio_event_handler_run(handle.as_ptr(), argument)
            )
        }
    }

    /// libflexio's number for the thread.
    pub fn id(&self) -> u32 {
        self.raw.id
    }

    /// The number by which a system call activates the thread.
    pub fn activation_id(&self) -> Result<u32> {
        getter!(self.raw.handle, flexio_event_handler_get_activation_id)
    }

    /// The process that it belongs to.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_event_handler {
        self.raw.handle.as_ptr()
    }

    /// Keeps `memory` until the thread has been destroyed, even if it never stops by itself.
    pub(crate) fn keep(&self, memory: impl IntoIterator<Item = Memory>) {
        lock(&self.raw.memory).extend(memory);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.raw, &other.raw)
    }

    pub(super) fn thread(&self) -> *mut flexio_thread {
        self.raw.thread.as_ptr()
    }
}

impl fmt::Debug for EventHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventHandler").field(&self.id()).finish()
    }
}
