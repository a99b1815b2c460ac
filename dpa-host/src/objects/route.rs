//! Which device a queue is on, and through which outbox a thread rings it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use dpa_abi::descriptor;
use flexio_sys::{Api, Padded, flexio_outbox, flexio_outbox_attr, flexio_uar, ibv_context, ibv_pd};

use super::handle::GetterResult;
use super::process::RawProcess;
use super::{Borrowed, Handle, getter, owned};
use crate::error::require;
use crate::{Device, Error, Process, Result};

/// The device that a group of queues is on, and the outbox through which threads ring their doorbells.
///
/// Any route but [`home`](Self::home) costs two system calls a doorbell.
#[derive(Clone)]
pub struct Route {
    raw: Arc<RawRoute>,
    process: Process,
}

/// The raw owner of a route.
pub(super) struct RawRoute {
    kind: Kind,
    process: Arc<RawProcess>,
}

impl RawRoute {
    pub(super) fn device(&self) -> &Device {
        match &self.kind {
            Kind::Extended { device, .. } => device,
            _ => &self.process.device,
        }
    }
}

enum Kind {
    Home,
    OwnOutbox {
        _outbox: Handle<flexio_outbox>,
        id: u32,
        uar: Uar,
    },
    Extended {
        _uar: Handle<flexio_uar>,
        uar: Uar,
        pd: Handle<ibv_pd>,
        doorbells: descriptor::Route,
        domain: u32,
        device: Device,
    },
}

/// A doorbell page that something else owns.
pub(super) struct Uar {
    object: Borrowed<flexio_uar>,
    id: u32,
}

impl Uar {
    /// # Safety
    ///
    /// `uar` is live for as long as the result is.
    pub(super) unsafe fn new(api: &Api, uar: *mut flexio_uar) -> Result<Self> {
        // SAFETY: passed on from the caller.
        let id = unsafe { (api.flexio_uar_get_id)(uar) };
        let uar = uar
            .checked()
            .zip(id.checked())
            .map(|(object, id)| Self { object, id });
        uar.ok_or_else(|| Error::flexio("flexio_uar_get_id", -1))
    }

    /// The number by which a thread points its outbox at this page's device.
    fn device_id(&self, api: &Api) -> Result<u32> {
        // SAFETY: `new` was promised that the UAR is live.
        let id = unsafe { (api.flexio_uar_get_extended_id)(self.object.as_ptr()) };
        id.checked()
            .ok_or_else(|| Error::flexio("flexio_uar_get_extended_id", -1))
    }
}

impl Route {
    /// Queues on the process's device, rung through its default outbox.
    pub fn home(process: &Process) -> Self {
        Self::new(process, Kind::Home)
    }

    /// Queues on the process's device, rung through a new outbox that only they use.
    pub fn own_outbox(process: &Process) -> Result<Self> {
        let mut attr = Padded::<flexio_outbox_attr>::default();
        // SAFETY: the process is live and is kept.
        let outbox = unsafe {
            owned!(process.calls(), flexio_outbox_create(process.as_ptr(), attr.as_mut_ptr(); out), flexio_outbox_destroy)
        }?;
        let id = getter!(outbox, flexio_outbox_get_id)?;
        // SAFETY: the outbox keeps its UAR, and is kept beside it.
        let uar = unsafe {
            Uar::new(
                process.calls().api,
                getter!(outbox, flexio_outbox_get_uar)?.as_ptr(),
            )
        }?;
        Ok(Self::new(
            process,
            Kind::OwnOutbox {
                _outbox: outbox,
                id,
                uar,
            },
        ))
    }

