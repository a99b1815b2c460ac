//! The NIC's reads and writes of buffers, each checked against the buffer's memory key.

use super::QueueName;
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::ids::Stamp;
use crate::keys::{Access, Backing, Buffer, Key, KeyNumber, Pd};
use crate::memory::{Arrival, Observed, Unmapped, Unpublished, pieces};
use crate::model;
use crate::nic::Pipeline;
use crate::report::{Report, Site};

/// The memory that some bytes were read from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Space {
    Heap(ProcessId),
    Host(KeyNumber),
}

/// What a write of received data belongs to: the queue, its process, the completion that announces
/// the data, and the frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub(super) process: ProcessId,
    pub(super) queue: QueueName,
    pub(super) arrival: Arrival,
    pub(super) stamp: Stamp,
}

/// Why a key does not allow an access.
pub(super) type Denial = String;

impl Pipeline<'_> {
    /// Appends a buffer's bytes to `out`.
    #[inline]
    pub(super) fn gather(
        &mut self,
        buffer: Buffer,
        pd: Pd,
        out: &mut Vec<u8>,
    ) -> Result<(Space, Observed), Denial> {
        let key = self.board.keys.check(buffer, pd, Access::Read)?;

        if let Some(meter) = &mut self.board.meter {
            meter.nic_reads(cached_as(key), buffer.address, buffer.len);
        }
        match &key.backing {
            &Backing::Heap(process) => {
                match self.board.memories[process].append(buffer.address, buffer.len as usize, out)
                {
                    Ok(observed) => Ok((Space::Heap(process), observed)),
                    Err(unmapped) => Err(self.outside_allocations(process, unmapped)),
                }
            }
            Backing::Host(region) => {
                let start = out.len();
                out.resize(start + buffer.len as usize, 0);
                let out = &mut out[start..];
                region
                    .memory
                    .read((buffer.address - key.start) as usize, out);
                let mut lines = pieces(buffer.address, out.len());
                let received = lines
                    .find_map(|piece| region.stamps.get(&piece.line_address()))
                    .copied();
                Ok((
                    Space::Host(buffer.key),
                    Observed {
                        received,
                        ..Observed::default()
                    },
                ))
            }
        }
    }

    /// Writes a frame, or a part of one, at the start of a buffer.
    #[inline]
    pub(super) fn scatter(
        &mut self,
        buffer: Buffer,
        pd: Pd,
        bytes: &[u8],
        delivery: Delivery,
    ) -> Result<(), Denial> {
        let key = self.board.keys.check(buffer, pd, Access::Write)?;
        if let Some(meter) = &mut self.board.meter {
            meter.nic_writes(cached_as(key), buffer.address, bytes.len() as u64);
        }
        match &mut key.backing {
            &mut Backing::Heap(process) => {
                let arrival = (process == delivery.process).then_some(delivery.arrival);
                match self.board.memories[process].write_frame(
                    buffer.address,
                    bytes,
                    arrival,
                    delivery.stamp,
                ) {
                    Ok(None) => {}
                    Ok(Some(store)) => self.report_overwritten(process, delivery.queue, store),
                    Err(unmapped) => return Err(self.outside_allocations(process, unmapped)),
                }
            }
            Backing::Host(region) => {
                let zeros = self
                    .board
                    .config
                    .has(crate::Defect::NoHostFrames)
                    .then(|| vec![0; bytes.len()]);
                region.memory.write(
                    (buffer.address - key.start) as usize,
                    zeros.as_deref().unwrap_or(bytes),
                );
                region.stamps.extend(
                    pieces(buffer.address, bytes.len())
                        .map(|piece| (piece.line_address(), delivery.stamp)),
                );
            }
        }
        Ok(())
    }

    /// The first address at which memory no longer holds `bytes`, and the store that changed it, if
    /// a thread made the change.
    #[inline]
    pub(super) fn first_change(
        &mut self,
        space: Space,
        address: u64,
        bytes: &[u8],
    ) -> Option<(u64, Option<Site>)> {
        match space {
            Space::Heap(process) => {
                let (address, site) = self
                    .board
                    .memories
                    .get(process)?
                    .first_change(address, bytes)?;
                Some((address, Some(site).filter(|site| site.pc != 0)))
            }
            Space::Host(key) => {
                let Key {
                    start,
                    backing: Backing::Host(region),
                    ..
                } = self.board.keys.get_mut(key)?
                else {
                    return None;
                };
                let mut line = [0; crate::memory::LINE as usize];
                let changed = pieces(address, bytes.len()).find(|piece| {
                    region.memory.read(
                        (piece.address - *start) as usize,
                        &mut line[piece.in_line()],
                    );
                    line[piece.in_line()] != bytes[piece.in_buffer()]
                });
                changed.map(|piece| (piece.address, None))
            }
        }
    }

    #[cold]
    fn outside_allocations(&self, process: ProcessId, Unmapped(address): Unmapped) -> Denial {
        format!(
            "{address:#x} is {}",
            self.board.memories[process].describe(address)
        )
    }

    #[cold]
    pub(super) fn report_overwritten(
        &mut self,
        process: ProcessId,
        queue: QueueName,
        Unpublished { address, site }: Unpublished,
    ) {
        let message = format!(
            "the NIC writes to {address:#x}, where a thread's store is unpublished and may land on top"
        );
        self.report(
            Report::new(Code::UnpublishedStore, message)
                .process(process)
                .queue(queue)
                .after(site),
        );
    }
}

/// The timing model's name for the memory behind a key.
fn cached_as(key: &Key) -> model::Space {
    match key.backing {
        Backing::Heap(process) => model::Space::Device(process),
        Backing::Host(_) => model::Space::Far,
    }
}

/// Decodes a WQE's data segment: a length, a memory key and an address.
#[inline]
pub(super) fn data_segment(segment: &[u8; 16]) -> Buffer {
    let words = u128::from_be_bytes(*segment);
    Buffer {
        len: (words >> 96) as u64,
        key: KeyNumber((words >> 64) as u32),
        address: words as u64,
    }
}
