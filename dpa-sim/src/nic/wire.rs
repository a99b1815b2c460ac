//! The path of frames between the wires and the queues.

use flexio_sys::{VPORT_ECPF, VPORT_WIRE};

use super::frames::Frame;
use super::headers::{CVLAN, Headers, MACS};
use super::matching::Origin;
use super::rq::NoBuffer;
use super::sq::Offloads;
use super::{Destination, DomainKind, Fields, Nic, RqId, checksum};
use crate::agenda::Alarm;
use crate::nic::Pipeline;
/// Limits on the sent frames that the simulator's caller has not collected. At the limit, no more
/// frames are received. At 8 times the limit, sends wait. At 16 times, frames that cannot wait are
/// dropped.
const UNCOLLECTED_FRAMES: usize = 32_768;
const UNCOLLECTED_BYTES: usize = 4 << 20;

impl Nic {
    pub(crate) fn needs_collecting(&self) -> bool {
        self.uncollected_reaches(1)
    }

    pub(super) fn is_backpressured(&self) -> bool {
        self.uncollected_reaches(8)
    }

    fn uncollected_reaches(&self, multiple: usize) -> bool {
        self.sent.len() >= multiple * UNCOLLECTED_FRAMES
            || self.sent.size() >= multiple * UNCOLLECTED_BYTES
    }

    /// Whether a frame is ready to come in or to go out.
    pub(crate) fn has_frames_ready(&self) -> bool {
        let is_ready = |device: &super::Device| {
            !device.wire.is_empty() && device.blocked_on.is_none() && device.next_arrival.is_none()
        };
        !self.sending.is_empty() || self.devices.iter().any(is_ready)
    }

    /// Whether a frame on some wire is waiting for a receive buffer.
    pub(crate) fn is_blocked(&self) -> bool {
        self.devices
            .iter()
            .any(|device| device.blocked_on.is_some())
    }

    pub(crate) fn wires_are_empty(&self) -> bool {
        self.devices.iter().all(|device| device.wire.is_empty())
    }
}

