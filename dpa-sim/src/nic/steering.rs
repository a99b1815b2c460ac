//! Flow tables, and the way of a frame through them.

use rustc_hash::FxHashMap;

use super::matching::Origin;
use super::{Fields, RqId};
use crate::refusal::{Result, require};

const ROOT_PRIORITIES: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DomainKind {
    NicRx,
    NicTx,
    Fdb,
}

/// A table of the hardware. All root tables of one kind on a device are the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Queue(RqId),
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
}

/// The rules of one priority and mask. One lookup serves them all, however many matchers made them.
struct Group {
    priority: u32,
    mask: Fields,
    rules: FxHashMap<Fields, (Destination, Option<u32>)>,
}

/// Where a frame ends up, and its flow tag. `None` if it misses in some table.
type Route = Option<(Destination, u32)>;

pub(crate) struct Steering {
    /// Each table's groups, in the order in which they are tried. The roots come first.
    tables: Vec<Vec<Group>>,
    spare_tables: Vec<TableId>,
    /// The routes that hold for every frame from one origin, until the rules change.
    by_origin: FxHashMap<(TableId, Origin), Route>,
}

impl Matcher {
    fn priority_of(&self, value: &Fields) -> u32 {
        // The kernel puts these behind all other rules.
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
            spare_tables: Vec::new(),
            by_origin: FxHashMap::default(),
        }
    }

    pub(crate) fn root(device: usize, kind: DomainKind) -> TableId {
        TableId(device * 3 + kind as usize)
    }

    pub(crate) fn create_table(&mut self) -> TableId {
        self.spare_tables.pop().unwrap_or_else(|| {
            self.tables.push(Vec::new());
            TableId(self.tables.len() - 1)
        })
    }

    pub(crate) fn destroy_table(&mut self, table: TableId) {
        self.spare_tables.push(table);
    }

    /// Among groups of one priority the order is undefined: a new one goes first or last.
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
        let place = groups
            .iter()
            .position(|group| (group.priority, group.mask) == (priority, mask))
            .unwrap_or_else(|| {
                let place = groups
                    .partition_point(|group| group.priority < priority + u32::from(!goes_first));
                groups.insert(
                    place,
                    Group {
                        priority,
                        mask,
                        rules: FxHashMap::default(),
                    },
                );
                place
            });
        let rules = &mut groups[place].rules;
        require!(
            !rules.contains_key(&rule.value),
            EEXIST,
            "a rule of the same priority, mask and value exists"
        );
        self.by_origin.clear();
        rules.insert(rule.value, (rule.destination, rule.tag));
        Ok(())
    }

    pub(crate) fn remove(&mut self, matcher: &Matcher, rule: &Rule) {
        self.by_origin.clear();
        let priority = matcher.priority_of(&rule.value);
        self.tables[matcher.table.0].retain_mut(|group| {
            if (group.priority, group.mask) == (priority, matcher.mask) {
                group.rules.remove(&rule.value);
            }
            !group.rules.is_empty()
        });
    }

    /// Steers a frame through one domain. Its `fields` are worked out only if a rule needs them.
    #[inline]
    pub(super) fn route(
        &mut self,
        kind: DomainKind,
        device: usize,
        origin: Origin,
        fields: impl FnOnce() -> Fields,
    ) -> Route {
        let root = Self::root(device, kind);
        if self.tables[root.0].is_empty() {
            return None;
        } else if let Some(&route) = self.by_origin.get(&(root, origin)) {
            return route;
        }
        let (route, depends_on_headers) = self.walk(root, &fields());
        if !depends_on_headers {
            self.by_origin.insert((root, origin), route);
        }
        route
    }

    /// A rule leads only to a table of a higher level, so this ends.
    fn walk(&self, root: TableId, fields: &Fields) -> (Route, bool) {
        let (mut destination, mut flow_tag) = (Destination::Table(root), 0);
        let mut depends_on_headers = false;
        while let Destination::Table(table) = destination {
            let hit = self.tables[table.0].iter().find_map(|group| {
                depends_on_headers |= group.mask.has_headers();
                group.rules.get(&fields.and(&group.mask))
            });
            let Some(&(next, tag)) = hit else {
                return (None, depends_on_headers);
            };
            (destination, flow_tag) = (next, tag.unwrap_or(flow_tag));
        }
        (Some((destination, flow_tag)), depends_on_headers)
    }
}
