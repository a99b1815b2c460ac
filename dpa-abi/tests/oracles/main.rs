//! Checks the CQE and WQE code against two things that we did not write: dumps from real NICs, and rdma-core.

mod dumps;
mod rdma_core;

use dpa_abi::cqe::Cqe;
use dpa_abi::wqe::{Control, Data, Ethernet, Segment};

fn from_hex(hex: &str) -> Vec<u8> {
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

/// A field of a CQE, by the name that drivers give it.
fn cqe_field(cqe: &Cqe, name: &str) -> u64 {
    let error = || cqe.error().expect("an error CQE");
    match name {
        "opcode" => cqe.opcode().0.into(),
        "format" => cqe.format().into(),
        "solicited" => cqe.solicited().into(),
        "owner" => cqe.owner().into(),
        "is_error" => cqe.error().is_some().into(),
        "signature" => cqe.validity().into(),
        "wqe_counter" => cqe.wqe_counter().into(),
        "wqe_counter_low14" => (cqe.wqe_counter() & 0x3fff).into(),
        "user_index" => cqe.user_index().into(),
        "wqe_opcode" => cqe.wqe_opcode().0.into(),
        "qpn" => cqe.queue().0.into(),
        "flow_tag" => cqe.flow_tag().into(),
        "imm" => cqe.immediate().into(),
        "timestamp" => cqe.timestamp(),
        "byte_cnt" => cqe.byte_count().into(),
        "checksum" => cqe.checksum().into(),
        "l2_ok" => cqe.checks().l2_ok().into(),
        "l3_ok" => cqe.checks().l3_ok().into(),
        "l4_ok" => cqe.checks().l4_ok().into(),
        "vlan_stripped" => cqe.headers().vlan_stripped().into(),
        "vlan_tci" => cqe.stripped_vlan().expect("a stripped tag").into(),
        "l3_type" => cqe.headers().l3().0.into(),
        "l4_type" => cqe.headers().l4().0.into(),
        "ip_frag" => cqe.headers().is_fragment().into(),
        "rss_hash_type" => cqe.hash_type().into(),
        "syndrome" => error().syndrome.0.into(),
        "vendor_syndrome" => error().vendor_syndrome.into(),
        "hw_syndrome" => error().hardware_syndrome.into(),
        _ => panic!("no CQE field is called {name}"),
    }
}

/// A field of the segment that starts `bytes`.
fn segment_field(kind: &str, bytes: &[u8], name: &str) -> u64 {
    let segment = Segment::from_bytes(*bytes.first_chunk().unwrap());
    let (control, ethernet, data) = (
        Control::decode(segment),
        Ethernet::decode(segment),
        Data::decode(segment),
    );
    match (kind, name) {
        ("control", "opmod") => control.modifier.into(),
        ("control", "wqe_index") => control.index.into(),
        ("control", "opcode") => control.opcode.0.into(),
        ("control", "qpn") => control.queue.0.into(),
        ("control", "ds") => control.segments.into(),
        ("control", "wqebbs") => control.blocks() as u64,
        ("control", "flags") => control.flags.into(),
        ("control", "fence") => (control.flags >> 5).into(),
        ("control", "ce") => (control.flags >> 2 & 3).into(),
        ("control", "solicited") => (control.flags & Control::SOLICITED != 0).into(),
        ("control", "imm") => control.immediate.into(),
        ("ethernet", "cs_flags") => ethernet.checksums.into(),
        ("ethernet", "mss") => ethernet.mss.into(),
        ("ethernet", "inline_hdr_size") => ethernet.inline_len.into(),
        ("ethernet", "inline_hdr_start") => u16::from_be_bytes(ethernet.inline_start).into(),
        ("data", "byte_count") => data.len.into(),
        ("data", "lkey") => data.key.0.into(),
        ("data", "addr") => data.address,
        _ => panic!("no field of a {kind} segment is called {name}"),
    }
}

/// Decoding and then encoding a segment must give its bytes back.
fn assert_encodes_back(kind: &str, bytes: &[u8]) {
    let segment = Segment::from_bytes(*bytes.first_chunk().unwrap());
    let encoded = match kind {
        "control" => Control::decode(segment).encode(),
        "ethernet" => Ethernet::decode(segment).encode(),
        _ => Data::decode(segment).encode(),
    };
    assert_eq!(encoded.to_bytes(), segment.to_bytes(), "{kind} segment");
}
