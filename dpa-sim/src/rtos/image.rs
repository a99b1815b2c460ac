//! An application: its ELF, its registered functions, and loading it.

use std::ffi::CString;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use flexio_sys::flexio_func_arg_pack_fn_t;
use object::read::elf::{ElfFile64, FileHeader as _, ProgramHeader as _, SectionHeader as _};
use object::{LittleEndian as LE, Object, ObjectSection, elf};

use crate::memory::{self, Kind, Memory};
use crate::refusal::{Refusal, Result, require};

type Elf<'a> = ElfFile64<'a, LE>;
type ProgramHeader = elf::ProgramHeader64<LE>;

const SYMBOL_SIZE: u64 = size_of::<elf::Sym64<LE>>() as u64;
const MAX_NAME: usize = flexio_sys::FLEXIO_MAX_NAME_LEN;
/// The library's own limit is not published.
const MAX_ARGUMENTS: usize = 1 << 20;

pub(crate) struct App {
    pub(crate) name: CString,
    pub(crate) elf: Vec<u8>,
    pub(crate) api_version: u64,
    registry: Mutex<Registry>,
}

/// The hardware models and the functions that the host registers. It may do so even once the app
/// has processes.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) models: Vec<u32>,
    functions: Vec<Function>,
}

/// A registered device function.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    /// The address of its host stub, by which the host program names it.
    pub(crate) key: usize,
    pub(crate) name: String,
    pub(crate) address: u64,
    pub(crate) unpack_name: String,
    pub(crate) unpack_address: u64,
    pub(crate) packing: Packing,
}

/// How the host packs a call's arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    pub(crate) size: usize,
    pub(crate) function: Option<flexio_func_arg_pack_fn_t>,
}

/// The executable segment of a loaded image.
pub(crate) struct Text {
    pub(crate) base: u64,
    pub(crate) bytes: Vec<u8>,
}

impl App {
    pub(crate) fn new(name: CString, elf: Vec<u8>, api_version: u64) -> Self {
        Self {
            name,
            elf,
            api_version,
            registry: Mutex::default(),
        }
    }

    pub(crate) fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn function(&self, key: usize) -> Result<Function> {
        let found = self
            .registry()
            .functions
            .iter()
            .find(|function| function.key == key)
            .cloned();
        found.ok_or_else(|| {
            Refusal::new(format!(
                "no function is registered by host stub func {key:#x}"
            ))
        })
    }

    pub(crate) fn function_named(&self, name: &str) -> Option<Function> {
        let registry = self.registry();
        let mut functions = registry.functions.iter();
        functions.find(|function| function.name == name).cloned()
    }

    pub(crate) fn register(
        &self,
        key: usize,
        name: String,
        unpack_name: String,
        packing: Packing,
    ) -> Result {
        require!(key != 0, "the key of `{name}` is null");
        require!(
            self.function(key).is_err(),
            "the key of `{name}` is already registered"
        );
        require!(
            packing.size <= MAX_ARGUMENTS,
            "`{name}` has {} bytes of arguments, and the simulator takes at most {MAX_ARGUMENTS}",
            packing.size
        );
        let elf = self.parse()?;
        let (address, unpack_address) = (symbol(&elf, &name)?, symbol(&elf, &unpack_name)?);
        self.registry().functions.push(Function {
            key,
            name,
            address,
            unpack_name,
            unpack_address,
            packing,
        });
        Ok(())
    }

