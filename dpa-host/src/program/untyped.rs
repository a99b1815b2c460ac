//! Slices and rings for a tool that knows their types only from the manifest.

use dpa_abi::descriptor;
use dpa_abi::manifest::Kind;
use dpa_abi::published::Head;
use dpa_image::manifest::{Layout, Parameter};

use super::argument::Supply;
use super::flow_table::bucket_count;
use super::published::Versions;
use super::ring::End;
use crate::error::{require, try_vec};
use crate::{Error, Footprint, HeapBuffer, Program, Result, RingConfig};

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
        let (len, size) = slice_size(parameter, len)?;
        let bytes = HeapBuffer::zeroed(program.process(), size);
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
        let size = message_size(parameter)?;
        let memory = match parameter.is(Kind::FROM_HOST) {
            true => Memory::ToDevice(End::new(program, config, size)?),
            false => Memory::FromDevice(End::receiving(program, config, size)?),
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

impl Footprint {
    /// What [`Untyped::slice`] allocates.
    pub fn of_slice(parameter: &Parameter, len: usize) -> Result<Self> {
        let (_, size) = slice_size(parameter, len)?;
        let head = parameter.is(Kind::PUBLISHED).then_some(size_of::<Head>());
        Ok(Self::heap(head.into_iter().chain([size])))
    }

    /// What [`Untyped::ring`] allocates, once a thread has been given it.
    pub fn of_ring(parameter: &Parameter, config: &RingConfig) -> Result<Self> {
        End::footprint(config, message_size(parameter)?)
    }
}

/// How many elements a slice or table has when `len` are asked for, and the bytes of them all.
fn slice_size(parameter: &Parameter, len: usize) -> Result<(usize, usize)> {
    let unlocked = [Kind::SLICE, Kind::ATOMICS, Kind::MIXED, Kind::PUBLISHED];
    let (len, stride) = if parameter.is(Kind::FLOW_TABLE) {
        (bucket_count(len), parameter.stride)
    } else if parameter.is(Kind::LOCKED) {
        (len, element_size(parameter) + LOCK_BYTES)
    } else if unlocked.into_iter().any(|kind| parameter.is(kind)) {
        (len, element_size(parameter))
    } else {
        return Err(Error::WrongType(format!(
            "`{parameter}` is no shared slice"
        )));
    };
    Ok((len, len.saturating_mul(stride)))
}

fn message_size(ring: &Parameter) -> Result<usize> {
    require!(
        ring.is(Kind::FROM_HOST) || ring.is(Kind::TO_HOST),
        WrongType,
        "`{ring}` is no ring"
    );
    Ok(element_size(ring))
}

fn element_size(parameter: &Parameter) -> usize {
    parameter.layout.as_ref().map_or(0, Layout::size)
}
