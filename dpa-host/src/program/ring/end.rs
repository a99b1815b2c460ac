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
    /// The most that the device's counter of messages may reach. Only the host raises it.
    pub(super) limit: u64,
    /// The limit as of the last time that the device was woken, or needed no waking.
    woken_at_limit: u64,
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
            woken_at_limit: 0,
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

    /// How far the device's published counter is below the limit.
    pub(super) fn distance_to_limit(&self) -> Result<u64> {
        let (count, limit) = (self.word(offset_of!(Header, count))?, self.limit);
        if count > limit || limit - count > self.depth {
            return Err(Error::CorruptRing { count, limit });
        }
        Ok(limit - count)
    }

    /// The bytes of `len` messages from the limit on, cut at the ring's end: each part's offset in
    /// `memory`, and its range within the messages' bytes.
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
        // An empty poll must not write, or another host thread's `wait_for` would take it for activity.
        if more == 0 {
            return Ok(());
        }
        self.limit += more as u64;
        self.memory
            .write(offset_of!(Header, limit), self.limit.as_bytes())
    }

    /// Wakes the thread if it went to sleep waiting for the messages or the room that the limit now
    /// allows. After a failure the next call tries again.
    pub(super) fn wake_if_needed(&mut self) -> Result<()> {
        // The device writes `wake_at` and then reads the limit, so at least one side sees the other's
        // store.
        fence(Ordering::SeqCst);
        let wake_at = self.word(offset_of!(Header, wake_at))?;
        if let Some(owner) = self.owner.get()
            && (self.woken_at_limit + 1..=self.limit).contains(&wake_at)
        {
            owner.wake()?;
        }
        self.woken_at_limit = self.limit;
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
        Ok((self.depth - self.distance_to_limit()?) as usize)
    }

    /// Moves `len` waiting messages into `messages`.
    pub(crate) fn take(&mut self, len: usize, messages: &mut [u8]) -> Result<()> {
        for (offset, bytes) in self.runs(len) {
            self.memory.read(offset, &mut messages[bytes])?;
        }
        self.raise_limit(len)?;
        // An error now would lose the messages. The next call reports it instead.
        self.wake_if_needed()
            .or_else(|error| if len == 0 { Err(error) } else { Ok(()) })
    }
}
