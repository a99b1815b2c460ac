//! An application: its ELF, its registered functions, and loading it.

use std::ffi::CString;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use flexio_sys::flexio_func_arg_pack_fn_t;
use goblin::elf::{Elf, ProgramHeader, header, program_header};

use crate::memory::{self, Kind, Memory};
use crate::refusal::{Refusal, Result, require};

const MAX_NAME: usize = flexio_sys::FLEXIO_MAX_NAME_LEN;
/// The library's own limit is not published.
const MAX_ARGUMENTS: usize = 1 << 20;

pub(crate) struct App {
    pub(crate) name: CString,
    pub(crate) elf: Vec<u8>,
    pub(crate) api_version: u64,
    registry: Mutex<Registry>,
}

/// What is added to an app after it is made, even once it has processes.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) models: Vec<u32>,
    functions: Vec<Function>,
}

/// A registered device function.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    /// The host address that stands for it.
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

    fn parse(&self) -> Result<Elf<'_>> {
        let elf = Elf::parse(&self.elf)
            .map_err(|error| Refusal::new(format!("the image is no valid ELF: {error}")))?;
        require!(
            elf.is_64 && elf.little_endian,
            "the image is not a 64-bit little-endian ELF"
        );
        Ok(elf)
    }

    /// The hardware model in `.dpa.attributes`, of which it is the last byte.
    pub(crate) fn marked_model(&self) -> Option<u8> {
        let elf = self.parse().ok()?;
        let mut sections = elf.section_headers.iter();
        let attributes =
            sections.find(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(".dpa.attributes"))?;
        self.elf.get(attributes.file_range()?)?.last().copied()
    }

    /// Does the firmware's part: checks the image, and maps its segments.
    pub(crate) fn load(&self, memory: &mut Memory) -> Result<Text> {
        let elf = self.parse()?;
        require!(
            elf.header.e_machine == header::EM_RISCV,
            "the image is not for RISC-V"
        );
        require!(
            elf.header.e_type == header::ET_EXEC,
            "the image is not a static executable"
        );
        let is_loaded = |segment: &&ProgramHeader| {
            segment.p_type == program_header::PT_LOAD && segment.p_memsz > 0
        };
        let mut segments: Vec<_> = elf.program_headers.iter().filter(is_loaded).collect();
        segments.sort_by_key(|segment| segment.p_vaddr);

        let mut text = None;
        let mut mapped_to = 0;
        let mut has_data = false;
        for segment in segments {
            let (range, bytes) = self.contents(segment)?;
            let is_data = memory::DATA.contains(&range.start);
            require!(
                is_data == segment.is_write(),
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
            if segment.is_executable() {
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
        let range = segment.p_vaddr..segment.p_vaddr.saturating_add(segment.p_memsz);
        let fits = |region: &Range<u64>| region.start <= range.start && range.end <= region.end;
        require!(
            fits(&memory::CODE) || fits(&memory::DATA),
            "the segment at {range:#x?} is outside the regions for code ({:#x?}) and data ({:#x?})",
            memory::CODE,
            memory::DATA
        );
        let bytes = self
            .elf
            .get(segment.file_range())
            .filter(|_| segment.p_filesz <= segment.p_memsz);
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
        let mut names = elf
            .section_headers
            .iter()
            .map(|section| elf.shdr_strtab.get_at(section.sh_name));
        require!(
            names.any(|name| name == Some(wanted)),
            "{failure}: the image has no {wanted}"
        );
    }
    let mut found = elf
        .syms
        .iter()
        .filter(|symbol| elf.strtab.get_at(symbol.st_name) == Some(name));
    let symbol = found
        .next()
        .ok_or_else(|| Refusal::new(format!("{failure}: there is no such symbol")))?;
    require!(found.next().is_none(), "{failure}: the symbol occurs twice");
    Ok(symbol.st_value)
}