    /// Queues on another function of the card, such as its second port.
    pub fn other_device(process: &Process, device: &Device) -> Result<Self> {
        static NEXT_DOMAIN: AtomicU32 = AtomicU32::new(1);
        require!(
            std::ptr::eq(device.api(), process.device().api()),
            WrongOwner,
            "the device and the process come from different libraries"
        );
        // The header promises that libflexio refuses this, but it does not.
        require!(
            device.name() != process.device().name(),
            "`{}` is the process's own device",
            device.name()
        );
        // SAFETY: the device is live and is kept.
        let pd = unsafe {
            owned!(
                device.calls(),
                ibv_alloc_pd(device.as_ptr()),
                ibv_dealloc_pd
            )
        }?;
        let (api, home) = (process.calls().api, &process.raw().uar);
        // SAFETY: the process and the device are live and are kept.
        let extended = unsafe {
            owned!(process.calls(), flexio_uar_extend(home.object.as_ptr(), device.as_ptr(); out), flexio_uar_destroy)
        }?;
        // SAFETY: its owner is kept beside it.
        let uar = unsafe { Uar::new(api, extended.as_ptr()) }?;
        let doorbells = descriptor::Route {
            flags: descriptor::Route::OTHER_DEVICE,
            outbox: 0,
            device: uar.device_id(api)? as u16,
            home_device: home.device_id(api)? as u16,
        };
        let (domain, device) = (NEXT_DOMAIN.fetch_add(1, Ordering::Relaxed), device.clone());
        Ok(Self::new(
            process,
            Kind::Extended {
                _uar: extended,
                uar,
                pd,
                doorbells,
                domain,
                device,
            },
        ))
    }

    fn new(process: &Process, kind: Kind) -> Self {
        Self {
            raw: Arc::new(RawRoute {
                kind,
                process: process.raw().clone(),
            }),
            process: process.clone(),
        }
    }

    /// The device that the queues are on.
    pub fn device(&self) -> &Device {
        self.raw.device()
    }

    /// The number by which a thread chooses the outbox, if it is not the default one.
    pub fn outbox_id(&self) -> Option<u32> {
        match self.raw.kind {
            Kind::OwnOutbox { id, .. } => Some(id),
            _ => None,
        }
    }

    /// The number by which a thread points its outbox at the queues' device.
    pub fn device_id(&self) -> Result<u32> {
        self.uar().device_id(self.process.calls().api)
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    pub(super) fn raw(&self) -> Arc<RawRoute> {
        self.raw.clone()
    }

    /// Whether the queues are on the process's own device.
    pub(crate) fn is_on_own_device(&self) -> bool {
        self.domain() == 0
    }

    /// Numbers the route's protection domain; 0 is the process's own. A key is valid on every route
    /// with the same number.
    pub(crate) fn domain(&self) -> u32 {
        match self.raw.kind {
            Kind::Extended { domain, .. } => domain,
            _ => 0,
        }
    }

    pub(crate) fn descriptor(&self) -> descriptor::Route {
        let none = descriptor::Route::default();
        match self.raw.kind {
            Kind::Home => none,
            Kind::OwnOutbox { id, .. } => descriptor::Route {
                flags: descriptor::Route::OWN_OUTBOX,
                outbox: id as u16,
                ..none
            },
            Kind::Extended { doorbells, .. } => doorbells,
        }
    }

    /// The other device's context, or null, which to libflexio means the process's own device.
    pub(super) fn context(&self) -> *mut ibv_context {
        match &self.raw.kind {
            Kind::Extended { device, .. } => device.as_ptr(),
            _ => std::ptr::null_mut(),
        }
    }

    pub(super) fn protection_domain(&self) -> *mut ibv_pd {
        match &self.raw.kind {
            Kind::Extended { pd, .. } => pd.as_ptr(),
            _ => self.raw.process.pd.as_ptr(),
        }
    }

    pub(super) fn uar_id(&self) -> u32 {
        self.uar().id
    }

    fn uar(&self) -> &Uar {
        match &self.raw.kind {
            Kind::Home => &self.raw.process.uar,
            Kind::OwnOutbox { uar, .. } | Kind::Extended { uar, .. } => uar,
        }
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("device", self.device())
            .field("outbox", &self.outbox_id())
            .finish()
    }
}
