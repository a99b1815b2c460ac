//! Function names, from the symbol table.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::Elf;

/// An image's functions, in order of address.
#[derive(Default)]
pub(super) struct Functions(Vec<Function>);

pub(super) struct Function {
    pub(super) addresses: Range<u64>,
    /// As the symbol table has it: mangled, and not safe to print.
    pub(super) name: String,
    /// Without a size, the function is taken to last until the next one or the end of its section.
    has_size: bool,
}

impl Functions {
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
            Some(Function {
                addresses: symbol.address()..end,
                name: String::from_utf8_lossy(symbol.name_bytes().ok()?).into_owned(),
                has_size: symbol.size() > 0,
            })
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|function| (function.addresses.start, !function.has_size));
        // A label inside a function, or a second name for one, does not hide it.
        functions.dedup_by(|later, earlier| {
            earlier.has_size && earlier.addresses.contains(&later.addresses.start)
        });
        Self(functions)
    }

    pub(super) fn find(&self, address: u64) -> Option<&Function> {
        let before = self.0.partition_point(|it| it.addresses.start <= address);
        self.0[..before]
            .last()
            .filter(|function| function.addresses.contains(&address))
    }
}
