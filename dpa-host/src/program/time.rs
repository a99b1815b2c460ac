//! The queues behind clocks and timers.

use std::sync::Arc;
use std::time::Duration;

use dpa_abi::Instant;
use dpa_abi::descriptor::{self, Control, NOP_QUEUE_DEPTH, SHORTEST_HOP};
use dpa_abi::manifest::Kind;
use dpa_image::manifest::EntryPoint;
use zerocopy::IntoBytes;

use super::block::Block;
use crate::error::require;
use crate::objects::work_queue::Sq;
use crate::objects::{Owners, Queue};
use crate::{
    CompletionQueue, CqConfig, EventHandler, Footprint, HeapBuffer, HostBuffer, Moderation,
    Process, Program, Result,
};

const LONGEST_MODERATION: Duration = Duration::from_micros(4095);

/// Makes a queue whose NOPs wake `handler`, once `moderation` lets them.
pub(super) fn nop_queue(
    handler: &EventHandler,
    moderation: Option<Moderation>,
) -> Result<(Arc<Sq>, descriptor::NopQueue)> {
    let cq = CompletionQueue::new(
        handler.process(),
        &CqConfig::new(NOP_QUEUE_DEPTH, Some(handler)),
    )?;
    moderation.map_or(Ok(()), |moderation| cq.set_moderation(moderation))?;
    nops_on(&cq, cq.attach(handler)?)
}

/// What [`nop_queue`] allocates.
pub(super) fn nop_queue_footprint() -> Footprint {
    CompletionQueue::footprint(NOP_QUEUE_DEPTH) + Sq::footprint(NOP_QUEUE_DEPTH)
}

/// What [`supply`] allocates.
pub(super) fn footprint(entry: &EntryPoint) -> Footprint {
    let hops = entry.count(&[Kind::TIMER]) * descriptor::Timer::default().hops.len();
    nop_queue_footprint().times(entry.count(&[Kind::CLOCK, Kind::TIMER]) + hops)
}

fn nops_on(
    cq: &CompletionQueue,
    completions: descriptor::CompletionQueue,
) -> Result<(Arc<Sq>, descriptor::NopQueue)> {
    let queue = Sq::new(cq, NOP_QUEUE_DEPTH)?;
    let descriptor = descriptor::NopQueue {
        cq: completions,
        ring: queue.ring,
        number: queue.number(),
        reserved: 0,
    };
    Ok((Arc::new(queue), descriptor))
}

/// The nanoseconds in 2^32 ticks of a timestamp; 0 if timestamps are in real time.
fn scale(process: &Process) -> Result<u64> {
    let nic = process.device().capabilities()?;
    if nic.stamps_real_time {
        return Ok(0);
    }
    require!(
        nic.frequency_khz != 0,
        Unsupported,
        "the device does not tell its clock's frequency, which clocks and timers need"
    );
    Ok((1_000_000 << 32) / u64::from(nic.frequency_khz))
}

impl Program {
    /// Reads the clock that handlers read. This is a call on the device, so it takes as long as one.
    pub fn now(&self) -> Result<Instant> {
        require!(
            self.manifest().format > 1,
            OldImage,
            "reading the clock needs the image to be built again with this release"
        );
        // Each reading has its own queue, since a call that times out may go on using it.
        let process = self.process();
        let cq = self.explain(CompletionQueue::new(
            process,
            &CqConfig::new(NOP_QUEUE_DEPTH, None),
        ))?;
        let (nops, queue) = nops_on(&cq, cq.descriptor())?;
        let clock = HeapBuffer::from_slice(
            process,
            descriptor::Clock {
                queue,
                scale: scale(process)?,
            }
            .as_bytes(),
        )?;
        let reading = HostBuffer::<Instant>::zeroed(process, 1)?;
        let request = Control {
            operation: Control::READ_CLOCK,
            target: clock.address(),
            host: reading.descriptor(),
            ..Control::default()
        };
        self.control(
            request,
            Owners {
                queues: vec![Queue::Send(nops)],
                memory: vec![clock.keep(), reading.keep()],
            },
        )?;
        reading.get(0)
    }
}

/// Fills the slot of each clock and timer, and gives their queues.
pub(super) fn supply(
    entry: &EntryPoint,
    handler: &EventHandler,
    block: &mut Block,
) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    let mut make = |moderation| {
        nop_queue(handler, moderation).map(|(queue, descriptor)| {
            queues.push(Queue::Send(queue));
            descriptor
        })
    };
    for parameter in entry
        .parameters
        .iter()
        .filter(|it| it.is(Kind::CLOCK) || it.is(Kind::TIMER))
    {
        let nic = handler.process().device().capabilities()?;
        let clock = descriptor::Clock {
            queue: make(None)?,
            scale: scale(handler.process())?,
        };
        if parameter.is(Kind::CLOCK) {
            block.fill(parameter, clock.as_bytes())?;
            continue;
        }
        let mut timer = descriptor::Timer {
            clock,
            ..Default::default()
        };
        for (doublings, hop) in timer.hops.iter_mut().enumerate() {
            let period = Duration::from_micros(SHORTEST_HOP << doublings).min(LONGEST_MODERATION);
            // If the card lacks a moderation feature, events come early and the timer just checks the
            // clock more often.
            let moderation = Moderation {
                count: u16::MAX,
                period,
                from_completion: nic.cq_period_start_from_cqe,
            };
            *hop = make(nic.cq_moderation.then_some(moderation))?;
        }
        block.fill(parameter, timer.as_bytes())?;
    }
    Ok(queues)
}
