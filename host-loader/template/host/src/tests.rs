//! The handler's tests. Each has a simulator of its own.

use crate::service::frame;
use crate::simulate;

const A: [u8; 6] = [2, 0, 0, 0, 0, 0xa];
const B: [u8; 6] = [2, 0, 0, 0, 0, 0xb];

#[test]
fn frames_come_back_unless_they_are_short() -> anyhow::Result<()> {
    let sent = simulate([frame(A, B, 64), frame(A, B, 59), frame(B, A, 1500)])?;
    assert_eq!(sent, [frame(B, A, 64), frame(A, B, 1500)]);
    Ok(())
}
