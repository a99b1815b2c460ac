//! Every declaration against numbers measured from the vendors' headers by a C compiler.

use std::ffi::c_char;
use std::mem::offset_of;

use flexio_sys::describe::{self, Constant, Struct};
use flexio_sys::{AppAttrWithProcessAttributes, Library, MatchBlock, MatchField};
use serde_json::{Value, json};

const FLEXIO: &str = "25.01.2608";

fn measured() -> Value {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/reference/host-layouts.json"
    );
    serde_json::from_str(&std::fs::read_to_string(path).expect(path)).unwrap()
}

/// Spells a C type as `describe::Type` prints.
fn spell(c: &Value) -> String {
    let c = c.as_str().unwrap();
    if let Some((element, count)) = c.strip_suffix(']').and_then(|c| c.split_once('[')) {
        return format!(
            "[{}; {}]",
            spell(&element.into()),
            count.parse().unwrap_or(0)
        );
    }
    let words: Vec<_> = c
        .split([' ', '*', '(', ')'])
        .filter(|word| !matches!(*word, "" | "const"))
        .collect();
    let base = match words[..] {
        ["struct" | "union", name] => name,
        ["enum", _] | ["uint32_t" | "flexio_uar_device_id"] => "u32",
        ["int" | "flexio_status"] => "i32",
        ["uint64_t" | "size_t" | "flexio_uintptr_t" | "pthread_t"] => "u64",
        ["off_t"] => "i64",
        ["uint16_t"] => "u16",
        ["char"] if c_char::MIN != 0 => "i8",
        ["uint8_t" | "char" | "flexio_msg_dev_level"] => "u8",
        ["flexio_msg_stream_attr_t"] => "flexio_msg_stream_attr",
        ["_Bool"] => "bool",
        ["flexio_func_t" | "flexio_func_arg_pack_fn_t"] => "fn",
        [other] => other,
        _ => panic!("cannot read the type {c}"),
    };
    "*".repeat(c.matches('*').count()) + base
}

/// Checks a struct, and returns the measured fields that it has no bytes for.
fn check_struct(ours: &Struct, release: &Value) -> Vec<String> {
    let theirs = &release["structs"][ours.name];
    assert_eq!(theirs["align"], ours.align, "{}", ours.name);
    for field in ours.members() {
        let measured = &theirs["fields"][field.name];
        let name = format!("{}.{}", ours.name, field.name);
        assert_eq!(
            [&measured["offset"], &measured["size"]],
            [field.offset, field.size],
            "{name}"
        );
        assert_eq!(spell(&measured["type"]), field.ty.to_string(), "{name}");
    }
    let fields = theirs["fields"].as_object().unwrap().iter();
    let left_out: Vec<_> = fields
        .filter(|(_, field)| ours.members().all(|ours| field["offset"] != ours.offset))
        .map(|(name, _)| format!("{}.{name}", ours.name))
        .collect();
    if left_out.is_empty() {
        assert_eq!(theirs["size"], ours.size, "{}", ours.name);
    }
    left_out
}

fn check_constant(ours: &Constant, release: &Value) {
    let mut tables = release["enums"]
        .as_object()
        .unwrap()
        .values()
        .chain([&release["macros"]]);
    assert_eq!(
        tables.find_map(|table| table.get(ours.name)),
        Some(&ours.value.into()),
        "{}",
        ours.name
    );
}

#[test]
#[ignore = "needs ../shared"]
fn flexio_types_match() {
    let measured = measured();
    let release = &measured["flexio"][FLEXIO];
    let left_out: Vec<_> = describe::FLEXIO_STRUCTS
        .iter()
        .flat_map(|ours| check_struct(ours, release))
        .collect();
    assert_eq!(left_out, [""; 0]);
    describe::FLEXIO_CONSTANTS
        .iter()
        .for_each(|ours| check_constant(ours, release));

    let tail = &measured["not_measured"]["26.04"]["structs"]["flexio_app_attr"];
    assert_eq!(tail["min_size"], size_of::<AppAttrWithProcessAttributes>());
    assert_eq!(
        tail["appended"]["(process attributes size)"]["offset"],
        offset_of!(AppAttrWithProcessAttributes, process_attributes_bsize)
    );
}

