//! The command on real headers, and on copies doctored in each way that it must notice.

mod flexio_h;

use std::path::Path;
use std::process::Command;

use flexio_sys::describe;

/// Runs the command, and returns all that it printed.
#[track_caller]
fn check(include: Option<&Path>, status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_check-abi"));
    if let Some(directory) = include {
        command.arg("--include").arg(directory);
    }
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{printed}");
    printed
}

/// Runs the command on a header with these replacements made.
#[track_caller]
fn check_edited(name: &str, mut header: String, edits: &[(&str, &str)], status: i32) -> String {
    for (from, to) in edits {
        assert!(header.contains(from), "{name} has no `{from}`");
        header = header.replacen(from, to, 1);
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    std::fs::write(path, header).unwrap();
    check(Some(directory.path()), status)
}

#[track_caller]
fn check_flexio(edits: &[(&str, &str)], status: i32) -> String {
    check_edited("libflexio/flexio.h", flexio_h::generate(), edits, status)
}

#[track_caller]
fn assert_says(printed: &str, lines: &[&str]) {
    for line in lines {
        assert!(printed.contains(line), "no `{line}` in:\n{printed}");
    }
}

#[test]
fn a_directory_without_headers_is_an_error() {
    let empty = tempfile::tempdir().unwrap();
    assert_says(
        &check(Some(empty.path()), 2),
        &["holds none of infiniband/verbs.h"],
    );
}

#[test]
#[ignore = "needs libclang, libibverbs-dev and librdmacm-dev"]
fn the_system_headers_agree() {
    assert_says(
        &check(None, 0),
        &[
            "read /usr/include/infiniband/mlx5dv.h",
            "read /usr/include/rdma/rdma_cma.h",
            "no differences",
        ],
    );
}

#[test]
#[ignore = "needs libclang and RDMA_CORE_NEW, the prefix of rdma-core 63 or later"]
fn newer_headers_agree_and_lack_nothing() {
    let include = Path::new(&std::env::var_os("RDMA_CORE_NEW").expect("RDMA_CORE_NEW is not set"))
        .join("include");
    let printed = check(Some(&include), 0);
    assert_says(
        &printed,
        &[&format!("read {}/infiniband/verbs.h", include.display())],
    );
    assert!(!printed.contains("not in the headers"), "{printed}");
}

#[test]
#[ignore = "needs libclang and libibverbs-dev"]
fn a_doctored_mlx5dv_h_differs() {
    let header = std::fs::read_to_string("/usr/include/infiniband/mlx5dv.h").unwrap();
    let edits = [
        (
            "MLX5DV_DR_DOMAIN_TYPE_FDB,",
            "MLX5DV_DR_DOMAIN_TYPE_FDB = 7,",
        ),
        (
            "uint8_t match_criteria_enable,",
            "uint32_t match_criteria_enable,",
        ),
        (
            "struct mlx5dv_devx_uar {",
            "struct mlx5dv_devx_uar { char first;",
        ),
    ];
    assert_says(
        &check_edited("infiniband/mlx5dv.h", header, &edits, 1),
        &[
            "differs: MLX5DV_DR_DOMAIN_TYPE_FDB is 7 in the header, but 2 in flexio-sys",
            "differs: mlx5dv_dr_matcher_create is (*mlx5dv_dr_table, u16, u32,",
            "differs: mlx5dv_devx_uar.page_id is u32 at byte 24 in the header, but u32 at byte 16",
        ],
    );
}

#[test]
#[ignore = "needs libclang and librdmacm-dev"]
fn a_doctored_rdma_cma_h_differs() {
    let header = std::fs::read_to_string("/usr/include/rdma/rdma_cma.h").unwrap();
    let edits = [
        ("RDMA_CM_EVENT_REJECTED,", "RDMA_CM_EVENT_REJECTED = 20,"),
        ("uint8_t srq;", "uint16_t srq;"),
        ("struct rdma_conn_param conn;", "int conn;"),
        ("struct rdma_route {", "struct rdma_route { int first;"),
        ("int backlog);", "long backlog);"),
        ("int rdma_establish(", "int rdma_confirm("),
    ];
    assert_says(
        &check_edited("rdma/rdma_cma.h", header, &edits, 1),
        &[
            "differs: RDMA_CM_EVENT_REJECTED is 20 in the header, but 8",
            "differs: rdma_conn_param.srq is u16 at byte 14",
            "differs: rdma_cm_event.param is i32 at byte 24",
            "differs: rdma_cm_id.port_num is u8 at byte 356 in the header, but u8 at byte 348",
            "differs: rdma_listen is (*rdma_cm_id, i64)",
            "differs: rdma_establish is not in the headers",
        ],
    );
}

#[test]
#[ignore = "needs libclang, libibverbs-dev, librdmacm-dev and ../shared"]
fn the_measured_flexio_h_agrees() {
    let printed = check_flexio(&[], 0);
    let absent = printed.matches("not in the headers").count();
    let all = [describe::FLEXIO_STRUCTS, describe::RDMA_CORE_STRUCTS]
        .concat()
        .len()
        + [describe::FLEXIO_CONSTANTS, describe::RDMA_CORE_CONSTANTS]
            .concat()
            .len()
        + describe::RDMA_CM_STRUCTS.len()
        + describe::RDMA_CM_CONSTANTS.len()
        + describe::FUNCTIONS.len();
    let compared: usize = printed
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .flat_map(str::parse::<usize>)
        .sum();
    assert_eq!(compared + absent, all, "{printed}");
}

const OWN_HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../c-sdk/cc/include");

#[test]
#[ignore = "needs libclang and libibverbs-dev"]
fn our_flexio_h_agrees() {
    let printed = check(Some(OWN_HEADERS.as_ref()), 0);
    assert_says(
        &printed,
        &["cc/include/libflexio/flexio.h", "no differences"],
    );
}

#[test]
#[ignore = "needs libibverbs-dev and ../shared"]
fn our_flexio_h_has_all_that_was_measured() {
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    let assertions = flexio_h::assertions();
    assert!(assertions.lines().count() > 400);
    std::fs::write(&source, assertions).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror"])
        .args(["-I", OWN_HEADERS, "-include", "libflexio/flexio.h"]);
    assert!(cc.arg(source.path()).status().unwrap().success());
}

#[test]
#[ignore = "needs libclang, libibverbs-dev and ../shared"]
fn a_later_release_that_only_appends_gets_notes() {
    let edits = [
        (
            "wq_dbr_qmem; ",
            "wq_dbr_qmem; int ts_format; unsigned flag : 1; char reserved[507]; ",
        ),
        ("uint32_t q_key; ", "uint32_t q_key; uint8_t in_the_gap; "),
        (
            "VERSION 419495936",
            "VERSION FLEXIO_VER(26, 4)\n#define FLEXIO_VER(a, b) ((uint64_t)(a) << 24 | (b) << 16)",
        ),
    ];
    assert_says(
        &check_flexio(&edits, 0),
        &[
            "note: flexio_wq_attr is 608 bytes in the header and 96 in flexio-sys, which lacks ts_format, reserved",
            "note: flexio_qp_attr is 192 bytes in the header and 192 in flexio-sys, which lacks in_the_gap",
            "note: the header is FlexIO 26.04.0",
        ],
    );
}

#[test]
#[ignore = "needs libclang, libibverbs-dev and ../shared"]
fn a_doctored_flexio_h_differs() {
    let edits = [
        (
            "uint16_t cq_period; uint16_t cq_max_count;",
            "uint16_t cq_max_count; uint16_t cq_period;",
        ),
        (
            "uint8_t vlan_strip_disable; ",
            "uint8_t vlan_strip_disable; void *longer; ",
        ),
        ("int en_pcc;", "float en_pcc;"),
        ("uint32_t q_key; ", ""),
        ("size_t allocated; ", "size_t allocated; size_t unpadded; "),
        ("size_t sig_bsize; ", "size_t sig_bsize; char huge[2000]; "),
        (
            "struct flexio_mkey_attr {",
            "struct __attribute__((aligned(32))) flexio_mkey_attr {",
        ),
        ("FLEXIO_CQE_COMP_ENABLE = 2", "FLEXIO_CQE_COMP_ENABLE = 1"),
        ("VERSION 419495936", "VERSION 0x180a0000"),
        ("uint64_t *, ...)", "uint64_t *)"),
        (
            "flexio_uar_create(struct flexio_process *,",
            "flexio_uar_create(struct flexio_process *, void *,",
        ),
        ("uint32_t flexio_mkey_get_id", "uint64_t flexio_mkey_get_id"),
        (" flexio_app_create(", " flexio_app_make("),
    ];
    assert_says(
        &check_flexio(&edits, 1),
        &[
            "differs: flexio_cq_attr.cq_period is u16 at byte 46 in the header, but u16 at byte 44",
            "differs: flexio_wq_attr.wq_ring_qmem is flexio_qmem at byte 56",
            "differs: flexio_process_attr.en_pcc is f32 at byte 8",
            "differs: flexio_qp_attr.q_key is not in the headers",
            "differs: flexio_heap_mem_info is 40 bytes",
            "differs: flexio_app_attr is 2064 bytes",
            "differs: the alignment of flexio_mkey_attr is 32",
            "differs: FLEXIO_CQE_COMP_ENABLE is 1",
            "differs: the header is FlexIO 24.10.0; flexio-sys needs 25.01.0 or later",
            "differs: flexio_process_call is (*flexio_process, *fn, *u64) -> i32 in",
            "differs: flexio_uar_create is (*flexio_process, *void, **flexio_uar)",
            "differs: flexio_mkey_get_id is (*flexio_mkey) -> u64",
            "differs: flexio_app_create is not in the headers",
        ],
    );
}

#[test]
#[ignore = "needs libclang and libibverbs-dev"]
fn a_header_that_does_not_compile_is_an_error() {
    let printed = check_edited("libflexio/flexio.h", "no_such_type x;".into(), &[], 2);
    assert_says(&printed, &["cannot read the headers", "no_such_type"]);
}

#[test]
fn a_missing_libclang_is_an_error() {
    let empty = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_check-abi"))
        .env("LIBCLANG_PATH", empty.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(
        &String::from_utf8_lossy(&output.stderr),
        &["cannot load libclang"],
    );
}
