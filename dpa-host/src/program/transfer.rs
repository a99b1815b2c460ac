//! Many reads and writes of shared elements, made in as few calls as they fit.

use std::ops::Range;

use dpa_abi::descriptor::{Control, Transfer};
use zerocopy::{FromBytes, IntoBytes};

use crate::objects::{Memory, Owners};
use crate::{HostBuffer, Program, Result};

/// What one call moves, so that no call comes near its time limit.
pub(super) const BYTES_PER_CALL: usize = 1 << 20;
const HEADER: usize = size_of::<Transfer>();

/// A list for the device to work through in order.
#[derive(Clone, Default)]
pub(super) struct Transfers {
    /// Each transfer, followed by its values.
    bytes: Vec<u8>,
    /// Where each transfer starts.
    starts: Vec<usize>,
    /// Where each call but the first starts.
    call_starts: Vec<usize>,
    owners: Owners,
}

/// Where a transfer's values are.
pub(super) struct ValueRange(Range<usize>);

/// The list after the device has filled in the values that were read.
pub(super) struct Results(Vec<u8>);

impl Results {
    pub(super) fn values(&self, range: &ValueRange) -> &[u8] {
        &self.0[range.0.clone()]
    }
}

impl Transfers {
    /// Keeps memory that the transfers reach, should a call time out.
    pub(super) fn keep(&mut self, memory: Memory) {
        self.owners.memory.push(memory);
    }

    /// Adds a transfer. One that reads has no `values`.
    pub(super) fn push(&mut self, transfer: Transfer, values: &[u8]) -> ValueRange {
        let (start, size) = (self.bytes.len(), transfer.size_of_values());
        // Changes to one element that follow each other stay in one call, and so under one lock.
        let last = self.starts.last().map(|&last| self.at(last).target);
        if start - self.call_starts.last().unwrap_or(&0) + size > BYTES_PER_CALL
            && last.is_some_and(|last| last != transfer.target)
        {
            self.call_starts.push(start);
        }
        self.starts.push(start);
        self.bytes.extend(transfer.as_bytes());
        self.bytes.extend(values);
        self.bytes.resize(start + transfer.size(), 0);
        ValueRange(start + HEADER..start + HEADER + size)
    }

    fn at(&self, start: usize) -> Transfer {
        Transfer::read_from_bytes(&self.bytes[start..][..HEADER]).expect("the sizes agree")
    }

    /// Makes the calls. After an error, any number of the transfers may have been made.
    pub(super) fn run(mut self, program: &Program) -> Result<Results> {
        if program.manifest().format == 1 {
            return self.run_singly(program);
        }
        let mut start = 0;
        for end in std::mem::take(&mut self.call_starts)
            .into_iter()
            .chain([self.bytes.len()])
        {
            let request = Control {
                operation: Control::TRANSFER,
                ..Control::default()
            };
            let bytes = std::mem::replace(&mut start, end)..end;
            let len = bytes.len() as u64;
            self.call(program, request, bytes, len)?;
        }
        Ok(Results(self.bytes))
    }

    /// An image of format 1 takes one transfer a call.
    fn run_singly(mut self, program: &Program) -> Result<Results> {
        for start in std::mem::take(&mut self.starts) {
            let transfer = self.at(start);
            let request = Control {
                operation: transfer.operation,
                target: transfer.target,
                stride: transfer.stride.into(),
                value_offset: transfer.value_offset.into(),
                value_size: transfer.value_size.into(),
                ..Control::default()
            };
            let values = start + HEADER..start + HEADER + transfer.size_of_values();
            self.call(program, request, values, transfer.count.into())?;
        }
        Ok(Results(self.bytes))
    }

    fn call(
        &mut self,
        program: &Program,
        mut request: Control,
        bytes: Range<usize>,
        len: u64,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let bytes = &mut self.bytes[bytes];
        let staging = program.explain(HostBuffer::from_slice(program.process(), bytes))?;
        request.host = staging.descriptor();
        request.host.len = len;
        let mut owners = self.owners.clone();
        owners.memory.push(staging.keep());
        program.control(request, owners)?;
        staging.read(0, bytes)
    }
}
