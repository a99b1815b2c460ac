//! A running thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dpa_abi::descriptor::Control;

use super::Waker;
use super::channels::Channels;
use super::ports::{FrameCounts, Ports};
use crate::objects::Owners;
use crate::{Error, EventHandler, HostBuffer, ReceiveQueue, Result, SendQueue};

/// Far longer than one activation and its sends take.
const STOP_LIMIT: Duration = Duration::from_secs(1);

/// A running handler with all that it uses. Dropping it [stops](Self::stop) it.
#[must_use = "dropping a thread stops it"]
pub struct Thread {
    pub(super) index: u32,
    pub(super) running: bool,
    pub(super) ports: Ports,
    /// Every queue whose doorbell it can ring. The queues keep `handler` alive, and that keeps the
    /// thread's memory.
    pub(super) owners: Owners,
    pub(super) waker: Arc<Waker>,
    pub(super) handler: EventHandler,
    pub(super) channels: Channels,
}

impl Thread {
    /// Its number within the program, counted from 0. The handler sees it as `thread_index`.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The receive queue of the parameter `name`, to steer traffic to; of a `[Port]`, the first.
    pub fn receive_queue(&self, name: &str) -> Result<&ReceiveQueue> {
        first("receiving port", &self.ports.receive, name)
    }

    /// The send queue of the parameter `name`; of a `[Port]`, the first.
    pub fn send_queue(&self, name: &str) -> Result<&SendQueue> {
        first("sending port", &self.ports.send, name)
    }

    /// All its receive queues, in the order in which their ports were supplied.
    pub fn receive_queues(&self) -> impl Iterator<Item = &ReceiveQueue> {
        self.ports.receive.iter().map(|(_, queue)| queue)
    }

    /// All its send queues, in the same order.
    pub fn send_queues(&self) -> impl Iterator<Item = &SendQueue> {
        self.ports.send.iter().map(|(_, queue)| queue)
    }

    /// How many frames it has received and sent. The thread itself answers, between two
    /// activations, so this costs a call on the device and runs its handler once more. If the thread
    /// stays in one activation for over a second, the counts are those of its last answer.
    pub fn frames(&self) -> Result<FrameCounts> {
        let (program, mailbox) = (self.waker.program(), &self.channels.mailbox);
        if program.manifest().format == 1 {
            return self.read_counters();
        }
        if !self.ports.slots.is_empty() && !self.is_finished() {
            let seen = mailbox.contents().reports;
            self.waker.signal(Control::COUNT_FRAMES)?;
            let what = format!("thread {} to count its frames", self.index);
            let answer = program.wait_for(&what, STOP_LIMIT, || {
                Ok((mailbox.contents().reports != seen || self.is_finished()).then_some(()))
            });
            if !matches!(answer, Err(Error::Timeout(_))) {
                answer?;
            }
        }
        program.check()?;
        let report = mailbox.contents();
        Ok(FrameCounts {
            received: report.received,
            sent: report.sent,
        })
    }

    /// Reads the counters from the heap, since a thread of format 1 does not report them.
    fn read_counters(&self) -> Result<FrameCounts> {
        let (program, mut counts) = (self.waker.program(), FrameCounts::default());
        for slot in &self.ports.slots {
            let words = HostBuffer::<u64>::zeroed(program.process(), slot.words())?;
            let request = Control {
                operation: Control::READ_ATOMICS,
                target: slot.address,
                host: words.descriptor(),
                stride: 8,
                value_offset: 0,
                value_size: 8,
            };
            let mut owners = Owners::from(self.waker.keep());
            owners.memory.push(words.keep());
            program.control(request, owners)?;
            slot.count(&words.to_vec(), &mut counts);
        }
        Ok(counts)
    }

    /// Wakes the thread from the host, or lets other threads do so.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// The thread underneath.
    pub fn event_handler(&self) -> &EventHandler {
        &self.handler
    }

    /// Whether the handler has returned `Next::Finish`, and its sends have completed.
    pub fn is_finished(&self) -> bool {
        self.channels.mailbox.is_finished()
    }

    /// Waits until the thread [is finished](Self::is_finished), for about `limit`.
    pub fn join(&self, limit: Duration) -> Result<()> {
        let what = format!("thread {} to finish", self.index);
        self.waker
            .program()
            .wait_for(&what, limit, || Ok(self.is_finished().then_some(())))
    }

    /// As [`join`](Self::join), as a future.
    pub async fn join_async(&self) -> Result<()> {
        let finished = || Ok(self.is_finished().then_some(()));
        self.waker.program().wait_for_async(finished).await
    }

    /// Removes the thread's rules, runs its handler one last time, waits for its sends and frees
    /// it. The wait is bounded. If it fails, the thread may run on, so all that it uses stays
    /// until it has finished after all, or the process ends.
    pub fn stop(mut self) -> Result<()> {
        self.halt()
    }

    fn halt(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.running) {
            return Ok(());
        }
        self.receive_queues().for_each(ReceiveQueue::clear_rules);
        let asked = if self.is_finished() {
            Ok(())
        } else {
            self.waker.signal(Control::STOP)
        };
        let stopped = asked.and_then(|()| self.join(STOP_LIMIT));
        if !matches!(stopped, Ok(()) | Err(Error::Crashed(_))) {
            self.waker
                .program()
                .retain_until_finished(self.channels.clone(), std::mem::take(&mut self.owners));
        }
        stopped
    }
}

fn first<'a, Q>(what: &'static str, queues: &'a [(String, Q)], name: &str) -> Result<&'a Q> {
    let found = queues
        .iter()
        .find(|(parameter, _)| parameter == name)
        .map(|(_, queue)| queue);
    found.ok_or_else(|| Error::unknown(what, name, queues.iter().map(|(parameter, _)| parameter)))
}

impl Drop for Thread {
    fn drop(&mut self) {
        match self.halt() {
            // Whoever waits or calls is told of a crash; each thread need not repeat it.
            Ok(()) | Err(Error::Crashed(_)) => {}
            Err(error) => log::warn!("thread {} did not stop cleanly: {error}", self.index),
        }
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Thread").field(&self.index).finish()
    }
}
