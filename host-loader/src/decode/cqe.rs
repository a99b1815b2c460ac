//! Recognises and explains completion queue entries, through the same accessors that device code uses.

use dpa_abi::cqe::{CompletionError, Cqe, MiniArray, Opcode, Syndrome};

use super::fields::Fields;
use crate::text::count;

/// Values of a CQE's format field.
const PAYLOAD_INSIDE: u8 = 1;
const PAYLOAD_BEFORE: u8 = 2;

pub(super) struct Slot {
    pub(super) cqe: Cqe,
    pub(super) index: usize,
    /// Its size in 64-byte blocks.
    pub(super) blocks: usize,
}

/// The slots of a ring that the NIC has written, oldest first. A lone entry is returned whatever it holds.
pub(super) fn split(bytes: &[u8]) -> Vec<Slot> {
    let halves = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(Cqe));
    // The first half of a 128-byte CQE holds a payload or nothing.
    let is_long = halves.chunks(2).all(|pair| match pair {
        [first, second] => {
            first.0 == [0; 64]
                || second.format() == PAYLOAD_BEFORE
                || !is_plausible(first) && !is_error(first)
        }
        _ => false,
    });
    let blocks = if is_long { 2 } else { 1 };
    let mut slots: Vec<Slot> = (halves.iter().skip(blocks - 1).step_by(blocks).enumerate())
        .filter(|(_, cqe)| halves.len() == blocks || !is_empty(cqe))
        .map(|(index, &cqe)| Slot { cqe, index, blocks })
        .collect();
    if slots.len() * blocks == halves.len() {
        let oldest = oldest(&slots).unwrap_or(0);
        slots.rotate_left(oldest);
    }
    slots
}

/// Where the oldest entry is, if `slots` are a full ring that has wrapped. The owner bit flips on each lap, so it
/// changes just there.
fn oldest(slots: &[Slot]) -> Option<usize> {
    let laps = Vec::from_iter(slots.chunk_by(|a, b| a.cqe.owner() == b.cqe.owner()));
    let [newer @ [first, ..], [.., last]] = laps[..] else {
        return None;
    };
    // Separate dumps that were pasted in order count upwards instead.
    let steps = last.cqe.wqe_counter().wrapping_sub(first.cqe.wqe_counter());
    let counts_up = first.cqe.queue() == last.cqe.queue() && steps.cast_signed() > 0;
    (slots.len().is_power_of_two() && slots.len() > 2 && !counts_up).then_some(newer.len())
}

/// Whether the slot is as some driver prepared it. FlexIO's samples set only the owner bit.
fn is_empty(cqe: &Cqe) -> bool {
    let is_blank = cqe.0[..63] == [0; 63] && cqe.0[63] <= 1;
    is_blank || cqe.opcode() == Opcode::INVALID && cqe.mini_array().is_none()
}

pub(super) fn is_error(cqe: &Cqe) -> bool {
    cqe.mini_array().is_none() && (cqe.error().is_some() || cqe.opcode() == Opcode::SIGNATURE_ERROR)
}

/// Whether the entry is an error of a kind that NICs report. Almost no other bytes are.
pub(super) fn is_known_error(cqe: &Cqe) -> bool {
    cqe.error().is_some() && cqe.mini_array().is_none() && is_plausible(cqe)
}

/// Whether an error's last row stands elsewhere in a block: rows are missing, or two dumps are mixed.
pub(super) fn has_misplaced_row(slots: &[Slot]) -> bool {
    let ends_error = |row: &[u8]| {
        let mut cqe = Cqe([0; 64]);
        cqe.0[48..].copy_from_slice(row);
        is_known_error(&cqe) && cqe.queue().0 != 0
    };
    slots
        .iter()
        .map(|slot| slot.cqe)
        .filter(|cqe| cqe.format() == 0)
        .any(|cqe| cqe.0[..48].chunks(16).any(ends_error))
}

/// Whether `bytes` make sense, and show an error, only once each little-endian word is turned round.
pub(super) fn is_byte_swapped(bytes: &[u8]) -> bool {
    let is_usual = |cqe: &Cqe| {
        let is_send = cqe.opcode() == Opcode::SENT && cqe.wqe_opcode().is_known();
        let is_frame = cqe.opcode() == Opcode::RECEIVED;
        is_plausible(cqe)
            && (cqe.mini_array().is_some() || cqe.format() == 0 && (is_send || is_frame))
    };
    let blocks = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(Cqe));
    let fits = |width: usize| {
        let mut swapped = blocks.clone();
        let words = swapped.iter_mut().flat_map(|cqe| cqe.0.chunks_mut(width));
        words.for_each(<[u8]>::reverse);
        let mut pairs = blocks.iter().zip(&swapped);
        swapped.iter().all(is_plausible)
            && pairs.any(|(given, swapped)| is_known_error(swapped) && !is_usual(given))
    };
    !blocks.iter().any(is_known_error) && [2, 4, 8].into_iter().any(fits)
}

