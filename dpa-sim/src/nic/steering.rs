//! Flow tables, and how a frame is steered through them.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use slotmap::SlotMap;

use super::headers::Headers;
use super::matching::Origin;
use super::rss::{RqtId, Tir, TirId};
use super::{Fields, RqId};
use crate::refusal::{Result, require};

/// How many priorities a root table has.
const ROOT_PRIORITIES: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DomainKind {
    NicRx,
    NicTx,
    /// The forwarding database of the card's embedded switch.
    Fdb,
}

/// A table of the hardware. All root tables of one kind on a device are the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Queue(RqId),
    Hashed(TirId),
    /// As if no rule had matched.
    Miss,
    Table(TableId),
    Vport(u16),
    Drop,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Matcher {
    pub(crate) table: TableId,
    pub(crate) is_root: bool,
    pub(crate) priority: u16,
    pub(crate) mask: Fields,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub(crate) value: Fields,
    pub(crate) destination: Destination,
    pub(crate) tag: Option<u32>,
    pub(crate) counter: Option<CounterId>,
}

slotmap::new_key_type! {
    pub(crate) struct CounterId;
}

/// The rules that have one priority and mask. One hash lookup covers them all, even if they came
/// from different matchers.
struct Group {
    priority: u32,
    mask: Fields,
    rules: FxHashMap<Fields, Rule>,
}

/// Where a frame ends up, and its flow tag. `None` if it misses in some table.
type Route = Option<(Destination, u32)>;

pub(crate) struct Steering {
    /// Each table's groups, in the order in which they are tried. The roots come first.
    tables: Vec<Vec<Group>>,
    free_tables: Vec<TableId>,
    /// Routes that depend only on the frame's origin, not on its headers. A change to the rules
    /// clears it.
    route_cache: FxHashMap<(TableId, Origin), Route>,
    /// For each root table, the entry of `route_cache` that was used last. Consecutive frames
    /// usually have the same origin.
    last_route: Vec<Option<(Origin, Route)>>,
    pub(crate) queue_tables: SlotMap<RqtId, Vec<RqId>>,
    pub(crate) tirs: SlotMap<TirId, Tir>,
    /// Each flow counter's frames and bytes.
    pub(crate) counters: SlotMap<CounterId, [u64; 2]>,
    /// The counters of the rules that the current frame has matched.
    hits: Vec<CounterId>,
}

impl Matcher {
    fn priority_of(&self, value: &Fields) -> u32 {
        // Linux puts multicast rules behind all other rules.
        if self.is_root && value.is_multicast(&self.mask) {
            ROOT_PRIORITIES
        } else {
            self.priority.into()
        }
    }
}

impl Steering {
    pub(super) fn new(devices: usize) -> Self {
        Self {
            tables: (0..Self::root(devices, DomainKind::NicRx).0)
                .map(|_| Vec::new())
                .collect(),
            free_tables: Vec::new(),
            route_cache: FxHashMap::default(),
            last_route: vec![None; Self::root(devices, DomainKind::NicRx).0],
            queue_tables: SlotMap::with_key(),
            tirs: SlotMap::with_key(),
            counters: SlotMap::with_key(),
            hits: Vec::new(),
        }
    }

    pub(crate) fn root(device: usize, kind: DomainKind) -> TableId {
        TableId(device * 3 + kind as usize)
    }

    pub(crate) fn create_table(&mut self) -> TableId {
        self.free_tables.pop().unwrap_or_else(|| {
            self.tables.push(Vec::new());
            TableId(self.tables.len() - 1)
        })
    }

    pub(crate) fn destroy_table(&mut self, table: TableId) {
        self.free_tables.push(table);
    }

    /// Adds a rule. The order among groups of one priority is undefined, so `goes_first` says
    /// whether a new group goes before the others or after them.
    pub(crate) fn add(&mut self, matcher: &Matcher, rule: &Rule, goes_first: bool) -> Result {
        let Matcher { mask, priority, .. } = *matcher;
        require!(
            !matcher.is_root || u32::from(priority) < ROOT_PRIORITIES,
            ENOMEM,
            "priority {priority} is above 15, in a root table"
        );
        require!(
            rule.value.and(&mask) == rule.value,
            "the value has a bit outside the mask"
        );
        let priority = matcher.priority_of(&rule.value);
        let groups = &mut self.tables[matcher.table.0];
        let index = groups
            .iter()
            .position(|group| (group.priority, group.mask) == (priority, mask))
            .unwrap_or_else(|| {
                let index = groups
                    .partition_point(|group| group.priority < priority + u32::from(!goes_first));
                groups.insert(
                    index,
                    Group {
                        priority,
                        mask,
                        rules: FxHashMap::default(),
                    },
                );
                index
            });
        let rules = &mut groups[index].rules;
        require!(
            !rules.contains_key(&rule.value),
            EEXIST,
            "a rule of the same priority, mask and value exists"
        );
        rules.insert(rule.value, *rule);
        self.invalidate_routes();
        Ok(())
    }

