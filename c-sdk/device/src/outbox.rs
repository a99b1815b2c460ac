//! Choosing where doorbells go. The doorbells themselves are inline, in the headers.

use device_rt::abi::rtos::{ThreadContext, outbox, syscall};
use device_rt::raw::{context, fence, read_outbox};

use crate::Status;
use crate::continuation::remember;
use crate::thread::Metadata;

/// Points the outbox at a device.
///
/// # Safety
///
/// The doorbells that follow are that device's.
pub(crate) unsafe fn point_at(device: u32) -> Status {
    // SAFETY: the context and this register are always readable. The caller answers for the rest.
    unsafe {
        // A write that is still on its way must not follow the outbox to its new target.
        read_outbox(outbox::CONTROL);
        fence::io();
        let arguments = [(device as u16).into(), (*context()).outbox_base, 0];
        Status::of_call(syscall::SET_OUTBOX_DEVICE, arguments)
    }
}

c_functions! {
    fn flexio_dev_outbox_config(context: *mut ThreadContext, id: u16) -> Status {
        fence::io();
        flexio_dev_outbox_config_fast(context, id)
    }

    /// C does not see its result.
    fn flexio_dev_outbox_config_fast(_: *mut ThreadContext, id: u16) -> Status {
        let status = Status::of_call(syscall::SET_OUTBOX, [id.into(), 0, 0]);
        if let Status::Success = status {
            remember(|choices| choices.outbox = Some(id));
        }
        status
    }

    fn flexio_dev_outbox_config_uar_extension(_: *mut ThreadContext, device: u32) -> Status {
        let status = point_at(device);
        // A print must know where to point the outbox afterwards.
        if let (Status::Success, Some(metadata)) = (&status, Metadata::current()) {
            (*metadata).device = device;
        }
        status
    }

    fn flexio_dev_cross_device_ring_db(device: u32, queue: u32, index: u32) -> Status {
        let arguments = [(device as u16).into(), queue.into(), index.into()];
        Status::of_call(syscall::CROSS_DEVICE_DOORBELL, arguments)
    }
}
