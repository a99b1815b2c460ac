//! Entries that drivers printed on real ConnectX NICs, with the fields that their reports state.

use dpa_abi::cqe::Cqe;
use dpa_abi::wqe::{Ethernet, Segment};
use serde_json::{Map, Value};

use crate::{assert_encodes_back, cqe_field, from_hex, segment_field};

const DUMPS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../shared/vectors/mlx5-dumps.json"
);

/// The name, bytes and expected fields of each dump of one kind.
fn dumps(kind: &str) -> Vec<(String, Vec<u8>, Map<String, Value>)> {
    let all: Vec<Value> = serde_json::from_slice(&std::fs::read(DUMPS).expect(DUMPS)).unwrap();
    let parts = |dump: &Value| {
        let expected = dump["expect"].as_object().unwrap().clone();
        (
            dump["name"].to_string(),
            from_hex(dump["hex"].as_str().unwrap()),
            expected,
        )
    };
    let found: Vec<_> = all
        .iter()
        .filter(|dump| dump["kind"] == kind)
        .map(parts)
        .collect();
    assert!(!found.is_empty());
    found
}

fn number(value: &Value) -> u64 {
    value.as_bool().map(u64::from).or(value.as_u64()).unwrap()
}

#[test]
#[ignore = "needs ../shared/vectors"]
fn real_cqes_read_as_reported() {
    for (name, bytes, mut expected) in dumps("cqe") {
        // That is libibverbs' translation of the syndrome, not a field.
        expected.remove("verbs_status");
        let cqe = Cqe(bytes.try_into().unwrap());
        for (key, value) in &expected {
            assert_eq!(cqe_field(&cqe, key), number(value), "{key} of {name}");
        }
    }
}

#[test]
#[ignore = "needs ../shared/vectors"]
fn real_wqes_read_as_reported_and_encode_back() {
    for (name, bytes, mut expected) in dumps("wqe") {
        if let Some(header) = expected.remove("inline_hdr") {
            let ethernet =
                Ethernet::decode(Segment::from_bytes(*bytes[16..].first_chunk().unwrap()));
            let inline = [&ethernet.inline_start, &bytes[32..]].concat();
            assert_eq!(
                inline[..ethernet.inline_len.into()],
                from_hex(header.as_str().unwrap()),
                "{name}"
            );
            for key in ["cs_flags", "mss", "inline_hdr_size"] {
                let value = number(&expected.remove(key).unwrap());
                assert_eq!(
                    segment_field("ethernet", &bytes[16..], key),
                    value,
                    "{key} of {name}"
                );
            }
            let data = &bytes[32 + 16 * ethernet.inline_segments()..];
            for (key, value) in expected.remove("data").unwrap()[0].as_object().unwrap() {
                assert_eq!(
                    segment_field("data", data, key),
                    number(value),
                    "{key} of {name}"
                );
            }
            assert_encodes_back("control", &bytes);
            assert_encodes_back("ethernet", &bytes[16..]);
            assert_encodes_back("data", data);
        }
        for (key, value) in &expected {
            assert_eq!(
                segment_field("control", &bytes, key),
                number(value),
                "{key} of {name}"
            );
        }
    }
}