    pub(crate) fn remove(&mut self, matcher: &Matcher, rule: &Rule) {
        self.invalidate_routes();
        let priority = matcher.priority_of(&rule.value);
        self.tables[matcher.table.0].retain_mut(|group| {
            if (group.priority, group.mask) == (priority, matcher.mask) {
                group.rules.remove(&rule.value);
            }
            !group.rules.is_empty()
        });
    }

    pub(super) fn queues_of<'a>(&'a self, destination: &'a Destination) -> &'a [RqId] {
        match destination {
            Destination::Queue(rq) => std::slice::from_ref(rq),
            &Destination::Hashed(tir) => &self.queue_tables[self.tirs[tir].table],
            _ => &[],
        }
    }

    /// The queues that some rule leads to.
    pub(super) fn queues(&self) -> BTreeSet<RqId> {
        let groups = self.tables.iter().flatten();
        let rules = groups.flat_map(|group| group.rules.values());
        (rules
            .flat_map(|rule| self.queues_of(&rule.destination))
            .copied())
        .collect()
    }

    fn invalidate_routes(&mut self) {
        self.route_cache.clear();
        self.last_route.fill(None);
    }

    /// Steers a frame through one domain. Its `fields` are worked out only if a rule needs them.
    #[inline(always)]
    pub(super) fn route(
        &mut self,
        kind: DomainKind,
        device: usize,
        origin: Origin,
        fields: impl FnOnce() -> Fields,
    ) -> Route {
        let root = Self::root(device, kind);
        match self.last_route[root.0] {
            Some((last_route, route)) if last_route == origin => route,
            _ if self.tables[root.0].is_empty() => None,
            _ => self.look_up(root, origin, fields),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, root: TableId, origin: Origin, fields: impl FnOnce() -> Fields) -> Route {
        if let Some(&route) = self.route_cache.get(&(root, origin)) {
            self.last_route[root.0] = Some((origin, route));
            return route;
        }
        let (route, depends_on_headers) = self.walk(root, &fields());
        if !depends_on_headers && self.hits.is_empty() {
            self.route_cache.insert((root, origin), route);
        }
        route
    }

    /// The queue that a TIR chooses, and the frame's hash.
    pub(super) fn rss_queue(&self, tir: TirId, frame: &[u8], headers: &Headers) -> (RqId, u32) {
        let tir = &self.tirs[tir];
        let (queues, hash) = (&self.queue_tables[tir.table], tir.hash(frame, headers));
        (queues[hash as usize % queues.len()], hash)
    }

    /// Adds the frame that was just routed to the flow counters of the rules that it matched. `len`
    /// is `None` if the frame stays on the wire, to be routed and counted later.
    #[inline]
    pub(super) fn count(&mut self, len: Option<usize>) {
        while let Some(counter) = self.hits.pop() {
            if let Some(len) = len {
                let [frames, bytes] = &mut self.counters[counter];
                (*frames, *bytes) = (*frames + 1, *bytes + len as u64);
            }
        }
    }

    /// Follows the rules from `root`. Returns the route, and whether it depends on the frame's
    /// headers. A rule leads only to a table of a higher level, so the loop ends.
    fn walk(&mut self, root: TableId, fields: &Fields) -> (Route, bool) {
        let (mut destination, mut flow_tag) = (Destination::Table(root), 0);
        let mut depends_on_headers = false;
        while let Destination::Table(table) = destination {
            let hit = self.tables[table.0].iter().find_map(|group| {
                depends_on_headers |= group.mask.has_headers();
                group.rules.get(&fields.and(&group.mask))
            });
            self.hits.extend(hit.and_then(|rule| rule.counter));
            let Some(rule) = hit.filter(|rule| rule.destination != Destination::Miss) else {
                return (None, depends_on_headers);
            };
            (destination, flow_tag) = (rule.destination, rule.tag.unwrap_or(flow_tag));
        }
        (Some((destination, flow_tag)), depends_on_headers)
    }
}
