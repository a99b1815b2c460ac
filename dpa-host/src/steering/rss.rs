//! Receive-side scaling: a hash of each frame's headers chooses an entry of a table of queues.

use std::sync::{Arc, Mutex};

use flexio_sys::MatchField;

use super::matching::{Pattern, TCP, UDP};
use super::rule::Entry;
use crate::error::{require, require_within};
use crate::objects::devx::{HashFields, QueueTable, Tir};
use crate::objects::flow::{self, Action};
use crate::objects::work_queue::Rq;
use crate::{Error, Match, QueueNumber, ReceiveQueue, Result, Rule, lock};

/// Long enough that the shares of 190 queues are within a tenth of each other.
const TABLE_LEN: usize = 2048;

/// How [`Rss`] hashes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RssConfig {
    /// Whether TCP and UDP ports are hashed, besides the addresses. On by default. Fragments are
    /// hashed by their addresses alone, so that all those of a datagram reach one queue.
    pub ports: bool,
    /// Gives both directions of a flow the same hash. Off by default.
    pub symmetric: bool,
    /// The Toeplitz key. By default the well-known one of Microsoft's test vectors, with which a
    /// sender can choose its queue.
    pub key: [u8; 40],
}

impl Default for RssConfig {
    fn default() -> Self {
        let key = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
                     \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
        Self {
            ports: true,
            symmetric: false,
            key,
        }
    }
}

/// Frames that are shared among queues by a hash, which handlers find in their metadata.
///
/// Dropping it leaves that in place. When a queue's thread stops, the others take its entries.
///
/// ```no_run
/// # use dpa_host::{Match, ReceiveQueue, Rss, RssConfig};
/// # fn share(queues: &[ReceiveQueue]) -> dpa_host::Result<()> {
/// let mut rss = Rss::new(&Match::all(), &RssConfig::default(), queues)?;
/// // Drain the first queue, and give the second twice the share of the third.
/// rss.set_table([&queues[1], &queues[1], &queues[2]])?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Rss(Rule);

/// The NIC's rules and their table, which last until no queue is left.
pub(super) struct Group(Mutex<Option<(Vec<flow::Rule>, Arc<QueueTable>)>>);

/// One queue's part in a group.
pub(super) struct Membership {
    group: Arc<Group>,
    queue: Arc<Rq>,
}

impl Rss {
    /// Steers the frames that match to `queues`, which are on one device. Frames that are not IP
    /// go to the first. The priority of the match is at most 13.
    pub fn new<'a>(
        frames: &Match,
        config: &RssConfig,
        queues: impl IntoIterator<Item = &'a ReceiveQueue>,
    ) -> Result<Self> {
        let queues = Vec::from_iter(queues);
        require!(!queues.is_empty(), "RSS needs at least one queue");
        require_within!(
            "priority",
            frames.effective_priority(),
            0..=13,
            "RSS takes three priorities, so the first is at most 13"
        );
        let (device, patterns) = (queues[0].steering().0.device(), frames.patterns()?);
        let len = TABLE_LEN.min(device.capabilities()?.longest_rss_table);
        let table = Arc::new(QueueTable::new(entries(
            &queues,
            queues[0].steering().0,
            len,
        )?)?);

        let mut hash_cases: Vec<_> = patterns
            .iter()
            .flat_map(|pattern| hash_cases(pattern, config.ports))
            .collect();
        // The highest priority is installed first, so that no flow starts on one queue and then moves.
        hash_cases.sort_by_key(|&(offset, ..)| offset);
        let (mut rule, mut rules) = (Rule::new(), Vec::new());
        for (offset, pattern, fields) in hash_cases {
            let tir = Arc::new(Tir::new(&table, fields, &config.key, config.symmetric)?);
            rules.push(rule.make(
                device,
                frames,
                &pattern,
                frames.effective_priority() + offset,
                Action::to_hash(&tir)?,
            )?);
        }
        let group = Arc::new(Group(Mutex::new(Some((rules, table)))));
        rule.group = Some(group.clone());
        let mut rss = Self(rule);
        rss.add_members(&group, &queues);
        Ok(rss)
    }

    /// The queue of each entry. A frame takes the entry whose index is its hash modulo their number.
    pub fn table(&self) -> Vec<QueueNumber> {
        let entries = self
            .0
            .group
            .iter()
            .flat_map(|group| lock(&group.0).as_ref().map(|(_, table)| table.entries()));
        entries.flatten().map(|queue| queue.number()).collect()
    }

    /// Fills the table with `queues`, over and over, while traffic runs. Frames that are already in
    /// a queue stay there, so a flow that moves may be reordered once.
    pub fn set_table<'a>(
        &mut self,
        queues: impl IntoIterator<Item = &'a ReceiveQueue>,
    ) -> Result<()> {
        let queues = Vec::from_iter(queues);
        let group = self.0.group.clone().ok_or(Error::RuleRemoved)?;
        {
            let live = lock(&group.0);
            let (_, table) = live.as_ref().ok_or(Error::RuleRemoved)?;
            let before = table.entries();
            table.replace(entries(&queues, &before[0], before.len())?)?;
        }
        self.add_members(&group, &queues);
        Ok(())
    }

    /// The rule, for its counts or a dump.
    pub fn rule(&self) -> &Rule {
        &self.0
    }

    /// The rule, to [remove](Rule::remove) it.
    pub fn into_rule(self) -> Rule {
        self.0
    }

    fn add_members(&mut self, group: &Arc<Group>, queues: &[&ReceiveQueue]) {
        for (queue, owner) in queues.iter().map(|queue| queue.steering()) {
            if !self.0.is_in(owner) {
                self.0.add_entry(
                    owner,
                    Entry::Shared(Membership {
                        group: group.clone(),
                        queue: queue.clone(),
                    }),
                );
            }
        }
    }
}

