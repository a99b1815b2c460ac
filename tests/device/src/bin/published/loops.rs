//! The arithmetic and memory kernels. Where a published description lists a loop's instructions,
//! the loop is written in assembly.
//!
//! Each `unsafe` function must be given valid memory of the size that its arguments say, and a
//! count above 0.

use core::arch::asm;

use device_rt::raw::fence;
use test_programs::published::MULTIPLIES;

/// Keeps the compiler from moving the work on a value past this point.
#[inline(always)]
pub(crate) fn pin(mut value: u32) -> u32 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) value, options(nostack)) };
    value
}

/// The last stage of Jenkins' lookup3.
#[inline(always)]
pub(crate) fn mix(a: u32, b: u32, c: u32) -> u32 {
    let mut words = [a, b, c].map(|word| word.wrapping_add(0xdead_befb));
    for (step, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (from, to) = (words[(step + 1) % 3], &mut words[(step + 2) % 3]);
        *to = (*to ^ from).wrapping_sub(from.rotate_left(rotation));
    }
    words[2]
}

#[inline(never)]
pub(crate) fn hash(turns: u64) -> u32 {
    (0..turns as u32).fold(0, |before, index| mix(index, before, 17))
}

/// Stands in for a published loop whose code was not found. It has as many instructions, and takes
/// as many cycles on a thread that runs alone.
pub(crate) fn share(turns: u64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            "2:",
            ".rept 9", "divu {x}, {n}, {n}", ".endr",
            ".rept 135", "addi {x}, {x}, 1", ".endr",
            "addi {n}, {n}, -1",
            "bnez {n}, 2b",
            n = inout(reg) turns => _, x = out(reg) _,
        );
    }
}

pub(crate) unsafe fn multiply(words: u64, count: u64) {
    // SAFETY: it reads `count` words, and changes only the registers that it names.
    unsafe {
        asm!(
            "2:",
            "ld {word}, 0({at})",
            "add a0, a0, {word}",
            ".rept {rounds}",
            "mul a0, a0, a4", "mul a1, a1, a5", "mul a2, a2, a6", "mul a3, a3, a7",
            "mul a4, a4, a0", "mul a5, a5, a1", "mul a6, a6, a2", "mul a7, a7, a3",
            ".endr",
            "addi {at}, {at}, 8",
            "beq {at}, {end}, 3f",
            "j 2b",
            "3:",
            rounds = const MULTIPLIES / 8,
            at = inout(reg) words => _, end = in(reg) words + 8 * count, word = out(reg) _,
            out("a0") _, out("a1") _, out("a2") _, out("a3") _,
            out("a4") _, out("a5") _, out("a6") _, out("a7") _,
        );
    }
}

/// Makes each line point to the next, and the last to the first.
pub(crate) unsafe fn link(start: u64, bytes: u64) {
    for offset in (0..bytes).step_by(64) {
        // SAFETY: the line is within the buffer.
        unsafe { ((start + offset) as *mut u64).write_volatile(start + (offset + 64) % bytes) };
        fence::window_write_back();
    }
}

pub(crate) unsafe fn chase(mut node: u64, steps: u64) -> u64 {
    // SAFETY: every node points to another.
    unsafe {
        asm!(
            "2:", "ld {node}, 0({node})", "addi {n}, {n}, -1", "bnez {n}, 2b",
            node = inout(reg) node, n = inout(reg) steps => _,
        );
    }
    node
}

pub(crate) unsafe fn read<const STRIDE: u64>(start: u64, bytes: u64, laps: u64) {
    // SAFETY: it reads only the buffer.
    unsafe {
        asm!(
            "2:", "mv {at}, {start}", "mv {n}, {count}",
            "3:",
            "ld {word}, 0({at})",
            "add {sum}, {sum}, {word}",
            "addi {at}, {at}, {stride}",
            "addi {n}, {n}, -1",
            "bnez {n}, 3b",
            "addi {laps}, {laps}, -1", "bnez {laps}, 2b",
            stride = const STRIDE, start = in(reg) start, count = in(reg) bytes / STRIDE,
            laps = inout(reg) laps => _, sum = inout(reg) 0 => _,
            at = out(reg) _, n = out(reg) _, word = out(reg) _,
        );
    }
}

pub(crate) unsafe fn write(start: u64, bytes: u64) {
    // SAFETY: it writes only the buffer.
    unsafe {
        asm!(
            "2:", "sd {n}, 0({at})", "addi {at}, {at}, 8", "addi {n}, {n}, -1", "bnez {n}, 2b",
            at = inout(reg) start => _, n = inout(reg) bytes / 8 => _,
        );
    }
}
