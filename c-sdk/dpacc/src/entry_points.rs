//! Finds the functions marked `__dpa_global__` and `__dpa_rpc__`, in the image's debug information.
//!
//! Debug information covers libraries and link-time optimisation alike, and gives the parameters'
//! types.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dpa_image::symbolize::gimli::{self, Reader as _, UnitOffset, UnitRef};
use dpa_image::symbolize::{self, Reader};
use dpa_image::{Image, check};

type Unit<'a> = UnitRef<'a, Reader>;

/// The DWARF tag that clang emits for the attribute `btf_decl_tag`, which the two markers expand
/// to.
const ANNOTATION: gimli::DwTag = gimli::DwTag(0x6000);
/// RISC-V passes this many arguments in registers.
const MAX_PARAMETERS: usize = 8;

pub(crate) struct EntryPoint {
    pub(crate) name: String,
    is_rpc: bool,
    pub(crate) parameters: Vec<Integer>,
}

/// A parameter's type. Pointers and enums are integers too.
#[derive(Clone, Copy)]
pub(crate) struct Integer {
    pub(crate) bytes: u64,
    pub(crate) is_signed: bool,
}

impl EntryPoint {
    pub(crate) fn to_check(&self) -> check::EntryPoint {
        match self.is_rpc {
            true => check::EntryPoint::rpc(&self.name),
            false => check::EntryPoint::handler(&self.name),
        }
    }
}

/// The image's entry points, in order of name.
pub(crate) fn find(image: &Image) -> Result<Vec<EntryPoint>> {
    let dwarf = symbolize::dwarf(image.bytes());
    let mut found = BTreeMap::new();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_subprogram {
                let entry_point = read(unit.unit_ref(&dwarf), entry.offset())?;
                found.extend(entry_point.map(|it| (it.name.clone(), it)));
            }
        }
    }
    Ok(found.into_values().collect())
}

/// The function at `offset`, if it is marked.
fn read(unit: Unit<'_>, offset: UnitOffset) -> Result<Option<EntryPoint>> {
    let (mut is_rpc, mut parameters) = (None, Vec::new());
    let mut tree = unit.entries_tree(Some(offset))?;
    let mut children = tree.root()?.children();
    while let Some(child) = children.next()? {
        let offset = child.entry().offset();
        match child.entry().tag() {
            gimli::DW_TAG_formal_parameter | gimli::DW_TAG_unspecified_parameters => {
                parameters.push(offset);
            }
            ANNOTATION => match text(unit, offset, gimli::DW_AT_const_value)?.as_deref() {
                Some("__dpa_global__") => is_rpc = Some(false),
                Some("__dpa_rpc__") => is_rpc = Some(true),
                _ => {}
            },
            _ => {}
        }
    }
    let (Some(is_rpc), Some(name)) = (is_rpc, text(unit, offset, gimli::DW_AT_name)?) else {
        return Ok(None);
    };
    ensure!(
        parameters.len() <= MAX_PARAMETERS,
        "entry point `{name}` has {} parameters, and at most {MAX_PARAMETERS} are supported",
        parameters.len()
    );
    let parameters = (1..).zip(parameters).map(|(number, offset)| {
        integer(unit, offset)?.with_context(|| {
            format!("parameter {number} of entry point `{name}` is no integer or pointer, and only those are supported")
        })
    });
    let parameters = parameters.collect::<Result<_>>()?;
    Ok(Some(EntryPoint {
        name,
        is_rpc,
        parameters,
    }))
}

fn text(unit: Unit<'_>, offset: UnitOffset, attribute: gimli::DwAt) -> Result<Option<String>> {
    let value = unit.entry(offset)?.attr_value(attribute);
    let read = |value| Ok(unit.attr_string(value)?.to_string_lossy()?.into_owned());
    value.map(read).transpose()
}

/// Follows typedefs, qualifiers and enums from the entry at `offset` to an integer, if they lead to one.
fn integer(unit: Unit<'_>, offset: UnitOffset) -> Result<Option<Integer>> {
    use gimli::AttributeValue::{DebugInfoRef, Encoding, UnitRef};
    let entry = unit.entry(offset)?;
    let is_signed = match (entry.tag(), entry.attr_value(gimli::DW_AT_encoding)) {
        (gimli::DW_TAG_pointer_type, _) => false,
        (_, Some(Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char))) => true,
        (
            _,
            Some(Encoding(
                gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_boolean,
            )),
        ) => false,
        _ => match entry.attr_value(gimli::DW_AT_type) {
            Some(UnitRef(next)) => return integer(unit, next),
            // With link-time optimisation, files share their types.
            Some(DebugInfoRef(next)) => return integer_elsewhere(unit.dwarf, next),
            _ => return Ok(None),
        },
    };
    let size = entry.attr_value(gimli::DW_AT_byte_size);
    let bytes = size.and_then(|size| size.udata_value()).unwrap_or(8);
    Ok((bytes <= 8).then_some(Integer { bytes, is_signed }))
}

/// As [`integer`], for an entry that may be in another compilation unit.
fn integer_elsewhere(
    dwarf: &gimli::Dwarf<Reader>,
    offset: gimli::DebugInfoOffset,
) -> Result<Option<Integer>> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        if let Some(offset) = offset.to_unit_offset(&header) {
            return integer(dwarf.unit(header)?.unit_ref(dwarf), offset);
        }
    }
    Ok(None)
}
