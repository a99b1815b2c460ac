//! The test programs, and ways to damage them.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use dpa_image::Image;
use object::LittleEndian;
use object::elf::{FileHeader64, ProgramHeader64, Sym64};
use object::pod::{self, Pod};

pub(crate) const LE: LittleEndian = LittleEndian;

static IMAGES: LazyLock<Vec<Image>> = LazyLock::new(|| {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let programs = dpa_build::Build::at(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"))
        .target_dir(scratch.parent().unwrap())
        .out_dir(scratch.join("check-programs"))
        .allow_faults()
        .run();
    programs
        .unwrap()
        .iter()
        .map(|program| Image::read(&program.path).unwrap())
        .collect()
});

pub(crate) fn faulty() -> &'static Image {
    &IMAGES[0]
}

pub(crate) fn good() -> &'static Image {
    &IMAGES[1]
}

/// The bytes of an image, to be edited.
pub(crate) struct Patch {
    image: &'static Image,
    pub(crate) bytes: Vec<u8>,
}

impl Patch {
    pub(crate) fn of(image: &'static Image) -> Self {
        Self {
            image,
            bytes: image.bytes().to_vec(),
        }
    }

    fn record<T: Pod>(&mut self, offset: usize) -> &mut T {
        pod::from_bytes_mut(&mut self.bytes[offset..]).unwrap().0
    }

    pub(crate) fn header(&mut self) -> &mut FileHeader64<LittleEndian> {
        self.record(0)
    }

    pub(crate) fn segment(&mut self, index: usize) -> &mut ProgramHeader64<LittleEndian> {
        let table = self.header().e_phoff.get(LE) as usize;
        self.record(table + index * size_of::<ProgramHeader64<LittleEndian>>())
    }

    pub(crate) fn section(&mut self, name: &str) -> &mut [u8] {
        let data = self.image.section(name).unwrap().data;
        let offset = data.as_ptr().addr() - self.image.bytes().as_ptr().addr();
        &mut self.bytes[offset..offset + data.len()]
    }

    pub(crate) fn symbol(&mut self, name: &str) -> &mut Sym64<LittleEndian> {
        let strings = self.image.section(".strtab").unwrap().data;
        let name = format!("{name}\0");
        let symbols = pod::slice_from_all_bytes_mut::<Sym64<_>>(self.section(".symtab")).unwrap();
        let is_it = |offset: u32| strings[offset as usize..].starts_with(name.as_bytes());
        symbols
            .iter_mut()
            .find(|symbol| is_it(symbol.st_name.get(LE)))
            .unwrap()
    }

    /// Overwrites the first `old` in a section.
    pub(crate) fn replace(&mut self, section: &str, old: &str, new: &str) {
        let data = self.section(section);
        let at = data
            .windows(old.len())
            .position(|window| window == old.as_bytes())
            .unwrap();
        data[at..at + new.len()].copy_from_slice(new.as_bytes());
    }

    pub(crate) fn parse(self) -> Image {
        Image::parse(self.bytes).unwrap()
    }
}

/// Runs an LLVM tool and returns its output. A complaint on standard error fails the test.
pub(crate) fn llvm(tool: &str, args: &[&str], file: &Path) -> String {
    let run = |name: &str| Command::new(name).args(args).arg(file).output();
    let output = run(&format!("{tool}-19"))
        .or_else(|_| run(tool))
        .expect(tool);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}
