//! The table's `is_scalable_function_of` entry for loaded libraries.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::ibv_device;

/// Where `struct ibv_device` of `verbs.h` has `ibdev_path`, the device's directory in sysfs.
const IBDEV_PATH: usize = 408;

/// # Safety
/// Both must be entries of a live device list.
pub(crate) unsafe extern "C" fn is_scalable_function_of(
    device: *mut ibv_device,
    parent: *mut ibv_device,
) -> c_int {
    let [device, parent] = [device, parent].map(|entry| {
        // SAFETY: the caller vouches for the struct, whose path is a C string.
        let path = unsafe { CStr::from_ptr(entry.cast::<c_char>().add(IBDEV_PATH)) };
        bus_device(Path::new(OsStr::from_bytes(path.to_bytes())))
    });
    // Linux puts a scalable function's directory inside its parent's, and gives it a number.
    let is_inside = |(device, parent): (PathBuf, PathBuf)| {
        device.parent() == Some(&parent) && device.join("sfnum").exists()
    };
    device.zip(parent).is_some_and(is_inside).into()
}

fn bus_device(sysfs: &Path) -> Option<PathBuf> {
    sysfs.join("device").canonicalize().ok()
}