#[test]
#[ignore = "needs ../shared"]
fn flexio_prototypes_match() {
    let measured = measured();
    for ours in describe::FUNCTIONS
        .iter()
        .filter(|function| function.library == Library::Flexio)
    {
        let theirs = &measured["flexio"][FLEXIO]["functions"][ours.name];
        let is_for_c_programs = ["flexio_msg_stream_", "flexio_log_dev_", "flexio_cmdq_"]
            .iter()
            .any(|prefix| ours.name.starts_with(prefix));
        assert_eq!(
            ours.optional && !is_for_c_programs,
            theirs.is_null(),
            "{} is optional only if 25.01 does not declare it",
            ours.name
        );
        if let Some(parameters) = theirs["params"].as_array() {
            let prototype = describe::prototype(
                parameters.iter().map(spell),
                false,
                &spell(&theirs["returns"]),
            );
            assert_eq!(ours.prototype(), prototype, "{}", ours.name);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn rdma_core_types_match() {
    let measured = measured();
    let (old, new) = (
        &measured["rdma_core"]["44.0"],
        &measured["rdma_core"]["65.0"],
    );
    let structs = describe::RDMA_CORE_STRUCTS.iter();
    let mut left_out: Vec<_> = structs
        .clone()
        .flat_map(|ours| check_struct(ours, new))
        .collect();
    left_out.sort();
    assert_eq!(
        left_out,
        [
            "ibv_port_attr.active_speed_ex",
            "ibv_port_attr.port_cap_flags2",
            "mlx5dv_context_attr.fds"
        ]
    );
    let older = structs.filter(|ours| ours.name != "mlx5dv_export_sizes");
    assert_eq!(
        older
            .flat_map(|ours| check_struct(ours, old))
            .collect::<Vec<_>>(),
        ["ibv_port_attr.port_cap_flags2"]
    );

    // The UAR types were not measured; check-abi reads them from the headers.
    for ours in describe::RDMA_CORE_CONSTANTS
        .iter()
        .filter(|ours| !ours.name.starts_with("MLX5DV_UAR_"))
    {
        check_constant(ours, old);
        check_constant(ours, new);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn match_fields_match() {
    let measured = &measured()["dr_match"];
    // The firmware's layout splits a wide field into words: these are the first and the last.
    let split = [
        (MatchField::SRC_MAC, "smac_47_16", "smac_15_0"),
        (MatchField::DST_MAC, "dmac_47_16", "dmac_15_0"),
        (MatchField::SRC_IPV6, "src_ip_127_96", "src_ip_31_0"),
        (MatchField::DST_IPV6, "dst_ip_127_96", "dst_ip_31_0"),
    ];
    let whole = [
        (MatchField::ETHERTYPE, "ethertype"),
        (MatchField::FIRST_PRIO, "first_prio"),
        (MatchField::FIRST_CFI, "first_cfi"),
        (MatchField::FIRST_VID, "first_vid"),
        (MatchField::IP_PROTOCOL, "ip_protocol"),
        (MatchField::IP_DSCP, "ip_dscp"),
        (MatchField::IP_ECN, "ip_ecn"),
        (MatchField::CVLAN_TAG, "cvlan_tag"),
        (MatchField::SVLAN_TAG, "svlan_tag"),
        (MatchField::FRAG, "frag"),
        (MatchField::IP_VERSION, "ip_version"),
        (MatchField::TCP_FLAGS, "tcp_flags"),
        (MatchField::TCP_SPORT, "tcp_sport"),
        (MatchField::TCP_DPORT, "tcp_dport"),
        (MatchField::IPV4_IHL, "ipv4_ihl"),
        (MatchField::IP_TTL_HOPLIMIT, "ip_ttl_hoplimit"),
        (MatchField::UDP_SPORT, "udp_sport"),
        (MatchField::UDP_DPORT, "udp_dport"),
        (MatchField::SRC_IPV4, "src_ip_31_0"),
        (MatchField::DST_IPV4, "dst_ip_31_0"),
    ];
    let number =
        |name: &str, key: &str| measured["spec_fields"][name][key].as_u64().unwrap() as usize;
    for (field, first, last) in whole
        .map(|(field, name)| (field, name, name))
        .into_iter()
        .chain(split)
    {
        assert_eq!(field.bit_offset(), number(first, "bit_offset"), "{first}");
        assert_eq!(
            field.bit_offset() + field.bits(),
            number(last, "bit_offset") + number(last, "bits"),
            "{last}"
        );
    }

    let inner = MatchField::SRC_MAC.inner().unwrap();
    assert_eq!(inner.block(), MatchBlock::Inner);
    for (name, field) in [
        ("outer", MatchField::SRC_MAC),
        ("misc", MatchField::SOURCE_SQN),
        ("inner", inner),
    ] {
        let offset = field.bit_offset() / 512 * 64;
        let ours =
            json!({"offset": offset, "size": 64, "criteria_bit": field.block().criteria_bit()});
        assert_eq!(measured["blocks"][name], ours);
    }
}
