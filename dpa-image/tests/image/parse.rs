//! Reading good files, and refusing the rest.

use dpa_image::{Image, SymbolKind};
use object::elf;

use crate::fixtures::{LE, Patch, good};

#[test]
fn a_symbols_bytes_come_from_its_own_section() {
    let bytes = |name| good().symbol_bytes(name).unwrap().map(Vec::from);
    // Not loaded, and its address is also one in every other such section.
    assert_eq!(bytes("good::FORMAT").unwrap(), b"hello\0");
    assert_eq!(bytes("ZEROED").unwrap(), [0; 4096]);
    // `c.addi16sp` down and up by 32, and `c.jr ra`.
    assert_eq!(
        bytes("dynamic").unwrap(),
        [0x01, 0x11, 0x05, 0x61, 0x82, 0x80]
    );
    assert_eq!(bytes("absent"), None);

    for (name, size) in [
        ("dynamic", 1 << 20),
        ("ZEROED", 1 << 20),
        ("ZEROED", u64::MAX),
    ] {
        let mut patch = Patch::of(good());
        patch.symbol(name).st_size.set(LE, size);
        let error = Image::parse(patch.bytes)
            .unwrap()
            .symbol_bytes(name)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("damaged image: `{name}` does not fit its section")
        );
    }
}

#[test]
fn the_linker_script_gives_the_cards_layout() {
    let segments: Vec<_> = good()
        .segments()
        .map(|s| (s.address, s.writable, s.executable))
        .collect();
    assert_eq!(
        segments,
        [(0x4000_0000, false, true), (0x8000_0000, true, false)]
    );

    let versions = good().versions();
    assert_eq!(versions.os, Some(0x0301_FFFF));
    assert_eq!(versions.device_libraries, [0x1901_0000]);
    assert_eq!(versions.model, Some(2));
    assert_eq!(good().symbol("__dpa_os_ver").unwrap().address, 0x8000_0040);
    let attributes = good().section(".dpa.attributes").unwrap().data;
    assert_eq!(attributes, b"A\x12\0\0\0nvidia\0\x01\x07\0\0\0\x02\x02");

    let log = good().section(".dpa.log").unwrap();
    assert_eq!((log.address, log.data), (0, &b"\0hello\0"[..]));
    assert_eq!(good().section(".dpa.manifest").unwrap().address, 0);
    assert!(good().section(".debug_frame").is_some());
    assert!(good().symbol("__global_pointer$").is_none());
}

#[test]
fn symbols_are_found_by_name_and_address() {
    let zeroed = good().symbol("ZEROED").unwrap();
    assert_eq!((zeroed.kind, zeroed.size), (SymbolKind::Data, 4096));
    let chain = good().symbol("chain").unwrap();
    assert_eq!(
        good().function_at(chain.address + chain.size - 1),
        Some(chain)
    );
    assert_ne!(good().function_at(chain.address + chain.size), Some(chain));
    assert_eq!(good().symbol("missing"), None);
}

#[test]
fn an_address_has_its_inlined_source_lines() {
    let atomic = good().symbol("atomic").unwrap();
    let map = good().source_map();
    let addresses = atomic.address..atomic.address + atomic.size;
    let frames = addresses
        .map(|address| map.locate(address))
        .max_by_key(Vec::len)
        .unwrap();
    assert!(
        frames[0].file.as_ref().unwrap().ends_with("atomic.rs"),
        "{frames:?}"
    );

    let source = include_str!("../programs/src/bin/good.rs");
    let line = source
        .lines()
        .position(|line| line.contains("fn atomic"))
        .unwrap()
        + 1;
    let outermost = frames.last().unwrap().to_string();
    assert!(outermost.starts_with("atomic at "), "{outermost}");
    assert!(
        outermost.ends_with(&format!("good.rs:{line}")),
        "{outermost}"
    );
    assert_eq!(map.locate(2), []);

    let stripped = Image::parse(good().for_card()).unwrap();
    assert_eq!(
        stripped.source_map().locate(atomic.address)[0].to_string(),
        "atomic"
    );
}

#[test]
fn each_bad_file_gets_its_cause() {
    type Damage = fn(&mut Patch);
    let cases: [(Damage, &str); 12] = [
        (|p| p.bytes.clear(), "not an ELF file"),
        (
            |p| p.bytes.truncate(20),
            "damaged image: it ends inside the ELF header",
        ),
        (
            |p| p.bytes.truncate(9000),
            "section headers are malformed or cut off",
        ),
        (
            |p| p.header().e_ident.class = elf::ELFCLASS32,
            "not a 64-bit",
        ),
        (
            |p| p.header().e_ident.data = elf::ELFDATA2MSB,
            "not little-endian",
        ),
        (
            |p| p.header().e_machine.set(LE, elf::EM_AARCH64),
            "not a DPA image: it is for AArch64",
        ),
        (|p| p.header().e_type.set(LE, elf::ET_REL), "not yet linked"),
        (
            |p| p.header().e_type.set(LE, elf::ET_DYN),
            "not a static executable",
        ),
        (
            |p| p.header().e_flags.set(LE, elf::FileFlags(5)),
            "soft float",
        ),
        (
            |p| p.segment(1).p_filesz.set(LE, u64::MAX),
            "segment 1 runs past the end",
        ),
        (
            |p| p.symbol("chain").st_name.set(LE, u32::MAX),
            "a name runs past",
        ),
        (|p| p.replace(".shstrtab", ".symtab", ".gone"), "stripped"),
    ];
    for (damage, cause) in cases {
        let mut patch = Patch::of(good());
        damage(&mut patch);
        let error = Image::parse(patch.bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error:?} lacks {cause:?}");
    }
}

#[test]
fn a_host_program_and_a_huge_file_are_refused() {
    let error = Image::read(std::env::current_exe().unwrap()).unwrap_err();
    assert!(error.to_string().contains("not RISC-V"), "{error}");

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(Image::MAX_FILE_BYTES + 1).unwrap();
    assert!(matches!(
        Image::read(sparse.path()),
        Err(dpa_image::Error::TooLarge)
    ));
}

#[test]
fn names_cannot_carry_control_codes() {
    let mut patch = Patch::of(good());
    patch.replace(".strtab", "same_a", "\x1b[2J\n");
    assert!(patch.parse().symbol(r"\u{1b}[2J\na").is_some());
}