/// Whether a NIC or its driver could have written these bytes. Few random ones pass.
pub(super) fn is_plausible(cqe: &Cqe) -> bool {
    if let Some(array) = cqe.mini_array() {
        let has_frame_length = |mini: &[u8; 8]| mini[5] == 0 && mini[6..] != [0; 2];
        return array
            .minis()
            .is_some_and(|minis| minis.iter().all(has_frame_length));
    }
    match (cqe.error(), cqe.format()) {
        (Some(error), format) => format == 0 && error.syndrome.is_known(),
        (None, PAYLOAD_INSIDE | PAYLOAD_BEFORE) => {
            cqe.opcode().is_known() && cqe.byte_count() <= 64
        }
        // Byte 0 has five bits of flags, and byte 1 is reserved.
        (None, _) => {
            // Bytes 4 to 19 describe a received packet.
            let fits_send = cqe.queue().0 != 0 && cqe.0[4..20] == [0; 16];
            let fits_opcode = cqe.opcode() != Opcode::SENT || fits_send || is_empty(cqe);
            cqe.opcode().is_known() && fits_opcode && cqe.0[0] < 0x20 && cqe.0[1] == 0
        }
    }
}

pub(super) fn explain(cqe: &Cqe) -> Fields {
    let mut fields = Fields::default();
    match cqe.mini_array() {
        Some(array) => compressed(cqe, array, &mut fields),
        None => plain(cqe, &mut fields),
    }
    if is_empty(cqe) {
        fields.headline = "An empty slot: the NIC has not written here".into();
    } else if !is_plausible(cqe) {
        fields
            .notes
            .push("these bytes do not look like a CQE".into());
    }
    fields
}

fn plain(cqe: &Cqe, fields: &mut Fields) {
    let (opcode, error) = (cqe.opcode(), cqe.error());
    fields.code("opcode", opcode.0).means(opcode);
    fields
        .number("format", cqe.format())
        .means(if cqe.format() == 0 {
            "plain"
        } else {
            "holds its payload"
        });
    fields.number("solicited", cqe.solicited());
    fields
        .number("owner", cqe.owner())
        .means("parity of the lap on which the NIC wrote it");
    fields.hidden("is_error", is_error(cqe));
    if opcode == Opcode::INVALID {
        return;
    }
    let (counter, queue) = (cqe.wqe_counter(), cqe.queue());
    fields
        .number("wqe_counter", counter)
        .means("its slot is this modulo the ring's size");
    // Linux reports the slot, and its largest send queues have 2^14.
    fields.hidden("wqe_counter_low14", counter & 0x3fff);
    fields.code("user_index", cqe.user_index());

    let is_send = matches!(opcode, Opcode::SENT | Opcode::SEND_ERROR);
    if is_send {
        fields
            .code("wqe_opcode", cqe.wqe_opcode().0)
            .means(cqe.wqe_opcode());
        fields.code("qpn", queue.0);
        fields
            .number("byte_cnt", cqe.byte_count())
            .means("meaningful only for an RDMA read");
    } else {
        received(cqe, fields);
    }
    let subject = format!("WQE {counter} ({}) of queue {queue}", cqe.wqe_opcode());
    fields.headline = match (error, is_send) {
        (Some(error), true) => format!("{subject} failed: {}", error.syndrome),
        (None, true) => format!("{subject} completed"),
        (Some(error), false) => format!("Receiving into WQE {counter} failed: {}", error.syndrome),
        (None, false) => format!(
            "WQE {counter}: {opcode}, {}",
            count(cqe.byte_count().into(), "byte")
        ),
    };
    match error {
        Some(error) => failed(error, fields),
        None => {
            fields.number("timestamp", cqe.timestamp());
            if opcode.0 <= Opcode::RECEIVED_WITH_INVALIDATE.0 {
                fields.number("verbs_status", 0u8).means("IBV_WC_SUCCESS");
            }
        }
    }
}

