//! Completion queues: writing entries, compressing them, and raising events.

use std::collections::VecDeque;

use super::cqe::{self, Cqe, MiniFormat, Received};
use super::{CqId, MAX_LOG_DEPTH, QueueName, RecordOwner, Ring};
use crate::agenda::Alarm;
use crate::clock;
use crate::event::Event;
use crate::finding::Code;
use crate::ids::{ProcessId, Stamp, ThreadId};
use crate::memory::{Arrival, Stream};
use crate::nic::Pipeline;
use crate::refusal::{Result, require};
use crate::report::{Report, Site};
use crate::stats::Account;

/// Consumer indices have 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;
const MAX_PERIOD: u16 = 4095;
const MINIS_PER_ARRAY: usize = 7;

/// Whether a completion raises an event, which wakes the CQ's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arming {
    Unarmed,
    /// The next event leaves the CQ unarmed.
    Armed,
    Always,
}

/// Event moderation: an event is delayed until `period` has passed or `max_count` completions have
/// come. A period of zero delays nothing, and a count of zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moderation {
    pub(crate) max_count: u16,
    /// In microseconds.
    pub(crate) period: u16,
    /// Whether the period runs from the latest completion (1) or from the last event (0).
    pub(crate) mode: u16,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CqSpec {
    pub(crate) process: ProcessId,
    pub(crate) device: usize,
    pub(crate) ring: Ring,
    /// The address of the doorbell record, which holds the consumer index.
    pub(crate) record: u64,
    pub(crate) thread: Option<ThreadId>,
    /// The statistics account that its received frames are counted in.
    pub(crate) account: Account,
    pub(crate) compression: Option<MiniFormat>,
    /// Whether every CQE is written to slot 0.
    pub(crate) is_collapsed: bool,
    pub(crate) ignores_overrun: bool,
}

pub(crate) struct Cq {
    pub(crate) spec: CqSpec,
    pub(crate) number: u32,
    pub(crate) moderation: Moderation,
    pub(super) arming: Arming,
    /// How many completions have been written.
    pub(super) produced: u32,
    /// Orders the NIC's writes for this CQ, for the check that a thread fences before it reads
    /// them.
    stream: Stream,
    /// Completions since the last event or arm.
    since_event: u32,
    last_event: u64,
    /// When the event that moderation is delaying will be raised.
    pub(super) due: Option<u64>,
    /// The received frames whose completions have not been consumed, each with its CQE's index.
    frames: VecDeque<(u32, Stamp)>,
    /// The last completion, if a mini CQE may follow it.
    previous: Option<Received>,
    pending: MiniArray,
    /// Whether the CQ is listed in `Nic::backlog_cqs`.
    pub(crate) may_have_backlog: bool,
    pub(super) unarmed_reported: bool,
    overrun_reported: bool,
}

/// The mini CQEs that have been produced and not yet written. Up to seven go into one slot.
#[derive(Default)]
struct MiniArray {
    minis: Vec<[u8; 8]>,
    last: Option<Arrival>,
}

impl Moderation {
    fn check(self) -> Result<Self> {
        require!(
            self.period <= MAX_PERIOD,
            "a moderation period is at most {MAX_PERIOD} microseconds"
        );
        require!(self.mode <= 1, "the moderation mode is 0 or 1");
        Ok(self)
    }
}

impl Cq {
    pub(super) fn name(&self) -> QueueName {
        QueueName::Cq(self.number)
    }

    /// How many completions have been written from consumer index `index` on.
    pub(super) fn ahead_of(&self, index: u32) -> u32 {
        self.produced.wrapping_sub(index) & INDEX_MASK
    }

    /// Notes that the next completion belongs to the frame with this stamp.
    #[inline]
    pub(super) fn track_frame(&mut self, stamp: Stamp) {
        if self.frames.len() > self.spec.ring.depth() as usize {
            self.frames.pop_front();
        }
        self.frames.push_back((
            self.produced.wrapping_add(self.pending.minis.len() as u32),
            stamp,
        ));
    }

    pub(crate) fn has_timer(&self) -> bool {
        self.due.is_some()
    }

    pub(super) fn may_overrun(&self) -> bool {
        self.spec.ignores_overrun || self.spec.is_collapsed
    }

