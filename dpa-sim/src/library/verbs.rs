//! Devices, protection domains and memory regions.

use std::ffi::{c_char, c_int, c_void};

use flexio_sys::*;

use super::Ptr;
use super::{Handle, Instance, Library, shared};
use crate::config::LinkLayer;
use crate::host_memory::{self, HostMemory};
use crate::keys::{Backing, Key, Pd};
use crate::nic::rdma::{self, GID_TABLE_LEN};
use crate::refusal::{Refusal, Result, require};

const PHYSICAL_LINK_UP: u8 = 5;
/// The size of C's `struct ibv_context`.
pub(super) const CONTEXT_SIZE: usize = 328;
/// The smallest page of any host.
const PAGE: u64 = 4096;

/// A handle as a pointer-sized field of a struct that C reads.
pub(super) fn address_of(handle: Handle) -> u64 {
    handle.pointer::<u8>().addr() as u64
}

impl Library {
    pub(crate) fn ibv_get_device_list(&mut self, count: Ptr<c_int>) -> Result<Handle> {
        let mut instances = Instance::all();
        // The devices of the calling thread's simulator come first, for programs that take the
        // first device.
        instances.sort_by_key(|instance| instance.id != self.id);
        let of_instance = |instance: &Instance| {
            (0..instance.device_names.len())
                .map(|index| Handle::of_device(instance.id, index))
                .collect::<Vec<_>>()
        };
        let devices: Vec<_> = instances
            .iter()
            .flat_map(|instance| of_instance(instance))
            .collect();
        count
            .non_null()
            .map(|count| count.write(devices.len() as c_int))
            .transpose()?;
        Ok(shared::insert_list(self.id, &devices, instances))
    }

    pub(crate) fn ibv_free_device_list(&mut self, list: Ptr<*mut ibv_device>) -> Result {
        self.free_list(list)
    }

    fn device(&mut self, device: Ptr<ibv_device>) -> Result<usize> {
        self.own_device(device)
            .ok_or_else(|| self.bad_handle("ibv_device"))
    }

    fn own_device(&self, device: Ptr<ibv_device>) -> Option<usize> {
        (0..self.device_names.len())
            .find(|&index| Handle::of_device(self.id, index) == device.into())
    }

    /// `parent` may be another simulator's.
    pub(crate) fn is_scalable_function_of(
        &mut self,
        device: Ptr<ibv_device>,
        parent: Ptr<ibv_device>,
    ) -> Result<c_int> {
        let device = self.device(device)?;
        let own_parent = self.machine.board.config.parent_of(device);
        Ok((own_parent.is_some() && own_parent == self.own_device(parent)).into())
    }

    pub(crate) fn ibv_get_device_name(&mut self, device: Ptr<ibv_device>) -> Result<*const c_char> {
        self.device(device)
            .map(|index| self.device_names[index].as_ptr())
    }

    pub(crate) fn ibv_open_device(&mut self, device: Ptr<ibv_device>) -> Result<Handle> {
        let device = self.device(device)?;
        self.machine.nic.devices[device].contexts += 1;
        // The inline functions of `verbs.h` read the context's fields. If those are zero, they fall
        // back to the exported functions.
        Ok(self.create_struct::<ibv_context>(device, &[], &[0; CONTEXT_SIZE / 8]))
    }

    pub(crate) fn mlx5dv_open_device(
        &mut self,
        device: Ptr<ibv_device>,
        attr: Ptr<mlx5dv_context_attr>,
    ) -> Result<Handle> {
        let attr = attr.read().unwrap_or_default();
        require!(
            attr.comp_mask == 0 && attr.flags & !MLX5DV_CONTEXT_FLAGS_DEVX == 0,
            "an attribute is unknown"
        );
        self.ibv_open_device(device)
    }

