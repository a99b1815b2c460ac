//! For tests: a plain bus, and programs built by clang.

use std::process::Command;

use object::{Object, ObjectSection};

use super::{AfterStore, Atomic, Bus, Code, Counter, Fence, Hart};

pub(crate) const TEXT: u64 = 0x4000_0000;
pub(crate) const DATA: u64 = 0x8000_0000;

/// Memory at [`DATA`], which notes every fence.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ram {
    pub(crate) bytes: Vec<u8>,
    pub(crate) fences: Vec<(u64, Fence)>,
    /// A store here pauses the run.
    pub(crate) doorbell: Option<u64>,
    pub(crate) lowest_sp: u64,
}

/// The instruction that [`Ram`] refused, and the address that it wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refused {
    pub(crate) pc: u64,
    pub(crate) address: u64,
}

impl Ram {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.to_vec(),
            ..Self::default()
        }
    }

    fn at<const N: usize>(&mut self, pc: u64, address: u64) -> Result<&mut [u8; N], Refused> {
        let bytes = self.bytes.get_mut(address.wrapping_sub(DATA) as usize..);
        let aligned = bytes.filter(|_| address.is_multiple_of(N as u64));
        aligned
            .and_then(|bytes| bytes.first_chunk_mut())
            .ok_or(Refused { pc, address })
    }
}

impl Bus for Ram {
    type Stop = Refused;

    fn load<const N: usize>(&mut self, pc: u64, address: u64) -> Result<u64, Refused> {
        let mut value = [0; 8];
        value[..N].copy_from_slice(self.at::<N>(pc, address)?);
        Ok(u64::from_le_bytes(value))
    }

    fn store<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        value: u64,
    ) -> Result<AfterStore, Refused> {
        self.at::<N>(pc, address)?
            .copy_from_slice(&value.to_le_bytes()[..N]);
        Ok(if self.doorbell == Some(address) {
            AfterStore::Pause
        } else {
            AfterStore::Continue
        })
    }

    fn atomic<const N: usize>(
        &mut self,
        pc: u64,
        address: u64,
        op: Atomic,
    ) -> Result<u64, Refused> {
        let old = self.load::<N>(pc, address)?;
        let new = op.stored::<N>(old).unwrap_or(old);
        self.store::<N>(pc, address, new).map(|_| old)
    }

    fn fence(&mut self, pc: u64, fence: Fence) -> Result<(), Refused> {
        self.fences.push((pc, fence));
        Ok(())
    }

    fn counter(&mut self, _: u64, counter: Counter, retired: u64) -> Result<u64, Refused> {
        Ok(match counter {
            Counter::Cycle => 1000 + retired,
            Counter::Time => 2000 + retired,
            Counter::Instret => retired,
        })
    }

    fn set_sp(&mut self, pc: u64, sp: u64) -> Result<(), Refused> {
        if sp < self.lowest_sp {
            Err(Refused { pc, address: sp })
        } else {
            Ok(())
        }
    }
}

/// Compiles and links one file, whose `name` gives its language.
pub(crate) fn build(name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), source).unwrap();
    let mut clang = tool("clang", "CLANG");
    clang
        .current_dir(&dir)
        .args([
            "--target=riscv64-unknown-elf",
            "-march=rv64imac_zba_zbb_zbs_zbkb",
            "-mcmodel=medany",
        ])
        .args([
            "-nostdlib",
            "-mno-relax",
            "-msmall-data-limit=0",
            "-fuse-ld=lld",
            name,
            "-o",
            "out",
        ])
        .arg(format!("-Wl,-Ttext={TEXT:#x},-Tdata={DATA:#x}"));
    output(clang.args(flags));
    std::fs::read(dir.path().join("out")).unwrap()
}

/// A program ready to run from its entry point.
pub(crate) fn load(elf: &[u8]) -> (Code, Hart, Ram) {
    let elf = object::File::parse(elf).unwrap();
    let section = |name| {
        elf.section_by_name(name)
            .map_or(&[][..], |found| found.data().unwrap())
    };
    let hart = Hart {
        pc: elf.entry(),
        ..Hart::default()
    };
    (
        Code::new(TEXT, section(".text")).with_zba(true),
        hart,
        Ram::new(section(".data")),
    )
}

/// An LLVM tool: the one that `variable` names, else version 19, else any.
pub(crate) fn tool(name: &str, variable: &str) -> Command {
    let pinned = format!("{name}-19");
    Command::new(std::env::var(variable).unwrap_or_else(|_| {
        let installed = Command::new(&pinned).arg("--version").output().is_ok();
        if installed { pinned } else { name.to_owned() }
    }))
}

/// What a command prints. It must succeed.
pub(crate) fn output(command: &mut Command) -> Vec<u8> {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}
