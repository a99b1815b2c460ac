//! Simulates the [defects](Defect) of the loader and of the cores, by patching the loaded image.

use object::LittleEndian as LE;
use object::read::elf::ProgramHeader;

use super::App;
use crate::config::Config;
use crate::defects::Defect;
use crate::memory::Memory;
use crate::refusal::{Result, require};

const ILLEGAL: u32 = u32::MAX;
const NOP: u32 = 0x13;

/// Applies the configured defect, if it is of that kind, to an image that has just been loaded.
pub(super) fn apply(config: &Config, app: &App, text: &mut [u8], memory: &mut Memory) -> Result {
    require!(
        !config.has(Defect::Authentication),
        "the firmware refuses the process: syndrome 0x8f333"
    );
    match config.defect {
        Some(Defect::DirtyBss) => fill_bss(app, memory)?,
        Some(Defect::NoCpop) => rewrite(text, 0xfff0_707f, 0x6020_1013, |_| ILLEGAL),
        Some(Defect::NoAmoAnd) => rewrite(text, 0xf800_607f, 0x6000_202f, |_| ILLEGAL),
        Some(Defect::FastTimer) => {
            rewrite(text, 0xffff_f07f, 0xc010_2073, |rdtime| rdtime & !(1 << 20))
        }
        Some(Defect::NoInvalidation) => rewrite(text, u32::MAX, 0x0880_000f, |_| NOP),
        _ => {}
    }
    Ok(())
}

fn fill_bss(app: &App, memory: &mut Memory) -> Result {
    for segment in app.parse()?.elf_program_headers() {
        let in_file = segment.p_filesz(LE);
        let bss_size = segment.p_memsz(LE).saturating_sub(in_file);
        let garbage = vec![0xa5; bss_size.min(1 << 20) as usize];
        // The write fails for a segment that was not loaded, which has no `.bss` to fill.
        let _ = memory.write(segment.p_vaddr(LE).wrapping_add(in_file), &garbage);
    }
    Ok(())
}

/// Changes each 32-bit instruction whose bits under `mask` are `pattern`.
fn rewrite(text: &mut [u8], mask: u32, pattern: u32, change: impl Fn(u32) -> u32) {
    let mut at = 0;
    while let Some(bytes) = text.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
        let word = u32::from_le_bytes(*bytes);
        if word & mask == pattern {
            *bytes = change(word).to_le_bytes();
        }
        at += if word & 3 == 3 { 4 } else { 2 };
    }
}
