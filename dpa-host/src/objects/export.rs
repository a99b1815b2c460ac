//! What newer releases of rdma-core can hand to another process or driver.

use std::fmt;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::NonNull;

use flexio_sys::{
    Api, MLX5DV_UAR_ALLOC_TYPE_NC, MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, mlx5dv_devx_uar,
    mlx5dv_export_sizes,
};

use super::handle::last_error;
use super::system;
use crate::{Device, Error, Result};

/// A page of doorbells for the host, allocated through DevX. It is not the UAR of a DPA process.
pub struct DevxUar {
    uar: NonNull<mlx5dv_devx_uar>,
    device: Device,
}

// SAFETY: rdma-core ties it to no thread, and each call on it holds the device's lock.
unsafe impl Send for DevxUar {}
// SAFETY: as for `Send`.
unsafe impl Sync for DevxUar {}

impl DevxUar {
    /// Allocates a non-cached page: one of its own if rdma-core can, or else the device's shared one.
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: the device is live and is kept.
        let allocate =
            |kind| unsafe { system!(device.calls(), mlx5dv_devx_alloc_uar(device.as_ptr(), kind)) };
        let uar = match allocate(MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED) {
            Err(Error::System { cause, .. }) if cause.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                allocate(MLX5DV_UAR_ALLOC_TYPE_NC)
            }
            dedicated => dedicated,
        }?;
        Ok(Self {
            uar,
            device: device.clone(),
        })
    }

    /// The firmware's number for the page.
    pub fn page_id(&self) -> u32 {
        // SAFETY: the UAR is live, and its number never changes.
        unsafe { self.uar.as_ref() }.page_id
    }

    /// Exports the page as a new dma-buf. It needs rdma-core 62.
    pub fn export_dmabuf(&self) -> Result<OwnedFd> {
        const NAME: &str = "mlx5dv_devx_uar_export_dmabuf_fd";
        let export = self.device.api().mlx5dv_devx_uar_export_dmabuf_fd;
        let export = export.ok_or_else(|| Error::missing(NAME, "rdma-core 62 or later"))?;
        let _guard = self.device.calls().lock();
        // SAFETY: the UAR is live, and a descriptor that comes back is new and the caller's.
        unsafe {
            match export(self.as_ptr()) {
                ..0 => Err(last_error(NAME)),
                fd => Ok(OwnedFd::from_raw_fd(fd)),
            }
        }
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut mlx5dv_devx_uar {
        self.uar.as_ptr()
    }
}

impl Drop for DevxUar {
    fn drop(&mut self) {
        let _guard = self.device.calls().lock();
        // SAFETY: this is the only owner, and the device is still open.
        unsafe { (self.device.api().mlx5dv_devx_free_uar)(self.as_ptr()) }
    }
}

impl fmt::Debug for DevxUar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DevxUar").field(&self.page_id()).finish()
    }
}

/// The sizes in bytes of the buffers that rdma-core fills when it exports an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportSizes {
    /// For a virtio access region.
    pub var: usize,
    /// For DevX user memory.
    pub devx_umem: usize,
    /// For a DevX object.
    pub devx_object: usize,
}

impl ExportSizes {
    /// Asks the library, as C's `mlx5dv_get_export_sizes` does. It needs rdma-core 63.
    pub fn query(api: &Api) -> Result<Self> {
        let query = api._mlx5dv_get_export_sizes;
        let query = query
            .ok_or_else(|| Error::missing("mlx5dv_get_export_sizes", "rdma-core 63 or later"))?;
        let mut sizes = mlx5dv_export_sizes::default();
        // SAFETY: the size is the struct's own.
        unsafe { query(&raw mut sizes, size_of_val(&sizes)) };
        Ok(Self {
            var: sizes.var_attrs_size as usize,
            devx_umem: sizes.devx_umem_attrs_size as usize,
            devx_object: sizes.devx_obj_attrs_size as usize,
        })
    }
}