/// `len` entries that name `queues` in turn, which must be on the device of `peer`.
fn entries(queues: &[&ReceiveQueue], peer: &Rq, len: usize) -> Result<Vec<Arc<Rq>>> {
    require_within!(
        "queues",
        queues.len(),
        1..=len,
        "the table takes 1 to {len} queues, not {}",
        queues.len()
    );
    let queues = queues.iter().map(|queue| queue.steering().0.clone());
    let entries: Vec<_> = queues.cycle().take(len).collect();
    require!(
        entries
            .iter()
            .all(|queue| queue.device().as_ptr() == peer.device().as_ptr()),
        WrongOwner,
        "the queues of one table must be on one device, opened once"
    );
    Ok(entries)
}

/// Splits `pattern` by the headers that can be hashed, since a TIR hashes one fixed set. Each case has
/// what to add to the rule's priority, its pattern and its fields.
fn hash_cases(pattern: &Pattern, ports: bool) -> Vec<(u16, Pattern, HashFields)> {
    let mut hash_cases =
        Vec::from_iter((!pattern.needs_ip()).then(|| (2, pattern.clone(), HashFields::Nothing)));
    for (version, ip) in pattern.by_ip_version() {
        let (is_ipv6, field) = (version == 6, MatchField::IP_PROTOCOL);
        for protocol in [TCP, UDP]
            .into_iter()
            .filter(|&protocol| ports && ip.allows(field, protocol.into()))
        {
            let whole = ip
                .with(field, protocol.into(), field.ones())
                .with(MatchField::FRAG, 0, 1);
            hash_cases.push((
                0,
                whole,
                HashFields::Ports {
                    is_ipv6,
                    is_udp: protocol == UDP,
                },
            ));
        }
        hash_cases.push((1, ip, HashFields::Addresses { is_ipv6 }));
    }
    hash_cases
}

impl Group {
    pub(super) fn end(&self) {
        lock(&self.0).take();
    }

    pub(super) fn each_rule(&self, action: impl FnMut(&flow::Rule) -> Result<()>) -> Result<()> {
        lock(&self.0)
            .iter()
            .flat_map(|(rules, _)| rules)
            .try_for_each(action)
    }
}

impl Drop for Membership {
    /// Gives this queue's table entries to the other queues, whose own flows do not move.
    fn drop(&mut self) {
        let mut live = lock(&self.group.0);
        let Some((_, table)) = &*live else { return };
        let (mut entries, is_mine) = (table.entries(), |entry: &Arc<Rq>| {
            Arc::ptr_eq(entry, &self.queue)
        });
        let others: Vec<_> = entries
            .iter()
            .filter(|entry| !is_mine(entry))
            .cloned()
            .collect();
        if others.len() == entries.len() {
            return;
        }
        for (entry, other) in entries
            .iter_mut()
            .filter(|entry| is_mine(entry))
            .zip(others.iter().cycle())
        {
            *entry = other.clone();
        }
        // The queue's buffers are about to be freed, so it must get no more frames in any case.
        let warn = |error: &Error| {
            log::warn!("RSS ends, since a queue could not leave its table: {error}")
        };
        if others.is_empty() || table.replace(entries).inspect_err(warn).is_err() {
            *live = None;
        }
    }
}
