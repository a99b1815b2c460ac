//! Receive rules, which their queues own.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use flexio_sys::MLX5DV_DR_DOMAIN_TYPE_NIC_RX;

use super::matching::Pattern;
use super::rss::{Group, Membership};
use crate::error::require;
use crate::objects::devx::Counter;
use crate::objects::flow::{self, Action, Domain};
use crate::{Device, Error, Match, ReceiveQueue, Result, lock};

#[derive(Clone, Copy, Debug, PartialEq)]
struct RuleId(u64);

/// The rules that steer to one queue.
#[derive(Default)]
pub(crate) struct Rules(Mutex<Vec<(RuleId, Entry)>>);

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every entry is the large one"
)]
pub(super) enum Entry {
    Own(flow::Rule),
    Shared(#[expect(dead_code, reason = "dropping it leaves the group")] Membership),
}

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
    /// The NIC's rules, if they belong to no one queue.
    pub(super) group: Option<Arc<Group>>,
    /// One for each device, if the match asked for them.
    counters: Vec<Arc<Counter>>,
}

/// What has matched a rule since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleCounts {
    /// Frames, whether or not their queue then had room.
    pub frames: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// Leaves some frames to the kernel, ahead of rules of worse priority. Dropping it removes the rule.
#[derive(Debug)]
#[must_use = "dropping it removes the rule"]
pub struct KernelRule(Rule);

impl KernelRule {
    /// As [`Rule::counts`].
    pub fn counts(&self) -> Result<RuleCounts> {
        self.0.counts()
    }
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
        let (mut rule, mut made) = (Self::new(), Vec::new());
        for (queue, pattern, priority) in entries {
            let (target, owner) = queue.steering();
            let action = Action::to_queue(target)?;
            made.push((
                owner,
                rule.make(target.device(), frames, pattern, priority, action)?,
            ));
        }
        made.into_iter()
            .for_each(|(owner, entry)| rule.add_entry(owner, Entry::Own(entry)));
        Ok(rule)
    }

    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: RuleId(NEXT.fetch_add(1, Ordering::Relaxed)),
            queues: Vec::new(),
            group: None,
            counters: Vec::new(),
        }
    }

    /// Makes one of the NIC's rules, with the tag and the counter that `frames` asks for.
    pub(super) fn make(
        &mut self,
        device: &Device,
        frames: &Match,
        pattern: &Pattern,
        priority: u16,
        destination: Action,
    ) -> Result<flow::Rule> {
        let is_here = |counter: &&Arc<Counter>| counter.device().as_ptr() == device.as_ptr();
        if frames.is_counted && !self.counters.iter().any(|counter| is_here(&counter)) {
            self.counters.push(Arc::new(Counter::new(device)?));
        }
        let tag = frames.tag.map(|tag| Action::tag(device, tag));
        let count = self.counters.iter().find(is_here).map(Action::count);
        let actions = tag
            .into_iter()
            .chain(count)
            .chain([Ok(destination)])
            .collect::<Result<_>>()?;
        let root = Domain::get(device, MLX5DV_DR_DOMAIN_TYPE_NIC_RX)?.table(0)?;
        root.rule(priority, &pattern.mask, &pattern.value, actions)
    }

    pub(super) fn add_entry(&mut self, owner: &Arc<Rules>, entry: Entry) {
        lock(&owner.0).push((self.id, entry));
        if !self.queues.iter().any(|known| Arc::ptr_eq(known, owner)) {
            self.queues.push(owner.clone());
        }
    }

    pub(super) fn is_in(&self, owner: &Rules) -> bool {
        lock(&owner.0).iter().any(|(id, _)| *id == self.id)
    }

    /// Stops steering these frames.
    pub fn remove(self) {
        self.group.iter().for_each(|group| group.end());
        for queue in &self.queues {
            lock(&queue.0).retain(|(id, _)| *id != self.id);
        }
    }

    /// Asks the NIC what has matched. The match must have been [counted](Match::counted).
    pub fn counts(&self) -> Result<RuleCounts> {
        require!(
            !self.counters.is_empty(),
            WrongState,
            "the rule has no counter: make it from a `Match` that is `counted`"
        );
        self.counters
            .iter()
            .try_fold(RuleCounts::default(), |sum, counter| {
                let [frames, bytes] = counter.read()?;
                Ok(RuleCounts {
                    frames: sum.frames + frames,
                    bytes: sum.bytes + bytes,
                })
            })
    }

    /// rdma-core's text about the rule, or about what holds it. rdma-core leaves out the rules of
    /// a root table, so each of those is added as a line that starts with `#`.
    pub fn dump(&self, what: Dump) -> Result<String> {
        // One match can be several of the NIC's rules, which may share what holds them.
        let mut parts: Vec<String> = Vec::new();
        let mut add = |entry: &flow::Rule| -> Result<()> {
            if parts.is_empty() || matches!(what, Dump::Rule | Dump::Matcher) {
                let part = entry.dump(what)?;
                parts.extend((!parts.contains(&part)).then_some(part));
            }
            Ok(())
        };
        self.group
            .iter()
            .try_for_each(|group| group.each_rule(&mut add))?;
        for queue in &self.queues {
            for (id, entry) in lock(&queue.0).iter() {
                match entry {
                    Entry::Own(entry) if *id == self.id => add(entry)?,
                    _ => {}
                }
            }
        }
        match parts.is_empty() {
            true => Err(Error::RuleRemoved),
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
    /// Leaves the frames that match to the kernel, although a rule of worse priority would take
    /// them: ARP and SSH, say, beside [`Match::all`]. Its priority is by default 1. A match on a
    /// multicast or broadcast destination is refused, since the NIC would ignore that priority.
    pub fn leave_to_kernel(&self, frames: &Match) -> Result<KernelRule> {
        let (mut rule, owner) = (Rule::new(), Arc::default());
        for pattern in frames.patterns()? {
            if pattern.is_multicast() {
                return Err(Error::Invalid(
                    "the NIC ranks a rule for a multicast or broadcast destination last, so it would leave nothing \
                     to the kernel: match the protocol instead, as in ether-type=arp or udp-dport=67".into(),
                ));
            }
            let priority = frames.priority.unwrap_or(1).into();
            let entry = rule.make(self, frames, &pattern, priority, Action::to_kernel(self)?)?;
            rule.add_entry(&owner, Entry::Own(entry));
        }
        Ok(KernelRule(rule))
    }

    /// rdma-core's text about every steering domain that this handle has rules in.
    pub fn dump_steering(&self) -> Result<String> {
        Domain::existing(self)
            .iter()
            .map(|domain| domain.dump())
            .collect()
    }
}
