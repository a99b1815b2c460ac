//! Translates the few values that differ between the C program and the simulator.
//!
//! C reads the fields of an `ibv_device`, which to the simulator is only a number; and it knows
//! `flexio_hw_rpc` by its address in `libflexio.so`.

use std::any::Any;
use std::ffi::CStr;
use std::ptr;

use flexio_sys::Api;
use flexio_sys::signature::*;

use crate::sysfs::Sysfs;

/// `struct ibv_device` of `verbs.h`.
#[repr(C)]
struct Device {
    unused: [usize; 2],
    node_type: c_int,
    transport_type: c_int,
    name: [u8; 64],
    verbs_name_and_path: [u8; 64 + 256],
    sysfs_path: [u8; 256],
}

const IBV_NODE_CA: c_int = 1;

pub(crate) struct Adapter {
    /// The simulator's device handles, and our `ibv_device` structs in the same order. Both end with null.
    sim_devices: Vec<usize>,
    c_devices: Vec<usize>,
    rpc_key: usize,
    /// The device that the current call was given.
    last_device: usize,
}

impl Adapter {
    pub(crate) fn new(api: &Api, names: &[String], sysfs: &Sysfs) -> Self {
        // SAFETY: the count may be null. The process has one simulator, so the list has its devices
        // in order and then null.
        let sim_devices = unsafe {
            let list = (api.ibv_get_device_list)(ptr::null_mut());
            let sim_devices =
                std::slice::from_raw_parts(list.cast::<usize>(), names.len() + 1).to_vec();
            (api.ibv_free_device_list)(list);
            sim_devices
        };
        let describe = |name: &String| {
            let device = Box::leak(Box::new(Device {
                unused: [0; 2],
                node_type: IBV_NODE_CA,
                transport_type: 0,
                name: [0; _],
                verbs_name_and_path: [0; _],
                sysfs_path: [0; _],
            }));
            device.name[..name.len()].copy_from_slice(name.as_bytes());
            let directory = sysfs.directory_of(name).unwrap_or_default();
            let path = directory.as_os_str().as_encoded_bytes();
            if path.len() < device.sysfs_path.len() {
                device.sysfs_path[..path.len()].copy_from_slice(path);
            }
            ptr::from_mut(device).expose_provenance()
        };
        Self {
            sim_devices,
            c_devices: names.iter().map(describe).chain([0]).collect(),
            rpc_key: api.flexio_hw_rpc.map_or(0, |function| function as usize),
            last_device: 0,
        }
    }

    /// Replaces a device pointer or the RPC key by the simulator's own. Other values pass unchanged.
    pub(crate) fn translate_argument<T: Any>(&mut self, mut value: T) -> T {
        let any: &mut dyn Any = &mut value;
        if let Some(device) = any.downcast_mut::<*mut ibv_device>() {
            self.last_device = device.addr();
            if let Some(index) = self
                .c_devices
                .iter()
                .position(|&known| known == device.addr())
            {
                *device = ptr::without_provenance_mut(self.sim_devices[index]);
            }
        } else if let Some(key) = any.downcast_mut::<*mut flexio_func_t>()
            && is_rpc_key(key.cast())
        {
            *key = ptr::without_provenance_mut(self.rpc_key);
        }
        value
    }

    /// Puts our `ibv_device` pointers into a returned device list or context.
    ///
    /// # Safety
    /// The simulator has just returned `result`.
    pub(crate) unsafe fn patch_result(&self, result: &dyn Any) {
        if let Some(list) = result.downcast_ref::<*mut *mut ibv_device>()
            && !list.is_null()
        {
            // SAFETY: the list is the program's until it frees it, and is as long as ours.
            unsafe {
                list.cast::<usize>()
                    .copy_from(self.c_devices.as_ptr(), self.c_devices.len())
            };
        } else if let Some(context) = result.downcast_ref::<*mut ibv_context>()
            && !context.is_null()
        {
            // SAFETY: a new context is real memory that the simulator never reads. Its first field
            // is its device.
            unsafe { context.cast::<usize>().write(self.last_device) };
        }
    }

    /// Fills in the device of the context that a call of librdmacm has given an identifier.
    ///
    /// # Safety
    /// The simulator has just served the call `name`, with these arguments and this result.
    pub(crate) unsafe fn patch_cm_result(
        &self,
        name: &str,
        arguments: &[&dyn Any],
        result: &dyn Any,
    ) {
        // SAFETY: after either call has succeeded, its identifier or event is live. A context is
        // real memory that the simulator never reads, and its first field is its device.
        unsafe {
            let id = match (name, arguments, result.downcast_ref::<c_int>()) {
                ("rdma_bind_addr", [id, _], Some(0)) => {
                    id.downcast_ref::<*mut rdma_cm_id>().copied()
                }
                ("rdma_get_cm_event", [_, out], Some(0)) => out
                    .downcast_ref::<*mut *mut rdma_cm_event>()
                    .map(|&out| (**out).id),
                _ => None,
            };
            if let Some(device) = id.and_then(|id| (*id).verbs.cast::<usize>().as_mut())
                && let Some(index) = self.sim_devices.iter().position(|known| known == device)
            {
                *device = self.c_devices[index];
            }
        }
    }
}

/// A program that is not position-independent has an address of its own for the function.
fn is_rpc_key(key: *const c_void) -> bool {
    // SAFETY: zeroes are a `Dl_info`. `dladdr` takes any address, and names it by a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(key, &mut found) != 0
            && !found.dli_sname.is_null()
            && CStr::from_ptr(found.dli_sname) == c"flexio_hw_rpc"
    }
}
