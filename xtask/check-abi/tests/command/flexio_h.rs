//! Writes a flexio.h, and assertions about one, from what was measured of the real one.

use serde_json::Value;

const TYPEDEFS: &str = "
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <infiniband/mlx5dv.h>
typedef uint64_t flexio_uintptr_t;
typedef uint32_t flexio_uar_device_id;
typedef uint8_t flexio_msg_dev_level;
typedef void (flexio_func_t)(void);
typedef void (flexio_func_arg_pack_fn_t)(void *argbuf, va_list arguments);
typedef struct flexio_msg_stream_attr flexio_msg_stream_attr_t;
";

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn measured() -> Value {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/reference/host-layouts.json"
    );
    let measured: Value =
        serde_json::from_str(&std::fs::read_to_string(path).expect(path)).unwrap();
    measured["flexio"][text(&measured["baseline"])].clone()
}

/// C that compiles only after a header that has every constant, field and prototype.
pub(crate) fn assertions() -> String {
    let release = measured();
    let same = |thing: String, ty: &str| {
        format!("__builtin_types_compatible_p(__typeof__({thing}), {ty})")
    };
    let mut claims = Vec::new();
    let enums = entries(&release["enums"]).flat_map(|(_, values)| entries(values));
    claims.extend(
        enums
            .chain(entries(&release["macros"]))
            .map(|(name, value)| format!("{name} == {value}")),
    );
    for (name, layout) in entries(&release["structs"]) {
        claims.push(format!("sizeof(struct {name}) == {}", layout["size"]));
        for (field, place) in entries(&layout["fields"]) {
            claims.push(format!(
                "offsetof(struct {name}, {field}) == {}",
                place["offset"]
            ));
            claims.push(same(
                format!("((struct {name} *)0)->{field}"),
                text(&place["type"]),
            ));
        }
    }
    for (name, function) in entries(&release["functions"]) {
        let parameters = Vec::from_iter(function["params"].as_array().unwrap().iter().map(text));
        let ty = format!("{} ({})", text(&function["returns"]), parameters.join(", "));
        claims.push(same(name.clone(), &ty));
    }
    claims
        .iter()
        .map(|claim| format!("_Static_assert({claim}, {claim:?});\n"))
        .collect()
}

pub(crate) fn generate() -> String {
    let release = measured();
    let mut header = String::from(TYPEDEFS);
    for (name, value) in entries(&release["macros"]) {
        header += &format!("#define {name} {value}\n");
    }
    for (name, values) in entries(&release["enums"]) {
        let values: String = entries(values)
            .map(|(name, value)| format!("{name} = {value}, "))
            .collect();
        header += &format!(
            "enum {} {{ {values}}};\n",
            if name.contains(':') { "" } else { name }
        );
    }
    header += "typedef enum flexio_status flexio_status;\n";

    // A struct that holds another is the larger, so this order defines each before its use.
    let mut structs: Vec<_> = entries(&release["structs"]).collect();
    structs.sort_by_key(|(_, layout)| layout["size"].as_u64());
    header.extend(
        structs
            .into_iter()
            .map(|(name, layout)| define_struct(name, layout)),
    );

    for (name, function) in entries(&release["functions"]) {
        let parameters: Vec<_> = function["params"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
            .collect();
        // A struct first named in a parameter list would be local to it.
        for parameter in parameters
            .iter()
            .filter(|parameter| parameter.starts_with("struct "))
        {
            header += &format!("{};\n", parameter.trim_end_matches([' ', '*']));
        }
        header += &format!(
            "{} {name}({});\n",
            text(&function["returns"]),
            parameters.join(", ")
        );
    }
    header
}

fn define_struct(name: &str, layout: &Value) -> String {
    let mut fields: Vec<_> = entries(&layout["fields"]).collect();
    fields.sort_by_key(|(_, field)| field["offset"].as_u64());
    let mut body = String::new();
    for group in fields.chunk_by(|(_, a), (_, b)| a["offset"] == b["offset"]) {
        let members: String = group
            .iter()
            .map(|(name, field)| format!("{} {name}; ", text(&field["type"])))
            .collect();
        body += &if group.len() > 1 {
            format!("union {{ {members}}}; ")
        } else {
            members
        };
    }
    format!("struct {name} {{ {body}}};\n")
}