    /// Refuses a file whose tables are damaged, even those that loading does not read.
    pub(super) fn parse(&self) -> Result<Elf<'_>> {
        fn invalid(cause: impl fmt::Display) -> Refusal {
            Refusal::new(format!("the image is no valid ELF: {cause}"))
        }
        let file = &self.elf[..];
        if let Some(&[class, encoding, ..]) = file.strip_prefix(&elf::ELFMAG) {
            require!(
                (class, encoding) == (elf::ELFCLASS64.0, elf::ELFDATA2LSB.0),
                "the image is not a 64-bit little-endian ELF"
            );
        }
        let parsed = Elf::parse(file).map_err(invalid)?;
        // `object` checks the extent of a section or a segment only when it is read.
        let section_names = parsed.elf_header().shstrndx(LE, file).ok();
        for (index, section) in (0..).zip(parsed.elf_section_table().iter()) {
            let (kind, bytes) = (section.sh_type(LE), section.data(LE, file));
            if kind == elf::SHT_STRTAB {
                let names = str::from_utf8(bytes.map_err(invalid)?);
                names.map_err(|_| invalid("a name is not UTF-8"))?;
            } else if Some(index) == section_names {
                return Err(invalid("its section names are not in a string table"));
            } else if matches!(kind, elf::SHT_REL | elf::SHT_RELA) {
                bytes.map_err(invalid)?;
            } else if kind == elf::SHT_SYMTAB && section.sh_entsize(LE) != SYMBOL_SIZE {
                return Err(invalid("its symbols have the wrong size"));
            }
        }
        for segment in parsed.elf_program_headers() {
            segment.dynamic(LE, file).map_err(invalid)?;
        }
        Ok(parsed)
    }

    /// The hardware model in `.dpa.attributes`, of which it is the last byte.
    pub(crate) fn marked_model(&self) -> Option<u8> {
        let elf = self.parse().ok()?;
        let attributes = elf.section_by_name(".dpa.attributes")?;
        attributes.data().ok()?.last().copied()
    }

    /// Does the firmware's part: checks the image, and maps its segments.
    pub(crate) fn load(&self, memory: &mut Memory) -> Result<Text> {
        let parsed = self.parse()?;
        require!(
            parsed.elf_header().e_machine(LE) == elf::EM_RISCV,
            "the image is not for RISC-V"
        );
        require!(
            parsed.elf_header().e_type(LE) == elf::ET_EXEC,
            "the image is not a static executable"
        );
        let is_loaded = |segment: &&ProgramHeader| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_memsz(LE) > 0
        };
        let mut segments = Vec::from_iter(parsed.elf_program_headers().iter().filter(is_loaded));
        segments.sort_by_key(|segment| segment.p_vaddr(LE));

        let mut text = None;
        let mut mapped_to = 0;
        let mut has_data = false;
        for segment in segments {
            let (range, bytes) = self.contents(segment)?;
            let is_data = memory::DATA.contains(&range.start);
            require!(
                is_data == segment.p_flags(LE).contains(elf::PF_W),
                "the segment at {:#x} has the wrong rights for its region",
                range.start
            );
            has_data |= is_data && !bytes.is_empty();
            // Neighbouring segments may share a line.
            let unmapped = range.start.max(mapped_to)..range.end;
            if !unmapped.is_empty() {
                memory.map(
                    unmapped,
                    if is_data {
                        Kind::Private
                    } else {
                        Kind::ReadOnly
                    },
                    Some(0),
                );
                mapped_to = range.end.next_multiple_of(memory::LINE);
            }
            memory
                .write(range.start, bytes)
                .expect("the segment was just mapped");
            if segment.p_flags(LE).contains(elf::PF_X) {
                require!(
                    !is_data && text.is_none(),
                    "the image must have one executable segment, in the code region"
                );
                require!(
                    range.start.is_multiple_of(2),
                    "the executable segment starts at an odd address"
                );
                text = Some(Text {
                    base: range.start,
                    bytes: bytes.to_vec(),
                });
            }
        }
        require!(
            has_data,
            "the image has no initialised data; every image known to load has some"
        );
        text.ok_or_else(|| Refusal::new("the image has no executable segment"))
    }

    fn contents(&self, segment: &ProgramHeader) -> Result<(Range<u64>, &[u8])> {
        let (address, size) = (segment.p_vaddr(LE), segment.p_memsz(LE));
        let range = address..address.saturating_add(size);
        let fits = |region: &Range<u64>| region.start <= range.start && range.end <= region.end;
        require!(
            fits(&memory::CODE) || fits(&memory::DATA),
            "the segment at {range:#x?} is outside the regions for code ({:#x?}) and data ({:#x?})",
            memory::CODE,
            memory::DATA
        );
        let (offset, len) = segment.file_range(LE);
        let rest = self.elf.get(offset as usize..).filter(|_| len <= size);
        let bytes = rest.and_then(|rest| rest.get(..len as usize));
        let bytes = bytes
            .ok_or_else(|| Refusal::new(format!("the segment at {:#x} is cut off", range.start)))?;
        Ok((range, bytes))
    }
}

fn symbol(elf: &Elf<'_>, name: &str) -> Result<u64> {
    require!(
        name.len() <= MAX_NAME,
        "a function's name is longer than {MAX_NAME} bytes"
    );
    let failure = format!("Failed to find device function `{name}`");
    for wanted in [".symtab", ".strtab"] {
        require!(
            elf.section_by_name(wanted).is_some(),
            "{failure}: the image has no {wanted}"
        );
    }
    let symbols = elf.elf_symbol_table();
    let mut found = symbols
        .iter()
        .filter(|symbol| symbols.symbol_name(LE, symbol) == Ok(name.as_bytes()));
    let symbol = found
        .next()
        .ok_or_else(|| Refusal::new(format!("{failure}: there is no such symbol")))?;
    require!(found.next().is_none(), "{failure}: the symbol occurs twice");
    Ok(symbol.st_value.get(LE))
}
