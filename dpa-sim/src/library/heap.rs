//! The device heap, and memory keys over it.

use std::ffi::{c_int, c_void};

use flexio_sys::*;

use super::Library;
use super::Ptr;
use crate::keys::{Backing, Key};
use crate::memory::{HEAP, Owner};
use crate::refusal::{Refusal, Result, require};

impl Library {
    pub(crate) fn flexio_buf_dev_alloc(
        &mut self,
        process: Ptr<flexio_process>,
        size: usize,
        out: Ptr<u64>,
    ) -> Result {
        let process = self.process(process)?;
        out.require()?.write(
            self.machine
                .kernel()
                .allocate(process, size, Owner::Caller)?,
        )
    }

    pub(crate) fn flexio_buf_dev_free(
        &mut self,
        process: Ptr<flexio_process>,
        address: u64,
    ) -> Result {
        let process = self.process(process)?;
        if address == 0 {
            Ok(())
        } else {
            self.machine.free(process, address)
        }
    }

    pub(crate) fn flexio_buf_dev_memset(
        &mut self,
        process: Ptr<flexio_process>,
        value: c_int,
        size: usize,
        to: u64,
    ) -> Result {
        let process = self.process(process)?;
        self.machine.fill_heap(process, to, size, value as u8)
    }

    pub(crate) fn flexio_copy_from_host(
        &mut self,
        process: Ptr<flexio_process>,
        from: Ptr<c_void>,
        size: usize,
        out: Ptr<u64>,
    ) -> Result {
        let (process, bytes, out) = (self.process(process)?, from.bytes(size)?, out.require()?);
        let address = self
            .machine
            .kernel()
            .allocate(process, size, Owner::Caller)?;
        let copied = self.machine.copy_to_heap(process, address, bytes);
        copied.inspect_err(|_| self.machine.board.memories[process].free(address))?;
        out.write(address)
    }

    pub(crate) fn flexio_host2dev_memcpy(
        &mut self,
        process: Ptr<flexio_process>,
        from: Ptr<c_void>,
        size: usize,
        to: u64,
    ) -> Result {
        let process = self.process(process)?;
        self.machine.copy_to_heap(process, to, from.bytes(size)?)
    }

    pub(crate) fn flexio_memcpy(
        &mut self,
        process: Ptr<flexio_process>,
        from: Ptr<flexio_mem>,
        to: Ptr<flexio_mem>,
        size: usize,
    ) -> Result {
        let (process, source, destination) = (self.process(process)?, from.read()?, to.read()?);
        let on_host = |side: Ptr<flexio_mem>, address| {
            side.field(std::ptr::with_exposed_provenance::<u8>(address as usize))
        };
        let unknown = |kind| Refusal::new(format!("{kind} is no type of memory"));
        let bytes = match source.mem_type {
            FLEXIO_MEMTYPE_HOST => on_host(from, source.daddr).bytes(size)?.to_vec(),
            FLEXIO_MEMTYPE_DPA => self.machine.copy_from_heap(process, source.daddr, size)?,
            kind => return Err(unknown(kind)),
        };
        match destination.mem_type {
            FLEXIO_MEMTYPE_HOST => on_host(to, destination.daddr).write_bytes(&bytes)?,
            FLEXIO_MEMTYPE_DPA => self
                .machine
                .copy_to_heap(process, destination.daddr, &bytes)?,
            kind => return Err(unknown(kind)),
        }
        Ok(())
    }

    pub(crate) fn flexio_process_mem_info_get(
        &mut self,
        process: Ptr<flexio_process>,
        out: Ptr<flexio_heap_mem_info>,
    ) -> Result {
        let process = self.process(process)?;
        let memory = &self.machine.board.memories[process];
        out.write(flexio_heap_mem_info {
            base_addr: HEAP.start,
            size: (HEAP.end - HEAP.start) as usize,
            requested: memory.caller_blocks().sum::<u64>() as usize,
            allocated: memory.heap_granted() as usize,
        })
    }

    pub(crate) fn flexio_device_mkey_create(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_mkey_attr>,
        out: Ptr<*mut flexio_mkey>,
    ) -> Result {
        let (owner, out) = (self.process(process)?, out.require()?);
        let flexio_mkey_attr {
            pd,
            daddr: start,
            len,
            access,
        } = attr.read()?;
        let (domain, len) = (attr.field(pd), len as u64);
        let is_in_heap = len > 0 && HEAP.contains(&start) && len <= HEAP.end - start;
        require!(
            is_in_heap,
            "{len} bytes at {start:#x} are not in process DUMEM range"
        );
        let (pd, _) = self.get(domain)?;
        let key = self.machine.board.create_key(Key {
            pd,
            start,
            len,
            access,
            backing: Backing::Heap(owner),
        });
        out.write_handle(self.create::<flexio_mkey>(key, &[process.into(), domain.into()]))
    }

    pub(crate) fn flexio_device_mkey_destroy(&mut self, key: Ptr<flexio_mkey>) -> Result {
        let Some(key) = key.non_null() else {
            return Ok(());
        };
        let key = self.destroy_leaf(key)?;
        self.machine.destroy_key(key);
        Ok(())
    }

    pub(crate) fn flexio_mkey_get_id(&mut self, key: Ptr<flexio_mkey>) -> Result<u32> {
        Ok(self.get(key)?.0)
    }
}
