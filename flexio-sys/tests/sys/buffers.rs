//! The bytes that C sees in a padded struct and in a match buffer.

use std::net::Ipv6Addr;

use flexio_sys::*;

fn bytes<T: CStruct>(padded: &Padded<T>) -> &[u8] {
    // SAFETY: the pointer covers the whole buffer, which is initialised.
    unsafe { std::slice::from_raw_parts(padded.as_ptr().cast(), 2048) }
}

fn nonzero<T: CStruct>(padded: &Padded<T>) -> Vec<(usize, u8)> {
    bytes(padded)
        .iter()
        .copied()
        .enumerate()
        .filter(|&(_, byte)| byte != 0)
        .collect()
}

#[test]
fn padding_stays_zero_whatever_the_source_held_there() {
    // SAFETY: any bits are valid for this struct's fields.
    let ones: flexio_wq_attr = unsafe { std::mem::transmute([0xff_u8; 96]) };
    let padded = Padded::new(ones);
    let zeros: Vec<_> = (0..96).filter(|&at| bytes(&padded)[at] == 0).collect();
    let gaps = [2..4, 12..16, 52..56, 68..72, 76..80, 92..96];
    assert_eq!(zeros, gaps.into_iter().flatten().collect::<Vec<_>>());
    assert_eq!(bytes(&padded)[96..], [0; 2048 - 96]);
}

#[test]
fn either_member_of_the_union_lands_at_its_offset() {
    let rq = flexio_wq_rq_attr {
        wq_type: FLEXIO_WQ_TYPE_CYCLIC,
        vlan_strip_disable: 9,
        ..Default::default()
    };
    let mut attr = Padded::new(flexio_wq_attr {
        sq_or_rq: rq.into(),
        ..Default::default()
    });
    assert_eq!(nonzero(&attr), [(24, 1), (40, 9)]);
    assert_eq!(attr.sq_or_rq.rq().vlan_strip_disable, 9);

    attr.sq_or_rq = flexio_wq_sq_attr {
        allow_multi_pkt_send_wqe: 3,
        ..Default::default()
    }
    .into();
    assert_eq!(nonzero(&attr), [(24, 3)]);
    assert_eq!(attr.sq_or_rq.sq().allow_multi_pkt_send_wqe, 3);
}

#[test]
fn process_attributes_follow_the_older_fields() {
    let blob = [1; 1016];
    let mut attr = Padded::<flexio_app_attr>::default();
    attr.set_process_attributes(&blob);
    assert_eq!(bytes(&attr)[..64], [0; 64]);
    assert_eq!(bytes(&attr)[64..72], blob.as_ptr().addr().to_ne_bytes());
    assert_eq!(bytes(&attr)[72..80], 1016_usize.to_ne_bytes());
}

#[test]
fn addresses_go_in_as_on_the_wire() {
    let address: Ipv6Addr = "2001:db8::ff00:42:8329".parse().unwrap();
    let mut value = MatchParameters::default();
    value
        .set(MatchField::DST_MAC, 0x02_11_22_33_44_55)
        .set(MatchField::SRC_IPV6, address.to_bits());
    assert_eq!(value.bytes()[8..14], [0x02, 0x11, 0x22, 0x33, 0x44, 0x55]);
    assert_eq!(value.bytes()[32..48], address.octets());
    assert_eq!(value.get(MatchField::SRC_IPV4), 0x0042_8329);
    assert_eq!((value.bytes().len(), value.criteria()), (64, 1));
}

#[test]
fn a_narrow_field_leaves_its_neighbours_alone() {
    let mut value = MatchParameters::from_bytes(&[0xff; 64]).unwrap();
    value.set(MatchField::IP_VERSION, 4);
    assert_eq!(value.bytes()[17..20], [0xff, 0b1110_1001, 0xff]);
}

#[test]
fn the_size_grows_to_cover_later_blocks() {
    let mut mask = MatchParameters::default();
    assert_eq!(mask.criteria(), 0);
    mask.set(MatchField::SOURCE_SQN, 0xabcdef)
        .set(MatchField::SOURCE_PORT, VPORT_ECPF.into());
    assert_eq!(
        mask.bytes()[64..72],
        [0, 0xab, 0xcd, 0xef, 0, 0, 0xff, 0xfe]
    );
    assert_eq!(mask.criteria(), MatchBlock::Misc.criteria_bit());
    // SAFETY: the pointer is to a live buffer, which starts with this head.
    assert_eq!(unsafe { (*mask.as_mut_ptr()).match_sz }, 128);
}

#[test]
fn sizes_that_the_library_refuses_are_refused() {
    let accepted = |size| MatchParameters::from_bytes(&vec![0; size]).is_some();
    assert_eq!([4, 62, 448, 452].map(accepted), [true, false, true, false]);
}

#[test]
#[should_panic = "0x1000 does not fit in 12 bits"]
fn a_value_is_never_cut_short() {
    MatchParameters::default().set(MatchField::FIRST_VID, 4096);
}
