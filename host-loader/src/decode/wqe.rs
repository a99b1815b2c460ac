//! Recognises and explains a send queue's work queue entries, through the same types that device code builds them from.

use dpa_abi::cqe::Cqe;
use dpa_abi::wqe::{BLOCK_BYTES, Control, Data, Ethernet, Opcode, SEGMENT_BYTES, Segment};

use super::fields::Fields;

type Segments<'a> = &'a [[u8; SEGMENT_BYTES]];

/// In a data segment's length: the bytes follow in the WQE.
const INLINE: u32 = 1 << 31;
/// In an Ethernet segment's inline length: a VLAN tag to insert follows instead.
const INSERT_VLAN: u16 = 1 << 15;

/// What follows the control segment of a send depends on the queue, which the WQE does not state.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Queue {
    /// An Ethernet send queue
    Ethernet,
    /// A reliable-connected queue pair
    Rc,
    /// An unreliable-datagram queue pair
    Ud,
}

/// The WQEs in a dump.
#[derive(Default)]
pub(super) struct Ring {
    /// Each one's first block, and its bytes.
    pub(super) wqes: Vec<(usize, Vec<u8>)>,
    /// The blocks that hold something else, such as the end of a WQE whose start was overwritten.
    pub(super) unclaimed: usize,
}

/// Walks `bytes` from WQE to WQE. If the log says that it `starts_with_wqe`, or if no block looks like one, the
/// first block is taken for one however damaged it is. So is the block that `error` names.
pub(super) fn split(bytes: &[u8], starts_with_wqe: bool, error: Option<&Cqe>) -> Ring {
    let blocks = Vec::from_iter(bytes.chunks(BLOCK_BYTES));
    let is_blank = |block: &[u8]| block.iter().all(|&byte| byte == 0);
    let starts_wqe = |block: &[u8]| {
        claimed_len(block).is_some() || error.is_some_and(|cqe| is_completed_by(block, cqe))
    };
    let is_lone = starts_with_wqe
        || blocks.iter().all(|block| !starts_wqe(block))
            && (blocks.len() == 1 || blocks.first().is_some_and(|block| !is_blank(block)));
    let (mut ring, mut at, mut strays) = (Ring::default(), 0, Vec::new());
    while let Some(&block) = blocks.get(at) {
        let control = first_control(block).filter(|_| at == 0 && is_lone || starts_wqe(block));
        let Some(control) = control else {
            strays.extend((!is_blank(block)).then_some(at));
            at += 1;
            continue;
        };
        // A WQE whose size is wrong must not swallow those that follow it.
        let is_successor = |&step: &usize| {
            let next = blocks.get(at + step).and_then(|block| first_control(block));
            let index = control.index.wrapping_add(step as u16);
            next.is_some_and(|next| (next.queue, next.index) == (control.queue, index))
        };
        let len = control.blocks().max(1);
        let end = at + (1..len).find(is_successor).unwrap_or(len);
        // A WQE that reaches the end of a whole ring goes on at its start.
        let first = ring.wqes.first().map_or(at, |wqe| wqe.0);
        let wraps = bytes.len().is_power_of_two() && end <= blocks.len() + first;
        let wrapped = if wraps {
            end.saturating_sub(blocks.len())
        } else {
            0
        };
        strays.retain(|&stray| stray >= wrapped);
        let parts = [&blocks[at..end.min(blocks.len())], &blocks[..wrapped]];
        ring.wqes.push((at, parts.concat().concat()));
        at = end;
    }
    ring.unclaimed = strays.len();
    ring
}

fn first_control(bytes: &[u8]) -> Option<Control> {
    Some(Control::decode(Segment::from_bytes(*bytes.first_chunk()?)))
}

/// The length of the WQE that starts `bytes`, if they start as a driver would start one. Few random ones do.
pub(super) fn claimed_len(bytes: &[u8]) -> Option<usize> {
    const RESERVED_FLAGS: u8 = 0x11;
    let control = first_control(bytes)?;
    let is_plausible = control.opcode.0 <= Opcode::LOCAL_DMA.0
        && control.queue.0 != 0
        && (1..64).contains(&bytes[7])
        && bytes[9..11] == [0; 2]
        && control.flags & RESERVED_FLAGS == 0;
    is_plausible.then_some(usize::from(control.segments) * SEGMENT_BYTES)
}

