//! Divides the image's code into functions.

use std::cell::OnceCell;
use std::ops::{Index, Range};

use object::elf;

use crate::elf::LE;
use crate::{Image, Symbol, SymbolKind};

/// A function's index in [`Functions`], and in the parallel lists of scans and call-graph nodes.
pub(super) type FunctionId = usize;

/// The functions, by address and without overlap.
pub(super) struct Functions<'a>(Vec<Function<'a>>);

pub(super) struct Function<'a> {
    pub(super) symbol: &'a Symbol,
    pub(super) code: &'a [u8],
    name: OnceCell<String>,
}

impl Function<'_> {
    pub(super) fn start(&self) -> u64 {
        self.symbol.address
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start()) < self.code.len() as u64
    }

    /// Whether this is one of the functions through which Rust code panics.
    pub(super) fn starts_panic(&self) -> bool {
        self.name().starts_with("core::panicking::") || self.name().ends_with("rust_begin_unwind")
    }

    pub(super) fn name(&self) -> &str {
        self.name.get_or_init(|| self.symbol.demangled())
    }
}

impl<'a> Functions<'a> {
    pub(super) fn of(image: &'a Image) -> Self {
        let text = code_ranges(image);
        let text_end = |address| {
            text.iter()
                .find(|range| range.contains(&address))
                .map(|r| r.end)
        };

        // Assembly code may leave out a function's type and size, so a label counts as a function,
        // unless it lies inside one. Of several names for one address, one with a size is
        // preferred, and then one that does not start with `__dpa_`, as the linker script's do.
        let mut symbols: Vec<&Symbol> = image.symbols().iter().collect();
        symbols.retain(|symbol| matches!(symbol.kind, SymbolKind::Function | SymbolKind::Label));
        symbols.retain(|symbol| text_end(symbol.address).is_some());
        symbols.sort_by_key(|s| (s.address, s.size == 0, s.name.starts_with("__dpa_")));
        symbols.dedup_by(|next, kept| {
            let offset = next.address - kept.address;
            offset == 0 || (next.kind == SymbolKind::Label && offset < kept.size)
        });

        // A crafted file could map the same bytes many times over, so the code scanned is limited
        // to the file's size.
        let mut budget = image.bytes().len();
        let mut functions = Vec::new();
        for (index, &symbol) in symbols.iter().enumerate() {
            let next = symbols.get(index + 1).map(|next| next.address);
            let end = next.into_iter().chain(text_end(symbol.address)).min();
            let room = end.map_or(0, |end| end - symbol.address);
            let size = if symbol.size == 0 {
                room
            } else {
                symbol.size.min(room)
            };
            let code = image.loaded_bytes(symbol.address, size);
            if let Some(code) = code.filter(|code| code.len() <= budget) {
                budget -= code.len();
                functions.push(Function {
                    symbol,
                    code,
                    name: OnceCell::new(),
                });
            }
        }
        Self(functions)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Function<'a>> {
        self.0.iter()
    }

    pub(super) fn starting_at(&self, address: u64) -> Option<FunctionId> {
        self.0.binary_search_by_key(&address, Function::start).ok()
    }

    pub(super) fn containing(&self, address: u64) -> Option<FunctionId> {
        let id = self
            .0
            .partition_point(|function| function.start() <= address)
            .checked_sub(1)?;
        self.0[id].contains(address).then_some(id)
    }
}

impl<'a> Index<FunctionId> for Functions<'a> {
    type Output = Function<'a>;

    fn index(&self, id: FunctionId) -> &Function<'a> {
        &self.0[id]
    }
}

/// The addresses of the sections that hold instructions. The code segment holds constants too.
fn code_ranges(image: &Image) -> Vec<Range<u64>> {
    let sections = image.tables.sections.iter();
    let code = sections.filter(|s| s.header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR));
    code.map(|section| {
        let start = section.header.sh_addr.get(LE);
        start..start.saturating_add(section.range.len() as u64)
    })
    .collect()
}
