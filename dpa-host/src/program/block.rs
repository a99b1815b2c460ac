//! What the host writes into a thread's block, or into an RPC's arguments.

use dpa_abi::manifest::Kind;
use dpa_image::manifest::{EntryPoint, Parameter};
use zerocopy::IntoBytes;

use crate::error::require;
use crate::{HeapBuffer, Result};

/// Pieces of a block that is otherwise all zeros. Only the pieces are stored and copied, since a
/// handler's state can be large.
pub(super) struct Block {
    size: usize,
    pieces: Vec<(usize, Vec<u8>)>,
}

impl Block {
    /// An entry point's block, with its windows numbered.
    pub(super) fn of(entry: &EntryPoint) -> Result<Self> {
        let mut block = Self::bare(entry.size);
        let windows = entry
            .parameters
            .iter()
            .filter(|parameter| parameter.is(Kind::WINDOW));
        for (entity, window) in (0u64..).zip(windows) {
            block.fill(window, entity.as_bytes())?;
        }
        Ok(block)
    }

    pub(super) fn bare(size: usize) -> Self {
        Self {
            size,
            pieces: Vec::new(),
        }
    }

    pub(super) fn put(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        require!(
            offset + bytes.len() <= self.size,
            "the image's manifest leaves no room for a descriptor"
        );
        self.pieces.push((offset, bytes.to_vec()));
        Ok(())
    }

    pub(super) fn fill(&mut self, parameter: &Parameter, bytes: &[u8]) -> Result<()> {
        require!(
            bytes.len() <= parameter.size,
            "the image's manifest leaves no room for `{}`",
            parameter.name
        );
        self.put(parameter.offset, bytes)
    }

    /// Writes the pieces into zeroed memory.
    pub(super) fn write_to(&self, memory: &mut HeapBuffer<u8>) -> Result<()> {
        self.pieces
            .iter()
            .try_for_each(|(offset, bytes)| memory.write(*offset, bytes))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut block = vec![0; self.size];
        for (offset, bytes) in &self.pieces {
            block[*offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        block
    }
}
