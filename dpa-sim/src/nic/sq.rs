//! Send queues: from a doorbell to the wire and the completion.
//!
//! The NIC may read a WQE and its data at any time between the two. So they are read and checked
//! at the doorbell, and compared with memory when the send completes.

use std::collections::VecDeque;
use std::ops::Range;

use super::alarms::SEND_TIME;
use super::cqe::{Sent, Syndrome};
use super::dma::Space;
use super::frames::Frame;
use super::ledger::Lineage;
use super::{CqId, MAX_LOG_WQ_DEPTH, QueueName, Ring, Ringer, SqId};
use crate::agenda::Alarm;
use crate::finding::Code;
use crate::ids::ProcessId;
use crate::keys::Pd;
use crate::nic::Pipeline;
use crate::refusal::Result;
use crate::report::{Report, Site};

/// A full ring may describe gigabytes. Past this much, its sends complete at once.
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
    /// The blocks that have been rung, and those that have completed.
    rung: u16,
    completed: u16,
    /// After one error, the queue is silent.
    has_failed: bool,
    /// Whether the program has ever asked for a completion, and so can know when a send is done.
    is_watched: bool,
    in_flight: InFlight,
}

/// The WQEs that have been rung and have not completed.
#[derive(Default)]
pub(super) struct InFlight {
    pub(super) works: VecDeque<Work>,
    /// The bytes of those WQEs and their frames, which the ranges here index.
    pub(super) bytes: Vec<u8>,
    pub(super) sources: Vec<Source>,
    pub(super) frames: Vec<(Range<usize>, Lineage)>,
}

pub(super) struct Work {
    pub(super) counter: u16,
    pub(super) blocks: u16,
    pub(super) opcode: u8,
    pub(super) is_signalled: bool,
    pub(super) error: Option<Syndrome>,
    pub(super) doorbell: Site,
    /// When it completes at the latest.
    pub(super) due: u64,
    pub(super) sources: Range<usize>,
    pub(super) frames: Range<usize>,
    pub(super) offloads: Offloads,
}

/// What the NIC does to a frame on its way out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offloads {
    pub(super) checksums: u8,
    pub(super) vlan: Option<u16>,
}

