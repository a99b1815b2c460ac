//! The way of frames between the wires and the queues, and when the wires offer them.

use flexio_sys::{VPORT_ECPF, VPORT_WIRE};

use super::frames::Frame;
use super::headers::{CVLAN, Headers, MACS};
use super::matching::Origin;
use super::rq::NoBuffer;
use super::sq::Offloads;
use super::{CqId, Destination, DomainKind, Fields, Nic, RqId, checksum};
use crate::clock;
use crate::machine::Machine;
use crate::rtos::State;

/// How long the wire waits for a busy thread that takes no completion.
const PATIENCE: u64 = 50 * clock::MILLISECOND;
/// What each busy thread gets after the last frame is consumed, to send or pass on what it took.
const GRACE: u64 = 20_000 * clock::INSTRUCTION;
/// With this much sent and not collected, nothing more comes in; with eight times as much, sends
/// wait; and with sixteen times, those that cannot wait are dropped.
const SENT_FRAMES: usize = 32_768;
const SENT_BYTES: usize = 4 << 20;

/// What the wires know of the threads' progress with the frames that they were given.
#[derive(Default)]
pub(super) struct Pace {
    /// The CQs with receives that may not have been consumed.
    awaited: Vec<CqId>,
    /// How many completions they held at the last look, and when that last changed.
    backlog: u64,
    last_change: u64,
    /// For how many rounds there has been no backlog, and since when.
    calm_rounds: u32,
    calm_since: u64,
    last_arrival: u64,
}

impl Nic {
    pub(crate) fn needs_collecting(&self) -> bool {
        self.holds_sent(1)
    }

    pub(super) fn is_choked(&self) -> bool {
        self.holds_sent(8)
    }

    fn holds_sent(&self, times: usize) -> bool {
        self.sent.len() >= times * SENT_FRAMES || self.sent.size() >= times * SENT_BYTES
    }

    pub(crate) fn wires_are_empty(&self) -> bool {
        self.devices.iter().all(|device| device.wire.is_empty())
    }

    /// Whether the threads have consumed every frame that they were given, or will not.
    fn is_calm(&self) -> bool {
        self.pace.calm_rounds >= 2
    }

    pub(crate) fn last_arrival(&self) -> u64 {
        self.pace.last_arrival
    }

    /// Starts the clock by which a wire is found to be stalled.
    pub(crate) fn expect_arrival(&mut self, now: u64) {
        self.pace.last_arrival = now;
    }
}

impl Machine {
    /// Whether threads still run, and yet have had time to finish with every frame that they took.
    pub(crate) fn threads_are_through(&self) -> bool {
        let (running, since) = (self.scheduler.running(), self.nic.pace.calm_since);
        let calm_for = self.now - since;
        let began_since = |&thread| self.threads[thread].began >= since;
        !running.is_empty()
            && self.nic.is_calm()
            && calm_for >= GRACE * running.len() as u64
            && (calm_for > PATIENCE || running.iter().all(began_since))
    }

    /// The NIC's part of a round. Returns whether it did anything.
    pub(crate) fn nic_round(&mut self) -> bool {
        let before = (
            self.stats.frames_in,
            self.nic.sent.len(),
            self.nic.sending.len(),
            self.stats.completions,
        );
        let is_idle = self.scheduler.is_idle();
        self.run_timers();
        if let Some(temper) = self.temper {
            // Frames come first, to land on any buffer that was posted too early.
            if is_idle || self.rng.one_in(temper.arrival_odds) {
                self.offer_bursts();
            }
            if self.scheduler.is_idle() {
                self.complete_all_sends();
            } else if self.rng.one_in(temper.completion_odds) {
                self.complete_some_sends();
            }
            self.watch_backlog();
        } else {
            self.complete_all_sends();
            self.watch_backlog();
            if self.scheduler.is_idle() || self.nic.is_calm() {
                self.offer_bursts();
            }
        }
        before
            != (
                self.stats.frames_in,
                self.nic.sent.len(),
                self.nic.sending.len(),
                self.stats.completions,
            )
    }

    #[inline]
    pub(super) fn await_consumer(&mut self, id: CqId) {
        if !std::mem::replace(&mut self.nic.cqs[id].is_awaited, true) {
            self.nic.pace.awaited.push(id);
        }
        self.nic.pace.calm_rounds = 0;
    }

    fn watch_backlog(&mut self) {
        let mut awaited = std::mem::take(&mut self.nic.pace.awaited);
        let mut backlog = 0;
        awaited.retain(|&id| {
            let Some(spec) = self.nic.cqs.get(id).map(|cq| cq.spec) else {
                return false;
            };
            let state = spec.thread.map(|thread| self.threads[thread].state);
            if state == Some(State::Asleep) && !self.nic.cqs[id].has_timer() {
                self.nic.cqs[id].is_awaited = false;
                return false;
            }
            let index = self.read_record(spec.process, spec.record);
            let cq = &mut self.nic.cqs[id];
            let waiting = u64::from(cq.ahead_of(index));
            cq.is_awaited = match state {
                Some(State::Running { .. } | State::Waiting) | None => waiting > 0,
                Some(State::Asleep) => true,
                Some(State::Created | State::Finished) => false,
            };
            backlog += if cq.is_awaited { waiting } else { 0 };
            cq.is_awaited
        });
        let pace = &mut self.nic.pace;
        if backlog != pace.backlog {
            (pace.backlog, pace.last_change) = (backlog, self.now);
        }
        let is_calm =
            awaited.is_empty() || self.now - pace.last_change.max(pace.last_arrival) > PATIENCE;
        if pace.calm_rounds == 0 {
            pace.calm_since = self.now;
        }
        pace.calm_rounds = if is_calm {
            pace.calm_rounds.saturating_add(1)
        } else {
            0
        };
        pace.awaited = awaited;
    }

