//! Messages to and from a thread.

mod end;

use std::marker::PhantomData;
use std::time::Duration;

use dpa_abi::Plain;
use dpa_abi::manifest::{Kind, Need};
use zerocopy::IntoBytes;

pub(super) use self::end::End;
use super::argument::{Sealed, Supply};
use crate::error::try_vec;
use crate::{HostBuffer, Program, Result};

/// How to make a ring.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RingConfig {
    /// How many messages it holds: a power of two. By default 1024. They take room both in host
    /// memory and in the heap.
    pub depth: usize,
    /// How long after its last message a thread polls for the next, or for room, before it sleeps.
    /// Waking it takes a call, which is ten milliseconds on a card. The default of 25 ms outlasts
    /// that, so a steady stream needs no calls. A polling thread still yields its execution unit.
    pub linger: Duration,
}

impl Default for RingConfig {
    fn default() -> Self {
        Self {
            depth: 1024,
            linger: Duration::from_millis(25),
        }
    }
}

/// The sending end of a ring that one thread takes as `&mut FromHost<T>`.
///
/// Each message arrives once, in order. Sending wakes the thread if it sleeps.
///
/// ```no_run
/// # fn square(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// use std::time::Duration;
/// use dpa_host::{FromDevice, RingConfig, ToDevice};
///
/// let mut numbers = ToDevice::<u32>::new(program, &RingConfig::default())?;
/// let mut squares = FromDevice::<u64>::new(program, &RingConfig::default())?;
/// let thread = program.thread("square")?.bind("numbers", &numbers)?.bind("squares", &squares)?.start()?;
/// numbers.send(&[12], Duration::from_secs(1))?;
/// assert_eq!(squares.receive(Duration::from_secs(1))?, 144);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct ToDevice<T>(End, PhantomData<fn(T)>);

impl<T: Plain> ToDevice<T> {
    /// Makes an empty ring. It can be filled before its thread starts.
    pub fn new(program: &Program, config: &RingConfig) -> Result<Self> {
        Ok(Self(
            End::new(program, config, size_of::<T>())?,
            PhantomData,
        ))
    }

    /// Sends as many of `messages` as there is room for, and says how many that was.
    ///
    /// After an error, [`sent`](Self::sent) tells whether they went into the ring.
    pub fn try_send(&mut self, messages: &[T]) -> Result<usize> {
        let len = messages.len().min(self.0.depth as usize - self.unread()?);
        for (offset, bytes) in self.0.runs(len) {
            self.0.memory.write(offset, &messages.as_bytes()[bytes])?;
        }
        self.0.raise_limit(len)?;
        self.0.wake_if_needed()?;
        Ok(len)
    }

    /// Sends all of `messages`. Each time that the ring is full, it waits for about `limit`.
    ///
    /// After an error, [`sent`](Self::sent) tells how far it got.
    pub fn send(&mut self, mut messages: &[T], limit: Duration) -> Result<()> {
        let program = self.0.program.clone();
        while !messages.is_empty() {
            let some = || Ok(Some(self.try_send(messages)?).filter(|&len| len != 0));
            messages = &messages[program.wait_for("room in a ring", limit, some)?..];
        }
        Ok(())
    }

    /// As [`send`](Self::send), as a future. If that is dropped, [`sent`](Self::sent) tells how far
    /// it got.
    pub async fn send_async(&mut self, mut messages: &[T]) -> Result<()> {
        let program = self.0.program.clone();
        while !messages.is_empty() {
            let some = || Ok(Some(self.try_send(messages)?).filter(|&len| len != 0));
            messages = &messages[program.wait_for_async(some).await?..];
        }
        Ok(())
    }

    /// Waits until the handler has received every message and returned, for about `limit`.
    pub fn flush(&mut self, limit: Duration) -> Result<()> {
        self.0.wake_if_needed()?;
        let empty = || Ok((self.unread()? == 0).then_some(()));
        self.0.program.wait_for("a ring to empty", limit, empty)
    }

    /// As [`flush`](Self::flush), as a future.
    pub async fn flush_async(&mut self) -> Result<()> {
        self.0.wake_if_needed()?;
        let empty = || Ok((self.unread()? == 0).then_some(()));
        self.0.program.wait_for_async(empty).await
    }

    /// How many messages have ever gone into the ring.
    pub fn sent(&self) -> u64 {
        self.0.limit
    }

    /// How many of them the handler has yet to receive.
    pub fn unread(&self) -> Result<usize> {
        Ok(self.0.distance_to_limit()? as usize)
    }

    /// The ring's memory, for tests that damage it.
    #[doc(hidden)]
    pub fn memory(&self) -> &HostBuffer<u8> {
        &self.0.memory
    }
}

/// The receiving end of a ring that one thread takes as `&mut ToHost<T>`.
///
/// Each message arrives once, in order, and can be received after the thread has stopped or the
/// process has died. Receiving wakes a thread that found the ring full.
#[derive(Debug)]
pub struct FromDevice<T>(End, PhantomData<fn() -> T>);

impl<T: Plain> FromDevice<T> {
    /// Makes an empty ring.
    pub fn new(program: &Program, config: &RingConfig) -> Result<Self> {
        Ok(Self(
            End::receiving(program, config, size_of::<T>())?,
            PhantomData,
        ))
    }

    /// Takes the messages that are waiting, up to `most`. There may be none.
    pub fn try_receive(&mut self, most: usize) -> Result<Vec<T>> {
        let mut messages = try_vec(T::new_zeroed(), self.unread()?.min(most))?;
        self.0.take(messages.len(), messages.as_mut_bytes())?;
        Ok(messages)
    }

    /// Waits for the next message, for about `limit`.
    pub fn receive(&mut self, limit: Duration) -> Result<T> {
        let program = self.0.program.clone();
        let mut next = || Ok(self.try_receive(1)?.pop());
        // What the thread sent before it crashed comes before the crash.
        program
            .wait_for("a message", limit, &mut next)
            .or_else(|error| next().ok().flatten().ok_or(error))
    }

    /// As [`receive`](Self::receive), as a future. Dropping that loses no message.
    pub async fn receive_async(&mut self) -> Result<T> {
        let program = self.0.program.clone();
        let mut next = || Ok(self.try_receive(1)?.pop());
        let outcome = program.wait_for_async(&mut next).await;
        outcome.or_else(|error| next().ok().flatten().ok_or(error))
    }

    /// How many messages are waiting.
    pub fn unread(&self) -> Result<usize> {
        self.0.waiting()
    }

    /// The ring's memory, for tests that damage it.
    #[doc(hidden)]
    pub fn memory(&self) -> &HostBuffer<u8> {
        &self.0.memory
    }
}

impl<T: Plain> Sealed for ToDevice<T> {
    const NEED: Need = Need::shaped(Kind::FROM_HOST, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        self.0.supply(to)
    }
}

impl<T: Plain> Sealed for FromDevice<T> {
    const NEED: Need = Need::shaped(Kind::TO_HOST, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        self.0.supply(to)
    }
}
