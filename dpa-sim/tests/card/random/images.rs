//! Damaged images, handed straight to the library.

use std::ffi::CStr;
use std::ptr::null_mut;

use dpa_sim::Code;
use fastrand::Rng;

use super::assembler::{CODE, DATA, HANDLER, doorbell_image};
use super::{assert_reached, boundary_value, config, explore, pick};
use crate::library::assert_refused;
use crate::rig::{Host, app_attr};
use crate::{c, create};

fn damage(elf: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let size = pick(rng, &[1, 2, 4, 8]);
        let end = pick(rng, &[64 + 2 * 56, elf.len()]);
        let at = rng.usize(..end / size) * size;
        let near = pick(rng, &[0, 0, CODE, DATA]) + rng.u64(..200);
        let value = if rng.bool() {
            boundary_value(rng)
        } else {
            near
        };
        elf[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    if rng.u8(..16) == 0 {
        elf.truncate(rng.usize(1..elf.len()));
    }
}

/// Goes as far as the library lets it: loads the image, and makes a call that faults.
fn load(rng: &mut Rng, mut elf: Vec<u8>, function: &CStr) -> Host {
    let mut host = Host::open(config(rng));
    damage(&mut elf, rng);
    host.app = create!(
        host,
        flexio_app_create(&mut app_attr(&elf)),
        flexio_app_destroy
    );
    let entry = host.api.flexio_hw_rpc.unwrap() as *mut _;
    let key = function.as_ptr() as *mut _;
    host.try_register(c"flexio_hw_rpc", entry);
    host.try_register(function, key);
    let mut process = null_mut();
    if c!(
        host,
        flexio_process_create(host.context, host.app, null_mut(), &mut process)
    ) == 0
    {
        host.defer(move |host| c!(host, flexio_process_destroy(process)));
        host.try_register(c"unpack", entry.wrapping_byte_add(1));
        c!(host, flexio_process_call(process, key, &mut 0));
        c!(
            host,
            flexio_process_call(process, entry.wrapping_byte_add(1), &mut 0)
        );
        c!(host, flexio_crash_data(process, std::ptr::null()));
    }
    host
}

#[test]
fn the_loader_names_each_fault() {
    const TEXT_SEGMENT: usize = 64;
    const DATA_SEGMENT: usize = 64 + 56;
    let good = doorbell_image();
    let [symtab, strtab] = [2, 1].map(|from_end| good.len() - 64 * from_end);
    let names = u64::from_le_bytes(*good[strtab + 24..].first_chunk().unwrap()) as usize;
    for (at, bytes, cause) in [
        (0, &b"MZ"[..], "no valid ELF"),
        (4, &[1], "not a 64-bit little-endian"),
        (5, &[2], "not a 64-bit little-endian"),
        (16, &[3], "not a static executable"),
        (18, &[62], "not for RISC-V"),
        (symtab + 32, &[0xf0, 0xff], "no valid ELF"),
        (symtab + 56, &[1], "symbols have the wrong size"),
        (strtab + 32, &[0xff, 0xff], "no valid ELF"),
        (names + 1, &[0xff], "not UTF-8"),
        (TEXT_SEGMENT + 4, &[7], "wrong rights"),
        (TEXT_SEGMENT + 4, &[4], "no executable segment"),
        (TEXT_SEGMENT + 8, &[0xff, 0xff], "cut off"),
        (TEXT_SEGMENT + 16, &[1], "odd address"),
        (DATA_SEGMENT + 4, &[7], "one executable segment"),
        (DATA_SEGMENT + 19, &[0x10], "outside the regions"),
        (DATA_SEGMENT + 32, &[65], "cut off"),
        (DATA_SEGMENT + 32, &[0], "no initialised data"),
    ] {
        let mut elf = good.clone();
        elf[at..at + bytes.len()].copy_from_slice(bytes);
        let host = Host::open(Default::default());
        let app = create!(
            host,
            flexio_app_create(&mut app_attr(&elf)),
            flexio_app_destroy
        );
        let status = c!(
            host,
            flexio_process_create(host.context, app, null_mut(), &mut null_mut())
        );
        assert_refused(&host, status == -1, cause);
    }
}

#[test]
fn damaged_images() {
    let found = explore(2000, |rng| load(rng, doorbell_image(), HANDLER));
    assert_reached(
        &found,
        &[
            Code::BadOutboxAccess,
            Code::BadJump,
            Code::IllegalInstruction,
        ],
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn damaged_images_with_debug_information() {
    let found = explore(200, |rng| {
        let mut elf = crate::image::image().to_vec();
        for _ in 0..30 {
            let at = rng.usize(elf.len() / 8..elf.len());
            elf[at] = rng.u8(..);
        }
        load(rng, elf, c"null_pointer")
    });
    assert_reached(&found, &[Code::BadAccess]);
}
