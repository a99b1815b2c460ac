//! What `firewall` shares with its host.

use crate::flow::{Address, Flow};

/// The most rules in a [`Table`].
pub const MAX_RULES: usize = 64;

/// The counter of frames that no rule matches.
pub const UNMATCHED: usize = 0;
/// The counter of frames that are dropped as [unreadable](crate::flow::NoFlow::Unreadable).
pub const UNREADABLE: usize = 1;
/// The first of the rules' own counters.
pub const FIRST_RULE_COUNTER: usize = 2;
/// Enough that a new table need not reuse a counter of the one that it replaces.
pub const COUNTERS: usize = FIRST_RULE_COUNTER + 2 * MAX_RULES;

/// The addresses that equal `address` in the bits of `mask`.
#[dpa_abi::plain]
#[derive(Debug, Default)]
pub struct Prefix {
    /// With zeros outside the mask.
    pub address: Address,
    /// All zeros matches any address.
    pub mask: Address,
}

impl Prefix {
    #[inline(always)]
    fn contains(&self, [high, low]: Address) -> bool {
        [high & self.mask[0], low & self.mask[1]] == self.address
    }
}

/// A rule: a kind of flow, and what to do with its frames.
#[dpa_abi::plain]
#[derive(Debug, Default)]
pub struct Entry {
    /// The senders.
    pub source: Prefix,
    /// The receivers.
    pub destination: Prefix,
    /// The first and last destination port.
    pub ports: [u16; 2],
    /// The first and last IP protocol.
    pub protocols: [u16; 2],
    /// The first and last IP version.
    pub versions: [u16; 2],
    /// 1 to drop the frames, 0 to pass them.
    pub drops: u16,
    /// The index of the counter that counts them.
    pub counter: u16,
}

impl Entry {
    /// Whether `flow` is of this kind.
    #[inline(always)]
    pub fn matches(&self, flow: &Flow) -> bool {
        let within = |[first, last]: [u16; 2], value| (first..=last).contains(&value);
        within(self.ports, flow.destination_port)
            && within(self.protocols, flow.protocol)
            && within(self.versions, flow.version)
            && self.source.contains(flow.source)
            && self.destination.contains(flow.destination)
    }
}

/// All the rules. All zeros passes every frame that can be read.
#[dpa_abi::plain]
pub struct Table {
    /// Changes whenever the rest does.
    pub generation: u64,
    /// How many of `entries` are in use.
    pub len: u32,
    /// 1 to drop the frames that no entry matches, 0 to pass them.
    pub drops_unmatched: u32,
    /// The first that matches decides.
    pub entries: [Entry; MAX_RULES],
}
