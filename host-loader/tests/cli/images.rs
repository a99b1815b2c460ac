//! The examples' images, and faulty ones made by editing their bytes.

use dpa_build::Build;
use dpa_image::Image;

pub(crate) const REFLECTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reflector.elf"));
const HELLO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hello.elf"));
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

/// The reflector, with markup and a control code in the name of an inlined function.
pub(crate) fn with_markup_in_names() -> Vec<u8> {
    let rename = |names: &mut [u8]| {
        for at in 0..names.len() {
            if names[at..].starts_with(b"swap_macs") {
                names[at..at + 9].copy_from_slice(b"<a>&\"\x1b]]>");
            }
        }
    };
    edited(
        REFLECTOR,
        |image| image.section(".debug_str").unwrap().data,
        rename,
    )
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

/// The responder, claiming that its values are wakers.
pub(crate) fn needing_wakers() -> Vec<u8> {
    retyped(RESPONDER, r#""value""#, r#""waker""#)
}

/// `elf`, with one kind of parameter in its manifest replaced by another of the same length.
fn retyped(elf: &[u8], from: &str, to: &str) -> Vec<u8> {
    let retype = |manifest: &mut [u8]| {
        let text = str::from_utf8(manifest).unwrap().replace(from, to);
        manifest.copy_from_slice(text.as_bytes());
    };
    edited(elf, |image| image.section(MANIFEST).unwrap().data, retype)
}

/// One of the programs that the end-to-end tests use, built on demand.
pub(crate) fn test_program(name: &str) -> Vec<u8> {
    let out = tempfile::tempdir().unwrap();
    let build = Build::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/device")).allow_faults();
    std::fs::read(&build.programs([name]).out_dir(out.path()).run().unwrap()[0].path).unwrap()
}

/// `hello`, whose function starts by loading from address 0.
pub(crate) fn adding_with_a_fault() -> Vec<u8> {
    edited(
        HELLO,
        |image| {
            let add = image.symbol("add").unwrap();
            image.loaded_bytes(add.address, 4).unwrap()
        },
        // ld a0, 0(zero)
        |code| code.copy_from_slice(&0x0000_3503_u32.to_le_bytes()),
    )
}

/// `hello`, claiming that its values are slices.
pub(crate) fn adding_slices() -> Vec<u8> {
    retyped(HELLO, r#""value""#, r#""slice""#)
}
