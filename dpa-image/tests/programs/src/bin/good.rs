//! The mended twins of the functions in `faulty.rs`.
#![no_std]
#![no_main]

use core::arch::{asm, naked_asm};
use core::hint::black_box;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use check_programs::{entry_points, hold, manifest, switch};

manifest!(r#"{"kind":"handler","name":"chain","more":[1]}"#);
manifest!(r#"{"kind":"rpc","name":"remote"}"#);
manifest!(r#"{"kind":"other","name":"no_function"}"#);

#[unsafe(link_section = ".dpa.log.format")]
static FORMAT: [u8; 6] = *b"hello\0";
#[unsafe(no_mangle)]
static ZEROED: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];

entry_points! {
    fn chain() { hold::<5000>(|| {}); hold::<4000>(|| {}) }
    fn remote() { hold::<7000>(|| {}) }
    fn aligned() { black_box(&[black_box(0_u8); 6000]); }

    #[unsafe(naked)]
    fn assembly() { naked_asm!("li t0, 8176", "sub sp, sp, t0", "add sp, sp, t0", "ret") }
    #[unsafe(naked)]
    fn dynamic() { naked_asm!("addi sp, sp, -32", "addi sp, sp, 32", "ret") }
    #[unsafe(naked)]
    fn jump_on() { naked_asm!("addi sp, sp, -2032", "addi sp, sp, 2032", "j {}", sym remote) }

    fn recursive(n: u64) { (0..n).for_each(|_| hold::<16>(|| {})) }
    fn pointer() { chain(); black_box(()) }
    fn table(selector: u64) { switch(selector) }
    fn branching(selector: u64, times: u64) { (0..times).for_each(|_| switch(selector)) }

    fn address(base: u64, index: u64) -> u64 { base + index * 2 + index.leading_zeros() as u64 }
    fn fence() { unsafe { asm!("fence w,w") } }
    fn csr() { unsafe { asm!("rdcycle zero") } }
    // fxprcp
    fn custom() { unsafe { asm!(".insn r 0x0B, 0, 3, x0, a0, x0") } }

    fn scale(value: u64) -> u64 { value * 3 / 2 }
    fn atomic(index: usize) -> u64 { ZEROED[index].fetch_add(1, Relaxed) }

    fn same_a() -> *const u8 { FORMAT.as_ptr() }
    fn same_b() -> *const u8 { FORMAT.as_ptr() }
}
