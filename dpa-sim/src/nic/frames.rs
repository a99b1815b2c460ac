//! A queue of frames in one buffer, so that a frame costs no allocation.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) stamp: u64,
    pub(crate) device: usize,
}

#[derive(Default)]
pub(crate) struct FrameQueue {
    bytes: Vec<u8>,
    /// Where the first frame starts in `bytes`.
    start: usize,
    /// Each frame's length, timestamp and device.
    frames: VecDeque<(usize, u64, usize)>,
}

impl FrameQueue {
    pub(crate) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// The bytes of all its frames.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub(crate) fn push(&mut self, bytes: &[u8], stamp: u64, device: usize) {
        if self.start >= self.size() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(bytes);
        self.frames.push_back((bytes.len(), stamp, device));
    }

    pub(crate) fn front(&self) -> Option<Frame<'_>> {
        let &(len, stamp, device) = self.frames.front()?;
        Some(Frame {
            bytes: &self.bytes[self.start..self.start + len],
            stamp,
            device,
        })
    }

    pub(crate) fn pop(&mut self) {
        self.start += self.frames.pop_front().map_or(0, |(len, ..)| len);
    }
}
