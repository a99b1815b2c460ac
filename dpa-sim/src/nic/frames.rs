//! A queue of frames in one buffer, so that a frame costs no allocation.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) bytes: &'a [u8],
    /// The time on the caller's scale, such as a capture's, in nanoseconds. A receive CQE reports it.
    pub(crate) timestamp: u64,
    /// The virtual time at which the frame is due to arrive, or at which it was sent. An incoming
    /// frame with 0 has no set time, and arrives with the next burst.
    pub(crate) time: u64,
    pub(crate) device: usize,
}

#[derive(Default)]
pub(crate) struct FrameQueue {
    bytes: Vec<u8>,
    /// Where the first frame starts in `bytes`.
    start: usize,
    frames: VecDeque<FrameInfo>,
}

/// A queued frame's metadata.
#[derive(Clone, Copy)]
struct FrameInfo {
    timestamp: u64,
    time: u64,
    len: usize,
    device: usize,
}

impl FrameQueue {
    pub(crate) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// The total length of the queued frames, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() - self.start
    }

    #[inline]
    pub(crate) fn push(&mut self, frame: Frame<'_>) {
        if self.start > self.size() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(frame.bytes);
        let Frame {
            bytes,
            timestamp,
            time,
            device,
        } = frame;
        self.frames.push_back(FrameInfo {
            timestamp,
            time,
            len: bytes.len(),
            device,
        });
    }

    pub(crate) fn front(&self) -> Option<Frame<'_>> {
        let &FrameInfo {
            timestamp,
            time,
            len,
            device,
        } = self.frames.front()?;
        Some(Frame {
            bytes: &self.bytes[self.start..self.start + len],
            timestamp,
            time,
            device,
        })
    }

    pub(crate) fn pop(&mut self) {
        self.start += self.frames.pop_front().map_or(0, |info| info.len);
    }
}
