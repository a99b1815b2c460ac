//! Bytes in the heap that are sent as they are.

use std::sync::{Arc, Mutex};

use dpa_abi::descriptor;
use dpa_abi::manifest::{Kind, Need};

use super::argument::{Sealed, Supply};
use crate::{HeapBuffer, HeapKey, Program, Result, lock};

/// Constant bytes in the heap that handlers can gather into frames without a copy.
#[derive(Clone, Debug)]
pub struct Payload(Arc<Keyed>);

#[derive(Debug)]
struct Keyed {
    key: HeapKey,
    /// Made when first needed, if queue pairs are on another function.
    rdma_key: Mutex<Option<HeapKey>>,
    memory: HeapBuffer<u8>,
}

impl Payload {
    /// Copies `bytes` to the heap, under a key.
    pub fn new(program: &Program, bytes: &[u8]) -> Result<Self> {
        let memory = program.explain(HeapBuffer::from_slice(program.process(), bytes))?;
        Ok(Self(Arc::new(Keyed {
            key: memory.register()?,
            rdma_key: Mutex::default(),
            memory,
        })))
    }
}

impl Sealed for Payload {
    const NEED: Need = Need::of(Kind::PAYLOAD);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let Keyed {
            key,
            rdma_key,
            memory,
        } = &*self.0;
        let mut rdma_key = lock(rdma_key);
        if rdma_key.is_none() && to.has_queue_pairs() && memory.process().is(to.program.process()) {
            let route = to.program.rdma_route()?;
            if !route.is_on_own_device() {
                *rdma_key = Some(memory.register_on(&route, flexio_sys::IBV_ACCESS_LOCAL_WRITE)?);
            }
        }
        let rdma_key = rdma_key.as_ref().unwrap_or(key);
        let slice = descriptor::KeyedSlice {
            address: memory.address().0,
            len: memory.len() as u64,
            key: key.id(),
            rdma_key: rdma_key.id(),
        };
        let slice = to.fit_keys(slice, &[Kind::PORT, Kind::PORTS, Kind::SEND_QUEUE])?;
        to.describe(memory.process(), slice, [key.keep(), rdma_key.keep()])
    }
}
