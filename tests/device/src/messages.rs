//! What the `messages` program shares with its tests.

/// Of an odd size and alignment, so that messages straddle words and lines.
#[dpa_abi::plain]
#[derive(Debug, PartialEq)]
pub struct Odd(pub [u8; 13]);
