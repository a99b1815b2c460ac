//! The host's end of a ring, in either direction and of any type.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, fence};

use dpa_abi::ring::{Header, Ring};
use zerocopy::IntoBytes;

use super::RingConfig;
use crate::error::{require, require_within};
use crate::program::argument::Supply;
use crate::{Error, Footprint, HeapBuffer, HostBuffer, Program, Result, Waker};

const MAX_DEPTH: usize = 1 << 24;

#[derive(Debug)]
pub(crate) struct End {
    pub(super) memory: HostBuffer<u8>,
    pub(super) depth: u64,
    /// How far the device may count.
    pub(super) limit: u64,
    /// The limit as of the last time that the device was woken, or needed no waking.
    announced: u64,
    message_size: usize,
    linger: u32,
    /// The thread at the other end.
    owner: OnceLock<Waker>,
    pub(super) program: Program,
}

impl End {
    /// The bytes that a ring takes in host memory, and for its mirror in the heap.
    fn sizes(config: &RingConfig, message_size: usize) -> Result<[usize; 2]> {
        let RingConfig { depth, linger } = *config;
        let rule = format_args!("a ring's depth is a power of two from 1 to {MAX_DEPTH}");
        require_within!("depth", depth, 1..=MAX_DEPTH, "{rule}, not {depth}");
        require!(depth.is_power_of_two(), "{rule}, not {depth}");
        require_within!(
            "linger",
            linger.as_secs(),
            0..=3599,
            "a ring lingers for less than an hour, not {linger:?}"
        );
        let messages = depth.saturating_mul(message_size);
        Ok([messages.saturating_add(size_of::<Header>()), messages])
    }

    pub(crate) fn footprint(config: &RingConfig, message_size: usize) -> Result<Footprint> {
        let [host, mirror] = Self::sizes(config, message_size)?;
        Ok(Footprint::host(host) + Footprint::heap([mirror]))
    }

    pub(crate) fn new(program: &Program, config: &RingConfig, message_size: usize) -> Result<Self> {
        let ([size, _], RingConfig { depth, linger }) =
            (Self::sizes(config, message_size)?, *config);
        Ok(Self {
            memory: program.explain(HostBuffer::zeroed(program.process(), size))?,
            depth: depth as u64,
            limit: 0,
            announced: 0,
            message_size,
            linger: linger.as_micros() as u32,
            owner: OnceLock::new(),
            program: program.clone(),
        })
    }

    /// Gives the other end to a thread.
    pub(crate) fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.thread()?;
        let process = self.program.process();
        let mirror = HeapBuffer::<u8>::zeroed(process, self.depth as usize * self.message_size)?;
        let ring = Ring {
            host: self.memory.address(),
            mirror: mirror.address(),
            depth: self.depth,
            key: self.memory.key(),
            linger: self.linger,
        };
        to.describe(process, ring, [self.memory.keep(), mirror.keep()])?;
        require!(
            to.waker
                .is_some_and(|waker| self.owner.set(waker.clone()).is_ok()),
            WrongState,
            "the ring has already been given to a thread, and each end has one owner"
        );
        Ok(())
    }

    fn word(&self, offset: usize) -> Result<u64> {
        let mut word = 0u64;
        self.memory.read(offset, word.as_mut_bytes())?;
        Ok(word)
    }

    /// How far the device may still count, as far as it has said.
    pub(super) fn headroom(&self) -> Result<u64> {
        let (count, limit) = (self.word(offset_of!(Header, count))?, self.limit);
        if count > limit || limit - count > self.depth {
            return Err(Error::CorruptRing { count, limit });
        }
        Ok(limit - count)
    }

    /// The bytes of `len` messages from the limit on, cut at the ring's end: each part's offset in
    /// the memory, and its place among the bytes.
    pub(super) fn runs(&self, len: usize) -> [(usize, Range<usize>); 2] {
        let (size, start) = (self.message_size, (self.limit % self.depth) as usize);
        let before_end = len.min(self.depth as usize - start);
        [
            (size_of::<Header>() + start * size, 0..before_end * size),
            (size_of::<Header>(), before_end * size..len * size),
        ]
    }

    /// Lets the device count `more` messages further.
    pub(super) fn raise_limit(&mut self, more: usize) -> Result<()> {
        // A look that found nothing must not pass for an act with a thread that waits for one.
        if more == 0 {
            return Ok(());
        }
        self.limit += more as u64;
        self.memory
            .write(offset_of!(Header, limit), self.limit.as_bytes())
    }

    /// Wakes the thread if it went to sleep for want of what the limit now allows. After a failure
    /// the next call tries again.
    pub(super) fn announce(&mut self) -> Result<()> {
        // The device writes `wake_at` and then reads the limit, so one side sees the other's word.
        fence(Ordering::SeqCst);
        let wake_at = self.word(offset_of!(Header, wake_at))?;
        if let Some(owner) = self.owner.get()
            && (self.announced + 1..=self.limit).contains(&wake_at)
        {
            owner.wake()?;
        }
        self.announced = self.limit;
        Ok(())
    }
}

/// The receiving direction, in which the limit runs a depth ahead of what the host has taken.
impl End {
    pub(crate) fn receiving(
        program: &Program,
        config: &RingConfig,
        message_size: usize,
    ) -> Result<Self> {
        let mut end = Self::new(program, config, message_size)?;
        end.raise_limit(config.depth)?;
        Ok(end)
    }

    pub(crate) fn waiting(&self) -> Result<usize> {
        Ok((self.depth - self.headroom()?) as usize)
    }

    /// Moves `len` waiting messages into `messages`.
    pub(crate) fn take(&mut self, len: usize, messages: &mut [u8]) -> Result<()> {
        for (offset, bytes) in self.runs(len) {
            self.memory.read(offset, &mut messages[bytes])?;
        }
        self.raise_limit(len)?;
        // An error now would lose the messages. The next call meets it again.
        self.announce()
            .or_else(|error| if len == 0 { Err(error) } else { Ok(()) })
    }
}