pub(super) fn is_completed_by(wqe: &[u8], cqe: &Cqe) -> bool {
    first_control(wqe).is_some_and(|it| (it.queue, it.index) == (cqe.queue(), cqe.wqe_counter()))
}

/// Explains one WQE of [`split`]'s.
pub(super) fn explain(bytes: &[u8], queue: Option<Queue>) -> Fields {
    let segments: Segments<'_> = bytes.as_chunks().0;
    let mut fields = Fields::default();
    let control = Control::decode(Segment::from_bytes(segments[0]));
    self::control(&control, &mut fields);

    let claimed = usize::from(control.segments);
    if claimed == 0 {
        fields
            .notes
            .push("its size is 0 segments, so this is not a valid WQE".into());
    } else if claimed_len(bytes).is_none() {
        fields
            .notes
            .push("these bytes do not look like a WQE".into());
    }
    if claimed > segments.len() {
        fields.notes.push(format!(
            "the WQE claims {claimed} segments, and the dump stops after {}",
            segments.len()
        ));
        fields.hidden("missing_bytes", (claimed - segments.len()) * SEGMENT_BYTES);
    }
    let mut rest = &segments[1..claimed.clamp(1, segments.len())];
    if headers(control.opcode, queue, &mut rest, &mut fields) {
        data(rest, &mut fields);
    } else if !rest.is_empty() {
        fields
            .bytes("rest", rest.as_flattened())
            .means("not decoded");
    }
    fields
}

fn control(control: &Control, fields: &mut Fields) {
    let Control {
        opcode,
        index,
        queue,
        flags,
        ..
    } = *control;
    fields.headline = format!("WQE {index} of queue {queue}: {opcode}");
    fields.code("opmod", control.modifier);
    fields.number("wqe_index", index);
    fields.code("opcode", opcode.0).means(opcode);
    fields.code("qpn", queue.0);
    fields
        .number("ds", control.segments)
        .means("size in 16-byte segments");
    fields
        .number("wqebbs", control.blocks() as u64)
        .means("size in 64-byte blocks");
    fields.number("fence", flags >> 5);
    let modes = [
        "CQE only on error",
        "CQE only on the first error",
        "always a CQE",
        "always a CQE and an event",
    ];
    let mode = flags >> 2 & 3;
    fields.number("ce", mode).means(modes[usize::from(mode)]);
    fields.number("solicited", flags & Control::SOLICITED != 0);
    fields
        .code("imm", control.immediate)
        .means("immediate or key, for opcodes that have one");
}

/// Explains the segments between the control segment and the data. False if what follows is not known to be data.
fn headers(
    opcode: Opcode,
    queue: Option<Queue>,
    rest: &mut Segments<'_>,
    fields: &mut Fields,
) -> bool {
    // An Ethernet segment almost always starts with a zero word, and a data segment's length is never 0.
    let looks_like_ethernet = rest.first().is_some_and(|segment| segment[..4] == [0; 4]);
    let guess = if looks_like_ethernet {
        Queue::Ethernet
    } else {
        Queue::Rc
    };
    match (opcode, queue.unwrap_or(guess)) {
        (Opcode::NOP | Opcode::WAIT | Opcode::UMR | Opcode::MMO | Opcode::LOCAL_DMA, _) => false,
        (Opcode::WRITE | Opcode::WRITE_WITH_IMMEDIATE | Opcode::READ, _) => remote(rest, fields),
        (Opcode::COMPARE_AND_SWAP | Opcode::FETCH_AND_ADD, _) => {
            remote(rest, fields) && atomic(rest, fields)
        }
        (Opcode::MASKED_COMPARE_AND_SWAP | Opcode::MASKED_FETCH_AND_ADD, _) => {
            remote(rest, fields);
            false
        }
        (Opcode::LARGE_SEND | Opcode::MULTI_PACKET_SEND, _) | (_, Queue::Ethernet) => {
            ethernet(rest, fields)
        }
        (_, Queue::Ud) => datagram(rest, fields),
        (_, Queue::Rc) => matches!(
            opcode,
            Opcode::SEND | Opcode::SEND_WITH_IMMEDIATE | Opcode::SEND_WITH_INVALIDATE
        ),
    }
}

/// The next segment, as two big-endian numbers.
fn halves(rest: &mut Segments<'_>) -> Option<(u64, u64)> {
    let whole = u128::from_be_bytes(*rest.split_off_first()?);
    Some(((whole >> 64) as u64, whole as u64))
}

