//! Memory that another driver exports as a dma-buf, such as a GPU's.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use dpa_abi::MemoryKey;
use flexio_sys::ibv_mr;

use super::handle::last_error;
use super::route::RawRoute;
use super::{Handle, Memory};
use crate::error::{require, require_within};
use crate::{Error, Result, Route};

const REGISTER: &str = "ibv_reg_dmabuf_mr";

/// A range of a dma-buf, for a [region](crate::rdma::DmaBufRegion) or for
/// [packet buffers](crate::ThreadBuilder::dma_buf_queue). Clones share the descriptor.
///
/// Only the NIC and the memory's owner reach the bytes. This program may have no mapping of them,
/// so there is no pointer and no copy:
///
/// ```compile_fail,E0599
/// fn peek(memory: &dpa_host::DmaBuf) {
///     memory.as_ptr();
/// }
/// ```
#[derive(Clone, Debug)]
pub struct DmaBuf {
    fd: Arc<OwnedFd>,
    offset: u64,
    len: usize,
    /// The address by which the NIC names the first byte.
    address: u64,
}

/// The keys of a [`DmaBuf`] on one function.
pub(crate) struct DmaBufKeys {
    _region: Handle<ibv_mr>,
    _route: Arc<RawRoute>,
    pub(crate) local: MemoryKey,
    pub(crate) remote: MemoryKey,
}

impl DmaBuf {
    /// The `len` bytes at `offset` in the dma-buf `fd`. Requests name them from the address `offset`.
    pub fn new(fd: impl Into<OwnedFd>, offset: u64, len: usize) -> Result<Self> {
        let fd = Arc::new(fd.into());
        Self {
            fd,
            offset,
            len,
            address: offset,
        }
        .checked()
    }

    /// Has requests name the first byte `address` instead, such as the GPU's own for it. It must lie
    /// as far into a page as the offset does.
    pub fn with_address(self, address: u64) -> Result<Self> {
        let (offset, page) = (self.offset, rustix::param::page_size() as u64);
        require!(
            address % page == offset % page,
            "the address {address:#x} and the offset {offset:#x} must lie equally far into a page of {page} bytes"
        );
        Self { address, ..self }.checked()
    }

    /// The `len` bytes from `start` in this range. They keep their addresses.
    pub fn slice(&self, start: usize, len: usize) -> Result<Self> {
        require_within!(
            "start + len",
            start.saturating_add(len),
            0..=self.len,
            "{len} bytes from {start} run past the {} of the dma-buf range",
            self.len
        );
        let (offset, address) = (self.offset + start as u64, self.address + start as u64);
        Self {
            fd: self.fd.clone(),
            offset,
            len,
            address,
        }
        .checked()
    }

    fn checked(self) -> Result<Self> {
        let (start, len) = (self.offset.max(self.address), self.len);
        require!(
            len != 0 && start.checked_add(len as u64).is_some(),
            "a dma-buf range cannot have {len} bytes at {start:#x}"
        );
        Ok(self)
    }

    /// The number by which requests name the first byte. It is no pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Lets the queues of `route` reach it with `access`.
    pub(crate) fn register_on(&self, route: &Route, access: i32) -> Result<Arc<DmaBufKeys>> {
        let calls = route.process().calls();
        let register = calls.api.ibv_reg_dmabuf_mr;
        let register = register.ok_or_else(|| Error::missing(REGISTER, "rdma-core 34 or later"))?;
        let (pd, fd) = (route.protection_domain(), self.fd.as_raw_fd());
        let region = {
            let _guard = calls.lock();
            // SAFETY: the domain and the descriptor are live, and no memory of this program is named.
            let region = unsafe { register(pd, self.offset, self.len, self.address, fd, access) };
            NonNull::new(region).ok_or_else(|| last_error(REGISTER))?
        };
        // SAFETY: the region is new and live, and the route keeps its protection domain.
        unsafe {
            Ok(Arc::new(DmaBufKeys {
                local: MemoryKey(region.as_ref().lkey),
                remote: MemoryKey(region.as_ref().rkey),
                _region: Handle::new(calls, region, calls.api.ibv_dereg_mr, "ibv_dereg_mr"),
                _route: route.raw(),
            }))
        }
    }
}

impl DmaBufKeys {
    /// Keeps the memory registered.
    pub(crate) fn keep(self: &Arc<Self>) -> Memory {
        Memory::DmaBuf(self.clone())
    }
}
