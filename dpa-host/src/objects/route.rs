//! Which device a queue is on, and through which outbox a thread rings it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use dpa_abi::descriptor;
use flexio_sys::{Padded, flexio_outbox, flexio_outbox_attr, flexio_uar, ibv_context, ibv_pd};

use super::{Handle, owned};
use crate::error::require;
use crate::{Device, Process, Result};

/// The way from a process's threads to a group of queues.
///
/// Any route but [`home`](Self::home) costs two system calls a doorbell.
#[derive(Clone)]
pub struct Route {
    way: Arc<Way>,
    process: Process,
}

enum Way {
    Home,
    OwnOutbox(Handle<flexio_outbox>),
    Extended {
        uar: Handle<flexio_uar>,
        pd: Handle<ibv_pd>,
        domain: u32,
        device: Device,
    },
}

impl Route {
    /// Queues on the process's device, rung through its default outbox.
    pub fn home(process: &Process) -> Self {
        Self::new(process, Way::Home)
    }

    /// Queues on the process's device, rung through a new outbox that only they use.
    pub fn own_outbox(process: &Process) -> Result<Self> {
        let mut attr = Padded::<flexio_outbox_attr>::default();
        // SAFETY: the process is live and is kept.
        let outbox = unsafe {
            owned!(process.calls(), flexio_outbox_create(process.as_ptr(), attr.as_mut_ptr(); out), flexio_outbox_destroy)
        }?;
        Ok(Self::new(process, Way::OwnOutbox(outbox)))
    }

    /// Queues on another function of the card, such as its second port. A frame that crosses
    /// between routes with different devices is copied, since a key serves one device.
    pub fn other_device(process: &Process, device: &Device) -> Result<Self> {
        static NEXT_DOMAIN: AtomicU32 = AtomicU32::new(1);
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
        let home_uar = Self::home(process).uar();
        // SAFETY: the process and the device are live and are kept.
        let uar = unsafe {
            owned!(process.calls(), flexio_uar_extend(home_uar, device.as_ptr(); out), flexio_uar_destroy)
        }?;
        let domain = NEXT_DOMAIN.fetch_add(1, Ordering::Relaxed);
        Ok(Self::new(
            process,
            Way::Extended {
                uar,
                pd,
                domain,
                device: device.clone(),
            },
        ))
    }

    fn new(process: &Process, way: Way) -> Self {
        Self {
            way: Arc::new(way),
            process: process.clone(),
        }
    }

    /// The device that the queues are on.
    pub fn device(&self) -> &Device {
        match &*self.way {
            Way::Extended { device, .. } => device,
            _ => self.process.device(),
        }
    }

    /// The number by which a thread chooses the outbox, if it is not the default one.
    pub fn outbox_id(&self) -> Option<u32> {
        let Way::OwnOutbox(outbox) = &*self.way else {
            return None;
        };
        Some(outbox.get(|api| api.flexio_outbox_get_id))
    }

    /// The number by which a thread points its outbox at the queues' device.
    pub fn device_id(&self) -> u32 {
        // SAFETY: the UAR lives as long as the route.
        unsafe { (self.process.calls().api.flexio_uar_get_extended_id)(self.uar()) }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Keys are good for every route with the same number.
    pub(crate) fn domain(&self) -> u32 {
        match *self.way {
            Way::Extended { domain, .. } => domain,
            _ => 0,
        }
    }

    pub(crate) fn descriptor(&self) -> descriptor::Route {
        let none = descriptor::Route::default();
        match (self.outbox_id(), &*self.way) {
            (Some(id), _) => descriptor::Route {
                flags: descriptor::Route::OWN_OUTBOX,
                outbox: id as u16,
                ..none
            },
            (_, Way::Extended { .. }) => descriptor::Route {
                flags: descriptor::Route::OTHER_DEVICE,
                device: self.device_id() as u16,
                home_device: Self::home(&self.process).device_id() as u16,
                ..none
            },
            _ => none,
        }
    }

    /// The other device; null, which libflexio takes for the process's own, if there is none.
    pub(super) fn context(&self) -> *mut ibv_context {
        match &*self.way {
            Way::Extended { device, .. } => device.as_ptr(),
            _ => std::ptr::null_mut(),
        }
    }

    pub(super) fn protection_domain(&self) -> *mut ibv_pd {
        match &*self.way {
            Way::Extended { pd, .. } => pd.as_ptr(),
            _ => self.process.protection_domain(),
        }
    }

    pub(super) fn uar_id(&self) -> u32 {
        // SAFETY: the UAR lives as long as the route.
        unsafe { (self.process.calls().api.flexio_uar_get_id)(self.uar()) }
    }

    fn uar(&self) -> *mut flexio_uar {
        match &*self.way {
            Way::Home => self.process.handle().get(|api| api.flexio_process_get_uar),
            Way::OwnOutbox(outbox) => outbox.get(|api| api.flexio_outbox_get_uar),
            Way::Extended { uar, .. } => uar.as_ptr(),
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
