//! One fault a function. Each has a mended twin of the same name in `good.rs`.
#![no_std]
#![no_main]

use core::arch::{asm, naked_asm};
use core::hint::black_box;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use check_programs::{entry_points, hold, manifest, switch};

manifest!(r#"{"kind":"handler","name":"chain"}"#);
manifest!(r#"{"kind":"rpc","name":"remote"}"#);

#[repr(align(2048))]
struct Aligned([u8; 6000]);

entry_points! {
    fn chain() { hold::<5000>(|| hold::<4000>(|| {})) }
    fn remote() { hold::<7500>(|| {}) }
    fn aligned() { black_box(&Aligned([black_box(0); 6000]).0); }

    #[unsafe(naked)]
    fn assembly() { naked_asm!("li t0, 9008", "sub sp, sp, t0", "add sp, sp, t0", "ret") }
    #[unsafe(naked)]
    fn dynamic() { naked_asm!("sub sp, sp, a0", "add sp, sp, a0", "ret") }
    #[unsafe(naked)]
    fn jump_on() { naked_asm!("addi sp, sp, -1024", "j {}", sym remote) }

    fn recursive(n: u64) { if n > 0 { hold::<16>(|| recursive(n - 1)) } }
    fn pointer(function: extern "C" fn()) { function(); black_box(()) }
    fn table(selector: usize) { [chain, remote, aligned, assembly][selector % 4]() }
    fn branching(selector: u64, function: extern "C" fn()) { switch(selector); function() }

    // sh1add, fadd.d, fence.i, csrr mstatus, and an instruction in the custom-1 opcode
    fn address() { unsafe { asm!(".insn r 0x33, 2, 0x10, x0, a0, a1") } }
    fn hardware_float() { unsafe { asm!(".insn r 0x53, 0, 1, x0, x1, x2") } }
    fn fence() { unsafe { asm!(".insn i 0x0F, 1, x0, x0, 0") } }
    fn csr() { unsafe { asm!(".insn i 0x73, 2, x0, x0, 0x300") } }
    fn custom() { unsafe { asm!(".insn r 0x2B, 0, 0, x0, x0, x0") } }

    fn scale(value: u64) -> u64 { (value as f64 * 1.5) as u64 }
    fn atomic(cell: &AtomicU64) { _ = cell.compare_exchange(0, 1, Relaxed, Relaxed) }
}
