//! The handler's tests. Each seed has a simulator of its own, and a crash or a finding is an error.

use dpa_harness::Harness;

use crate::ELF;
use crate::service::{frame, start};

const A: [u8; 6] = [2, 0, 0, 0, 0, 0xa];
const B: [u8; 6] = [2, 0, 0, 0, 0, 0xb];

#[test]
fn frames_come_back_unless_they_are_short() -> anyhow::Result<()> {
    let frames = [frame(A, B, 64), frame(A, B, 59), frame(B, A, 1500)];
    let sent = Harness::new(ELF)?.seeds(0..5).exchange(start, frames)?;
    assert_eq!(sent, [frame(B, A, 64), frame(A, B, 1500)]);
    Ok(())
}
