//! The parts of an image that are loaded.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, SegmentFlags};

/// Whether two images load the same bytes at the same addresses, as an image and its stripped copy
/// do.
pub(crate) fn same_program(a: &[u8], b: &[u8]) -> bool {
    loaded(a).is_some_and(|a| !a.is_empty() && Some(a) == loaded(b))
}

#[derive(PartialEq)]
struct Segment<'a> {
    address: u64,
    size: u64,
    flags: SegmentFlags,
    bytes: &'a [u8],
}

fn loaded(elf: &[u8]) -> Option<Vec<Segment<'_>>> {
    let elf = ElfFile64::<LittleEndian>::parse(elf).ok()?;
    // Stripping rewrites the file's header and the program headers, which some layouts load.
    let headers = size_of_val(elf.elf_header()) + size_of_val(elf.elf_program_headers());
    let segments = elf.segments().map(|segment| {
        let skipped = (headers as u64).saturating_sub(segment.file_range().0) as usize;
        Some(Segment {
            address: segment.address(),
            size: segment.size(),
            flags: segment.flags(),
            bytes: segment.data().ok()?.get(skipped..).unwrap_or_default(),
        })
    });
    segments.collect()
}
