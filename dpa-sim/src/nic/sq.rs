//! Ethernet send queues (SQs): from a doorbell to the wire and the completion.
//!
//! A real NIC may read a WQE and its data at any time between the doorbell and the completion. So
//! both are copied and checked at the doorbell, and compared with memory when the send completes.

use std::collections::VecDeque;
use std::ops::Range;

use super::alarms::SEND_TIME;
use super::cqe::{Sent, Syndrome};
use super::dma::Space;
use super::doorbell::check_producer;
use super::frames::Frame;
use super::tracker::Provenance;
use super::{CqId, MAX_LOG_WQ_DEPTH, QueueName, Ring, RingingThread, SqId};
use crate::agenda::Alarm;
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::Pd;
use crate::nic::Pipeline;
use crate::refusal::Result;
use crate::report::{Report, Site};

/// A full ring may describe gigabytes. When a queue's copies exceed this many bytes, its sends
/// complete at once.
const MAX_IN_FLIGHT: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SqSpec {
    pub(crate) process: ProcessId,
    pub(crate) pd: Pd,
    pub(crate) cq: CqId,
    pub(crate) ring: Ring,
    pub(crate) user_index: u32,
    pub(crate) allows_multi_packet: bool,
}

pub(crate) struct Sq {
    pub(crate) spec: SqSpec,
    pub(crate) number: u32,
    /// The producer index of the latest doorbell. It and `completed` count 64-byte WQE blocks.
    rung: u16,
    completed: u16,
    /// After one error, the queue ignores its doorbells.
    has_failed: bool,
    /// Whether the program has ever asked for a completion, and so can know when a send is done.
    has_signalled: bool,
    in_flight: InFlight,
}

/// The WQEs that have been rung and have not completed.
#[derive(Default)]
pub(super) struct InFlight {
    pub(super) requests: VecDeque<WorkRequest>,
    /// Copies of the WQEs and of their frames. The byte ranges in `sources` and `frames` index
    /// this.
    pub(super) bytes: Vec<u8>,
    pub(super) sources: Vec<Source>,
    pub(super) frames: Vec<(Range<usize>, Provenance)>,
}

/// One send WQE, as it was read at its doorbell.
pub(super) struct WorkRequest {
    pub(super) counter: u16,
    pub(super) blocks: u16,
    pub(super) opcode: u8,
    pub(super) is_signalled: bool,
    pub(super) error: Option<Syndrome>,
    pub(super) doorbell: Site,
    /// The time by which the send completes, or `u64::MAX` if no time is set.
    pub(super) due: u64,
    /// Its entries in [`InFlight::sources`].
    pub(super) sources: Range<usize>,
    /// Its entries in [`InFlight::frames`].
    pub(super) frames: Range<usize>,
    pub(super) offloads: Offloads,
}

/// What the NIC does to a frame on its way out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offloads {
    pub(super) checksums: u8,
    pub(super) vlan: Option<u16>,
}

/// Where a range of [`InFlight::bytes`] was copied from.
pub(super) struct Source {
    pub(super) space: Space,
    pub(super) address: u64,
    pub(super) bytes: Range<usize>,
}

impl Sq {
    pub(super) fn name(&self) -> QueueName {
        QueueName::Sq(self.number)
    }

    /// How many of its WQEs must have completed by `time`.
    #[inline]
    pub(super) fn due_by(&self, time: u64) -> usize {
        let requests = &self.in_flight.requests;
        match requests.front() {
            Some(first) if first.due <= time => {
                requests.iter().take_while(|work| work.due <= time).count()
            }
            _ => 0,
        }
    }
}

