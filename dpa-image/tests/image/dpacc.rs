//! Reading `dpacc`'s output. These files are made here, to the layout seen in real ones.

use std::fs;
use std::process::Command;

use dpa_image::Image;

use crate::fixtures::{faulty, good};

const CX7: u32 = 1;
const BF3: u32 = 2;
const ELF: u32 = 0;
const SIGNATURE: u32 = 3;

fn container(entries: &[(u32, u32, &[u8])]) -> Vec<u8> {
    let count = entries.len() as u32;
    let mut bytes = [&b"NVDPAFBF\x01\0\0\0"[..], &count.to_le_bytes(), &[0; 8]].concat();
    let mut offset = 24 + 32 * u64::from(count);
    for (model, kind, data) in entries {
        bytes.extend([model.to_le_bytes(), kind.to_le_bytes()].as_flattened());
        bytes.extend(
            [offset, data.len() as u64, 0]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        offset += data.len() as u64;
    }
    bytes.extend(entries.iter().flat_map(|entry| entry.2));
    bytes
}

/// A host object with these sections and an archive of it, from the host's own tools.
fn host_files(sections: &[(&str, &[u8])]) -> [Vec<u8>; 2] {
    let dir = tempfile::tempdir().unwrap();
    let mut source = String::new();
    for (name, data) in sections {
        fs::write(dir.path().join(name), data).unwrap();
        source += &format!(".section {name},\"a\"\n.incbin \"{name}\"\n");
    }
    fs::write(dir.path().join("stub.s"), source).unwrap();
    for command in [
        &["cc", "-c", "stub.s"][..],
        &["ar", "rc", "stub.a", "stub.s", "stub.o"],
    ] {
        let status = Command::new(command[0])
            .args(&command[1..])
            .current_dir(&dir)
            .status();
        assert!(status.unwrap().success());
    }
    ["stub.o", "stub.a"].map(|name| fs::read(dir.path().join(name)).unwrap())
}

pub(crate) fn signed_archive(elf: &[u8]) -> Vec<u8> {
    let (binary, signature) = (
        container(&[(BF3, ELF, elf)]),
        container(&[(BF3, SIGNATURE, b"seal")]),
    );
    let [_, archive] = host_files(&[(".dpa_bin_app", &binary), (".dpa_sig_app", &signature)]);
    archive
}

#[test]
fn the_bluefield_image_is_taken_from_each_wrapping() {
    let both = container(&[(CX7, ELF, faulty().bytes()), (BF3, ELF, good().bytes())]);
    let [object, archive] = host_files(&[(".dpa_bin_app", &both), (".dpa_sig_app", &[0; 64])]);
    let [bare, _] = host_files(&[(".dpa_bin_app", good().bytes())]);
    for file in [both, object, archive, bare] {
        let image = Image::parse(file).unwrap();
        assert!(image.bytes() == good().bytes());
        assert_eq!(image.signature(), None);
    }
}

#[test]
fn a_signed_image_goes_to_the_card_unchanged() {
    let elf = good().bytes();
    let together = container(&[
        (CX7, SIGNATURE, b"no"),
        (BF3, ELF, elf),
        (BF3, SIGNATURE, b"seal"),
    ]);
    for file in [together, signed_archive(elf)] {
        let image = Image::parse(file).unwrap();
        assert_eq!(image.signature(), Some(&b"seal"[..]));
        assert!(image.for_card() == elf);
    }
}

#[test]
fn an_unusable_wrapping_gets_its_cause() {
    let whole = container(&[(BF3, ELF, good().bytes())]);
    let [_, empty] = host_files(&[]);
    let [two, _] = host_files(&[(".dpa_bin_a", &whole), (".dpa_bin_b", &whole)]);
    for (file, cause) in [
        (container(&[(99, ELF, good().bytes())]), "no image for"),
        (whole[..whole.len() - 1].to_vec(), "cut off"),
        ([b"NVDPAFBF\x02", &whole[9..]].concat(), "version 2"),
        (empty, "no program from dpacc"),
        (two, "2 programs"),
    ] {
        let error = Image::parse(file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error:?} lacks {cause:?}");
    }
}

#[test]
fn each_chip_gets_its_own_image_and_signature() {
    let (ours, theirs) = (good(), faulty());
    let file = container(&[
        (CX7, ELF, theirs.bytes()),
        (CX7, SIGNATURE, b"seal"),
        (BF3, ELF, ours.bytes()),
    ]);
    let image = Image::parse(file).unwrap();
    let of = |chip| {
        (
            image.for_chip(chip).bytes(),
            image.for_chip(chip).signature(),
        )
    };
    assert!(of(dpa_image::Chip::ConnectX7) == (theirs.bytes(), Some(b"seal")));
    assert!(of(dpa_image::Chip::BlueField3) == (ours.bytes(), None));
}
