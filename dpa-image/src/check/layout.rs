//! Checks the image's shape against what the firmware is known to load.

use object::elf;

use super::report::Problems;
use super::{Check, Sizes};
use crate::elf::LE;
use crate::{Image, Segment};

const CODE_BASE: u64 = 0x4000_0000;
const DATA_BASE: u64 = 0x8000_0000;
const REGION_BYTES: u64 = 128 << 20;

pub(super) fn check(image: &Image, problems: &mut Problems) -> Sizes {
    let mut segments: Vec<Segment<'_>> = image.segments().collect();
    segments.sort_by_key(|segment| segment.address);

    let mut sizes = Sizes::default();
    let mut previous_end = 0;
    for segment in &segments {
        check_segment(segment, problems);
        if segment.address < previous_end {
            let address = segment.address;
            problems.error(
                Check::Segments,
                format_args!("segments overlap at {address:#x}"),
            );
        }
        previous_end = segment.address.saturating_add(segment.size);
        if segment.writable {
            let filled = segment.data.len() as u64;
            sizes.data += filled;
            sizes.zeroed = sizes
                .zeroed
                .saturating_add(segment.size.saturating_sub(filled));
        } else {
            sizes.code = sizes.code.saturating_add(segment.size);
        }
    }

    let mut fail = |message: &str| problems.error(Check::Segments, format_args!("{message}"));
    if !segments
        .iter()
        .any(|segment| segment.executable && !segment.data.is_empty())
    {
        fail("there is no code; is any function marked as an entry point?");
    }
    if sizes.data == 0 {
        fail("there is no initialised data, and no image without any is known to load");
    }
    if image.versions().model.is_some() && image.chip().is_none() {
        fail("the image is marked for other hardware than BlueField-3, ConnectX-7 and ConnectX-8");
    }
    unsupported_features(image).for_each(fail);
    sizes
}

fn check_segment(segment: &Segment<'_>, problems: &mut Problems) {
    let Segment { address, size, .. } = *segment;
    let (region, base) = if segment.writable {
        ("data", DATA_BASE)
    } else {
        ("code", CODE_BASE)
    };
    let limit = base + REGION_BYTES;
    if segment.writable && segment.executable {
        problems.error(
            Check::Segments,
            format_args!("the segment at {address:#x} is both writable and executable"),
        );
    } else if !(base..limit).contains(&address) {
        problems.error(
            Check::Segments,
            format_args!(
                "the segment at {address:#x} is outside the {region} region, {base:#x} to \
                 {limit:#x}; link with the DPA linker script"
            ),
        );
    } else if size > limit - address {
        problems.error(
            Check::Size,
            format_args!(
                "{size} bytes at {address:#x} overrun the {} MiB {region} region",
                REGION_BYTES >> 20
            ),
        );
    }
    if segment.data.len() as u64 > size {
        problems.error(
            Check::Size,
            format_args!("the segment at {address:#x} is larger in the file than in memory"),
        );
    }
}

/// What would need a dynamic loader or start-up code, of which the card has neither.
fn unsupported_features(image: &Image) -> impl Iterator<Item = &'static str> {
    let segments = image.tables.segments.iter().map(|segment| &segment.header);
    let segments = segments.filter_map(|segment| match segment.p_type.get(LE) {
        elf::PT_DYNAMIC | elf::PT_INTERP => Some("the image is dynamically linked"),
        elf::PT_LOAD if segment.p_paddr.get(LE) != segment.p_vaddr.get(LE) => {
            Some("a segment's physical address differs from its virtual one")
        }
        _ => None,
    });
    let sections = image.tables.sections.iter().map(|section| &section.header);
    let sections = sections.filter_map(|section| match section.sh_type.get(LE) {
        _ if section.sh_size.get(LE) == 0 => None,
        elf::SHT_INIT_ARRAY | elf::SHT_PREINIT_ARRAY => {
            Some("the image has constructors, which nothing on the card runs")
        }
        _ if section.sh_flags.get(LE).contains(elf::SHF_TLS) => {
            Some("the image has thread-local variables, but tp belongs to the RTOS")
        }
        _ => None,
    });
    segments.chain(sections)
}
