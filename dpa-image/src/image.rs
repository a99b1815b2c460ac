//! A parsed image: its segments, sections and symbols.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::elf;

use crate::elf::{FileHeader, LE, Sym, Tables};
use crate::{Error, Versions, dpacc, strip, text};

/// All the memory that a DPA has. It bounds the buffer that a `.bss` symbol in a small file can
/// make [`Image::symbol_bytes`] allocate.
const MAX_SYMBOL_BYTES: u64 = 1 << 30;

/// A static RISC-V executable with the DPA's ABI and a symbol table.
///
/// ```no_run
/// # fn main() -> Result<(), dpa_image::Error> {
/// let image = dpa_image::Image::read("target/dpa/reflector.elf")?;
/// for segment in image.segments() {
///     println!("{} bytes at {:#x}", segment.size, segment.address);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Image {
    pub(crate) bytes: Vec<u8>,
    pub(crate) tables: Tables,
    symbols: Vec<Symbol>,
    signature: Option<Vec<u8>>,
    /// What `dpacc` built for other chips.
    siblings: Vec<(crate::Chip, Self)>,
}

/// A part of the image that the firmware loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment<'a> {
    /// Where it is loaded.
    pub address: u64,
    /// Its size in memory. What `data` does not fill is zero.
    pub size: u64,
    /// Its bytes in the file.
    pub data: &'a [u8],
    /// Whether the program may write it.
    pub writable: bool,
    /// Whether the program may run it.
    pub executable: bool,
}

/// A named part of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Section<'a> {
    /// Its name, such as `.text`.
    pub name: &'a str,
    /// Its address; 0 if it is not loaded.
    pub address: u64,
    /// Its size, which for `.bss` is more than `data` holds.
    pub size: u64,
    /// Its bytes in the file.
    pub data: &'a [u8],
}

/// A name for an address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The name, as the linker and libflexio see it.
    pub name: String,
    /// The address.
    pub address: u64,
    /// The size in bytes; 0 if unknown.
    pub size: u64,
    /// What it names.
    pub kind: SymbolKind,
    /// The index of its section, or one of ELF's reserved numbers.
    section: u16,
}

/// What a [`Symbol`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// A function.
    Function,
    /// A variable or constant.
    Data,
    /// A place with no type, as assembly code and linker scripts define.
    Label,
    /// Nothing: the program refers to it, and the linker was told to allow undefined symbols.
    Undefined,
    /// Anything else, such as a source file.
    Other,
}

impl Image {
    /// The largest file accepted, debug information included.
    pub const MAX_FILE_BYTES: u64 = 512 << 20;

