//! Reads an ELF file's tables, checking every offset and size against the file.

use std::ops::Range;

use object::read::elf::FileHeader as _;
use object::{LittleEndian, elf, pod};

use crate::{Error, text};

pub(crate) const LE: LittleEndian = LittleEndian;
pub(crate) type FileHeader = elf::FileHeader64<LittleEndian>;
pub(crate) type ProgramHeader = elf::ProgramHeader64<LittleEndian>;
pub(crate) type SectionHeader = elf::SectionHeader64<LittleEndian>;
pub(crate) type Sym = elf::Sym64<LittleEndian>;

const MAX_SEGMENTS: usize = 64;
const MAX_SECTIONS: usize = 4096;

/// The tables of a 64-bit little-endian ELF file, for any machine.
#[derive(Clone)]
pub(crate) struct Tables {
    pub(crate) header: FileHeader,
    pub(crate) segments: Vec<Located<ProgramHeader>>,
    pub(crate) sections: Vec<Located<SectionHeader>>,
    pub(crate) section_names: Vec<String>,
}

/// A header, and the part of the file that it describes.
#[derive(Clone)]
pub(crate) struct Located<H> {
    pub(crate) header: H,
    pub(crate) range: Range<usize>,
}

pub(crate) fn header(file: &[u8]) -> Result<FileHeader, Error> {
    if !file.starts_with(&elf::ELFMAG) {
        return Err(Error::NotElf);
    }
    let (header, _) = pod::from_bytes::<FileHeader>(file)
        .map_err(|()| Error::damaged("it ends inside the ELF header"))?;
    if header.e_ident.class != elf::ELFCLASS64 {
        return Err(Error::foreign("it is not a 64-bit ELF file"));
    }
    if header.e_ident.data != elf::ELFDATA2LSB {
        return Err(Error::foreign("it is not little-endian"));
    }
    Ok(*header)
}

impl Tables {
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Error> {
        let header = header(file)?;
        let unreadable = |table| Error::damaged(format!("its {table} are malformed or cut off"));
        let segments = header
            .program_headers(LE, file)
            .map_err(|_| unreadable("program headers"))?;
        let sections = header
            .section_headers(LE, file)
            .map_err(|_| unreadable("section headers"))?;
        if segments.len() > MAX_SEGMENTS || sections.len() > MAX_SECTIONS {
            let limits = format!("it has over {MAX_SEGMENTS} segments or {MAX_SECTIONS} sections");
            return Err(Error::foreign(limits));
        }

        let segments = locate(file, "segment", segments, |segment| {
            (segment.p_offset.get(LE), segment.p_filesz.get(LE))
        })?;
        let sections = locate(file, "section", sections, |section| {
            match section.sh_type.get(LE) {
                elf::SHT_NULL | elf::SHT_NOBITS => (0, 0),
                _ => (section.sh_offset.get(LE), section.sh_size.get(LE)),
            }
        })?;
        // Overlapping sections would let a small file make a huge stripped copy.
        if sections
            .iter()
            .map(|section| section.range.len() as u64)
            .sum::<u64>()
            > file.len() as u64
        {
            return Err(Error::damaged("its sections overlap"));
        }

        let mut tables = Self {
            header,
            segments,
            sections,
            section_names: Vec::new(),
        };
        if !tables.sections.is_empty() {
            let mut strings = tables.strings(file, header.e_shstrndx.get(LE).0.into())?;
            let names = tables
                .sections
                .iter()
                .map(|s| strings.get(s.header.sh_name.get(LE)));
            tables.section_names = names
                .map(|name| name.map(name_from))
                .collect::<Result<_, _>>()?;
        }
        Ok(tables)
    }

    pub(crate) fn section_index(&self, name: &str) -> Option<usize> {
        self.section_names
            .iter()
            .position(|candidate| candidate == name)
    }

    /// The entries of `.symtab` with their names, less the assembler's `.L` labels.
    pub(crate) fn symbols<'a>(&self, file: &'a [u8]) -> Result<Vec<(Sym, &'a [u8])>, Error> {
        let (Some(symtab), Some(strtab)) =
            (self.section_index(".symtab"), self.section_index(".strtab"))
        else {
            return Err(Error::Stripped);
        };
        let entries = pod::slice_from_all_bytes::<Sym>(&file[self.sections[symtab].range.clone()])
            .map_err(|()| Error::damaged("its symbol table ends inside an entry"))?;
        let mut strings = self.strings(file, strtab)?;
        let mut symbols = Vec::new();
        for entry in entries.iter().skip(1) {
            let name = strings.get(entry.st_name.get(LE))?;
            if entry.st_bind() != elf::STB_LOCAL || !name.starts_with(b".L") {
                symbols.push((*entry, name));
            }
        }
        Ok(symbols)
    }

    fn strings<'a>(&self, file: &'a [u8], index: usize) -> Result<Strings<'a>, Error> {
        let section = self
            .sections
            .get(index)
            .ok_or_else(|| Error::damaged("a string table is missing"))?;
        Ok(Strings {
            table: &file[section.range.clone()],
            budget: file.len().saturating_mul(4),
        })
    }
}

pub(crate) fn name_from(bytes: &[u8]) -> String {
    text::printable(&String::from_utf8_lossy(bytes))
}

/// The range of `size` bytes at `offset`, if `file` has them.
pub(crate) fn range_in(file: &[u8], offset: u64, size: u64) -> Option<Range<usize>> {
    let end = offset
        .checked_add(size)
        .filter(|&end| end <= file.len() as u64)?;
    Some(offset as usize..end as usize)
}

fn locate<H: Copy>(
    file: &[u8],
    noun: &str,
    headers: &[H],
    extent: impl Fn(&H) -> (u64, u64),
) -> Result<Vec<Located<H>>, Error> {
    let locate_one = |(index, header): (usize, &H)| {
        let (offset, size) = extent(header);
        let range = range_in(file, offset, size).ok_or_else(|| {
            Error::damaged(format!("{noun} {index} runs past the end of the file"))
        })?;
        Ok(Located {
            header: *header,
            range,
        })
    };
    headers.iter().enumerate().map(locate_one).collect()
}

/// A string table. Names may overlap, so a budget limits their total length to a multiple of the
/// file's size.
struct Strings<'a> {
    table: &'a [u8],
    budget: usize,
}

impl<'a> Strings<'a> {
    fn get(&mut self, offset: u32) -> Result<&'a [u8], Error> {
        let rest = self.table.get(offset as usize..).unwrap_or_default();
        let length = rest
            .iter()
            .position(|&byte| byte == 0)
            .ok_or_else(|| Error::damaged("a name runs past the end of its string table"))?;
        self.budget = self
            .budget
            .checked_sub(length)
            .ok_or_else(|| Error::damaged("its names add up to far more than the file"))?;
        Ok(&rest[..length])
    }
}
