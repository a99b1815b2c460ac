//! The copy for the card.

use dpa_image::{Image, SymbolKind};

use crate::fixtures::{good, llvm};

#[test]
fn only_debug_information_is_lost() {
    let card = Image::parse(good().for_card()).unwrap();
    assert!(card.bytes().len() < good().bytes().len() / 4);
    assert!(card.segments().eq(good().segments()));
    assert!(
        card.sections()
            .all(|section| !section.name.starts_with(".debug"))
    );
    assert_eq!(
        card.section(".dpa.manifest"),
        good().section(".dpa.manifest")
    );
    assert_eq!(card.check(&[]), good().check(&[]));
    for symbol in good()
        .symbols()
        .iter()
        .filter(|symbol| symbol.kind != SymbolKind::Other)
    {
        assert!(card.symbols().contains(symbol), "{symbol:?}");
    }

    let has_labels = |image: &Image| {
        image
            .section(".strtab")
            .unwrap()
            .data
            .windows(3)
            .any(|bytes| bytes == b"\0.L")
    };
    assert!(has_labels(good()) && !has_labels(&card));
    assert_eq!(card.for_card(), card.bytes());
}

#[test]
#[ignore = "needs llvm-readelf and llvm-objdump"]
fn llvm_reads_the_copy_as_it_reads_the_image() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("image.elf");
    let view = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        let all = llvm("llvm-readelf", &["--all", "--wide", "--stack-sizes"], &path);
        let lines = all
            .lines()
            .filter(|line| line.contains(" LOAD ") || line.contains(" FUNC "));
        // A symbol's number, before the colon, changes.
        let mut facts: Vec<_> = lines
            .map(|l| l.rsplit(": ").next().unwrap().to_owned())
            .collect();
        let loaded = [
            "-s",
            "-j.text",
            "-j.rodata",
            "-j.flexio_os_ver",
            "-j.flexio_dev_ver",
        ];
        facts.push(llvm("llvm-objdump", &loaded, &path));
        (facts, all)
    };
    let (before, _) = view(good().bytes());
    let (after, all) = view(&good().for_card());
    assert!(before.len() > 20);
    assert_eq!(before, after);
    assert!(all.contains("There are 2 program headers") && !all.contains("] .debug_"));
    assert!(
        all.lines()
            .any(|l| l.contains(".dpa.attributes") && l.contains("RISCV_ATTRIBUTES"))
    );
}