impl Pipeline<'_> {
    pub(crate) fn create_sq(&mut self, spec: SqSpec) -> Result<SqId> {
        self.check_ring(spec.process, spec.ring, MAX_LOG_WQ_DEPTH)?;
        let number = self.take_work_queue_number(spec.pd.device);
        let in_flight = InFlight::default();
        let id = self.nic.sqs.insert(Sq {
            spec,
            number,
            rung: 0,
            completed: 0,
            has_failed: false,
            has_signalled: false,
            in_flight,
        });
        self.nic.devices[spec.pd.device].sqs.insert(number, id);
        Ok(id)
    }

    /// Sends in flight complete first: a card sends in far less time than the host needs to destroy
    /// a queue.
    pub(crate) fn destroy_sq(&mut self, id: SqId) {
        self.drain_sq(id);
        if let Some(Sq { spec, number, .. }) = self.nic.sqs.remove(id) {
            self.nic.devices[spec.pd.device].sqs.remove(&number);
        }
    }

    fn drain_sq(&mut self, id: SqId) {
        self.complete_sends(id, usize::MAX);
        self.nic.sending.retain(|&sending| sending != id);
    }

    pub(super) fn post_sends(&mut self, thread: &RingingThread<'_>, id: SqId, producer: u16) {
        self.read_sends(thread, id, producer);
        while self.nic.sqs[id].in_flight.bytes.len() > MAX_IN_FLIGHT {
            self.drain_sq(id);
            if !self.board.memories[thread.process].is_dead {
                self.read_sends(thread, id, producer);
            }
        }
    }

    fn read_sends(&mut self, thread: &RingingThread<'_>, id: SqId, producer: u16) {
        let sq = &mut self.nic.sqs[id];
        let (spec, number, mut counter) = (sq.spec, sq.number, sq.rung);
        if sq.has_failed {
            return;
        } else if let Err(message) = check_producer(spec.ring, producer, sq.rung, sq.completed) {
            return self.report(thread.report(Code::SqOverrun, QueueName::Sq(number), message));
        }

        let mut in_flight = std::mem::take(&mut sq.in_flight);
        let (was_idle, frames_before) = (in_flight.requests.is_empty(), in_flight.frames.len());
        let (mut has_failed, mut has_signalled, requests_before) =
            (false, sq.has_signalled, in_flight.requests.len());
        while counter != producer && !has_failed && in_flight.bytes.len() <= MAX_IN_FLIGHT {
            let Some(work) =
                self.read_wqe(thread, &spec, number, counter..producer, &mut in_flight)
            else {
                break;
            };
            counter = counter.wrapping_add(work.blocks);
            has_failed = work.error.is_some();
            has_signalled |= work.is_signalled;
            in_flight.requests.push_back(work);
        }
        self.board.stats.work(thread.account).frames_sent +=
            (in_flight.frames.len() - frames_before) as u64;
        if let Some(meter) = &mut self.board.meter {
            let frames = in_flight.frames[frames_before..].iter();
            meter.frames_sent(thread.account, frames.map(|(bytes, _)| bytes.len()));
        }
        // On harsh hardware, frames get no completion time, and may stay in flight for as long as
        // threads are busy. A queue that holds only NOPs gets a short random delay.
        let delay = match self.board.jitter {
            None => Some(SEND_TIME),
            Some(_) => in_flight
                .frames
                .is_empty()
                .then(|| self.board.rng.below(4 * SEND_TIME)),
        };
        if let Some(due) = delay.map(|delay| self.board.now + delay) {
            let due = due.max(
                in_flight
                    .requests
                    .iter()
                    .take(requests_before)
                    .next_back()
                    .map_or(0, |work| work.due),
            );
            in_flight
                .requests
                .range_mut(requests_before..)
                .for_each(|work| work.due = due);
            self.board.agenda.set(due, Alarm::Sends(id));
        }
        if was_idle && !in_flight.requests.is_empty() {
            self.nic.sending.push(id);
        }
        let sq = &mut self.nic.sqs[id];
        (sq.in_flight, sq.rung, sq.has_failed, sq.has_signalled) =
            (in_flight, counter, has_failed, has_signalled);
    }

    pub(crate) fn complete_all_sends(&mut self) {
        self.advance_sends(|_, _| usize::MAX);
    }

    pub(crate) fn complete_due_sends(&mut self) {
        let now = self.board.now;
        self.advance_sends(|_, sq| sq.due_by(now));
    }

    /// Completes the sends of the queues that have never asked for a completion, whose programs
    /// cannot know when a send is done.
    ///
    /// NVIDIA's sample is such a program. It relies on the NIC sending no slower than it receives.
    pub(super) fn complete_unsignalled_queues(&mut self) {
        self.advance_sends(|_, sq| if sq.has_signalled { 0 } else { usize::MAX });
    }

    /// For each queue, completes either all its sends or a random number of them.
    pub(crate) fn complete_some_sends(&mut self) {
        self.advance_sends(|rng, sq| {
            if rng.one_in(2) {
                usize::MAX
            } else {
                rng.below(sq.in_flight.requests.len() as u64) as usize
            }
        });
    }

    fn advance_sends(&mut self, how_many: impl Fn(&mut crate::rng::Rng, &Sq) -> usize) {
        let mut sending = std::mem::take(&mut self.nic.sending);
        sending.retain(|&id| {
            let sq = &self.nic.sqs[id];
            // Backpressure: sends wait while too many sent frames are uncollected.
            let is_held =
                sq.has_signalled && !sq.in_flight.frames.is_empty() && self.nic.is_backpressured();
            let count = if is_held {
                0
            } else {
                how_many(&mut self.board.rng, sq)
            };
            count == 0 && !sq.in_flight.requests.is_empty() || !self.complete_sends(id, count)
        });
        self.nic.sending = sending;
    }

    /// The NIC's clock, in the format of a CQE's timestamp.
    pub(super) fn timestamp(&self) -> u64 {
        match self.board.config.has(crate::Defect::NoTimestamps) {
            true => 0,
            false => self.board.nic_clock.timestamp(self.board.now),
        }
    }

    /// Completes up to `count` WQEs. Returns whether none is left.
    fn complete_sends(&mut self, id: SqId, count: usize) -> bool {
        let sq = &mut self.nic.sqs[id];
        let (spec, number) = (sq.spec, sq.number);
        let mut in_flight = std::mem::take(&mut sq.in_flight);
        let InFlight {
            requests,
            bytes,
            sources,
            frames,
        } = &mut in_flight;
        for work in requests.drain(..count.min(requests.len())) {
            self.check_unchanged(&spec, number, &work, &sources[work.sources.clone()], bytes);
            for (range, provenance) in &frames[work.frames.clone()] {
                let frame = Frame {
                    bytes: &bytes[range.clone()],
                    timestamp: self.nic.tracker.note_sent(*provenance, self.board.now),
                    time: self.board.now,
                    device: spec.pd.device,
                };
                self.transmit(frame, number, work.offloads);
            }
            self.nic.sqs[id].completed = work.counter.wrapping_add(work.blocks);
            if (work.is_signalled || work.error.is_some())
                && !self.board.memories[spec.process].is_dead
                && let Some(arrival) = self.claim_slot(spec.cq)
            {
                let sent = Sent {
                    sq_number: number,
                    user_index: spec.user_index,
                    wqe_counter: work.counter,
                    wqe_opcode: work.opcode,
                };
                self.complete(spec.cq, sent.cqe(self.timestamp(), work.error), arrival);
                // A NOP that completes into its own thread's CQ is a clock read or, with
                // moderation, a timer. A NOP from another thread is only a wake-up.
                if work.frames.is_empty()
                    && self.nic.cqs[spec.cq].spec.thread == Some(work.doorbell.thread)
                {
                    self.board.time_was_read = Some(self.board.now);
                    if self.nic.cqs[spec.cq].moderation.period != 0 {
                        self.board.timer_was_set = Some(self.board.now);
                    }
                }
            }
        }
        let is_done = requests.is_empty();
        if is_done {
            bytes.clear();
            sources.clear();
            frames.clear();
        }
        self.nic.sqs[id].in_flight = in_flight;
        self.flush_all_minis();
        is_done
    }

    /// Reports a WQE or its data that has changed in memory since the doorbell.
    #[inline]
    fn check_unchanged(
        &mut self,
        spec: &SqSpec,
        number: u32,
        work: &WorkRequest,
        sources: &[Source],
        bytes: &[u8],
    ) {
        let mut sources = sources.iter();
        let change = sources.find_map(|source| {
            self.first_change(source.space, source.address, &bytes[source.bytes.clone()])
        });
        let Some((address, store)) = change else {
            return;
        };
        let what = if address.wrapping_sub(spec.ring.address) < spec.ring.size() {
            "WQE"
        } else {
            "data of WQE"
        };
        let by = if store.is_some() {
            "by a store"
        } else {
            "by a received frame, a window or the host"
        };
        let message = format!(
            "the {what} {} was changed near {address:#x}, {by}, before its send had completed",
            work.counter
        );
        let report = Report::new(Code::ChangedInFlight, message)
            .process(spec.process)
            .queue(QueueName::Sq(number));
        self.report(report.after(store.unwrap_or(work.doorbell)));
    }
}
