//! Function names, from the symbol table.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::{Elf, printable};

/// An image's functions, in order of address.
#[derive(Default)]
pub(super) struct Symbols(Vec<Symbol>);

#[derive(PartialEq)]
pub(super) struct Symbol {
    addresses: Range<u64>,
    pub(super) name: String,
}

impl Symbols {
    pub(super) fn new(elf: &Elf<'_>) -> Self {
        let functions = elf.symbols().filter_map(|symbol| {
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            // Hand-written assembly often gives its entry points neither a type nor a size.
            let is_function = symbol.kind() == SymbolKind::Text || symbol.is_global();
            if !is_function || section.kind() != SectionKind::Text {
                return None;
            }
            let end = match symbol.size() {
                0 => section.address().checked_add(section.size())?,
                size => symbol.address().checked_add(size)?,
            };
            let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
            let name = printable(&addr2line::demangle_auto(name, None));
            Some((
                symbol.size() > 0,
                Symbol {
                    addresses: symbol.address()..end,
                    name,
                },
            ))
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|(sized, symbol)| (symbol.addresses.start, !sized));
        // A label inside a function, or a second name for one, does not hide it.
        functions.dedup_by(|(_, later), (sized, earlier)| {
            *sized && earlier.addresses.contains(&later.addresses.start)
        });
        Self(functions.into_iter().map(|(_, symbol)| symbol).collect())
    }

    pub(super) fn find(&self, pc: u64) -> Option<&Symbol> {
        let before = self
            .0
            .partition_point(|symbol| symbol.addresses.start <= pc);
        self.0[..before]
            .last()
            .filter(|symbol| symbol.addresses.contains(&pc))
    }
}