    /// Reads and [parses](Self::parse) a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = File::open(path)?;
        if file.metadata()?.len() > Self::MAX_FILE_BYTES {
            return Err(Error::TooLarge);
        }
        // A pipe or a device reports no length.
        let mut bytes = Vec::new();
        file.take(Self::MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)?;
        Self::parse(bytes)
    }

    /// Parses an ELF image, or takes one out of what NVIDIA's `dpacc` writes: its container, or a
    /// host object, program or archive that holds one. Of several, it is the BlueField-3's, and
    /// [`for_chip`](Self::for_chip) gives the others.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let bytes = bytes.into();
        if bytes.len() as u64 > Self::MAX_FILE_BYTES {
            return Err(Error::TooLarge);
        }
        let Some(payloads) = dpacc::extract(&bytes)? else {
            return Self::of_elf(bytes, None);
        };
        let parse =
            |payload: &dpacc::Payload<'_>| Self::of_elf(payload.elf.to_vec(), payload.signature);
        // A damaged image for another chip is no reason to refuse the first one.
        let siblings = payloads[1..]
            .iter()
            .filter_map(|payload| Some((payload.chip, parse(payload).ok()?)));
        Ok(Self {
            siblings: siblings.collect(),
            ..parse(&payloads[0])?
        })
    }

    /// The image that `dpacc` built for `chip` beside this one, or else this one.
    pub fn for_chip(&self, chip: crate::Chip) -> &Self {
        let sibling = self.siblings.iter().find(|sibling| sibling.0 == chip);
        sibling.map_or(self, |sibling| &sibling.1)
    }

    fn of_elf(bytes: Vec<u8>, signature: Option<&[u8]>) -> Result<Self, Error> {
        require_dpa_abi(&crate::elf::header(&bytes)?)?;
        let tables = Tables::parse(&bytes)?;
        let symbols = tables
            .symbols(&bytes)?
            .into_iter()
            .filter_map(Symbol::new)
            .collect();
        Ok(Self {
            bytes,
            tables,
            symbols,
            signature: signature.map(<[u8]>::to_vec),
            siblings: Vec::new(),
        })
    }

    /// The whole ELF file, debug information included.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The signature that came with the image in `dpacc`'s output, as opaque bytes.
    pub fn signature(&self) -> Option<&[u8]> {
        self.signature.as_deref()
    }

    /// The copy to give to libflexio: the same loaded bytes and symbols, without debug sections or
    /// `.L` labels. An image that came with a signature is returned as it is; for one that is
    /// signed separately, load [`bytes`](Self::bytes).
    pub fn for_card(&self) -> Cow<'_, [u8]> {
        match self.signature {
            Some(_) => Cow::Borrowed(&self.bytes),
            None => Cow::Owned(strip::strip(&self.bytes, &self.tables)),
        }
    }

    /// The loaded segments, in the file's order.
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        let segments = self.tables.segments.iter();
        segments
            .filter(|segment| segment.header.p_type.get(LE) == elf::PT_LOAD)
            .map(|segment| {
                let flags = segment.header.p_flags.get(LE);
                Segment {
                    address: segment.header.p_vaddr.get(LE),
                    size: segment.header.p_memsz.get(LE),
                    data: &self.bytes[segment.range.clone()],
                    writable: flags.contains(elf::PF_W),
                    executable: flags.contains(elf::PF_X),
                }
            })
    }

    /// The `len` bytes that the file loads at `address`, if one segment holds them all.
    pub fn loaded_bytes(&self, address: u64, len: u64) -> Option<&[u8]> {
        self.segments().find_map(|segment| {
            let offset = address.checked_sub(segment.address)?;
            Some(&segment.data[crate::elf::range_in(segment.data, offset, len)?])
        })
    }

    /// The sections, in the file's order.
    pub fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        let named = self.tables.sections.iter().zip(&self.tables.section_names);
        named.skip(1).map(|(section, name)| Section {
            name,
            address: section.header.sh_addr.get(LE),
            size: section.header.sh_size.get(LE),
            data: &self.bytes[section.range.clone()],
        })
    }

    /// The first section of this name.
    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        self.sections().find(|section| section.name == name)
    }

    /// The bytes of the first section of this name; none if there is no such section.
    pub(crate) fn section_data(&self, name: &str) -> &[u8] {
        self.section(name).map_or(&[], |section| section.data)
    }

    /// The named symbols, in the file's order, without `.L` labels.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The first defined symbol of this name.
    pub fn symbol(&self, name: &str) -> Option<&Symbol> {
        self.symbols
            .iter()
            .find(|symbol| symbol.name == name && symbol.kind != SymbolKind::Undefined)
    }

    /// The bytes that a variable, a constant or a function starts with; `None` if the image defines no
    /// such symbol. `name` is the linker's or [the source's](Symbol::demangled), and a global symbol
    /// wins over a local one. A symbol with no size, or in no section, has no bytes.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), dpa_image::Error> {
    /// let image = dpa_image::Image::read("filter.elf")?;
    /// println!("{:?}", image.symbol_bytes("RULES_VERSION")?);
    /// # Ok(()) }
    /// ```
    pub fn symbol_bytes(&self, name: &str) -> Result<Option<Cow<'_, [u8]>>, Error> {
        // ELF lists the global symbols last.
        let defined = || {
            self.symbols
                .iter()
                .rev()
                .filter(|it| it.kind != SymbolKind::Undefined)
        };
        let symbol = defined()
            .find(|symbol| symbol.name == name)
            .or_else(|| defined().find(|symbol| symbol.demangled() == name));
        symbol.map(|symbol| self.bytes_of(symbol)).transpose()
    }

    fn bytes_of(&self, symbol: &Symbol) -> Result<Cow<'_, [u8]>, Error> {
        let section = self.tables.sections.get(usize::from(symbol.section));
        let Some(section) = section.filter(|_| symbol.size != 0) else {
            return Ok(Cow::Borrowed(&[]));
        };
        let (header, size) = (&section.header, symbol.size);
        let fits = |offset: &u64| {
            let room = header.sh_size.get(LE).checked_sub(*offset);
            room.is_some_and(|room| size <= room.min(MAX_SYMBOL_BYTES))
        };
        let offset = symbol
            .address
            .checked_sub(header.sh_addr.get(LE))
            .filter(fits);
        let data = &self.bytes[section.range.clone()];
        let bytes = offset.and_then(|offset| match header.sh_type.get(LE) {
            elf::SHT_NOBITS => Some(vec![0; size as usize].into()),
            _ => Some(data[crate::elf::range_in(data, offset, size)?].into()),
        });
        bytes.ok_or_else(|| Error::damaged(format!("`{}` does not fit its section", symbol.name)))
    }

    /// The function whose code includes `address`.
    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        self.symbols.iter().find(|symbol| {
            symbol.kind == SymbolKind::Function
                && address
                    .checked_sub(symbol.address)
                    .is_some_and(|offset| offset < symbol.size)
        })
    }

    /// The interfaces and the hardware that the image says it was built for.
    pub fn versions(&self) -> Versions {
        Versions::of(self)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("len", &self.bytes.len())
            .finish_non_exhaustive()
    }
}

