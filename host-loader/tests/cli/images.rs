//! The examples' images, and faulty ones made by editing their bytes.

use dpa_build::Build;
use dpa_image::Image;

pub(crate) const REFLECTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reflector.elf"));
const RESPONDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/responder.elf"));

const MANIFEST: &str = ".dpa.manifest";
const NOP: [u8; 4] = 0x0000_0013_u32.to_le_bytes();

/// `elf`, with `edit` applied to the bytes that `part` picks.
fn edited(elf: &[u8], part: impl Fn(&Image) -> &[u8], edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let image = Image::parse(elf).unwrap();
    let part = part(&image);
    let start = part.as_ptr().addr() - image.bytes().as_ptr().addr();
    let mut elf = elf.to_vec();
    edit(&mut elf[start..start + part.len()]);
    elf
}

/// The reflector, with `instruction` first in its handler.
fn starting_with(instruction: u32) -> Vec<u8> {
    edited(
        REFLECTOR,
        |image| {
            image
                .loaded_bytes(image.symbol("reflector").unwrap().address, 4)
                .unwrap()
        },
        |code| code.copy_from_slice(&instruction.to_le_bytes()),
    )
}

pub(crate) fn looping() -> Vec<u8> {
    // j .
    starting_with(0x0000_006f)
}

pub(crate) fn with_floating_point() -> Vec<u8> {
    // fadd.s f0, f0, f0
    starting_with(0x0000_0053)
}

pub(crate) fn without_fences() -> Vec<u8> {
    let remove = |mut code: &mut [u8]| {
        while let Some(&first) = code.first() {
            let instruction = code
                .split_off_mut(..if first & 3 == 3 { 4 } else { 2 })
                .unwrap();
            if first == 0x0f {
                instruction.copy_from_slice(&NOP);
            }
        }
    };
    edited(
        REFLECTOR,
        |image| image.section(".text").unwrap().data,
        remove,
    )
}

/// The responder, claiming that its values are slices.
pub(crate) fn needing_slices() -> Vec<u8> {
    let retype = |manifest: &mut [u8]| {
        let text = str::from_utf8(manifest)
            .unwrap()
            .replace(r#""value""#, r#""slice""#);
        manifest.copy_from_slice(text.as_bytes());
    };
    edited(
        RESPONDER,
        |image| image.section(MANIFEST).unwrap().data,
        retype,
    )
}

/// One of the programs that the end-to-end tests use, built on demand.
pub(crate) fn test_program(name: &str) -> Vec<u8> {
    let out = tempfile::tempdir().unwrap();
    let build = Build::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/device")).allow_faults();
    std::fs::read(&build.programs([name]).out_dir(out.path()).run().unwrap()[0].path).unwrap()
}