    pub(crate) fn ibv_close_device(&mut self, context: Ptr<ibv_context>) -> Result {
        // rdma-core treats objects that remain as a leak, not as an error. Linux then ends the
        // context's DPA processes.
        self.get(context)?;
        for process in self.objects.children::<flexio_process>(context.into()) {
            let id = self.lookup::<flexio_process>(process)?.id;
            self.machine.kernel().stop_threads(id);
            self.machine.board.memories[id].is_dead = true;
            self.objects.mark_descendants(process, "ibv_context");
        }
        self.objects.detach_children(context.into(), "ibv_context");
        self.destroy_leaf(context)
            .map(|device| self.machine.nic.devices[device].contexts -= 1)
    }

    pub(super) fn create_pd_object(&mut self, pd: Pd, context: Handle) -> Handle {
        self.create_struct::<ibv_pd>(
            (pd, context),
            &[context],
            &[address_of(context), pd.number.into()],
        )
    }

    pub(crate) fn ibv_alloc_pd(&mut self, context: Ptr<ibv_context>) -> Result<Handle> {
        let pd = self
            .get(context)
            .map(|device| self.machine.board.create_pd(device))?;
        Ok(self.create_pd_object(pd, context.into()))
    }

    pub(crate) fn ibv_dealloc_pd(&mut self, pd: Ptr<ibv_pd>) -> Result {
        self.destroy_leaf(pd).map(drop)
    }

    pub(crate) fn ibv_reg_mr(
        &mut self,
        pd: Ptr<ibv_pd>,
        address: Ptr<c_void>,
        size: usize,
        access: c_int,
    ) -> Result<Handle> {
        self.ibv_reg_mr_iova2(pd, address, size, address.address() as u64, access as u32)
    }

    pub(crate) fn ibv_reg_mr_iova2(
        &mut self,
        domain: Ptr<ibv_pd>,
        address: Ptr<c_void>,
        size: usize,
        iova: u64,
        access: u32,
    ) -> Result<Handle> {
        let (addr, memory) = (address.address() as u64, || address.register(size));
        self.register(domain, addr, size as u64, iova, access as c_int, memory)
    }

    /// The simulator has no dma-buf exporter, so any regular file, such as a memfd, stands in for a
    /// dma-buf.
    pub(crate) fn ibv_reg_dmabuf_mr(
        &mut self,
        domain: Ptr<ibv_pd>,
        offset: u64,
        size: usize,
        iova: u64,
        fd: c_int,
        access: c_int,
    ) -> Result<Handle> {
        const ALLOWED: c_int = IBV_ACCESS_LOCAL_WRITE
            | IBV_ACCESS_REMOTE_WRITE
            | IBV_ACCESS_REMOTE_READ
            | IBV_ACCESS_REMOTE_ATOMIC
            | IBV_ACCESS_RELAXED_ORDERING;
        self.register(domain, offset, size as u64, iova, access, || {
            require!(
                access & !ALLOWED == 0,
                "a dma-buf cannot have the flags {access:#x}"
            );
            require!(
                offset % PAGE == iova % PAGE,
                "the offset {offset:#x} and the iova {iova:#x} do not lie equally far into a page"
            );
            let (file, is_writable) = host_memory::duplicate(fd).map_err(|error| {
                Refusal::new(format!("descriptor {fd}: {error}")).errno(libc::EBADF)
            })?;
            let Some(metadata) = file.metadata().ok().filter(|it| it.is_file()) else {
                return Err(Refusal::new(
                    "only a regular file, such as a memfd, can stand for a dma-buf",
                ));
            };
            require!(
                offset.saturating_add(size as u64) <= metadata.len(),
                "{size} bytes at {offset:#x} run past the dma-buf's {}",
                metadata.len()
            );
            require!(
                is_writable,
                EACCES,
                "the dma-buf is not open for reading and writing"
            );
            Ok(HostMemory::DmaBuf(file, offset))
        })
    }