fn remote(rest: &mut Segments<'_>, fields: &mut Fields) -> bool {
    let Some((address, key)) = halves(rest) else {
        return false;
    };
    fields.code("remote_addr", address);
    fields.code("rkey", key >> 32);
    true
}

fn atomic(rest: &mut Segments<'_>, fields: &mut Fields) -> bool {
    let Some((swap_or_add, compare)) = halves(rest) else {
        return false;
    };
    fields.code("swap_add", swap_or_add);
    fields.code("compare", compare);
    true
}

fn datagram(rest: &mut Segments<'_>, fields: &mut Fields) -> bool {
    let Some((key, destination)) = halves(rest) else {
        return false;
    };
    fields.code("qkey", key >> 32);
    fields.code("dest_qpn", destination >> 32 & 0xff_ffff);
    let is_long = destination >> 63 != 0;
    if is_long {
        let Some([link, gid]) = rest.split_off(..2) else {
            return false;
        };
        fields.bytes("dest_mac", &link[4..10]);
        fields.bytes("dest_gid", gid);
    }
    true
}

fn ethernet(rest: &mut Segments<'_>, fields: &mut Fields) -> bool {
    let Some(segment) = rest.split_off_first() else {
        return false;
    };
    let mut ethernet = Ethernet::decode(Segment::from_bytes(*segment));
    let offloads = [
        (Ethernet::L3_CHECKSUM, "L3"),
        (Ethernet::L4_CHECKSUM, "L4"),
        (0x10, "inner L3"),
        (0x20, "inner L4"),
    ];
    let asked: Vec<_> = offloads
        .iter()
        .filter(|it| ethernet.checksums & it.0 != 0)
        .map(|it| it.1)
        .collect();
    let asked = if asked.is_empty() {
        "none".into()
    } else {
        asked.join(", ")
    };
    fields
        .code("cs_flags", ethernet.checksums)
        .means(format_args!("checksums that the NIC fills in: {asked}"));
    fields.number("mss", ethernet.mss);
    if ethernet.inline_len & INSERT_VLAN != 0 {
        fields
            .code("vlan_tci", u16::from_be_bytes(ethernet.inline_start))
            .means("a tag that the NIC inserts");
        ethernet.inline_len = 0;
    }
    fields.number("inline_hdr_size", ethernet.inline_len);
    let Some(more) = rest.split_off(..ethernet.inline_segments()) else {
        fields
            .notes
            .push("the inline header runs past the end of the WQE".into());
        return false;
    };
    fields.bytes(
        "inline_hdr",
        &[&ethernet.inline_start, more.as_flattened()].concat()[..ethernet.inline_len.into()],
    );
    true
}

fn data(mut rest: Segments<'_>, fields: &mut Fields) {
    let mut parts = Vec::new();
    while let Some(segment) = rest.first() {
        let Data { len, key, address } = Data::decode(Segment::from_bytes(*segment));
        let part = parts.push_mut(Fields::default());
        part.number("byte_count", len & !INLINE);
        if len & INLINE == 0 {
            part.code("lkey", key.0);
            part.code("addr", address);
            rest = &rest[1..];
            continue;
        }
        let end = 4 + (len & !INLINE) as usize;
        let Some(inline) = rest.split_off(..end.div_ceil(SEGMENT_BYTES)) else {
            fields
                .notes
                .push("inline data runs past the end of the WQE".into());
            break;
        };
        part.bytes("inline", &inline.as_flattened()[4..end]);
    }
    fields.list("data", &parts);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_entries_never_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            // Mostly zeroes, so that lengths are often small enough to be followed.
            let mut bytes = vec![0; 16 * random.usize(1..9)];
            bytes.fill_with(|| {
                if random.u8(..3) == 0 {
                    random.u8(..)
                } else {
                    0
                }
            });
            (bytes[3], bytes[7]) = (random.u8(..0x33), random.u8(..10));
            let queue = [
                None,
                Some(Queue::Ethernet),
                Some(Queue::Rc),
                Some(Queue::Ud),
            ][random.usize(..4)];
            let first = &split(&bytes, true, None).wqes[0].1;
            assert_eq!(explain(first, queue).to_json()["opcode"], bytes[3]);
            for (_, wqe) in split(&bytes, false, None).wqes {
                assert_eq!(explain(&wqe, queue).to_json()["opcode"], wqe[3]);
            }
        }
    }
}