    /// A finding on this queue and its thread.
    pub(crate) fn report(&self, code: Code, message: String) -> Report {
        Report::new(code, message)
            .process(self.spec.process)
            .thread(self.spec.thread)
            .queue(self.name())
    }

    pub(super) fn bad_index(&self, what: &str, index: u32) -> Report {
        let (produced, depth) = (self.produced & INDEX_MASK, self.spec.ring.depth());
        let message = format!(
            "{what} has consumer index {}, and the NIC is at {produced} in a ring of {depth}",
            index & INDEX_MASK
        );
        self.report(Code::BadConsumerIndex, message)
    }
}

impl Pipeline<'_> {
    pub(crate) fn create_cq(
        &mut self,
        spec: CqSpec,
        arming: Arming,
        moderation: Moderation,
    ) -> Result<CqId> {
        let moderation = moderation.check()?;
        self.check_ring(spec.process, spec.ring, MAX_LOG_DEPTH)?;
        self.check_record(spec.process, spec.record)?;
        if let Some(meter) = &mut self.board.meter {
            meter.add_cq(
                spec.process,
                spec.ring.address..spec.ring.address + spec.ring.size(),
            );
        }
        let numbers = &mut self.nic.devices[spec.device].cqs;
        let number = self
            .board
            .identifiers
            .cqs
            .take(|number| numbers.contains_key(&number));
        let id = self.nic.cqs.insert(Cq {
            spec,
            number,
            moderation,
            arming,
            produced: 0,
            stream: self.board.memories[spec.process].open_stream(),
            since_event: 0,
            last_event: self.board.now,
            due: None,
            frames: VecDeque::new(),
            previous: None,
            pending: MiniArray::default(),
            may_have_backlog: false,
            unarmed_reported: false,
            overrun_reported: false,
        });
        numbers.insert(number, id);
        self.watch_record(spec.process, spec.record, RecordOwner::Cq(id));
        if let Some(report) = self.cq_record_error(id) {
            self.report(report.non_fatal());
        }
        Ok(id)
    }

    pub(crate) fn destroy_cq(&mut self, id: CqId) {
        if let Some(Cq { spec, number, .. }) = self.nic.cqs.remove(id) {
            self.nic.devices[spec.device].cqs.remove(&number);
            self.nic.records.remove(&(spec.process, spec.record));
        }
    }

    pub(crate) fn moderate(&mut self, id: CqId, moderation: Moderation) -> Result {
        let cq = &mut self.nic.cqs[id];
        (cq.moderation, cq.due) = (moderation.check()?, None);
        self.update_event(id);
        Ok(())
    }

    /// How many completions the doorbell record does not yet show as consumed.
    pub(crate) fn unconsumed(&mut self, id: CqId) -> u32 {
        let CqSpec {
            process, record, ..
        } = self.nic.cqs[id].spec;
        let index = self.read_record(process, record);
        self.nic.cqs[id].ahead_of(index)
    }

    /// After a thread's store to the doorbell record, tells the frame tracker which frames that
    /// store has consumed.
    pub(super) fn note_consumed(&mut self, id: CqId) {
        let (cq, mut stored) = (&mut self.nic.cqs[id], [0; 4]);
        if cq.frames.is_empty()
            || self.board.memories[cq.spec.process]
                .peek(cq.spec.record, &mut stored)
                .is_err()
        {
            return;
        }
        let (index, depth) = (u32::from_be_bytes(stored), cq.spec.ring.depth());
        let waiting = cq.frames.len();
        while let Some(&(at, stamp)) = cq.frames.front()
            && (1..=depth).contains(&(index.wrapping_sub(at) & INDEX_MASK))
        {
            self.nic.tracker.note_consumed(stamp, self.board.now);
            cq.frames.pop_front();
        }
        if let Some(meter) = &mut self.board.meter
            && cq.frames.len() != waiting
        {
            meter.frames_taken(cq.spec.account, waiting - cq.frames.len());
        }
    }

    /// Claims a slot for the next completion. If none is free, it reports a fatal finding and
    /// returns `None`.
    #[inline]
    pub(super) fn claim_slot(&mut self, id: CqId) -> Option<Arrival> {
        let CqSpec {
            process,
            record,
            ring,
            ..
        } = self.nic.cqs[id].spec;
        let index = self.read_record(process, record);
        let cq = &self.nic.cqs[id];
        let used = cq.ahead_of(index) + cq.pending.minis.len() as u32;
        let stream = cq.stream;
        if used < ring.depth() || cq.may_overrun() {
            if used >= ring.depth() && !cq.spec.is_collapsed {
                self.report_ignored_overrun(id);
            }
            return Some(self.board.memories[process].next_arrival(stream));
        }
        let report = if used > ring.depth() {
            cq.bad_index("the doorbell record", index)
        } else {
            let unpublished = self.board.memories[process].unpublished_in(record, 4);
            let hint = if unpublished.is_some() {
                "; a newer index has been stored and not published"
            } else {
                ""
            };
            cq.report(
                Code::CqOverrun,
                format!("a completion is due, and the record shows all {used} slots in use{hint}"),
            )
        };
        self.report(report.never_allowed());
        None
    }

    #[cold]
    fn report_ignored_overrun(&mut self, id: CqId) {
        let cq = &mut self.nic.cqs[id];
        if !self.board.allowances.forgive(Code::CqOverrun)
            && !std::mem::replace(&mut cq.overrun_reported, true)
        {
            let message = format!(
                "the record shows all {} slots in use, and since the CQ has `overrun_ignore`, \
                 the NIC writes over a completion that was never acknowledged",
                cq.spec.ring.depth()
            );
            let report = cq.report(Code::CqOverrun, message).non_fatal();
            self.report(report);
        }
    }

    /// Whether the CQ looks full to the NIC while a store to its doorbell record is still
    /// unpublished. The frame then waits. A program that never stores to the record still gets its
    /// overrun.
    #[cold]
    pub(super) fn is_full_until_published(&mut self, id: CqId) -> bool {
        let cq = &self.nic.cqs[id];
        let memory = &self.board.memories[cq.spec.process];
        let is_storing = memory.unpublished_in(cq.spec.record, 4).is_some();
        is_storing && !cq.may_overrun() && self.is_full(id)
    }

    /// Whether another completion would be an overrun.
    pub(super) fn is_full(&mut self, id: CqId) -> bool {
        let used = self.unconsumed(id);
        let cq = &self.nic.cqs[id];
        used + cq.pending.minis.len() as u32 == cq.spec.ring.depth()
    }

    /// Completes a successful receive. On a CQ with compression, the NIC chooses at random whether
    /// to use a mini CQE, and when to end the array.
    #[inline]
    pub(super) fn complete_receive(&mut self, id: CqId, received: Received, arrival: Arrival) {
        let cq = &mut self.nic.cqs[id];
        let Some(format) = cq.spec.compression else {
            return self.complete(id, received.cqe(None), arrival);
        };
        let mini = cq
            .previous
            .and_then(|previous| received.mini(&previous, format));
        if let Some(mini) = mini.filter(|_| !self.board.rng.one_in(16)) {
            if cq.pending.minis.is_empty() {
                self.nic.compressing.push(id);
            }
            cq.pending.minis.push(mini);
            cq.pending.last = Some(arrival);
            if cq.pending.minis.len() == MINIS_PER_ARRAY || self.board.rng.one_in(10) {
                self.flush_minis(id);
            }
        } else {
            self.complete(id, received.cqe(None), arrival);
        }
        self.nic.cqs[id].previous = Some(received);
    }

    /// Writes a plain CQE.
    #[inline]
    pub(super) fn complete(&mut self, id: CqId, mut cqe: Cqe, arrival: Arrival) {
        if self.nic.cqs[id].spec.compression.is_some() {
            self.flush_minis(id);
        }
        let cq = &mut self.nic.cqs[id];
        let lap = cq.produced >> cq.spec.ring.log_depth;
        cqe[63] |= lap as u8 & 1;
        cqe[62] = if cq.spec.compression.is_some() {
            lap as u8
        } else {
            cqe::signature(&cqe, cq.produced & INDEX_MASK)
        };
        cq.previous = None;
        self.write_entry(id, &cqe, 1, arrival);
    }

    /// Writes the pending mini CQEs of every CQ.
    pub(super) fn flush_all_minis(&mut self) {
        while let Some(id) = self.nic.compressing.pop() {
            self.flush_minis(id);
        }
    }

    fn flush_minis(&mut self, id: CqId) {
        let cq = &mut self.nic.cqs[id];
        let Some(arrival) = cq.pending.last.take() else {
            return;
        };
        let count = cq.pending.minis.len();
        if self.board.config.has(crate::Defect::ReversedMinis) {
            cq.pending.minis.reverse();
        }
        // The unused mini CQEs, the reserved bytes and the two lowest bits are undocumented, so
        // they get random values.
        let noise = self.board.rng.next();
        let mut entry = [noise as u8; 64];
        entry[..count * 8].copy_from_slice(cq.pending.minis.as_flattened());
        entry[62] = (cq.produced >> cq.spec.ring.log_depth) as u8;
        entry[63] = (count as u8 - 1) << 4 | 3 << 2 | (noise >> 8) as u8 & 3;
        cq.pending.minis.clear();
        self.board.stats.mini_cqes += count as u64;
        self.write_entry(id, &entry, count as u32, arrival);
    }

    #[inline]
    fn write_entry(&mut self, id: CqId, entry: &Cqe, completions: u32, arrival: Arrival) {
        let cq = &mut self.nic.cqs[id];
        let CqSpec {
            process,
            ring,
            is_collapsed,
            ..
        } = cq.spec;
        let address = ring.entry(if is_collapsed { 0 } else { cq.produced });
        cq.produced = cq.produced.wrapping_add(completions);
        cq.since_event = cq.since_event.saturating_add(completions);
        cq.due.take_if(|_| cq.moderation.mode == 1);
        self.board.stats.completions += u64::from(completions);
        let (name, is_armed) = (cq.name(), cq.arming != Arming::Unarmed);
        if let Some(meter) = &mut self.board.meter {
            meter.nic_writes_cqe(process, address);
        }
        if let Some(store) = self.board.memories[process].write_cqe(address, entry, arrival) {
            self.report_overwritten(process, name, store);
        }
        if is_armed {
            self.update_event(id);
        }
    }

    /// Arms the CQ. If `index` is behind the NIC's producer index, the completions in between count
    /// as new, and so raise an event.
    pub(super) fn arm(&mut self, site: Site, id: CqId, index: u32) {
        let cq = &mut self.nic.cqs[id];
        let waiting = cq.ahead_of(index);
        if waiting > cq.spec.ring.depth() && !cq.may_overrun() {
            let report = cq.bad_index("an arm", index).at(site);
            return self.report(report);
        }
        cq.since_event = waiting;
        if cq.arming == Arming::Unarmed && !self.board.config.has(crate::Defect::OneEvent) {
            cq.arming = Arming::Armed;
        }
        self.update_event(id);
    }

    /// If the CQ is armed and has new completions, raises its event now, or schedules it for when
    /// moderation allows.
    pub(super) fn update_event(&mut self, id: CqId) {
        let cq = &mut self.nic.cqs[id];
        if cq.arming == Arming::Unarmed || cq.since_event == 0 {
            cq.due = None;
            return;
        }
        let Moderation {
            max_count,
            period,
            mode,
        } = cq.moderation;
        let start = if mode == 1 {
            self.board.now
        } else {
            cq.last_event
        };
        let due = cq
            .due
            .unwrap_or(start + u64::from(period) * clock::MICROSECOND);
        let is_held = self.board.moderates && (max_count == 0 || cq.since_event < max_count.into());
        if due > self.board.now && is_held {
            if cq.due.replace(due).is_none() {
                let extra_delay = 100
                    * clock::MILLISECOND
                    * u64::from(self.board.config.has(crate::Defect::SlowModeration));
                cq.due = Some(due + extra_delay);
                self.board
                    .agenda
                    .set(due + extra_delay, Alarm::Moderation(id));
            }
            return;
        }
        (cq.since_event, cq.last_event, cq.due) = (0, self.board.now, None);
        if cq.arming == Arming::Armed {
            cq.arming = Arming::Unarmed;
        }
        self.board.events.push_back(Event::Wake(id));
    }
}
