//! Finds the headers and has bindgen read them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use flexio_sys::describe::{
    FLEXIO_CONSTANTS, FLEXIO_STRUCTS, FUNCTIONS, RDMA_CM_CONSTANTS, RDMA_CM_STRUCTS,
    RDMA_CORE_CONSTANTS, RDMA_CORE_STRUCTS,
};

use crate::bindings::Bindings;

const FLEXIO_H: &str = "libflexio/flexio.h";
const RDMA_CMA_H: &str = "rdma/rdma_cma.h";
const HEADERS: [&str; 4] = [
    "infiniband/verbs.h",
    "infiniband/mlx5dv.h",
    RDMA_CMA_H,
    FLEXIO_H,
];
const DOCA_INCLUDE: &str = "/opt/mellanox/flexio/include";

const PRELUDE: &str = "
#include <stddef.h>
#include <infiniband/verbs.h>
#include <infiniband/mlx5dv.h>
#if __has_include(<rdma/rdma_cma.h>)
#include <rdma/rdma_cma.h>
#endif
#if __has_include(<libflexio/flexio.h>)
#define FLEXIO_ALLOW_EXPERIMENTAL_API
#include <libflexio/flexio.h>
#endif
";

/// What the headers declare.
pub(crate) struct Headers {
    pub(crate) files: BTreeSet<PathBuf>,
    declared: Bindings,
    measured: Bindings,
}

/// A struct or a union, as the C compiler lays it out.
pub(crate) struct Layout {
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) members: Vec<Member>,
}

pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) offset: usize,
    pub(crate) ty: String,
}

impl Headers {
    /// Reads twice: for names and types, then for the numbers that clang works out from them.
    /// bindgen alone gives no offset for an anonymous union, and no value for many macros.
    pub(crate) fn read(includes: &[PathBuf]) -> Result<Self> {
        for directory in includes {
            // Otherwise a mistyped directory would pass, on the system's headers.
            let holds_one = HEADERS
                .iter()
                .any(|header| directory.join(header).is_file());
            ensure!(
                holds_one,
                "{} holds none of {}",
                directory.display(),
                HEADERS.join(", ")
            );
        }

        // bindgen would panic.
        clang_sys::load()
            .map_err(|reason| anyhow!("cannot load libclang; install libclang-dev: {reason}"))?;

        let files = Rc::default();
        let mut builder =
            builder(includes, PRELUDE).parse_callbacks(Box::new(Recorder(Rc::clone(&files))));
        let structs = FLEXIO_STRUCTS
            .iter()
            .chain(RDMA_CORE_STRUCTS)
            .chain(RDMA_CM_STRUCTS)
            .map(|layout| layout.name);
        let constants = FLEXIO_CONSTANTS
            .iter()
            .chain(RDMA_CORE_CONSTANTS)
            .chain(RDMA_CM_CONSTANTS)
            .map(|constant| constant.name);
        for name in FUNCTIONS
            .iter()
            .map(|function| function.name)
            .chain(structs.clone())
            .chain(constants.clone())
        {
            builder = builder.allowlist_item(name);
        }
        let declared =
            generate(builder.allowlist_type("(flexio|ibv|mlx5dv|rdma)_.*|_bindgen_ty_.*"))?;

        let mut probes = String::from(PRELUDE);
        for name in constants {
            writeln!(
                probes,
                "#ifdef {name}\n{}#endif",
                probe(&format!("macro_{name}"), name)
            )?;
        }
        for name in structs {
            let Some(record) = declared.record(name) else {
                continue;
            };
            let ty = format!("{} {name}", record.keyword);
            probes += &probe(&format!("size_{name}"), &format!("sizeof({ty})"));
            probes += &probe(&format!("align_{name}"), &format!("_Alignof({ty})"));
            for (member, _) in record.members {
                probes += &probe(
                    &format!("offset_{name}_{member}"),
                    &format!("offsetof({ty}, {member})"),
                );
            }
        }
        let measured = generate(self::builder(includes, &probes).allowlist_var("probe_.*"))?;
        Ok(Self {
            files: files.take(),
            declared,
            measured,
        })
    }

    pub(crate) fn has_flexio(&self) -> bool {
        self.files.iter().any(|file| file.ends_with(FLEXIO_H))
    }

    pub(crate) fn has_rdmacm(&self) -> bool {
        self.files.iter().any(|file| file.ends_with(RDMA_CMA_H))
    }

    pub(crate) fn prototype(&self, name: &str) -> Option<String> {
        self.declared.prototype(name)
    }

    /// The value of a macro or an enumerator.
    pub(crate) fn constant(&self, name: &str) -> Option<i64> {
        self.measured
            .constant(&format!("probe_macro_{name}"))
            .or_else(|| self.declared.constant(name))
    }

    pub(crate) fn layout(&self, name: &str) -> Option<Layout> {
        let number = |what: String| {
            self.measured
                .constant(&format!("probe_{what}"))?
                .try_into()
                .ok()
        };
        let members = self
            .declared
            .record(name)?
            .members
            .into_iter()
            .map(|(member, ty)| {
                Some(Member {
                    offset: number(format!("offset_{name}_{member}"))?,
                    name: member,
                    ty,
                })
            });
        Some(Layout {
            size: number(format!("size_{name}"))?,
            align: number(format!("align_{name}"))?,
            members: members.collect::<Option<_>>()?,
        })
    }
}

fn probe(name: &str, expression: &str) -> String {
    format!("static const long long probe_{name} = {expression};\n")
}

fn builder(includes: &[PathBuf], source: &str) -> bindgen::Builder {
    bindgen::builder()
        .header_contents("check-abi.h", source)
        .clang_args(
            includes
                .iter()
                .map(|directory| format!("-I{}", directory.display())),
        )
        .clang_args(["-idirafter", DOCA_INCLUDE, "-w"])
        .formatter(bindgen::Formatter::None)
        .generate_comments(false)
        .layout_tests(false)
        .prepend_enum_name(false)
}

fn generate(builder: bindgen::Builder) -> Result<Bindings> {
    let source = builder.generate().map_err(|error| {
        let error = error.to_string();
        let missing = error.contains("'infiniband/") && error.contains("file not found");
        let hint = if missing {
            "; install libibverbs-dev, or give --include"
        } else {
            ""
        };
        anyhow!("cannot read the headers: {}{hint}", error.trim_end())
    })?;
    Bindings::parse(&source.to_string()).context("cannot parse what bindgen wrote")
}

/// Notes which copy of each header clang chose.
#[derive(Debug)]
struct Recorder(Rc<RefCell<BTreeSet<PathBuf>>>);

impl bindgen::callbacks::ParseCallbacks for Recorder {
    fn include_file(&self, file: &str) {
        if HEADERS.iter().any(|header| file.ends_with(header)) {
            self.0.borrow_mut().insert(file.into());
        }
    }
}