    /// Lets each wire offer one burst.
    pub(super) fn offer_bursts(&mut self) {
        if self.nic.needs_collecting() {
            return;
        }
        let before = self.stats.frames_in;
        for device in 0..self.config.devices {
            let burst = self.config.burst as u64;
            let burst = if self.temper.is_some() {
                1 + self.rng.below(burst)
            } else {
                burst
            };
            let mut wire = std::mem::take(&mut self.nic.devices[device].wire);
            let mut blocked_on = None;
            for _ in 0..burst {
                let Some(frame) = wire.front() else { break };
                match self.take_in(frame) {
                    Ok(()) => {}
                    Err(_) if self.config.lossy => self.stats.drops.no_buffer += 1,
                    Err(rq) => {
                        blocked_on = Some(rq);
                        break;
                    }
                }
                self.stats.frames_in += 1;
                wire.pop();
            }
            let device = &mut self.nic.devices[device];
            (device.wire, device.blocked_on) = (wire, blocked_on);
        }
        self.write_arrays();
        if self.stats.frames_in != before {
            self.nic.pace.last_arrival = self.now;
            if self.temper.is_some() {
                self.complete_unwatched_sends();
            }
        }
    }

    /// Steers a frame from the wire. Fails with the queue that has no buffer for it.
    #[inline]
    fn take_in(&mut self, frame: Frame<'_>) -> Result<(), RqId> {
        if frame.bytes.len() > self.config.max_frame {
            self.stats.drops.oversize += 1;
            return Ok(());
        }
        let origin = Origin {
            port: VPORT_WIRE,
            sq_number: 0,
        };
        // The switch's rules see what comes in, too.
        match self.route(DomainKind::Fdb, frame, origin) {
            None | Some(Destination::Vport(VPORT_ECPF)) => {
                return self.steer_to_queue(frame, origin);
            }
            Some(Destination::Vport(VPORT_WIRE)) => self.put_on_wire(frame),
            Some(_) => self.stats.drops.by_rule += 1,
        }
        Ok(())
    }

    #[inline]
    fn route(&mut self, kind: DomainKind, frame: Frame<'_>, origin: Origin) -> Option<Destination> {
        let fields = || Fields::of_frame(frame.bytes, &Headers::parse(frame.bytes), origin);
        let route = self.nic.steering.route(kind, frame.device, origin, fields);
        route.map(|(destination, _)| destination)
    }

    #[inline]
    fn steer_to_queue(&mut self, frame: Frame<'_>, origin: Origin) -> Result<(), RqId> {
        let headers = &Headers::parse(frame.bytes);
        let fields = || Fields::of_frame(frame.bytes, headers, origin);
        match self
            .nic
            .steering
            .route(DomainKind::NicRx, frame.device, origin, fields)
        {
            Some((Destination::Queue(rq), tag)) => self
                .receive(rq, frame, headers, tag)
                .map_err(|NoBuffer| rq)?,
            Some(_) => self.stats.drops.by_rule += 1,
            None => self.stats.drops.no_rule += 1,
        }
        Ok(())
    }

    /// Sends a frame from the SQ with this number.
    #[inline]
    pub(super) fn transmit(&mut self, frame: Frame<'_>, sq_number: u32, offloads: Offloads) {
        if offloads.checksums == 0 && offloads.vlan.is_none() {
            return self.send_out(frame, sq_number);
        }
        let mut bytes = std::mem::take(&mut self.nic.scratch);
        frame.bytes.clone_into(&mut bytes);
        checksum::fill(&mut bytes, offloads.checksums);
        if let Some(tci) = offloads.vlan.filter(|_| bytes.len() >= MACS) {
            bytes.splice(
                MACS..MACS,
                [CVLAN, tci].into_iter().flat_map(u16::to_be_bytes),
            );
        }
        self.send_out(
            Frame {
                bytes: &bytes,
                ..frame
            },
            sq_number,
        );
        self.nic.scratch = bytes;
    }

    fn send_out(&mut self, frame: Frame<'_>, sq_number: u32) {
        if frame.bytes.len() > self.config.max_frame {
            self.stats.drops.sent_oversize += 1;
            return;
        }
        let origin = Origin {
            port: VPORT_ECPF,
            sq_number,
        };
        let device = &self.nic.devices[frame.device];
        let loops_back = device.contexts > 1 && frame.bytes.starts_with(&device.mac);
        let destination = self.route(DomainKind::NicTx, frame, origin).or_else(|| {
            if self.config.is_switchdev() && frame.device < self.config.devices {
                return self.route(DomainKind::Fdb, frame, origin);
            }
            Some(Destination::Vport(if loops_back {
                VPORT_ECPF
            } else {
                VPORT_WIRE
            }))
        });
        match destination {
            Some(Destination::Vport(VPORT_WIRE)) => self.put_on_wire(frame),
            Some(Destination::Vport(VPORT_ECPF)) if !self.config.has(crate::Defect::NoLoopback) => {
                self.stats.drops.no_buffer +=
                    u64::from(self.steer_to_queue(frame, origin).is_err());
            }
            Some(_) => self.stats.drops.by_rule += 1,
            None => self.stats.drops.no_fdb_rule += 1,
        }
    }

    #[inline]
    fn put_on_wire(&mut self, frame: Frame<'_>) {
        if self.nic.holds_sent(16) {
            self.stats.drops.uncollected += 1;
            return;
        }
        self.stats.frames_out += 1;
        let port = self.config.parent_of(frame.device).unwrap_or(frame.device);
        self.nic.sent.push(frame.bytes, frame.stamp, port);
    }
}
