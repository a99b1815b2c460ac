//! Gathers the entry points, and checks that libflexio could register them.

use std::collections::HashMap;
use std::fmt;

use dpa_abi::manifest::SECTION;
use serde::{Deserialize, Serialize};

use super::Check;
use super::functions::{FunctionId, Functions};
use super::report::Problems;
use crate::{Image, Symbol, SymbolKind, manifest, text};

/// Where every RPC's thread starts. It calls the RPC's function through a pointer.
const RPC_DISPATCHER: &str = "flexio_hw_rpc";
const MAX_NAME_BYTES: usize = 256;
const MAX_ENTRY_POINTS: usize = 1024;

/// A function that the host starts by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryPoint {
    kind: EntryKind,
    name: String,
}

/// How an entry point is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryKind {
    /// As an event handler, with the whole stack to itself.
    Handler,
    /// As a remote procedure call, below `flexio_hw_rpc`.
    Rpc,
}

impl EntryPoint {
    /// The event handler with this symbol.
    pub fn handler(name: impl Into<String>) -> Self {
        Self {
            kind: EntryKind::Handler,
            name: name.into(),
        }
    }

    /// The RPC function with this symbol.
    pub fn rpc(name: impl Into<String>) -> Self {
        Self {
            kind: EntryKind::Rpc,
            name: name.into(),
        }
    }
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Handler => "handler",
            Self::Rpc => "rpc",
        })
    }
}

/// An entry point that is in the image.
pub(super) struct Resolved {
    pub(super) name: String,
    pub(super) kind: EntryKind,
    pub(super) function: FunctionId,
    pub(super) dispatcher: Option<FunctionId>,
}

pub(super) fn resolve(
    image: &Image,
    extra: &[EntryPoint],
    functions: &Functions<'_>,
    problems: &mut Problems,
) -> Vec<Resolved> {
    let mut fail = |message: &str| problems.error(Check::Symbols, format_args!("{message}"));
    let mut by_name: HashMap<&str, Vec<&Symbol>> = HashMap::new();
    for symbol in image.symbols() {
        match symbol.kind {
            SymbolKind::Undefined => fail(&format!("`{}` is undefined", symbol.demangled())),
            _ => by_name.entry(&symbol.name).or_default().push(symbol),
        }
    }
    let find = |name: &str| match by_name.get(name).map(Vec::as_slice) {
        _ if name.len() > MAX_NAME_BYTES => Err("has a name of over 256 bytes"),
        None => Err("is not in the symbol table"),
        Some([symbol]) => functions
            .starting_at(symbol.address)
            .ok_or("is not a function"),
        Some(_) => Err("is in the symbol table more than once, which libflexio refuses"),
    };

    let mut wanted = from_manifest(image).chain(extra.iter().cloned());
    let mut resolved: Vec<Resolved> = Vec::new();
    for EntryPoint { kind, name } in wanted.by_ref().take(MAX_ENTRY_POINTS) {
        let function = match find(&name) {
            Ok(function) => function,
            Err(cause) => {
                fail(&format!("entry point `{}` {cause}", text::demangled(&name)));
                continue;
            }
        };
        match resolved.iter().find(|other| other.function == function) {
            Some(other) if other.name == name && other.kind == kind => continue,
            Some(other) => fail(&format!(
                "entry points `{}` and `{name}` share an address, which libflexio refuses; link \
                 without folding identical code",
                other.name
            )),
            None => {}
        }
        let dispatcher = (kind == EntryKind::Rpc).then(|| find(RPC_DISPATCHER));
        if let Some(Err(cause)) = dispatcher {
            fail(&format!(
                "RPC `{name}` needs `{RPC_DISPATCHER}`, which {cause}"
            ));
        }
        resolved.push(Resolved {
            name,
            kind,
            function,
            dispatcher: dispatcher.and_then(Result::ok),
        });
    }
    if wanted.next().is_some() {
        fail(&format!("there are over {MAX_ENTRY_POINTS} entry points"));
    }
    resolved
}

/// The manifest's handlers and RPCs. Its other records are for the loader to judge.
fn from_manifest(image: &Image) -> impl Iterator<Item = EntryPoint> {
    #[derive(Deserialize)]
    struct Record {
        kind: EntryKind,
        name: String,
    }

    manifest::lines(image.section_data(SECTION))
        .filter_map(|line| serde_json::from_slice(line).ok())
        .map(|Record { kind, name }| EntryPoint { kind, name })
}
