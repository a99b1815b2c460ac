//! `host-loader decode`.

use serde_json::{Value, json};

use crate::support::{Dir, assert_includes, shared};

/// A failed send, in the form of a Linux report: the CQE, then the WQE.
const REPORT: &str = "\
[ 812.000001] mlx5_core 0000:03:00.0 p0: Error cqe on cqn 0x1b, ci 0x7, qn 0x1234, opcode 0xd, syndrome 0x4
[ 812.000002] 00000000: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00
[ 812.000003] 00000010: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00
[ 812.000004] 00000020: 00 00 00 05 00 00 00 00 00 00 00 00 00 00 00 00
[ 812.000005] 00000030: 00 00 00 00 9d 00 51 04 0a 00 12 34 01 02 77 d3
[ 812.000006] WQE DUMP: WQ size 1024 WQ cur size 0, WQE index 0x102, len: 64
[ 812.000007] 00000000: 00 01 02 0a 00 12 34 03 00 00 00 08 00 00 00 00
[ 812.000008] 00000010: 00 00 00 00 40 00 00 00 00 00 00 00 00 00 00 00
[ 812.000009] 00000020: 00 00 00 3c 00 00 ab cd 00 00 00 01 00 00 20 00
[ 812.000010] 00000030: ff ff ff ff ff ff ff ff ff ff ff ff ff ff ff ff
";

fn decode(args: &str) -> Value {
    Dir::new().run(&format!("decode --json {args}")).ok().json()
}

#[test]
fn a_kernel_report_gives_its_cqe_and_its_wqe() {
    let dir = Dir::new();
    let cqe = json!({"opcode": 13, "is_error": true, "syndrome": 4, "vendor_syndrome": 0x51, "hw_syndrome": 0x9d,
        "wqe_opcode": 10, "qpn": 0x1234, "wqe_counter": 258, "user_index": 5, "owner": 1, "verbs_status": 4});
    assert_includes(&dir.pipe("decode cqe --json", REPORT).ok().json(), &cqe);
    let wqe = json!({"opcode": 10, "wqe_index": 258, "qpn": 0x1234, "ds": 3, "ce": 2, "cs_flags": 0x40,
        "inline_hdr": "", "data": [{"byte_count": 60, "lkey": 0xabcd, "addr": 0x1_0000_2000_u64}]});
    assert_includes(&dir.pipe("decode wqe - --json", REPORT).ok().json(), &wqe);

    let unquoted = REPORT.lines().take(5).collect::<Vec<_>>().join(" ");
    assert_includes(&decode(&format!("cqe {unquoted}")), &cqe);
    dir.pipe("decode cqe", REPORT)
        .ok()
        .prints("WQE 258 (send) of queue 0x1234 failed: local protection error")
        .prints("wrong lkey")
        .prints("IBV_WC_LOC_PROT_ERR");
}

#[test]
fn a_received_frame_shows_its_metadata() {
    let found = decode(
        "cqe 00000000 00000000 00000000 deadbeef  84000000 12340000 00000000 0729a064 \
             00000000 00000000 00000000 000005dc  00000001 00000002 00000009 00050020",
    );
    let expected = json!({"opcode": 2, "is_error": false, "rss_hash": 0xdead_beef_u32, "checksum": 0x1234, "l4_ok": 1,
        "vlan_tci": 0xa064, "l3_type": 2, "l4_type": 2, "byte_cnt": 1500, "timestamp": 0x1_0000_0002_u64,
        "flow_tag": 9, "wqe_counter": 5, "verbs_status": 0});
    assert_includes(&found, &expected);
}

#[test]
fn compressed_and_empty_entries_are_not_taken_for_plain_ones() {
    let array = decode(&format!(
        "cqe 1111111100000040 22222222000005dc {} 031c",
        "00".repeat(46)
    ));
    let minis =
        json!([{"byte_cnt": 64, "info": 0x1111_1111}, {"byte_cnt": 1500, "info": 0x2222_2222}]);
    assert_includes(
        &array,
        &json!({"format": 3, "validity": 3, "minis": minis, "opcode": null}),
    );
    Dir::new()
        .run(&format!("decode cqe {}fff1", "00".repeat(62)))
        .ok()
        .prints("empty slot");
}

#[test]
fn rdma_atomic_inline_and_datagram_wqes_show_their_segments() {
    let write = decode(
        "wqe 00000108 00004503 00000082 00000000 00007f00 00001000 00000abc 00000000 \
             80000005 68656c6c 6f000000 00000000",
    );
    let inline = json!([{"byte_count": 5, "inline": "68656c6c6f"}]);
    let expected = json!({"fence": 4, "solicited": 1, "remote_addr": 0x7f00_0000_1000_u64, "rkey": 0xabc, "data": inline});
    assert_includes(&write, &expected);

    let data = "00000008 00000077 00000000 00000040";
    let pointer = json!([{"byte_count": 8, "lkey": 0x77, "addr": 0x40}]);
    let swap = decode(&format!(
        "wqe 00000011 00004504 00000008 00000000 00000000 00001000 00000abc 00000000 \
             00000000 00000002 00000000 00000001 {data}"
    ));
    assert_includes(
        &swap,
        &json!({"swap_add": 2, "compare": 1, "data": pointer}),
    );
    let datagram = decode(&format!(
        "wqe --queue ud 0000000a 00004503 00000008 00000000 11111111 00000000 00000321 00000000 {data}"
    ));
    assert_includes(
        &datagram,
        &json!({"qkey": 0x1111_1111, "dest_qpn": 0x321, "data": pointer}),
    );
}

#[test]
fn bad_dumps_are_refused_and_partial_ones_say_so() {
    let dir = Dir::new();
    dir.run("decode cqe 0011")
        .refused("64 bytes, and the dump has 2");
    dir.run("decode wqe 0011").refused("16-byte segments");
    dir.run("decode cqe 00 1g 22 33")
        .refused("\"1g\" is not hex");
    dir.run("decode cqe").refused("no hex");
    dir.pipe("decode cqe", vec![b'0'; 17 << 20])
        .refused("over 16 MiB");
    dir.run("decode wqe 0000000a 00004503 00000008 00000000")
        .ok()
        .says("claims 3 segments");
}

#[test]
#[ignore = "needs ../shared/vectors"]
fn dumps_from_real_nics_decode_as_reported() {
    let dumps: Vec<Value> =
        serde_json::from_slice(&std::fs::read(shared("vectors/mlx5-dumps.json")).unwrap()).unwrap();
    assert!(!dumps.is_empty());
    for dump in dumps {
        let [kind, hex] = ["kind", "hex"].map(|key| dump[key].as_str().unwrap());
        assert_includes(&decode(&format!("{kind} {hex}")), &dump["expect"]);
    }
}