impl Pipeline<'_> {
    /// Puts a frame on the wire to its device.
    pub(crate) fn enqueue(&mut self, frame: Frame<'_>) {
        self.nic.devices[frame.device].wire.push(frame);
        if frame.time != 0 {
            self.schedule_arrival(frame.device);
        }
    }

    fn schedule_arrival(&mut self, index: usize) {
        let device = &mut self.nic.devices[index];
        let due = device
            .wire
            .front()
            .map(|frame| frame.time)
            .filter(|&due| due > self.board.now);
        if let Some(due) = due
            && device.next_arrival.replace(due) != Some(due)
        {
            self.board.agenda.set(due, Alarm::Arrival(index));
        }
    }

    /// Receives one burst of frames from each wire.
    pub(crate) fn offer_bursts(&mut self) {
        for device in 0..self.board.config.devices {
            let burst = self.board.config.burst as u64;
            let burst = match self.board.jitter {
                Some(_) => 1 + self.board.rng.below(burst),
                None => burst,
            };
            self.offer(device, burst);
        }
    }

    /// Retries the timed frames that were due earlier and had to wait.
    pub(crate) fn offer_overdue(&mut self) {
        (0..self.board.config.devices).for_each(|device| self.offer(device, 0));
    }

    /// Receives the timed frames that are due, and up to `burst` frames that have no set time.
    pub(super) fn offer(&mut self, device: usize, mut burst: u64) {
        let now = self.board.now;
        let mut is_due = move |frame: &Frame<'_>| match frame.time {
            0 => burst.checked_sub(1).map(|left| burst = left).is_some(),
            due => due <= now,
        };
        // Copying the closure copies its counter, so this peek uses up none of the burst.
        let mut peek = is_due;
        let Some(Frame { timestamp, .. }) = self.nic.devices[device].wire.front().filter(&mut peek)
        else {
            return;
        };
        if self.nic.needs_collecting() {
            return;
        }
        let before = self.board.stats.frames_in;
        let mut wire = std::mem::take(&mut self.nic.devices[device].wire);
        let mut blocked_on = None;
        while let Some(frame) = wire.front().filter(&mut is_due) {
            let outcome = self.ingress(Frame { time: now, ..frame });
            let is_dequeued = outcome.is_ok() || self.board.config.lossy;
            self.nic
                .steering
                .count(is_dequeued.then_some(frame.bytes.len()));
            match outcome {
                Ok(()) => {}
                Err(_) if self.board.config.lossy => self.board.stats.drops.no_buffer += 1,
                Err(rq) => {
                    blocked_on = Some(rq);
                    break;
                }
            }
            self.board.stats.frames_in += 1;
            wire.pop();
        }
        let port = &mut self.nic.devices[device];
        (port.wire, port.blocked_on) = (wire, blocked_on);
        self.schedule_arrival(device);
        self.flush_all_minis();
        if self.board.stats.frames_in != before {
            self.nic.tracker.note_arrival(timestamp, now);
            if self.board.jitter.is_some() {
                self.complete_unsignalled_queues();
            }
        }
    }

    /// Steers a frame from the wire. Fails with the queue that has no buffer for it.
    #[inline]
    fn ingress(&mut self, frame: Frame<'_>) -> Result<(), RqId> {
        if frame.bytes.len() > self.board.config.max_frame {
            self.board.stats.drops.oversize += 1;
            return Ok(());
        }
        let origin = Origin {
            port: VPORT_WIRE,
            sq_number: 0,
        };
        // The embedded switch's rules (the FDB) apply to incoming frames too.
        match self.route(DomainKind::Fdb, frame, origin) {
            None | Some(Destination::Vport(VPORT_ECPF)) => {
                return self.steer_to_queue(frame, origin);
            }
            Some(Destination::Vport(VPORT_WIRE)) => self.put_on_wire(frame),
            Some(_) => self.board.stats.drops.by_rule += 1,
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
        let ((rq, hash), tag) =
            match self
                .nic
                .steering
                .route(DomainKind::NicRx, frame.device, origin, fields)
            {
                Some((Destination::Queue(rq), tag)) => ((rq, 0), tag),
                Some((Destination::Hashed(tir), tag)) => {
                    (self.nic.steering.rss_queue(tir, frame.bytes, headers), tag)
                }
                route => {
                    let drops = &mut self.board.stats.drops;
                    *route.map_or(&mut drops.no_rule, |_| &mut drops.by_rule) += 1;
                    return Ok(());
                }
            };
        self.receive(rq, frame, headers, tag, hash)
            .map_err(|NoBuffer| rq)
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
        if frame.bytes.len() > self.board.config.max_frame {
            self.board.stats.drops.sent_oversize += 1;
            return;
        }
        let origin = Origin {
            port: VPORT_ECPF,
            sq_number,
        };
        let device = &self.nic.devices[frame.device];
        let loops_back = device.contexts > 1 && frame.bytes.starts_with(&device.mac);
        let destination = self.route(DomainKind::NicTx, frame, origin).or_else(|| {
            if self.board.config.is_switchdev() && frame.device < self.board.config.devices {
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
            Some(Destination::Vport(VPORT_ECPF))
                if !self.board.config.has(crate::Defect::NoLoopback) =>
            {
                self.board.stats.drops.no_buffer +=
                    u64::from(self.steer_to_queue(frame, origin).is_err());
            }
            Some(_) => self.board.stats.drops.by_rule += 1,
            None => self.board.stats.drops.no_fdb_rule += 1,
        }
        self.nic.steering.count(Some(frame.bytes.len()));
    }

    #[inline]
    fn put_on_wire(&mut self, frame: Frame<'_>) {
        if self.nic.uncollected_reaches(16) {
            self.board.stats.drops.uncollected += 1;
            return;
        }
        self.board.stats.frames_out += 1;
        let port = self
            .board
            .config
            .parent_of(frame.device)
            .unwrap_or(frame.device);
        self.nic.sent.push(Frame {
            device: port,
            ..frame
        });
    }
}