    /// Creates a memory region. `addr` is the value of the `ibv_mr`'s field of that name.
    fn register(
        &mut self,
        domain: Ptr<ibv_pd>,
        addr: u64,
        len: u64,
        iova: u64,
        access: c_int,
        memory: impl FnOnce() -> Result<HostMemory>,
    ) -> Result<Handle> {
        let (pd, context) = self.get(domain)?;
        require!(
            len > 0 && iova.checked_add(len).is_some(),
            "a region cannot have {len} bytes at {iova:#x}"
        );
        let is_written_remotely =
            access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0;
        require!(
            !is_written_remotely || access & IBV_ACCESS_LOCAL_WRITE != 0,
            "remote writes need local writes too"
        );
        let key = self.machine.board.create_key(Key {
            pd,
            start: iova,
            len,
            access,
            backing: Backing::host(memory()?),
        });
        let number = u64::from(key.0);
        let fields = [
            address_of(context),
            address_of(domain.into()),
            addr,
            len,
            number << 32,
            number,
        ];
        Ok(self.create_struct::<ibv_mr>(key, &[domain.into()], &fields))
    }

    pub(crate) fn ibv_dereg_mr(&mut self, region: Ptr<ibv_mr>) -> Result {
        self.destroy_leaf(region)
            .map(|key| self.machine.destroy_key(key))
    }

    fn port(&mut self, context: Ptr<ibv_context>, port: u32) -> Result<usize> {
        require!(port == 1, "the device has only port 1");
        self.get(context)
    }

    pub(super) fn active_mtu(&self) -> ibv_mtu {
        /// The bytes of a frame that the InfiniBand transport, UDP, IPv6 and Ethernet headers take
        /// up.
        const ROCE_OVERHEAD: usize = 110;
        let fits = |mtu: &u32| (128 << mtu) + ROCE_OVERHEAD <= self.machine.board.config.max_frame;
        (IBV_MTU_256..=IBV_MTU_4096)
            .rfind(fits)
            .unwrap_or(IBV_MTU_256)
    }

    pub(crate) fn ibv_query_port(
        &mut self,
        context: Ptr<ibv_context>,
        port: u8,
        out: Ptr<ibv_port_attr>,
    ) -> Result {
        let device = self.port(context, port.into())?;
        let (link_layer, lid) = match self.machine.board.config.link_layer {
            LinkLayer::Ethernet => (IBV_LINK_LAYER_ETHERNET, 0),
            LinkLayer::InfiniBand => (IBV_LINK_LAYER_INFINIBAND, rdma::lid(device)),
        };
        out.write(ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            max_mtu: IBV_MTU_4096,
            active_mtu: self.active_mtu(),
            gid_tbl_len: GID_TABLE_LEN as c_int,
            max_msg_sz: 1 << 30,
            pkey_tbl_len: 1,
            phys_state: PHYSICAL_LINK_UP,
            link_layer,
            lid,
            ..ibv_port_attr::default()
        })
    }

    fn gid(&mut self, context: Ptr<ibv_context>, port: u32, index: u32) -> Result<ibv_gid_entry> {
        let device = self.port(context, port)?;
        require!(
            index < GID_TABLE_LEN,
            "the GID table has {GID_TABLE_LEN} entries"
        );
        let (raw, gid_type) = self
            .machine
            .pipeline()
            .gid_entry(device, index)
            .ok_or_else(|| {
                Refusal::new("that GID is not in use")
                    .errno(libc::ENODATA)
                    .silent()
            })?;
        let gid = ibv_gid { raw };
        Ok(ibv_gid_entry {
            gid,
            gid_index: index,
            port_num: port,
            gid_type,
            ndev_ifindex: 0,
        })
    }

    pub(crate) fn ibv_query_gid(
        &mut self,
        context: Ptr<ibv_context>,
        port: u8,
        index: c_int,
        out: Ptr<ibv_gid>,
    ) -> Result {
        out.write(self.gid(context, port.into(), index as u32)?.gid)
    }

    pub(crate) fn _ibv_query_gid_ex(
        &mut self,
        context: Ptr<ibv_context>,
        port: u32,
        index: u32,
        out: Ptr<ibv_gid_entry>,
        flags: u32,
        size: usize,
    ) -> Result {
        require!(
            flags == 0 && size >= size_of::<ibv_gid_entry>(),
            "the flags must be 0, and the entry whole"
        );
        out.write(self.gid(context, port, index)?)
    }
}
