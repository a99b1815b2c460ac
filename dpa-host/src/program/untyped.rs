//! Slices and rings for a tool that knows their types only from the manifest.

use dpa_abi::descriptor;
use dpa_abi::manifest::Kind;
use dpa_image::manifest::{Layout, Parameter};

use super::argument::Supply;
use super::published::Versions;
use super::ring::End;
use crate::error::try_vec;
use crate::{Error, HeapBuffer, Program, Result, RingConfig};

/// What a lock and its padding add to an element, at most.
const LOCK_BYTES: usize = 8;

/// A shared slice or published table of zeros, or a ring, made for one [`Parameter`] and supplied with
/// [`bind_untyped`](crate::ThreadBuilder::bind_untyped).
#[derive(Debug)]
pub struct Untyped {
    pub(super) parameter: Parameter,
    memory: Memory,
}

#[derive(Debug)]
enum Memory {
    Slice(HeapBuffer<u8>, usize),
    Published(Versions),
    ToDevice(End),
    FromDevice(End),
}

impl Untyped {
    /// Makes `len` elements of all zeros, or an empty flow table, which many threads can share.
    pub fn slice(program: &Program, parameter: &Parameter, len: usize) -> Result<Self> {
        if parameter.is(Kind::FLOW_TABLE) {
            let (bytes, len) = super::flow_table::allocate(program, len, parameter.stride)?;
            return Ok(Self {
                parameter: parameter.clone(),
                memory: Memory::Slice(bytes, len),
            });
        }
        let size = element_size(parameter);
        let stride = if parameter.is(Kind::LOCKED) {
            size + LOCK_BYTES
        } else if [Kind::SLICE, Kind::ATOMICS, Kind::MIXED, Kind::PUBLISHED]
            .into_iter()
            .any(|kind| parameter.is(kind))
        {
            size
        } else {
            return Err(Error::WrongType(format!(
                "`{parameter}` is no shared slice"
            )));
        };
        let bytes = HeapBuffer::zeroed(program.process(), len.saturating_mul(stride));
        let bytes = program.explain(bytes)?;
        Ok(Self {
            parameter: parameter.clone(),
            memory: match parameter.is(Kind::PUBLISHED) {
                true => Memory::Published(Versions::new(program, bytes, len)?),
                false => Memory::Slice(bytes, len),
            },
        })
    }

    /// Makes an empty ring, for one thread.
    pub fn ring(program: &Program, parameter: &Parameter, config: &RingConfig) -> Result<Self> {
        let size = element_size(parameter);
        let memory = if parameter.is(Kind::FROM_HOST) {
            Memory::ToDevice(End::new(program, config, size)?)
        } else if parameter.is(Kind::TO_HOST) {
            Memory::FromDevice(End::receiving(program, config, size)?)
        } else {
            return Err(Error::WrongType(format!("`{parameter}` is no ring")));
        };
        Ok(Self {
            parameter: parameter.clone(),
            memory,
        })
    }

    /// Takes the waiting messages of a ring to the host, each as its bytes. Anything else has none.
    pub fn try_receive(&mut self) -> Result<Vec<Vec<u8>>> {
        let Memory::FromDevice(end) = &mut self.memory else {
            return Ok(Vec::new());
        };
        let (len, size) = (end.waiting()?, element_size(&self.parameter));
        let mut bytes = try_vec(0, len * size)?;
        end.take(len, &mut bytes)?;
        Ok((0..len)
            .map(|index| bytes[index * size..][..size].to_vec())
            .collect())
    }

    pub(super) fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        match &self.memory {
            Memory::ToDevice(end) | Memory::FromDevice(end) => end.supply(to),
            Memory::Published(versions) => versions.supply(to),
            Memory::Slice(bytes, len) => {
                let slice = descriptor::Slice {
                    address: bytes.address(),
                    len: *len as u64,
                };
                to.describe(bytes.process(), slice, [bytes.keep()])
            }
        }
    }
}

fn element_size(parameter: &Parameter) -> usize {
    parameter.layout.as_ref().map_or(0, Layout::size)
}
