//! A queue of frames in one buffer, so that a frame costs no allocation.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) timestamp: u64,
    /// The virtual time at which it is due in, or at which it left. 0 comes with the next burst.
    pub(crate) time: u64,
    pub(crate) device: usize,
}

#[derive(Default)]
pub(crate) struct FrameQueue {
    bytes: Vec<u8>,
    /// Where the first frame starts in `bytes`.
    start: usize,
    /// Each frame's length, and all of it but its bytes.
    frames: VecDeque<(usize, Frame<'static>)>,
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

    #[inline]
    pub(crate) fn push(&mut self, frame: Frame<'_>) {
        if self.start >= self.size() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(frame.bytes);
        self.frames.push_back((
            frame.bytes.len(),
            Frame {
                bytes: &[],
                ..frame
            },
        ));
    }

    pub(crate) fn front(&self) -> Option<Frame<'_>> {
        let &(len, frame) = self.frames.front()?;
        Some(Frame {
            bytes: &self.bytes[self.start..self.start + len],
            ..frame
        })
    }

    pub(crate) fn pop(&mut self) {
        self.start += self.frames.pop_front().map_or(0, |(len, ..)| len);
    }
}