impl Symbol {
    fn new((entry, name): (Sym, &[u8])) -> Option<Self> {
        let undefined = entry.st_shndx.get(LE) == elf::SHN_UNDEF;
        // An undefined weak symbol is no error: programs use one to test whether something was
        // linked in.
        if name.is_empty() || (undefined && entry.st_bind() == elf::STB_WEAK) {
            return None;
        }
        let kind = match entry.st_type() {
            _ if undefined => SymbolKind::Undefined,
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_OBJECT => SymbolKind::Data,
            // `$x` and `$d` only tell disassemblers where code and data start.
            elf::STT_NOTYPE if !name.starts_with(b"$") => SymbolKind::Label,
            _ => SymbolKind::Other,
        };
        let (address, size) = (entry.st_value.get(LE), entry.st_size.get(LE));
        Some(Self {
            name: crate::elf::name_from(name),
            address,
            size,
            kind,
            section: entry.st_shndx.get(LE).0,
        })
    }

    /// The name as the source spells it.
    pub fn demangled(&self) -> String {
        text::demangled(&self.name)
    }
}

fn require_dpa_abi(header: &FileHeader) -> Result<(), Error> {
    let cause = match (header.e_machine.get(LE), header.e_type.get(LE)) {
        (elf::EM_RISCV, elf::ET_EXEC) if header.e_flags.get(LE).0 & !elf::EF_RISCV_RVC.0 == 0 => {
            return Ok(());
        }
        (elf::EM_RISCV, elf::ET_EXEC) => "its ABI is not lp64, with soft float".into(),
        (elf::EM_RISCV, elf::ET_REL) => "it is an object file, not yet linked".into(),
        (elf::EM_RISCV, _) => "it is not a static executable".into(),
        (elf::EM_X86_64, _) => "it is for x86-64, not RISC-V".into(),
        (elf::EM_AARCH64, _) => "it is for AArch64, not RISC-V".into(),
        (machine, _) => format!("it is for ELF machine {}, not RISC-V", machine.0),
    };
    Err(Error::Foreign(cause))
}
