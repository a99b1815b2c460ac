//! Makes the copy of an image that goes to the card.
//!
//! The file is kept as it is up to the end of its last loaded segment, so no loaded byte moves.
//! The other sections that stay, and new symbol and string tables, follow.

use object::{elf, pod};

use crate::elf::{FileHeader, LE, SectionHeader, Sym, Tables};

pub(crate) fn strip(file: &[u8], tables: &Tables) -> Vec<u8> {
    let loads = || {
        tables
            .segments
            .iter()
            .filter(|s| s.header.p_type.get(LE) == elf::PT_LOAD)
    };
    let program_headers: Vec<_> = loads().map(|segment| segment.header).collect();
    let program_headers = pod::bytes_of_slice(&program_headers);
    let table_at = if program_headers.is_empty() {
        0
    } else {
        tables.header.e_phoff.get(LE)
    };
    let table = table_at as usize..table_at as usize + program_headers.len();
    let ends = loads().map(|segment| segment.range.end).chain([table.end]);
    let mut out = file[..ends.fold(size_of::<FileHeader>(), usize::max)].to_vec();
    let prefix = out.len();
    // Only loaded segments are kept. The others, such as the one that LLD adds for attributes,
    // would point at bytes that have moved.
    out[table].copy_from_slice(program_headers);

    let kept: Vec<usize> = (0..tables.sections.len())
        .filter(|&old| is_kept(tables, old))
        .collect();
    let renumber = |old: usize| kept.binary_search(&old).ok().map(|new| new as u16);
    let symbols = SymbolTable::new(file, tables, renumber);
    let (symtab, strtab) = (
        tables.section_index(".symtab"),
        tables.section_index(".strtab"),
    );

    let mut names = Strings::new();
    let mut headers = Vec::new();
    for &old in &kept {
        let section = &tables.sections[old];
        let mut header = section.header;
        header
            .sh_name
            .set(LE, names.add(tables.section_names[old].as_bytes()));
        let link = renumber(header.sh_link.get(LE) as usize);
        header.sh_link.set(LE, link.unwrap_or(0).into());
        if Some(old) == symtab {
            header.sh_info.set(LE, symbols.first_global);
            append(&mut out, &mut header, pod::bytes_of_slice(&symbols.entries));
        } else if Some(old) == strtab {
            append(&mut out, &mut header, &symbols.names.0);
        } else if section.range.end > prefix {
            append(&mut out, &mut header, &file[section.range.clone()]);
        }
        headers.push(header);
    }
    let mut shstrtab: SectionHeader = zeroed();
    shstrtab.sh_name.set(LE, names.add(b".shstrtab"));
    shstrtab.sh_type.set(LE, elf::SHT_STRTAB);
    append(&mut out, &mut shstrtab, &names.0);
    headers.push(shstrtab);

    let mut header = tables.header;
    header.e_phnum.set(LE, loads().count() as u16);
    header.e_shoff.set(LE, align(&mut out));
    header.e_shnum.set(LE, headers.len() as u16);
    header
        .e_shstrndx
        .set(LE, elf::SymbolSection(kept.len() as u16));
    out.extend(pod::bytes_of_slice(&headers));
    out[..size_of::<FileHeader>()].copy_from_slice(pod::bytes_of(&header));
    out
}

fn is_kept(tables: &Tables, index: usize) -> bool {
    let name = &tables.section_names[index];
    // Relocations would name symbols by their old numbers.
    let dropped = [".debug", ".zdebug", ".rela.", ".shstrtab"];
    index == 0 || !dropped.iter().any(|prefix| name.starts_with(prefix))
}

fn zeroed<T: pod::Pod>() -> T {
    *pod::from_bytes(&[0; 64])
        .expect("no ELF record is longer, and none needs alignment")
        .0
}

fn align(out: &mut Vec<u8>) -> u64 {
    out.resize(out.len().next_multiple_of(8), 0);
    out.len() as u64
}

fn append(out: &mut Vec<u8>, header: &mut SectionHeader, data: &[u8]) {
    header.sh_offset.set(LE, align(out));
    header.sh_size.set(LE, data.len() as u64);
    out.extend(data);
}

struct SymbolTable {
    entries: Vec<Sym>,
    names: Strings,
    first_global: u32,
}

impl SymbolTable {
    fn new(file: &[u8], tables: &Tables, renumber: impl Fn(usize) -> Option<u16>) -> Self {
        let mut entries: Vec<Sym> = vec![zeroed()];
        let mut names = Strings::new();
        for (mut entry, name) in tables.symbols(file).expect("they were read when parsing") {
            let section = entry.st_shndx.get(LE);
            if !section.is_reserved() {
                let Some(new) = renumber(section.0.into()) else {
                    continue;
                };
                entry.st_shndx.set(LE, elf::SymbolSection(new));
            }
            entry.st_name.set(LE, names.add(name));
            entries.push(entry);
        }
        let locals = entries
            .iter()
            .take_while(|entry| entry.st_bind() == elf::STB_LOCAL)
            .count();
        Self {
            entries,
            names,
            first_global: locals as u32,
        }
    }
}

struct Strings(Vec<u8>);

impl Strings {
    fn new() -> Self {
        Self(vec![0])
    }

    fn add(&mut self, name: &[u8]) -> u32 {
        if name.is_empty() {
            return 0;
        }
        let offset = self.0.len() as u32;
        self.0.extend(name);
        self.0.push(0);
        offset
    }
}