/// Bytes, and where they were read.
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
        let works = &self.in_flight.works;
        match works.front() {
            Some(first) if first.due <= time => {
                works.iter().take_while(|work| work.due <= time).count()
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
            is_watched: false,
            in_flight,
        });
        self.nic.devices[spec.pd.device].sqs.insert(number, id);
        Ok(id)
    }

    /// What has been rung still leaves: a card sends in far less time than the host needs to destroy.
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

    pub(super) fn post_sends(&mut self, ringer: &Ringer<'_>, id: SqId, producer: u16) {
        self.read_sends(ringer, id, producer);
        while self.nic.sqs[id].in_flight.bytes.len() > MAX_IN_FLIGHT {
            self.drain_sq(id);
            if !self.board.memories[ringer.process].is_dead {
                self.read_sends(ringer, id, producer);
            }
        }
    }

    fn read_sends(&mut self, ringer: &Ringer<'_>, id: SqId, producer: u16) {
        let sq = &mut self.nic.sqs[id];
        let (spec, number, mut counter) = (sq.spec, sq.number, sq.rung);
        let (outstanding, depth) = (producer.wrapping_sub(sq.completed), spec.ring.depth());
        if sq.has_failed {
            return;
        } else if u32::from(outstanding) > depth || outstanding < counter.wrapping_sub(sq.completed)
        {
            let message = format!(
                "the doorbell says {producer}, after one that said {counter}; the NIC has completed {} blocks, and the ring holds {depth}",
                sq.completed
            );
            return self.report(ringer.report(Code::SqOverrun, QueueName::Sq(number), message));
        }

        let mut in_flight = std::mem::take(&mut sq.in_flight);
        let (was_idle, frames_before) = (in_flight.works.is_empty(), in_flight.frames.len());
        let (mut has_failed, mut is_watched, works_before) =
            (false, sq.is_watched, in_flight.works.len());
        while counter != producer && !has_failed && in_flight.bytes.len() <= MAX_IN_FLIGHT {
            let Some(work) =
                self.read_wqe(ringer, &spec, number, counter..producer, &mut in_flight)
            else {
                break;
            };
            counter = counter.wrapping_add(work.blocks);
            has_failed = work.error.is_some();
            is_watched |= work.is_signalled;
            in_flight.works.push_back(work);
        }
        self.board.stats.work(ringer.account).frames_sent +=
            (in_flight.frames.len() - frames_before) as u64;
        if let Some(meter) = &mut self.board.meter {
            let frames = in_flight.frames[frames_before..].iter();
            meter.frames_sent(ringer.account, frames.map(|(bytes, _)| bytes.len()));
        }
        // On harsh hardware frames linger for as long as threads are busy. A NOP has none to wait for.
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
                    .works
                    .iter()
                    .take(works_before)
                    .next_back()
                    .map_or(0, |work| work.due),
            );
            in_flight
                .works
                .range_mut(works_before..)
                .for_each(|work| work.due = due);
            self.board.agenda.set(due, Alarm::Sends(id));
        }
        if was_idle && !in_flight.works.is_empty() {
            self.nic.sending.push(id);
        }
        let sq = &mut self.nic.sqs[id];
        (sq.in_flight, sq.rung, sq.has_failed, sq.is_watched) =
            (in_flight, counter, has_failed, is_watched);
    }

    pub(crate) fn complete_all_sends(&mut self) {
        self.advance_sends(|_, _| usize::MAX);
    }

    pub(crate) fn complete_due_sends(&mut self) {
        let now = self.board.now;
        self.advance_sends(|_, sq| sq.due_by(now));
    }

    /// Completes the sends of programs that cannot know when those are done.
    ///
    /// NVIDIA's sample is one. It counts on the NIC to send no slower than it receives.
    pub(super) fn complete_unwatched_sends(&mut self) {
        self.advance_sends(|_, sq| if sq.is_watched { 0 } else { usize::MAX });
    }

    /// Completes some of each queue's sends, or all.
    pub(crate) fn complete_some_sends(&mut self) {
        self.advance_sends(|rng, sq| {
            if rng.one_in(2) {
                usize::MAX
            } else {
                rng.below(sq.in_flight.works.len() as u64) as usize
            }
        });
    }

    fn advance_sends(&mut self, how_many: impl Fn(&mut crate::rng::Rng, &Sq) -> usize) {
        let mut sending = std::mem::take(&mut self.nic.sending);
        sending.retain(|&id| {
            let sq = &self.nic.sqs[id];
            // When nobody collects what is sent, the wire pushes back.
            let is_held = sq.is_watched && !sq.in_flight.frames.is_empty() && self.nic.is_choked();
            let count = if is_held {
                0
            } else {
                how_many(&mut self.board.rng, sq)
            };
            count == 0 && !sq.in_flight.works.is_empty() || !self.complete_sends(id, count)
        });
        self.nic.sending = sending;
    }

    /// What the NIC's clock reads, as a CQE has it.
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
            works,
            bytes,
            sources,
            frames,
        } = &mut in_flight;
        for work in works.drain(..count.min(works.len())) {
            self.check_unchanged(&spec, number, &work, &sources[work.sources.clone()], bytes);
            for (range, lineage) in &frames[work.frames.clone()] {
                let frame = Frame {
                    bytes: &bytes[range.clone()],
                    timestamp: self.nic.ledger.depart(*lineage, self.board.now),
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
                // A NOP from another thread is a wake-up.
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
        let is_done = works.is_empty();
        if is_done {
            bytes.clear();
            sources.clear();
            frames.clear();
        }
        self.nic.sqs[id].in_flight = in_flight;
        self.write_arrays();
        is_done
    }

    #[inline]
    fn check_unchanged(
        &mut self,
        spec: &SqSpec,
        number: u32,
        work: &Work,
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
