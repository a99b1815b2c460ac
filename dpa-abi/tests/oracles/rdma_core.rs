//! `rdma_core.c` prints random entries as `mlx5dv.h` builds and reads them, and that header's constants.

use std::collections::BTreeMap;
use std::env;

use dpa_abi::cqe::{self, Cqe, L3Type, Syndrome};
use dpa_abi::wqe::{self, Control, Ethernet};
use xshell::{Shell, cmd};

use crate::{assert_encodes_back, cqe_field, from_hex, segment_field};

/// Our constants, under the header's names for them.
const CONSTANTS: &[(&str, u8)] = &[
    ("MLX5_CQE_REQ", cqe::Opcode::SENT.0),
    (
        "MLX5_CQE_RESP_WR_IMM",
        cqe::Opcode::WRITE_WITH_IMMEDIATE_RECEIVED.0,
    ),
    ("MLX5_CQE_RESP_SEND", cqe::Opcode::RECEIVED.0),
    (
        "MLX5_CQE_RESP_SEND_IMM",
        cqe::Opcode::RECEIVED_WITH_IMMEDIATE.0,
    ),
    (
        "MLX5_CQE_RESP_SEND_INV",
        cqe::Opcode::RECEIVED_WITH_INVALIDATE.0,
    ),
    ("MLX5_CQE_RESIZE_CQ", cqe::Opcode::RESIZE.0),
    ("MLX5_CQE_NO_PACKET", cqe::Opcode::NO_PACKET.0),
    ("MLX5_CQE_SIG_ERR", cqe::Opcode::SIGNATURE_ERROR.0),
    ("MLX5_CQE_REQ_ERR", cqe::Opcode::SEND_ERROR.0),
    ("MLX5_CQE_RESP_ERR", cqe::Opcode::RECEIVE_ERROR.0),
    ("MLX5_CQE_INVALID", cqe::Opcode::INVALID.0),
    (
        "MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR",
        Syndrome::LOCAL_LENGTH.0,
    ),
    (
        "MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR",
        Syndrome::LOCAL_OPERATION.0,
    ),
    (
        "MLX5_CQE_SYNDROME_LOCAL_PROT_ERR",
        Syndrome::LOCAL_PROTECTION.0,
    ),
    ("MLX5_CQE_SYNDROME_WR_FLUSH_ERR", Syndrome::FLUSHED.0),
    ("MLX5_CQE_SYNDROME_MW_BIND_ERR", Syndrome::KEY_BIND.0),
    ("MLX5_CQE_SYNDROME_BAD_RESP_ERR", Syndrome::BAD_RESPONSE.0),
    (
        "MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR",
        Syndrome::LOCAL_ACCESS.0,
    ),
    (
        "MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR",
        Syndrome::REMOTE_INVALID_REQUEST.0,
    ),
    (
        "MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR",
        Syndrome::REMOTE_ACCESS.0,
    ),
    (
        "MLX5_CQE_SYNDROME_REMOTE_OP_ERR",
        Syndrome::REMOTE_OPERATION.0,
    ),
    (
        "MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR",
        Syndrome::RETRIES_EXCEEDED.0,
    ),
    (
        "MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR",
        Syndrome::RNR_RETRIES_EXCEEDED.0,
    ),
    (
        "MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR",
        Syndrome::REMOTE_ABORT.0,
    ),
    ("MLX5_CQE_L3_HDR_TYPE_NONE", L3Type::NONE.0),
    ("MLX5_CQE_L3_HDR_TYPE_IPV6", L3Type::IPV6.0),
    ("MLX5_CQE_L3_HDR_TYPE_IPV4", L3Type::IPV4.0),
    ("MLX5_OPCODE_NOP", wqe::Opcode::NOP.0),
    (
        "MLX5_OPCODE_SEND_INVAL",
        wqe::Opcode::SEND_WITH_INVALIDATE.0,
    ),
    ("MLX5_OPCODE_RDMA_WRITE", wqe::Opcode::WRITE.0),
    (
        "MLX5_OPCODE_RDMA_WRITE_IMM",
        wqe::Opcode::WRITE_WITH_IMMEDIATE.0,
    ),
    ("MLX5_OPCODE_SEND", wqe::Opcode::SEND.0),
    ("MLX5_OPCODE_SEND_IMM", wqe::Opcode::SEND_WITH_IMMEDIATE.0),
    ("MLX5_OPCODE_TSO", wqe::Opcode::LARGE_SEND.0),
    ("MLX5_OPCODE_RDMA_READ", wqe::Opcode::READ.0),
    ("MLX5_OPCODE_ATOMIC_CS", wqe::Opcode::COMPARE_AND_SWAP.0),
    ("MLX5_OPCODE_ATOMIC_FA", wqe::Opcode::FETCH_AND_ADD.0),
    (
        "MLX5_OPCODE_ATOMIC_MASKED_CS",
        wqe::Opcode::MASKED_COMPARE_AND_SWAP.0,
    ),
    (
        "MLX5_OPCODE_ATOMIC_MASKED_FA",
        wqe::Opcode::MASKED_FETCH_AND_ADD.0,
    ),
    ("MLX5_OPCODE_UMR", wqe::Opcode::UMR.0),
    ("MLX5_OPCODE_MMO", wqe::Opcode::MMO.0),
    ("MLX5_WQE_CTRL_CQ_UPDATE", Control::SIGNALLED),
    ("MLX5_WQE_CTRL_SOLICITED", Control::SOLICITED),
    ("MLX5_WQE_CTRL_FENCE", Control::FENCED),
    ("MLX5_ETH_WQE_L3_CSUM", Ethernet::L3_CHECKSUM),
    ("MLX5_ETH_WQE_L4_CSUM", Ethernet::L4_CHECKSUM),
    ("MLX5_SEND_WQE_BB", wqe::BLOCK_BYTES as u8),
    ("sizeof(struct mlx5_wqe_data_seg)", wqe::SEGMENT_BYTES as u8),
    (
        "offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)",
        Control::FLAGS_OFFSET as u8,
    ),
    (
        "offsetof(struct mlx5_cqe64, signature)",
        Cqe::TAIL_OFFSET as u8,
    ),
];

#[test]
#[ignore = "needs libibverbs-dev"]
fn entries_and_constants_agree_with_mlx5dv_h() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/rdma-core-oracle");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracles/rdma_core.c");
    let assertions: String = CONSTANTS
        .iter()
        .map(|(name, ours)| format!("_Static_assert({name} == {ours}, \"{name}\");"))
        .collect();
    let (sh, cc) = (
        Shell::new().unwrap(),
        env::var_os("CC").unwrap_or("cc".into()),
    );
    cmd!(
        sh,
        "{cc} {source} -o {program} -DCHECK_CONSTANTS={assertions}"
    )
    .quiet()
    .run()
    .unwrap();

    let mut seen = BTreeMap::new();
    let output = cmd!(sh, "{program}").read().unwrap();
    for line in output.lines() {
        let [kind, hex, fields @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let bytes = from_hex(hex);
        for (name, theirs) in fields.iter().map(|field| field.split_once('=').unwrap()) {
            let ours = match *kind {
                "cqe" => cqe_field(&Cqe(bytes[..].try_into().unwrap()), name),
                _ => segment_field(kind, &bytes, name),
            };
            assert_eq!(ours.to_string(), theirs, "{name} in {line}");
        }
        if *kind != "cqe" {
            assert_encodes_back(kind, &bytes);
        }
        *seen.entry(*kind).or_insert(0) += 1;
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["control", "cqe", "data", "ethernet"].map(|kind| (kind, 1000))
    );
}
