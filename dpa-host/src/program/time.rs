//! The queues behind a handler's clocks and timers.

use std::sync::Arc;
use std::time::Duration;

use dpa_abi::descriptor::{self, NOP_QUEUE_DEPTH, SHORTEST_HOP};
use dpa_abi::manifest::Kind;
use dpa_image::manifest::EntryPoint;
use zerocopy::IntoBytes;

use super::block::Block;
use crate::error::require;
use crate::objects::Queue;
use crate::objects::work_queue::Sq;
use crate::{CompletionQueue, CqConfig, EventHandler, Moderation, Result};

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
    let queue = Sq::new(&cq, NOP_QUEUE_DEPTH)?;
    let descriptor = descriptor::NopQueue {
        cq: cq.claim(handler)?,
        ring: queue.ring,
        number: queue.number(),
        reserved: 0,
    };
    Ok((Arc::new(queue), descriptor))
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
        let is_real_time = nic.stamps_real_time;
        require!(
            is_real_time || nic.frequency_khz != 0,
            "the device does not tell its clock's frequency, which `{}` needs",
            parameter.name
        );
        let scale = if is_real_time {
            0
        } else {
            (1_000_000 << 32) / u64::from(nic.frequency_khz)
        };
        let clock = descriptor::Clock {
            queue: make(None)?,
            scale,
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
            // What a card lacks only makes the events early, and then the timer looks more often.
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
