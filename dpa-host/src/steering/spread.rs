//! Sharing traffic among queues: by a hash, or by masked rules on a few bits of one field.

use flexio_sys::MatchField;

use super::matching::{Pattern, TCP, UDP};
use crate::error::require_within;
use crate::{Match, ReceiveQueue, Result, Rss, RssConfig, Rule};

/// At most 1024 rules for each kind of frame.
const MAX_BITS: u32 = 10;

/// What chooses a frame's queue: the low bits of one field, or a hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spread {
    /// The source IP address. Fragments stay with their flow.
    #[default]
    SourceAddress,
    /// The destination IP address. Fragments stay with their flow.
    DestinationAddress,
    /// The TCP or UDP source port, for many flows between few hosts. Fragments after the first
    /// have no port, so they can pass the rest of their flow.
    SourcePort,
    /// The TCP or UDP destination port, likewise.
    DestinationPort,
    /// The [hash](Rss) of the addresses and the ports.
    Rss,
    /// The same, with one hash for both directions of a flow.
    SymmetricRss,
}

/// Steers the frames that match to `queues`, each flow to one of them. Frames that lack the field,
/// as non-IP ones do, all go to the first.
pub fn spread<'a>(
    frames: &Match,
    by: Spread,
    queues: impl IntoIterator<Item = &'a ReceiveQueue>,
) -> Result<Rule> {
    let queues: Vec<&ReceiveQueue> = queues.into_iter().collect();
    if let Spread::Rss | Spread::SymmetricRss = by {
        let config = RssConfig {
            symmetric: by == Spread::SymmetricRss,
            ..RssConfig::default()
        };
        return Rss::new(frames, &config, queues).map(Rss::into_rule);
    }
    let count = queues.len();
    require_within!(
        "queues",
        count,
        1..=1 << MAX_BITS,
        "frames can be spread over 1 to 1024 queues, not {count}"
    );
    if count == 1 {
        return queues[0].steer(frames);
    }
    // Two more bits than the count needs keep the shares within a quarter of each other.
    let bits = if count.is_power_of_two() {
        count.ilog2()
    } else {
        (count.ilog2() + 3).min(MAX_BITS)
    };

    let patterns = frames.patterns()?;
    let mut buckets = Vec::new();
    let mut leftovers = Vec::new();
    for pattern in &patterns {
        for (narrowed, field) in with_field(pattern, by) {
            buckets.extend(split(&narrowed, field, bits).enumerate());
        }
        if matches!(by, Spread::SourcePort | Spread::DestinationPort) || !pattern.needs_ip() {
            leftovers.push(pattern);
        }
    }
    let shares = buckets
        .iter()
        .map(|(bucket, pattern)| (queues[bucket % count], pattern, frames.effective_priority()));
    // Installed last, so that no flow starts on the first queue and then moves.
    let rest = leftovers
        .into_iter()
        .map(|pattern| (queues[0], pattern, frames.effective_priority() + 1));
    Rule::install(frames, shares.chain(rest))
}

/// The kinds of frame within `pattern` that have the field, each with the match field that holds it.
fn with_field(pattern: &Pattern, by: Spread) -> Vec<(Pattern, MatchField)> {
    let protocol = MatchField::IP_PROTOCOL;
    let ports = match by {
        Spread::SourcePort => [(TCP, MatchField::TCP_SPORT), (UDP, MatchField::UDP_SPORT)],
        _ => [(TCP, MatchField::TCP_DPORT), (UDP, MatchField::UDP_DPORT)],
    };
    let of_version = |(version, pattern): (u8, Pattern)| match (by, version) {
        (Spread::SourceAddress, 4) => vec![(pattern, MatchField::SRC_IPV4)],
        (Spread::SourceAddress, _) => vec![(pattern, MatchField::SRC_IPV6)],
        (Spread::DestinationAddress, 4) => vec![(pattern, MatchField::DST_IPV4)],
        (Spread::DestinationAddress, _) => vec![(pattern, MatchField::DST_IPV6)],
        _ => ports
            .into_iter()
            .filter(|&(number, _)| pattern.allows(protocol, number.into()))
            .map(|(number, field)| {
                (
                    pattern.with(protocol, number.into(), protocol.ones()),
                    field,
                )
            })
            .collect(),
    };
    pattern.by_ip_version().flat_map(of_version).collect()
}

/// `pattern` once for each value of the lowest `bits` bits of `field` that it leaves free.
fn split(pattern: &Pattern, field: MatchField, bits: u32) -> impl Iterator<Item = Pattern> {
    let free = (0..field.bits())
        .map(|place| 1 << place)
        .filter(|bit| pattern.mask.get(field) & bit == 0);
    let mask: u128 = free.take(bits as usize).sum();
    // Subtracting the mask counts up within its bits.
    let next = move |value: &u128| Some(value.wrapping_sub(mask) & mask).filter(|&next| next != 0);
    std::iter::successors(Some(0), next).map(move |value| pattern.with(field, value, mask))
}
