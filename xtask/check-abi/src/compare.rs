//! Decides which departures from flexio-sys matter.

use std::fmt;

use flexio_sys::describe::{self, Constant, Function, Struct};
use flexio_sys::{Library, Padded, flexio_app_attr};

use crate::headers::{Headers, Layout};

/// What the oldest supported rdma-core lacks, apart from optional functions.
const NEWER: [&str; 2] = ["mlx5dv_export_sizes", "MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED"];

/// Structs that may grow unpadded, because the library allocates them or is told their size.
const SIZED_BY_THE_LIBRARY: [&str; 7] = [
    "rdma_cm_id",
    "rdma_cm_event",
    "ibv_pd",
    "ibv_mr",
    "mlx5dv_devx_uar",
    "ibv_gid_entry",
    "mlx5dv_export_sizes",
];

#[derive(Default)]
pub(crate) struct Report {
    notes: Vec<String>,
    differences: Vec<String>,
    structs: usize,
    constants: usize,
    functions: usize,
}

impl Report {
    pub(crate) fn new(headers: &Headers) -> Self {
        let mut report = Self::default();
        let mut parts = vec![(describe::RDMA_CORE_STRUCTS, describe::RDMA_CORE_CONSTANTS)];
        if headers.has_flexio() {
            parts.push((describe::FLEXIO_STRUCTS, describe::FLEXIO_CONSTANTS));
        } else {
            report
                .notes
                .push("libflexio/flexio.h was not found, so only rdma-core is checked".into());
        }
        if headers.has_rdmacm() {
            parts.push((describe::RDMA_CM_STRUCTS, describe::RDMA_CM_CONSTANTS));
        } else {
            report
                .notes
                .push("rdma/rdma_cma.h was not found, so librdmacm is not checked".into());
        }
        for (structs, constants) in parts {
            structs
                .iter()
                .for_each(|ours| report.check_struct(ours, headers.layout(ours.name)));
            constants
                .iter()
                .for_each(|ours| report.check_constant(ours, headers.constant(ours.name)));
        }
        for ours in describe::FUNCTIONS
            .iter()
            .filter(|f| f.library != Library::Flexio || headers.has_flexio())
            .filter(|f| f.library != Library::Rdmacm || headers.has_rdmacm())
        {
            report.check_function(ours, headers.prototype(ours.name));
        }
        report
    }

    pub(crate) fn agrees(&self) -> bool {
        self.differences.is_empty()
    }

    fn add(&mut self, harmless: bool, text: String) {
        if harmless {
            &mut self.notes
        } else {
            &mut self.differences
        }
        .push(text);
    }

    fn differ(
        &mut self,
        what: impl fmt::Display,
        theirs: impl fmt::Display,
        ours: impl fmt::Display,
    ) {
        self.differences.push(format!(
            "{what} is {theirs} in the header, but {ours} in flexio-sys"
        ));
    }

    fn absent(&mut self, name: &str, optional: bool) {
        let optional = optional || NEWER.contains(&name);
        let excuse = if optional { "; it is optional" } else { "" };
        self.add(optional, format!("{name} is not in the headers{excuse}"));
    }

    fn check_function(&mut self, ours: &Function, theirs: Option<String>) {
        let Some(theirs) = theirs else {
            // librdmacm is optional as a whole.
            return self.absent(ours.name, ours.optional && ours.library != Library::Rdmacm);
        };
        self.functions += 1;
        if theirs != ours.prototype() {
            self.differ(ours.name, theirs, ours.prototype());
        }
    }

    fn check_constant(&mut self, ours: &Constant, theirs: Option<i64>) {
        let Some(theirs) = theirs else {
            return self.absent(ours.name, false);
        };
        self.constants += 1;
        if theirs == ours.value {
            return;
        }
        if ours.name == "FLEXIO_CURRENT_VERSION" {
            let release = |version: i64| {
                format!(
                    "{}.{:02}.{}",
                    version >> 24,
                    version >> 16 & 0xff,
                    version & 0xffff
                )
            };
            let text = format!(
                "the header is FlexIO {}; flexio-sys needs {} or later",
                release(theirs),
                release(ours.value)
            );
            self.add(theirs > ours.value, text);
        } else {
            self.differ(ours.name, theirs, ours.value);
        }
    }

    fn check_struct(&mut self, ours: &Struct, theirs: Option<Layout>) {
        let name = ours.name;
        let Some(theirs) = theirs else {
            return self.absent(name, false);
        };
        self.structs += 1;

        let before = self.differences.len();
        for field in ours.members() {
            let what = format!("{name}.{}", field.name);
            match theirs
                .members
                .iter()
                .find(|member| member.name == field.name)
            {
                None => self.absent(&what, false),
                Some(member)
                    if (member.offset, &member.ty) != (field.offset, &field.ty.to_string()) =>
                {
                    self.differ(
                        what,
                        format_args!("{} at byte {}", member.ty, member.offset),
                        format_args!("{} at byte {}", field.ty, field.offset),
                    )
                }
                Some(_) => {}
            }
        }

        // A member at the offset of one of ours is another name in the same union.
        let added = theirs.members.iter().filter(|member| {
            ours.members()
                .all(|field| field.offset != member.offset && field.name != member.name)
        });
        let added: Vec<_> = added.map(|member| member.name.as_str()).collect();
        if theirs.size != ours.size || !added.is_empty() {
            let padded = name.ends_with("_attr") && theirs.size <= Padded::<flexio_app_attr>::SIZE;
            let only_grew = self.differences.len() == before && theirs.size >= ours.size;
            let harmless = only_grew && (padded || SIZED_BY_THE_LIBRARY.contains(&name));
            let mut text = format!(
                "{name} is {} bytes in the header and {} in flexio-sys",
                theirs.size, ours.size
            );
            if !added.is_empty() {
                text += &format!(", which lacks {}", added.join(", "));
            }
            self.add(
                harmless,
                text + if harmless {
                    "; it has room to grow"
                } else {
                    ""
                },
            );
        }
        // A padded buffer, like any allocation, is aligned to 8.
        if theirs.align != ours.align && (theirs.align > 8 || added.is_empty()) {
            self.differ(
                format_args!("the alignment of {name}"),
                theirs.align,
                ours.align,
            );
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes
            .iter()
            .try_for_each(|text| writeln!(f, "note: {text}"))?;
        self.differences
            .iter()
            .try_for_each(|text| writeln!(f, "differs: {text}"))?;
        let Self {
            structs,
            constants,
            functions,
            ..
        } = self;
        write!(
            f,
            "compared {structs} structs, {constants} constants and {functions} functions: "
        )?;
        match self.differences.len() {
            0 => writeln!(f, "no differences"),
            1 => writeln!(f, "1 difference"),
            count => writeln!(f, "{count} differences"),
        }
    }
}