fn received(cqe: &Cqe, fields: &mut Fields) {
    let (checks, headers) = (cqe.checks(), cqe.headers());
    fields.code("qpn", cqe.queue().0).means("on a queue pair");
    fields
        .code("flow_tag", cqe.flow_tag())
        .means("the same bytes, on an Ethernet queue");
    fields.number("byte_cnt", cqe.byte_count());
    fields
        .code("imm", cqe.immediate())
        .means("immediate, invalidated key or flow metadata");
    fields
        .code("checksum", cqe.checksum())
        .means("ones'-complement sum of the packet");
    fields.number("l2_ok", checks.l2_ok());
    fields.number("l3_ok", checks.l3_ok());
    fields.number("l4_ok", checks.l4_ok());
    fields.number("vlan_stripped", headers.vlan_stripped());
    if let Some(tag) = cqe.stripped_vlan() {
        fields.code("vlan_tci", tag).means(format_args!(
            "VLAN {}, priority {}",
            tag & 0xfff,
            tag >> 13
        ));
    }
    fields.number("l3_type", headers.l3().0).means(headers.l3());
    fields.number("l4_type", headers.l4().0).means(headers.l4());
    fields.number("ip_frag", headers.is_fragment());
    fields.code("rss_hash_type", cqe.hash_type());
    if cqe.error().is_none() {
        fields.code("rss_hash", cqe.hash());
    }
}

fn failed(error: CompletionError, fields: &mut Fields) {
    let (status, name, usual_cause) = match error.syndrome {
        Syndrome::LOCAL_LENGTH => (
            1,
            "LOC_LEN_ERR",
            "the message does not fit the buffer, or is too long or short",
        ),
        Syndrome::LOCAL_OPERATION => (
            2,
            "LOC_QP_OP_ERR",
            "a bad opcode, size or segment, or an overwritten slot",
        ),
        Syndrome::LOCAL_PROTECTION => (
            4,
            "LOC_PROT_ERR",
            "a wrong lkey, or an address or length outside it",
        ),
        Syndrome::FLUSHED => (
            5,
            "WR_FLUSH_ERR",
            "the queue was already in error: find its first error CQE",
        ),
        Syndrome::KEY_BIND => (
            6,
            "MW_BIND_ERR",
            "the key is in the wrong state, or too small for the mapping",
        ),
        Syndrome::BAD_RESPONSE => (
            7,
            "BAD_RESP_ERR",
            "the peer answered with an unexpected opcode",
        ),
        Syndrome::LOCAL_ACCESS => (
            8,
            "LOC_ACCESS_ERR",
            "the local key does not allow this access",
        ),
        Syndrome::REMOTE_INVALID_REQUEST => (
            9,
            "REM_INV_REQ_ERR",
            "too long for the peer's buffer, or misaligned",
        ),
        Syndrome::REMOTE_ACCESS => (10, "REM_ACCESS_ERR", "a wrong rkey, range or permission"),
        Syndrome::REMOTE_OPERATION => (11, "REM_OP_ERR", "the peer's receive WQE is bad"),
        Syndrome::RETRIES_EXCEEDED => (
            12,
            "RETRY_EXC_ERR",
            "the peer is unreachable, in error or gone",
        ),
        Syndrome::RNR_RETRIES_EXCEEDED => {
            (13, "RNR_RETRY_EXC_ERR", "the peer has posted no receive")
        }
        Syndrome::REMOTE_ABORT => (16, "REM_ABORT_ERR", "the peer gave up the operation"),
        _ => (21u8, "GENERAL_ERR", "unknown"),
    };
    fields
        .code("syndrome", error.syndrome.0)
        .means(format_args!("usual cause: {usual_cause}"));
    fields
        .code("vendor_syndrome", error.vendor_syndrome)
        .means("has no public meaning");
    fields.code("hw_syndrome", error.hardware_syndrome);
    fields
        .number("verbs_status", status)
        .means(format_args!("IBV_WC_{name}"));
}

fn compressed(cqe: &Cqe, array: MiniArray<'_>, fields: &mut Fields) {
    fields.number("format", cqe.format()).means("compressed");
    fields
        .number("validity", cqe.validity())
        .means("low byte of the lap on which the NIC wrote it");
    fields.hidden("is_error", false);
    let Some(minis) = array.minis() else {
        fields.headline =
            "A damaged compressed entry: it claims more than the seven completions that fit".into();
        return;
    };
    fields.headline = format!(
        "An array of {}",
        count(minis.len() as u64, "compressed completion")
    );
    fields.notes.push(
        "read in the enhanced layout, the only one that a DPA gets; `info` depends on the queue's mini format".into(),
    );
    let explain = |&[a, b, c, d, _flow_tag_high, e, f, g]: &[u8; 8]| {
        let mut mini = Fields::default();
        mini.number("byte_cnt", u32::from_be_bytes([0, e, f, g]));
        mini.code("info", u32::from_be_bytes([a, b, c, d]));
        mini
    };
    fields.list("minis", &minis.iter().map(explain).collect::<Vec<_>>());
}
