//! Choosing where doorbells go. The doorbells themselves are inline, in the headers.

use device_rt::abi::rtos::{ThreadContext, outbox, syscall};
use device_rt::raw::{context, fence, read_outbox};

use crate::Status;
use crate::continuation::save_config;
use crate::thread::Metadata;

/// Points the outbox at a device.
///
/// # Safety
///
/// The doorbells that follow must be for queues of `device`.
pub(crate) unsafe fn select_device(device: u32) -> Status {
    // SAFETY: the context and this register are always readable. The caller vouches for `device`.
    unsafe {
        // Flush pending outbox writes, so that none goes to the new device.
        read_outbox(outbox::CONTROL);
        fence::io();
        let arguments = [(device as u16).into(), (*context()).outbox_base, 0];
        Status::from_syscall(syscall::SET_OUTBOX_DEVICE, arguments)
    }
}

c_functions! {
    fn flexio_dev_outbox_config(context: *mut ThreadContext, id: u16) -> Status {
        fence::io();
        flexio_dev_outbox_config_fast(context, id)
    }

    /// The header declares it `void`; only `flexio_dev_outbox_config` uses the result.
    fn flexio_dev_outbox_config_fast(_: *mut ThreadContext, id: u16) -> Status {
        let status = Status::from_syscall(syscall::SET_OUTBOX, [id.into(), 0, 0]);
        if let Status::Success = status {
            save_config(|config| config.outbox = Some(id));
        }
        status
    }

    fn flexio_dev_outbox_config_uar_extension(_: *mut ThreadContext, device: u32) -> Status {
        let status = select_device(device);
        // A print selects its stream's device, and must then restore this one.
        if let (Status::Success, Some(metadata)) = (&status, Metadata::current()) {
            (*metadata).device = device;
        }
        status
    }

    fn flexio_dev_cross_device_ring_db(device: u32, queue: u32, index: u32) -> Status {
        let arguments = [(device as u16).into(), queue.into(), index.into()];
        Status::from_syscall(syscall::CROSS_DEVICE_DOORBELL, arguments)
    }
}
