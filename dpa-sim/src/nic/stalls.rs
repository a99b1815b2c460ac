//! Findings that explain why frames or completions are waiting while no thread runs.

use rustc_hash::FxHashSet;

use super::{Arming, CqId};
use crate::finding::Code;
use crate::ids::ThreadId;
use crate::nic::Pipeline;

impl Pipeline<'_> {
    /// Reports those of `sleepers` that have completions waiting and no armed CQ at all.
    ///
    /// One unarmed CQ is no mistake while another can wake the thread: a send CQ is often left
    /// unarmed.
    pub(crate) fn report_lost_wakeups(&mut self, mut sleepers: FxHashSet<ThreadId>) {
        let armed = self
            .nic
            .cqs
            .values()
            .filter(|cq| cq.arming != Arming::Unarmed);
        for thread in armed.filter_map(|cq| cq.spec.thread) {
            sleepers.remove(&thread);
        }
        if !sleepers.is_empty() {
            for id in Vec::from_iter(self.nic.cqs.keys()) {
                self.report_if_unarmed(id, &sleepers);
            }
        }
    }

    /// Reports the frames that are stuck on a wire or in a CQ, and drops those on a wire.
    pub(crate) fn report_stalls(&mut self, sleepers: &FxHashSet<ThreadId>) {
        for id in self.nic.steering.queues() {
            self.check_keys(id);
        }
        let receiving: Vec<_> = self.nic.rqs.values().map(|rq| rq.spec.cq).collect();
        let unarmed: Vec<_> = receiving
            .into_iter()
            .filter(|&cq| self.report_if_unarmed(cq, sleepers))
            .collect();
        for device in 0..self.nic.devices.len() {
            let device = &mut self.nic.devices[device];
            let Some(id) = device
                .blocked_on
                .take()
                .filter(|&rq| self.nic.rqs.contains_key(rq))
            else {
                continue;
            };
            let frames = std::mem::take(&mut device.wire).len() as u64;
            self.board.stats.frames_in += frames;
            self.board.stats.drops.no_buffer += frames;
            let super::RqSpec {
                receives: spec, cq, ..
            } = self.nic.rqs[id].spec;
            if !unarmed.contains(&cq) && !self.board.memories[spec.process].is_dead {
                let unpublished = self.board.memories[spec.process].unpublished_in(spec.record, 4);
                let hint = if unpublished.is_some() {
                    "; a newer counter has been stored and not published"
                } else {
                    ""
                };
                let message =
                    format!("frames wait on the wire, and the queue has no posted buffer{hint}");
                self.report(self.rq_report(id, Code::ReceiveStall, message));
            }
        }
    }

    /// Reports a CQ that holds completions, is unarmed, and belongs to a sleeping thread. Returns
    /// whether the CQ is in that state, even if it was reported before.
    fn report_if_unarmed(&mut self, id: CqId, sleepers: &FxHashSet<ThreadId>) -> bool {
        let spec = self.nic.cqs[id].spec;
        let index = self.read_record(spec.process, spec.record);
        let cq = &self.nic.cqs[id];
        let sleeps = spec.thread.is_some_and(|thread| sleepers.contains(&thread));
        let is_lost =
            sleeps && cq.arming == Arming::Unarmed && !cq.may_overrun() && cq.ahead_of(index) > 0;
        if is_lost && !cq.unarmed_reported {
            let message = format!(
                "the thread sleeps with the CQ unarmed, and {} completions wait in it",
                cq.ahead_of(index)
            );
            self.report(cq.report(Code::LostWakeup, message));
            self.nic.cqs[id].unarmed_reported = true;
        }
        is_lost
    }
}
