//! The memory that a queue's frames lie in.

use std::fmt;

use dpa_abi::{MemoryKey, descriptor};
use flexio_sys::IBV_ACCESS_LOCAL_WRITE;

use crate::error::require;
use crate::objects::Memory;
use crate::{CompletionQueue, DmaBuf, HeapBuffer, HostBuffer, PortConfig, Result, Route};

/// Host memory that queues share, and how much of it is taken. A thread reaches all its packet
/// buffers through one window, and so under one key.
#[derive(Default)]
pub(crate) struct Placement {
    pub(crate) host: Option<HostBuffer<u8>>,
    used: usize,
    /// If set, the buffers go there instead.
    dma_buf: Option<DmaBuf>,
}

impl Placement {
    pub(crate) fn within(host: Option<HostBuffer<u8>>) -> Self {
        Self {
            host,
            ..Self::default()
        }
    }

    pub(crate) fn in_dma_buf(memory: DmaBuf) -> Self {
        Self {
            dma_buf: Some(memory),
            ..Self::default()
        }
    }
}

/// One buffer for each entry of a queue. A pool has more, and changes which entry names which.
pub struct PacketBuffers {
    pub(crate) descriptor: descriptor::Buffers,
    store: Store,
    _memory: Memory,
}

enum Store {
    Heap(HeapBuffer<u8>),
    Host(HostBuffer<u8>),
    DmaBuf(DmaBuf),
}

impl PacketBuffers {
    pub(super) fn new(
        cq: &CompletionQueue,
        config: &PortConfig,
        pool_len: usize,
        placement: &mut Placement,
    ) -> Result<Self> {
        config.validate()?;
        cq.require_shareable()?;
        let (route, size) = (cq.route(), config.buffer_bytes(pool_len));
        let (start, key, memory, store) = if let Some(memory) = placement.dma_buf.clone() {
            let keys = memory.register_on(route, IBV_ACCESS_LOCAL_WRITE)?;
            (
                memory.address(),
                keys.local,
                keys.keep(),
                Store::DmaBuf(memory),
            )
        } else if config.in_host_memory {
            require!(
                route.is_on_own_device(),
                Unsupported,
                "a window cannot reach buffers that are registered with another device"
            );
            let host = match &placement.host {
                Some(shared) => shared.clone(),
                None => HostBuffer::zeroed(route.process(), size)?,
            };
            let start = host.address() + placement.used as u64;
            placement.used += size;
            (start, host.key(), host.keep(), Store::Host(host))
        } else {
            let heap = HeapBuffer::<u8>::uninitialised(route.process(), size)?;
            let key = heap.register_on(route, flexio_sys::IBV_ACCESS_LOCAL_WRITE)?;
            (heap.address().0, key.id(), key.keep(), Store::Heap(heap))
        };
        cq.keep_for_thread([memory.clone()]);
        let descriptor = descriptor::Buffers {
            address: start + config.headroom as u64,
            key,
            domain: route.domain(),
            stride: config.stride() as u32,
            headroom: config.headroom as u32,
            capacity: config.capacity() as u32,
            in_host_memory: config.in_host_memory.into(),
        };
        Ok(Self {
            descriptor,
            store,
            _memory: memory,
        })
    }

    /// A key with which the queues of `route` can send from these buffers, and what keeps it.
    pub(super) fn key_on(&self, route: &Route) -> Result<(MemoryKey, Option<Memory>)> {
        let (key, memory) = match &self.store {
            _ if route.domain() == self.descriptor.domain => return Ok((self.key(), None)),
            Store::Host(host) => host.alias_on(route)?,
            Store::DmaBuf(memory) => {
                let keys = memory.register_on(route, 0)?;
                (keys.local, keys.keep())
            }
            Store::Heap(heap) => {
                let key = heap.register_on(route, flexio_sys::IBV_ACCESS_LOCAL_WRITE)?;
                (key.id(), key.keep())
            }
        };
        Ok((key, Some(memory)))
    }

    /// Where the frame of entry `index` starts: a heap address, a host address if the buffers
    /// are in host memory, or [the NIC's own](DmaBuf::address) if they are in a dma-buf.
    pub fn address(&self, index: usize) -> u64 {
        self.descriptor.address + (index * self.stride()) as u64
    }

    /// The distance from one buffer to the next.
    pub fn stride(&self) -> usize {
        self.descriptor.stride as usize
    }

    /// The key that covers them all.
    pub fn key(&self) -> MemoryKey {
        self.descriptor.key
    }
}

impl fmt::Debug for PacketBuffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.descriptor.fmt(f)
    }
}
