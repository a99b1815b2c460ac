//! Receive rules, which their queues own.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use flexio_sys::MLX5DV_DR_DOMAIN_TYPE_NIC_RX;

use super::matching::Pattern;
use crate::objects::flow::{self, Action, Domain};
use crate::{Device, Error, Match, ReceiveQueue, Result, lock};

#[derive(Clone, Copy, Debug, PartialEq)]
struct RuleId(u64);

/// The NIC's rules that steer to one queue.
#[derive(Default)]
pub(crate) struct Rules(Mutex<Vec<(RuleId, flow::Rule)>>);

impl Rules {
    pub(crate) fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Names what one call of [`steer`](ReceiveQueue::steer) or [`spread`](crate::spread) installed.
/// Dropping it leaves that in place.
pub struct Rule {
    id: RuleId,
    queues: Vec<Arc<Rules>>,
}

/// How much of the steering around a rule to [dump](Rule::dump).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dump {
    /// The rule itself.
    Rule,
    /// All the rules with its mask and priority.
    Matcher,
    /// Its table.
    Table,
    /// Its domain.
    Domain,
}

impl Rule {
    /// Installs each pattern with its queue and priority, or none of them.
    pub(crate) fn install<'a>(
        frames: &Match,
        entries: impl IntoIterator<Item = (&'a ReceiveQueue, &'a Pattern, u16)>,
    ) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut made = Vec::new();
        for (queue, pattern, priority) in entries {
            let (target, owner) = queue.steering();
            let device = target.device();
            let tag = frames.tag.map(|tag| Action::tag(device, tag));
            let actions = tag
                .into_iter()
                .chain([Action::to_queue(target)])
                .collect::<Result<_>>()?;
            let root = Domain::get(device, MLX5DV_DR_DOMAIN_TYPE_NIC_RX)?.table(0)?;
            made.push((
                owner,
                root.rule(priority, &pattern.mask, &pattern.value, actions)?,
            ));
        }
        let mut rule = Self {
            id: RuleId(NEXT.fetch_add(1, Ordering::Relaxed)),
            queues: Vec::new(),
        };
        for (owner, entry) in made {
            lock(&owner.0).push((rule.id, entry));
            if !rule.queues.iter().any(|known| Arc::ptr_eq(known, owner)) {
                rule.queues.push(owner.clone());
            }
        }
        Ok(rule)
    }

    /// Stops steering these frames.
    pub fn remove(self) {
        for queue in &self.queues {
            lock(&queue.0).retain(|(id, _)| *id != self.id);
        }
    }

    /// rdma-core's text about the rule, or about what holds it. rdma-core leaves out the rules of
    /// a root table, so each of those is added as a line that starts with `#`.
    pub fn dump(&self, what: Dump) -> Result<String> {
        // One match can be several of the NIC's rules, which may share what holds them.
        let mut parts: Vec<String> = Vec::new();
        for queue in &self.queues {
            for (_, entry) in lock(&queue.0).iter().filter(|(id, _)| *id == self.id) {
                let part = entry.dump(what)?;
                if matches!(what, Dump::Table | Dump::Domain) {
                    return Ok(part);
                }
                if !parts.contains(&part) {
                    parts.push(part);
                }
            }
        }
        match parts.is_empty() {
            true => Err(Error::Invalid("the rule has been removed".into())),
            false => Ok(parts.concat()),
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rule").field(&self.id.0).finish()
    }
}

impl Device {
    /// rdma-core's text about every steering domain that this handle has rules in.
    pub fn dump_steering(&self) -> Result<String> {
        Domain::existing(self)
            .iter()
            .map(|domain| domain.dump())
            .collect()
    }
}
